//! An OCI image of one layer: the binary, the C library, and the authorities that TLS trusts.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xshell::cmd;

use super::{VERSION, tar};
use crate::arch::Arch;
use crate::mirror::Mirror;
use crate::workspace::Workspace;

const SUITE: &str = "trixie";
const LIBRARIES: [&str; 7] =
    ["ld-linux-", "libc.so", "libm.so", "libdl.so", "libpthread.so", "librt.so", "libgcc_s.so"];
const MEDIA: &str = "application/vnd.oci.image";

fn fill(ws: &Workspace, arch: Arch, binary: &Path, debian: &Path, root: &Path) -> Result<()> {
    let (sh, mirror) = (&ws.sh, Mirror::open(ws, SUITE, arch)?);
    for package in ["libc6", "libgcc-s1", "gcc-14-base", "ca-certificates"] {
        mirror.unpack(package, debian)?;
    }
    let lib = sh.create_dir(root.join("lib"))?;
    for path in sh.read_dir(debian.join("usr/lib").join(arch.gnu_triplet()))? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if LIBRARIES.iter().any(|it| name.starts_with(it)) {
            sh.copy_file(&path, &lib)?;
        }
    }
    symlink("lib", root.join("lib64"))?;
    sh.copy_file(binary, sh.create_dir(root.join("usr/bin"))?)?;
    let authorities = sh.read_dir(debian.join("usr/share/ca-certificates/mozilla"))?;
    let authorities = authorities.iter().map(fs::read_to_string).collect::<Result<String, _>>()?;
    sh.write_file(root.join("etc/ssl/certs/ca-certificates.crt"), authorities)?;
    sh.write_file(root.join("etc/passwd"), "root:x:0:0::/:/sbin/nologin\n")?;
    sh.create_dir(root.join("var/tmp"))?;
    for package in ["libc6", "gcc-14-base", "ca-certificates"] {
        let folder = format!("usr/share/doc/{package}");
        sh.copy_file(debian.join(&folder).join("copyright"), sh.create_dir(root.join(folder))?)?;
    }
    Ok(())
}

/// Moves a file in among the blobs, and gives its descriptor.
fn blob(ws: &Workspace, layout: &Path, file: &Path, kind: &str) -> Result<Value> {
    let sum = cmd!(ws.sh, "sha256sum {file}").read()?;
    let (sum, size) = (sum.split(' ').next().context("no checksum")?, file.metadata()?.len());
    fs::rename(file, ws.sh.create_dir(layout.join("blobs/sha256"))?.join(sum))?;
    Ok(
        json!({ "mediaType": format!("{MEDIA}.{kind}"), "digest": format!("sha256:{sum}"), "size": size }),
    )
}

pub fn write(
    ws: &Workspace,
    arch: Arch,
    binary: &Path,
    scratch: &Path,
    archive: &Path,
) -> Result<()> {
    let [debian, root, layout, draft] =
        ["debian", "root", "layout", "draft"].map(|it| scratch.join(it));
    fill(ws, arch, binary, &debian, &root)?;
    tar(ws, &root, &["."], &draft)?;
    let layer = blob(ws, &layout, &draft, "layer.v1.tar")?;
    let json_blob = |value: Value, kind| {
        fs::write(&draft, value.to_string())?;
        blob(ws, &layout, &draft, kind)
    };
    let config = json!({
        "architecture": arch.debian_name(), "os": "linux",
        "config": { "Entrypoint": ["inflight"], "Cmd": ["daemon"], "Env": ["PATH=/usr/bin"] },
        "rootfs": { "type": "layers", "diff_ids": [layer["digest"]] },
    });
    let config = json_blob(config, "config.v1+json")?;
    let manifest = json!({ "schemaVersion": 2, "mediaType": format!("{MEDIA}.manifest.v1+json"), "config": config, "layers": [layer] });
    let (mut manifest, name) =
        (json_blob(manifest, "manifest.v1+json")?, format!("localhost/inflight:{VERSION}"));
    manifest["annotations"] =
        json!({ "org.opencontainers.image.ref.name": name, "io.containerd.image.name": name });
    fs::write(
        layout.join("index.json"),
        json!({ "schemaVersion": 2, "manifests": [manifest] }).to_string(),
    )?;
    fs::write(layout.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)?;
    tar(ws, &layout, &["oci-layout", "index.json", "blobs"], archive)
}
