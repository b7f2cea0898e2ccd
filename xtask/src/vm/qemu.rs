//! Boots a guest, and reads its verdict off the console.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::arch::Arch;
use crate::workspace::Workspace;

pub struct Outcome {
    pub status: i32,
    pub tests_passed: u32,
}

/// QEMU before 8.1 can go on running code that another CPU has patched, which the guest meets as
/// a stray breakpoint.
#[derive(Debug)]
struct StaleCode;

impl std::fmt::Display for StaleCode {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("the guest died of a breakpoint that QEMU left in patched code")
    }
}

pub fn boot(
    ws: &Workspace,
    arch: Arch,
    image: &Path,
    initramfs: &Path,
    timeout: Duration,
) -> Result<Outcome> {
    let once = || follow_until(qemu(ws, arch, image, initramfs), timeout);
    match once() {
        Err(error) if error.is::<StaleCode>() => {
            println!("{error}; booting again");
            once()
        }
        outcome => outcome,
    }
}

/// Boots a whole system from its folder, with a second disk, and gives the status of its check.
pub fn boot_system(ws: &Workspace, system: &Path, disk: &Path, timeout: Duration) -> Result<i32> {
    let mut command = qemu(ws, Arch::X86_64, &system.join("vmlinuz"), &system.join("initrd"));
    // Later options take the place of earlier ones.
    command.args(["-smp", "2", "-m", "4096", "-append"]);
    command.arg("console=ttyS0 quiet panic=-1 root=/dev/vda rw systemd.wants=check.service systemd.mask=serial-getty@ttyS0.service");
    for disk in [&system.join("disk"), disk] {
        command
            .args(["-drive", &format!("file={},format=raw,if=virtio,snapshot=on", disk.display())]);
    }
    follow_until(command, timeout).map(|it| it.status)
}

fn qemu(ws: &Workspace, arch: Arch, image: &Path, initramfs: &Path) -> Command {
    let (machine, cpu, console) = match arch {
        Arch::X86_64 => ("pc", "max", "ttyS0"),
        // Return addresses are still signed, but with a cipher that is far quicker to emulate.
        Arch::Aarch64 => ("virt", "max,pauth-impdef=on", "ttyAMA0"),
    };
    // The third CPU is for the test of gaps in their numbers.
    let command_line = format!("console={console} maxcpus=2 quiet panic=-1 oops=panic");
    let command = ws
        .sh
        .cmd(format!("qemu-system-{arch}"))
        .args(["-machine", machine, "-cpu", cpu, "-accel", "tcg,thread=multi"])
        .args(["-smp", "3", "-m", "2048", "-nodefaults", "-nic", "none", "-no-reboot"])
        .args(["-display", "none", "-serial", "stdio", "-append", &command_line])
        .args([Path::new("-kernel"), image, Path::new("-initrd"), initramfs]);
    command.into()
}

fn follow_until(mut command: Command, timeout: Duration) -> Result<Outcome> {
    let mut qemu = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start QEMU: run `cargo xtask setup`")?;

    let console = qemu.stdout.take().expect("stdout is piped");
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(follow(console, io::stdout())));
    let outcome = receiver.recv_timeout(timeout);
    qemu.kill()?;
    qemu.wait()?;
    match outcome {
        Ok(outcome) => outcome,
        Err(_) => bail!("timed out after {timeout:?}"),
    }
}

/// Copies the console to `output` until it closes.
fn follow(console: impl Read, mut output: impl Write) -> Result<Outcome> {
    let (mut status, mut tests_passed) = (None, 0);
    for line in BufReader::new(console).split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        let line = line.trim_end_matches('\r');
        writeln!(output, "{line}")?;
        if line.contains(" int3: 0000 [#1]") {
            bail!(StaleCode);
        }
        if let Some(number) = line.strip_prefix("guest exit status: ") {
            status = number.parse().ok();
        } else if let Some(summary) = line.strip_prefix("test result: ok. ") {
            tests_passed = summary.split(' ').next().and_then(|n| n.parse().ok()).unwrap_or(0);
        }
    }
    let status = status.context("the guest stopped before its command ended")?;
    Ok(Outcome { status, tests_passed })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_status_and_the_last_summary() {
        let console = b"test result: ok. 1 passed; 0 failed\r\n\xff\r\n\
            test result: ok. 12 passed; 0 failed\r\nguest exit status: 3\r\n";
        let outcome = follow(&console[..], io::sink()).unwrap();
        assert_eq!((outcome.status, outcome.tests_passed), (3, 12));
    }

    #[test]
    fn a_kernel_panic_fails_even_after_the_tests_passed() {
        let console = b"test result: ok. 1 passed; 0 failed\r\nKernel panic - not syncing\r\n";
        assert!(follow(&console[..], io::sink()).is_err());
    }
}
