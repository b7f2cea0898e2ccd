//! Packs a guest's only file system.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::cmd;

use super::kernels::System;
use super::payload::Payload;
use crate::arch::Arch;
use crate::workspace::Workspace;

const LIBRARIES: [&str; 4] = ["libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6"];

const PASSWD: &str = "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n";
const GROUP: &str = "root:x:0:\nnogroup:x:65534:\n";

pub fn build(
    ws: &Workspace,
    arch: Arch,
    system: &System,
    payload: &Payload,
    scratch: &Path,
) -> Result<PathBuf> {
    let sh = &ws.sh;
    let root = sh.create_dir(scratch.join("root"))?;
    let _cwd = sh.push_dir(&root);
    for dir in ["dev", "mnt", "proc", "root", "run", "sys", "tmp"] {
        sh.create_dir(dir)?;
    }
    sh.write_file("etc/passwd", PASSWD)?;
    sh.write_file("etc/group", GROUP)?;
    sh.write_file("init", include_str!("init.sh"))?;
    sh.write_file("payload.sh", &payload.script)?;

    let install = |from: &Path, to: &Path| {
        let to = to.strip_prefix("/").unwrap_or(to);
        cmd!(sh, "install -D {from} {to}").quiet()
    };
    install(&system.busybox, Path::new("/bin/busybox")).run()?;
    install(&system.module, Path::new("/brd.ko")).run()?;

    let triplet = arch.gnu_triplet();
    let libraries = LIBRARIES.map(|name| Path::new("/lib").join(&triplet).join(name));
    for library in libraries.iter().map(PathBuf::as_path).chain([dynamic_loader(arch)]) {
        let name = library.file_name().expect("a library has a name");
        let source = cmd!(sh, "{triplet}-gcc -print-file-name={name}").read()?;
        install(Path::new(&source), library).run()?;
    }
    for program in &payload.programs {
        install(program, program).run()?;
        cmd!(sh, "{triplet}-strip --strip-debug .{program}").quiet().run()?;
    }
    for (from, to) in &payload.folders {
        cmd!(sh, "cp --archive {from} .{to}").quiet().run()?;
    }
    // Whatever the host's umask, unprivileged processes in the guest must reach everything.
    cmd!(sh, "chmod +x init").quiet().run()?;
    cmd!(sh, "chmod --recursive a+rX .").quiet().run()?;

    let archive = scratch.join("initramfs.cpio");
    cmd!(sh, "cpio --create --quiet --null --format=newc --owner=0:0 -O {archive}")
        .stdin(cmd!(sh, "find . -print0").output()?.stdout)
        .quiet()
        .run()?;
    Ok(archive)
}

fn dynamic_loader(arch: Arch) -> &'static Path {
    Path::new(match arch {
        Arch::X86_64 => "/lib64/ld-linux-x86-64.so.2",
        Arch::Aarch64 => "/lib/ld-linux-aarch64.so.1",
    })
}
