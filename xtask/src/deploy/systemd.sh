# shellcheck shell=bash
# The life of the Debian package under systemd.
trap '(($? == 0)) || journalctl -n 30 --no-pager -u inflight' EXIT
as() { setpriv --reuid "$1" --regid "$1" --init-groups "${@:2}"; }
has_history() { expect 'main;brief_work' as reader inflight query -l process=brief -o -; }
main_pid() { systemctl show --value -p MainPID inflight; }
drop_ins=/etc/systemd/system/inflight.service.d

step "the tarball, on $(uname -r) with $(getconf GNU_LIBC_VERSION)"
tar xf inflight-*.tar.gz
expect 'main;brief_work' inflight-*/inflight record -F 99 -o - -- ./brief 500

step "install, with perf_event_paranoid=$(sysctl -n kernel.perf_event_paranoid)"
dpkg -i inflight_*.deb
systemctl is-active inflight
systemd-analyze security --no-pager inflight | tail -n 1

step "the unit's own five capabilities are enough at 2"
sysctl kernel.perf_event_paranoid=2
rm "$drop_ins/paranoid.conf"
systemctl daemon-reload
systemctl restart inflight
expect 000001c000080004 grep CapEff "/proc/$(main_pid)/status"
systemd-analyze security --no-pager inflight | tail -n 1

step "members of the group query, and others do not"
useradd -G inflight reader
useradd outsider
install -D -o outsider -m 700 brief /home/outsider/brief
chmod 700 /home/outsider
for _ in {1..20}; do as outsider /home/outsider/brief 100; done
has_history
expect "join the socket's group" as outsider inflight status
expect 'only root' as reader inflight pause
as reader inflight status

step "reload"
echo 'frequency = 29' >>/etc/inflight/inflight.toml
systemctl reload inflight
eventually expect '29 Hz' inflight status
echo 'frequncy = 1' >>/etc/inflight/inflight.toml
expect failed systemctl reload inflight
systemctl kill --kill-who=main -s HUP inflight
eventually expect 'the nearest is' journalctl -u inflight -p err
expect '29 Hz' inflight status
sed -i /frequncy/d /etc/inflight/inflight.toml

step "restart and upgrade"
systemctl restart inflight
has_history
before=$(main_pid)
dpkg-deb -R inflight_*.deb newer
sed -i 's/^Version: .*/&+1/' newer/DEBIAN/control
dpkg-deb -Znone -b newer newer.deb
dpkg -i newer.deb
[[ $(main_pid) != "$before" ]]
expect '29 Hz' inflight status
has_history

step "the watchdog restarts a daemon in which only sampling has stalled"
printf '[Service]\nWatchdogSec=9\n' >"$drop_ins/watchdog.conf"
systemctl daemon-reload
systemctl restart inflight
before=$(main_pid)
sleep 12
[[ $(main_pid) == "$before" ]]
thread=$(grep -l inflight-drain "/proc/$before"/task/*/comm | cut -d/ -f5)
strace -qq -o /dev/null -e inject=all:delay_enter=50s -p "$thread" &
eventually expect 'Watchdog timeout' journalctl -u inflight
kill -KILL $! || true
eventually inflight health

step "remove, and purge"
dpkg -r inflight
expect inactive systemctl is-active inflight
ls /var/lib/inflight/*.sqlite
dpkg -P inflight
[[ ! -e /var/lib/inflight && ! -e /etc/inflight ]]
