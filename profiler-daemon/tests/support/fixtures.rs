//! Builds the programs in `tests/fixtures`, each variant once.

use std::path::{Path, PathBuf};
use std::process::Command;

/// A name, a compiler, a source and flags. Guests have no compiler, so theirs are built ahead.
pub const PORTABLE: &[(&str, &str, &str, &str)] = &[
    ("chain", "gcc", "chain.c", ""),
    ("chain-stripped", "gcc", "chain.c", "-s"),
    (
        "bare-32",
        "x86_64-linux-gnu-gcc",
        "bare.c",
        "-m32 -static -nostdlib -fno-pie -Wl,--entry=start",
    ),
    ("in-cgroup-namespace", "gcc", "in_cgroup_namespace.c", ""),
    ("split", "gcc", "split.c", ""),
    ("shapes", "g++", "shapes.cc", "-g"),
    ("orders", "rustc", "orders.rs", "-g"),
    ("unwinding", "gcc", "unwinding.c", "-fno-builtin"),
    ("loading", "gcc", "loading.c", "-fno-toplevel-reorder"),
    ("loading-huge", "gcc", "loading.c", "-fno-toplevel-reorder -no-pie -DHUGE_PAGES"),
    ("first", "gcc", "brief.c", "-static -DWORK=first_work"),
    ("second", "gcc", "brief.c", "-static -DWORK=second_work"),
    ("brief", "gcc", "brief.c", ""),
    ("events", "gcc", "events.c", "-fno-builtin"),
    ("goroutines", "go", "goroutines", ""),
];

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn portable(name: &str) -> String {
    let &(name, compiler, source, flags) = PORTABLE.iter().find(|it| it.0 == name).expect(name);
    build(name, compiler, source, flags)
}

/// With `-O2` and no frame pointers, unless `flags` say otherwise.
pub fn build(name: &str, compiler: &str, source_name: &str, flags: &str) -> String {
    let folder = std::env::var("INFLIGHT_FIXTURES")
        .unwrap_or(format!("{}/fixtures", env!("CARGO_TARGET_TMPDIR")));
    let (path, source) = (format!("{folder}/{name}"), source(source_name));
    let modified = |path: &Path| path.metadata().and_then(|it| it.modified()).ok();
    let inputs = [
        source.clone(),
        source.join("main.go"),
        self::source("spin.h"),
        self::source("../support/fixtures.rs"),
    ];
    if modified(path.as_ref()) > inputs.iter().map(|it| modified(it)).max().flatten() {
        return path;
    }
    std::fs::create_dir_all(&folder).unwrap();
    let draft = format!("{path}.{}", std::process::id());
    let arch = std::env::var("INFLIGHT_FIXTURE_ARCH").unwrap_or(std::env::consts::ARCH.into());
    let gnu = |tool: &str| format!("{arch}-linux-gnu-{tool}");
    let mut command = Command::new(if matches!(compiler, "gcc" | "g++") {
        gnu(compiler)
    } else {
        compiler.into()
    });
    match compiler {
        "go" => command
            .args(["build", "-buildvcs=false", "-ldflags=-s -w", "-o", &draft])
            .env("GOARCH", if arch == "x86_64" { "amd64" } else { "arm64" })
            .env("CGO_ENABLED", if name.contains("cgo") { "1" } else { "0" })
            .current_dir(source),
        "rustc" => command
            .args(["--edition=2024", "-O", "-Cforce-frame-pointers=no", "-o", &draft])
            .args([
                format!("--target={arch}-unknown-linux-gnu"),
                format!("-Clinker={}", gnu("gcc")),
            ])
            .arg(source),
        _ => command
            .args(["-O2", "-fomit-frame-pointer", "-o", &draft])
            // Signed return addresses, where the processor has them.
            .args(
                (arch == "aarch64" && !compiler.starts_with("x86"))
                    .then_some("-mbranch-protection=standard"),
            )
            .arg(source),
    };
    let output = command
        .args(flags.split_whitespace())
        .output()
        .unwrap_or_else(|error| panic!("{compiler}: {error}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    std::fs::rename(draft, &path).unwrap();
    path
}
