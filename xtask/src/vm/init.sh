#!/bin/busybox sh
# shellcheck shell=sh
# A guest's first process. If it exits early, the kernel panics, and QEMU ends.
set -e
/bin/busybox --install -s /bin
export PATH=/bin HOME=/root

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir /dev/pts
mount -t devpts devpts /dev/pts
ln -s /proc/self/fd /dev/fd
# Programs keep their host paths, which a plain mount on /tmp might hide.
mount -t tmpfs tmpfs /mnt
cp -a /tmp/. /mnt
chmod 1777 /mnt
mount --move /mnt /tmp
ip link set lo up

uname -srm
cd /tmp
status=0
sh /payload.sh </dev/null || status=$?
printf '\nguest exit status: %d\n' "$status"
# Setting the terminal's mode waits for the serial port to drain.
stty -echo
poweroff -f
