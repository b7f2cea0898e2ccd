//! Writing a profile to files.

use std::fs::Permissions;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use tempfile::NamedTempFile;

use super::invoker::Invoker;
use crate::formats::{self, Format};
use crate::profile::Profile;

const STANDARD_OUTPUT: &str = "-";

#[derive(Clone)]
pub struct Output {
    path: PathBuf,
    format: Format,
}

#[derive(Args)]
pub struct Outputs {
    /// Write an .html, .svg, .pb.gz or .folded file, from record also a .json timeline, or with - folded stacks to standard output; may be repeated
    #[arg(short = 'o', long = "output", value_name = "FILE", value_parser = Output::parse)]
    pub files: Vec<Output>,
}

impl Output {
    pub fn parse(text: &str) -> Result<Self, String> {
        let format = if text == STANDARD_OUTPUT {
            formats::FOLDED
        } else {
            formats::of_path(text.as_ref())?
        };
        Ok(Self { path: text.into(), format })
    }

    fn is_file(&self) -> bool {
        self.path != Path::new(STANDARD_OUTPUT)
    }

    /// A file beside the output, so that an old one is replaced only by a whole new one.
    fn draft(&self) -> Result<NamedTempFile> {
        ensure!(!self.path.is_dir(), "it is a folder");
        let folder =
            self.path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
        Ok(tempfile::Builder::new()
            .prefix(".inflight-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?)
    }

    fn write(&self, profile: &Profile, base: Option<&Profile>) -> Result<()> {
        let write_to = |target: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(64 << 10, target);
            (self.format.write)(profile, base, &mut out).and_then(|()| out.flush())
        };
        if !self.is_file() {
            return Ok(write_to(&mut io::stdout())?);
        }
        let mut draft = self.draft()?;
        write_to(&mut draft)?;
        if let Some(invoker) = Invoker::find() {
            // Some file systems have no owners.
            let _ = invoker.give(draft.as_file());
        }
        draft.persist(&self.path)?;
        log::info!("wrote {}", self.path.display());
        Ok(())
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.path.display())
    }
}

impl Outputs {
    pub fn needs_timeline(&self) -> bool {
        self.files.iter().any(|it| it.format.extension == formats::FIREFOX.extension)
    }

    /// As [`Self::check_recording`], for a profile whose samples have no times.
    pub fn check(&self) -> Result<()> {
        ensure!(
            !self.needs_timeline(),
            "only `inflight record` keeps the times that a .json timeline needs"
        );
        self.check_recording()
    }

    /// Fails now for a file that could not be written later.
    pub fn check_recording(&self) -> Result<()> {
        let mut files = self.files.iter().filter(|output| output.is_file());
        files.try_for_each(|output| output.draft().map(drop).with_context(|| output.failure()))
    }

    /// As [`Self::check`], for files that are to compare two profiles.
    pub fn check_comparing(&self) -> Result<()> {
        let unfit = self.files.iter().find(|output| !output.format.can_compare);
        unfit.map_or(Ok(()), |it| {
            bail!("{}: a comparison can be .html, .svg or .folded", it.failure())
        })?;
        self.check()
    }

    /// Whether a table would spoil what is written.
    pub fn takes_standard_output(&self) -> bool {
        self.files.iter().any(|output| !output.is_file())
    }

    /// Writes every file, even after one has failed.
    pub fn write(&self, profile: &Profile, base: Option<&Profile>) -> Result<()> {
        let outcomes = self
            .files
            .iter()
            .map(|output| output.write(profile, base).with_context(|| output.failure()));
        outcomes.fold(Ok(()), Result::and)
    }
}
