//! The file of settings.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use serde::{Deserialize, Deserializer, de};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::settings::{age, cpus, memory_size, size};
use crate::api::Listen;
use crate::export::Destination;
use crate::formats::printable;
use crate::kubernetes::Kubernetes;
use crate::pipeline::MAX_FREQUENCY;
use crate::text_file;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    #[serde(deserialize_with = "frequency")]
    pub frequency: Option<u32>,
    pub socket: Option<PathBuf>,
    pub data_dir: Option<PathBuf>,
    #[serde(deserialize_with = "keep")]
    pub keep: Option<u64>,
    #[serde(deserialize_with = "max_size")]
    pub max_size: Option<u64>,
    #[serde(deserialize_with = "memory_limit")]
    pub memory_limit: Option<u64>,
    #[serde(deserialize_with = "cpu_limit")]
    pub cpu_limit: Option<f64>,
    pub debuginfod: Option<String>,
    pub processes: Vec<String>,
    pub cgroups: Vec<String>,
    pub units: Vec<String>,
    pub containers: Vec<String>,
    pub off_cpu: bool,
    pub wall: bool,
    pub events: Vec<String>,
    pub counters: Vec<String>,
    pub kubernetes: Kubernetes,
    pub listen: Listen,
    pub export: Vec<Destination>,
}

fn frequency<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Option<u32>, D::Error> {
    match u32::deserialize(deserializer)? {
        frequency @ 1..=MAX_FREQUENCY => Ok(Some(frequency)),
        _ => Err(de::Error::custom(format!("it must be from 1 to {MAX_FREQUENCY}"))),
    }
}

/// Each key is a string, read as its flag is.
macro_rules! as_flags {
    ($($key:ident: $parse:ident -> $value:ty;)*) => {$(
        fn $key<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Option<$value>, D::Error> {
            $parse(&String::deserialize(deserializer)?).map(Some).map_err(de::Error::custom)
        }
    )*};
}

as_flags! {
    keep: age -> u64;
    max_size: size -> u64;
    memory_limit: memory_size -> u64;
    cpu_limit: cpus -> f64;
}

/// What is wrong, and at which byte.
type Problem = (String, usize);

/// Takes `Max-Size` as `max_size`. The keys under `labels` are users' own.
fn respell(table: &mut DeTable) -> Result<(), Problem> {
    for (key, mut value) in std::mem::take(table) {
        let name = key.get_ref().to_lowercase().replace('-', "_");
        let inner = match value.get_mut() {
            DeValue::Array(all) => all.iter_mut().map(Spanned::get_mut).collect(),
            other => vec![other],
        };
        for value in inner.into_iter().filter(|_| name != "labels") {
            if let DeValue::Table(table) = value {
                respell(table)?;
            }
        }
        if table.insert(Spanned::new(key.span(), name.clone().into()), value).is_some() {
            return Err((format!("`{name}` is given twice"), key.span().start));
        }
    }
    Ok(())
}

fn problem(error: toml::de::Error) -> Problem {
    // Serde quotes the key, and then each that it knows.
    let quoted: Vec<&str> = error.message().split('`').skip(1).step_by(2).collect();
    let message =
        match quoted.split_first().filter(|_| error.message().starts_with("unknown field")) {
            Some((key, known)) => {
                let nearest = known.iter().min_by_key(|it| strsim::damerau_levenshtein(key, it));
                format!("there is no key `{key}` here; the nearest is `{}`", nearest.unwrap_or(key))
            }
            None => error.message().to_owned(),
        };
    (message, error.span().unwrap_or_default().start)
}

impl File {
    fn parse(text: &str) -> Result<Self, Problem> {
        let mut table = DeTable::parse(text).map_err(problem)?;
        respell(table.get_mut())?;
        Self::deserialize(toml::de::Deserializer::from(table)).map_err(problem)
    }

    /// Its paths are taken from its own folder.
    pub fn read(path: &Path) -> Result<Self> {
        let text = text_file::read(path)?;
        let mut file = Self::parse(&text).map_err(|(message, at)| {
            let line = text.bytes().take(at).filter(|&it| it == b'\n').count() + 1;
            anyhow!("{}, line {line}: {}", path.display(), printable(&message))
        })?;
        let paths = [&mut file.socket, &mut file.data_dir].into_iter().chain(file.listen.files());
        for named in paths.chain(file.export.iter_mut().flat_map(Destination::files)).flatten() {
            *named = path.parent().unwrap_or(path).join(&named);
        }
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "max_size = \"2GiB\"\n[kubernetes]\npod_labels = [\"App\"]\n[[export]]\notlp = \"http://a\"\nlabels = { Rack-1 = \"a\" }\n";

    fn read(bytes: &[u8]) -> Result<File, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        File::read(file.path()).map_err(|it| format!("{it:#}"))
    }

    #[test]
    fn a_file_as_people_save_it_reads_as_a_clean_one() {
        let typed = CLEAN
            .replace('\n', " \r\n")
            .replace("max_size = \"2GiB", "Max-Size=\"2 gib")
            .replace("[kub", "[Kub")
            .replace("otlp", "OTLP");
        let typed = format!("\u{feff}{typed}");
        let wide: Vec<u8> = typed.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let clean = Ok(read(CLEAN.as_bytes()).unwrap());
        assert_eq!((&read(typed.as_bytes()), &read(&wide)), (&clean, &clean));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, expected) in [
            (
                "\nfrequncy = 1",
                "line 2: there is no key `frequncy` here; the nearest is `frequency`",
            ),
            (
                "[[export]]\n\nheader = \"x\"",
                "line 3: there is no key `header` here; the nearest is `headers`",
            ),
            ("wall = true\nkeep = \"7\"", "line 2: give a unit"),
            ("wall = true\nWall = false", "`wall` is given twice"),
            ("\n\nkeep = 7d", "line 3: "),
        ] {
            let complaint = read(text.as_bytes()).unwrap_err();
            assert!(complaint.contains(expected), "{complaint}");
        }
    }

    #[test]
    fn the_packaged_file_sets_nothing_and_each_of_its_examples_is_valid() {
        let text = include_str!("../../../../deploy/systemd/inflight.toml");
        assert_eq!(File::parse(text), Ok(File::default()));
        assert_eq!(File::parse(&text.replace("\n# ", "\n")).unwrap().export.len(), 2);
    }

    #[test]
    fn fuzzing_files() {
        let examples =
            include_str!("../../../../deploy/systemd/inflight.toml").replace("\n# ", "\n");
        crate::fuzzing::check("settings", &[CLEAN, &examples], |input| {
            let text = String::from_utf8_lossy(input);
            File::parse(&text).inspect_err(|it| assert!(it.1 <= text.len())).is_ok()
        });
    }
}
