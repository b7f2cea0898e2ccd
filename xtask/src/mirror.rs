//! Takes files from the packages of any Debian suite and architecture, without installing them.
//!
//! apt does the work, on a state folder of its own: it knows the machine's proxy, and checks the
//! index's signature and each package's SHA256.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xshell::{Cmd, Shell, cmd};

use crate::arch::Arch;
use crate::workspace::Workspace;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub struct Mirror<'a> {
    sh: &'a Shell,
    arch: Arch,
    state: TempDir,
}

impl<'a> Mirror<'a> {
    pub fn open(ws: &'a Workspace, suite: &str, arch: Arch) -> Result<Self> {
        let mirror = Self { sh: &ws.sh, arch, state: tempfile::tempdir()? };
        let state = mirror.state.path();
        let source = format!("deb [signed-by={KEYRING}] {} {suite} main\n", address(&ws.sh)?);
        ws.sh.write_file(state.join("sources.list"), source)?;
        ws.sh.write_file(state.join("status"), "")?;
        ws.sh.create_dir(state.join("lists/partial"))?;
        mirror.apt("apt-get").args(["update", "--error-on=any"]).run()?;
        Ok(mirror)
    }

    /// The package that a metapackage stands for.
    pub fn first_dependency(&self, package: &str) -> Result<String> {
        let depends = self.apt("apt-cache").args(["depends", package]).read()?;
        let name = depends.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        name.map(String::from).with_context(|| format!("{package} depends on nothing"))
    }

    /// Writes the file of `package` that matches the wildcard `member` to `destination`.
    pub fn extract(&self, package: &str, member: &str, destination: &Path) -> Result<()> {
        let deb = self.download(package)?;
        let mut unpack = Command::from(cmd!(self.sh, "dpkg-deb --fsys-tarfile {deb}"))
            .stdout(Stdio::piped())
            .spawn()?;
        let picked = Command::from(cmd!(self.sh, "tar --extract --to-stdout --wildcards {member}"))
            .stdin(unpack.stdout.take().expect("stdout is piped"))
            .stdout(File::create(destination)?)
            .status()?;
        ensure!(unpack.wait()?.success() && picked.success(), "no {member} in {package}");
        Ok(())
    }

    /// Unpacks all of `package` under `root`.
    pub fn unpack(&self, package: &str, root: &Path) -> Result<()> {
        let deb = self.download(package)?;
        Ok(cmd!(self.sh, "dpkg-deb --extract {deb} {root}").quiet().run()?)
    }

    fn download(&self, package: &str) -> Result<PathBuf> {
        let _cwd = self.sh.push_dir(self.sh.create_dir(self.state.path().join(package))?);
        self.apt("apt-get").args(["download", package]).run()?;
        self.sh.read_dir(".")?.pop().context("apt downloaded nothing")
    }

    fn apt(&self, program: &str) -> Cmd<'a> {
        let state = self.state.path().display();
        let arch = self.arch.debian_name();
        let options = [
            format!("Dir::Etc::SourceList={state}/sources.list"),
            "Dir::Etc::SourceParts=-".into(),
            format!("Dir::State={state}"),
            format!("Dir::State::status={state}/status"),
            format!("Dir::Cache={state}"),
            format!("APT::Architecture={arch}"),
            format!("APT::Architectures={arch}"),
            "Acquire::Languages=none".into(),
            "Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false".into(),
        ];
        let options = options.iter().flat_map(|option| ["-o", option]);
        self.sh.cmd(program).arg("-q").args(options).quiet()
    }
}

/// The Debian mirror that this machine installs from.
pub fn address(sh: &Shell) -> Result<String> {
    let format = "$(REPO_URI)";
    let mirrors = cmd!(sh, "apt-get indextargets --format {format} 'Label: Debian'").read()?;
    let mirror = mirrors.lines().next().map(String::from);
    mirror.context("apt knows no Debian mirror: run `apt-get update` on a Debian machine")
}
