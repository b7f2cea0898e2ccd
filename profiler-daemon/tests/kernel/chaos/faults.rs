//! What is done to the daemon. Each takes a second or a few.

use std::io::Write;
use std::os::unix::net::UnixStream;

use rustix::process::Signal;

use super::Host;
use crate::fixtures::{hostile, portable};
use crate::harness::*;

pub const FAULTS: [fn(&mut Host); 9] = [
    fork_and_thread_storms,
    libraries_cut_in_use,
    workers_killed,
    workers_stopped,
    daemon_stopped_until_its_buffers_overflow,
    full_disk,
    clock_stepped,
    clients_that_stall_and_vanish,
    a_hundred_queries,
];

pub fn kill_daemon(host: &mut Host) {
    let status = host.daemon().status();
    (host.stored, host.lost) =
        (host.stored + samples(&status, "reported"), host.lost + lost(&status));
    let _asking = Running::start("sh -c 'while inflight status; do :; done'");
    sleep(host.below(200) as f64 / 1000.0);
    host.daemon = None;
    host.start_daemon();
}

fn fork_and_thread_storms(_: &mut Host) {
    let forks = format!("{} repeat 1000000 {} 0", portable("brief"), portable("first"));
    let threads = format!("{} threads", portable("unwinding"));
    let _storms = [&forks, &forks, &threads, &threads].map(|it| Running::start(it));
    sleep(1.0);
}

fn libraries_cut_in_use(host: &mut Host) {
    for _ in 0..6 {
        sh(&format!("cp {} churn/a.so; cp {} churn/b.so", host.plugins[0], host.plugins[1]));
        let _victim =
            Running::start(&format!("{} plugins churn/a.so churn/b.so", portable("loading")));
        sleep(host.below(150) as f64 / 1000.0);
        sh(&format!("truncate -s {} churn/a.so; rm churn/*", host.below(12_000)));
    }
}

/// With a new program, so that there is something to ask them.
fn signal_workers(host: &mut Host, signal: &str) {
    sh(&format!("cp {} churn/first", portable("first")));
    let _program = Running::start("churn/first 100");
    sleep(host.below(50) as f64 / 1000.0);
    try_sh(&format!("kill -{signal} {}; rm churn/first", children(host.daemon().0.pid())));
}

fn workers_killed(host: &mut Host) {
    for _ in 0..3 {
        signal_workers(host, "KILL");
        host.daemon().status();
    }
}

/// Now and then for longer than the daemon waits.
fn workers_stopped(host: &mut Host) {
    signal_workers(host, "STOP");
    if host.stored != 0 && host.below(8) == 0 {
        host.daemon().status();
    }
    sleep(0.5);
    try_sh(&format!("kill -CONT {}", children(host.daemon().0.pid())));
}

fn daemon_stopped_until_its_buffers_overflow(host: &mut Host) {
    // Once the kernel walks these by itself, each sample takes much room.
    let deep = [(); 2].map(|()| Running::start(&hostile("deep")));
    let used = || deep[0].cpu_seconds() + deep[1].cpu_seconds();
    wait_until(|| used() > 0.3);
    host.daemon().status();
    host.daemon().0.signal(Signal::STOP);
    let (before, _mapping) = (used(), Running::start(&format!("nice {}", hostile("maps"))));
    wait_until(|| used() > before + 1.8);
    host.daemon().0.signal(Signal::CONT);
}

fn full_disk(host: &mut Host) {
    sh("mount -o remount,size=$(($(du -sk history | cut -f1) + 64))k history || true");
    try_sh("cat /dev/zero >history/filler");
    for _ in 0..4 {
        sleep(0.1);
        host.daemon().status();
    }
    sh("rm history/filler; mount -o remount,size=1g history");
    wait_until(|| !host.daemon().status()["problems"].to_string().contains("cannot write"));
}

fn clock_stepped(host: &mut Host) {
    for seconds in [host.below(200) as i64 - 100, 0] {
        let mut file = std::fs::File::options().write(true).open("step").unwrap();
        file.write_all(&seconds.to_ne_bytes()).unwrap();
        sleep(0.3);
        host.daemon().status();
    }
}

fn clients_that_stall_and_vanish(host: &mut Host) {
    let mut half_greeted = UnixStream::connect("s").unwrap();
    half_greeted.write_all(b"PRI * HTTP/2.0\r\n").unwrap();
    let commands = ["query --since 1m -o -", "record --daemon -F 997 -o x.svg", "top --since 1m"];
    let clients = commands.map(|it| Running::start(&format!("inflight {it}")));
    sleep(host.below(300) as f64 / 1000.0);
    clients.iter().for_each(|it| it.signal(Signal::STOP));
    sh("sleep 0.3; inflight timeline --since 1m");
}

fn a_hundred_queries(_: &mut Host) {
    let views = ["top", "timeline", "labels process", "query -l process=chain -o -"];
    let asked = views.iter().cycle().take(100);
    let clients: Vec<_> =
        asked.map(|it| Running::start(&format!("inflight {it} --since 5s"))).collect();
    for output in clients.into_iter().map(Running::wait) {
        assert!(output.status.success(), "{}", stderr(&output));
    }
}
