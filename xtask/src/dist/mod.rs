//! Makes the tarball, the Debian package and the container image.

mod binary;
mod image;

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::cmd;

use crate::arch::Arch;
use crate::workspace::Workspace;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Each with its place in the Debian package. The tarball has them side by side.
const FILES: [(&str, &str); 7] = [
    ("deploy/systemd/inflight.service", "lib/systemd/system/inflight.service"),
    ("deploy/systemd/inflight.sysusers", "usr/lib/sysusers.d/inflight.conf"),
    ("deploy/systemd/inflight.toml", "etc/inflight/inflight.toml"),
    ("deploy/systemd/paranoid.conf", "usr/share/inflight/paranoid.conf"),
    ("README.md", "usr/share/doc/inflight/README.md"),
    ("LICENSE-MIT", "usr/share/doc/inflight/LICENSE-MIT"),
    ("LICENSE-APACHE", "usr/share/doc/inflight/LICENSE-APACHE"),
];

/// Gives the folder that they are in.
pub fn run(ws: &Workspace) -> Result<PathBuf> {
    let (arch, out, scratch) = (Arch::host()?, ws.target.join("dist"), tempfile::tempdir()?);
    let binary = binary::build(ws, arch)?;
    ws.sh.remove_path(&out)?;
    ws.sh.create_dir(&out)?;
    let name = format!("inflight-{VERSION}-{arch}");
    let folder = ws.sh.create_dir(scratch.path().join("tarball").join(&name))?;
    for file in FILES.iter().map(|it| Path::new(it.0)).chain([&*binary]) {
        ws.sh.copy_file(file, &folder)?;
    }
    tar(ws, &folder.join(".."), &["--gzip", &name], &out.join(format!("{name}.tar.gz")))?;
    deb(ws, arch, &binary, &scratch.path().join("deb"), &out)?;
    image::write(ws, arch, &binary, scratch.path(), &out.join(format!("{name}.oci.tar")))?;
    cmd!(ws.sh, "ls -l {out}").run()?;
    Ok(out)
}

/// The same files give the same bytes.
fn tar(ws: &Workspace, folder: &Path, arguments: &[&str], archive: &Path) -> Result<()> {
    let even = [
        "--sort=name",
        "--owner=0",
        "--group=0",
        "--numeric-owner",
        "--mtime=2027-01-01 UTC",
        "--mode=go-w,a+rX",
    ];
    Ok(cmd!(ws.sh, "tar --create --file {archive} {even...} --directory {folder} {arguments...}")
        .quiet()
        .run()?)
}

fn deb(ws: &Workspace, arch: Arch, binary: &Path, root: &Path, out: &Path) -> Result<()> {
    for (file, place) in FILES.map(|it| (it.0, root.join(it.1))) {
        cmd!(ws.sh, "install -D --mode 644 {file} {place}").quiet().run()?;
    }
    cmd!(ws.sh, "install -D {binary} {root}/usr/bin/inflight").quiet().run()?;
    ws.sh.write_file(
        root.join("usr/share/man/man1/inflight.1"),
        cmd!(ws.sh, "{binary} man").read()?,
    )?;
    ws.sh.write_file(
        root.join("usr/share/bash-completion/completions/inflight"),
        cmd!(ws.sh, "{binary} completions bash").read()?,
    )?;
    cmd!(ws.sh, "cp -r deploy/debian {root}/DEBIAN").quiet().run()?;
    let control = [
        "Package: inflight".to_owned(),
        format!("Version: {VERSION}"),
        format!("Architecture: {}", arch.debian_name()),
        "Maintainer: The inflight project".to_owned(),
        format!("Depends: libc6 (>= {}), libgcc-s1, procps, systemd", binary::GLIBC),
        "Section: admin".to_owned(),
        "Description: system-wide continuous profiler\n".to_owned(),
    ];
    ws.sh.write_file(root.join("DEBIAN/control"), control.join("\n"))?;
    cmd!(ws.sh, "chmod -R go-w,a+rX {root}").quiet().run()?;
    Ok(cmd!(ws.sh, "dpkg-deb --root-owner-group -Zxz -z1 --build {root} {out}").run()?)
}
