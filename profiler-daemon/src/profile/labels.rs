//! Who was running when a sample was taken.

/// The labels that the profiler gives. Other tools' files have their own.
pub mod key {
    pub const PROCESS: &str = "process";
    pub const EXECUTABLE: &str = "executable";
    pub const PID: &str = "pid";
    pub const THREAD: &str = "thread";
    pub const USER: &str = "user";
    pub const CONTAINER: &str = "container";
    pub const UNIT: &str = "unit";
    pub const NODE: &str = "node";
    pub const NAMESPACE: &str = "namespace";
    pub const POD: &str = "pod";
    pub const CONTAINER_NAME: &str = "container_name";
    pub const WORKLOAD: &str = "workload";
    pub const WORKLOAD_KIND: &str = "workload_kind";
    /// The start of each that is one of a pod's own labels.
    pub const OF_POD: &str = "label_";
    /// Only where time off the CPU is measured.
    pub const STATE: &str = "state";
    /// No sample has it. It chooses among the daemon's histories.
    pub const EVENT: &str = "event";
    pub const ALL: [&str; 15] = [
        PROCESS,
        EXECUTABLE,
        PID,
        THREAD,
        USER,
        CONTAINER,
        UNIT,
        STATE,
        NODE,
        NAMESPACE,
        POD,
        CONTAINER_NAME,
        WORKLOAD,
        WORKLOAD_KIND,
        OF_POD,
    ];

    /// Whether `wanted` names a label. [`OF_POD`] alone names all that start so.
    pub fn names(wanted: &str, label: &str) -> bool {
        wanted.eq_ignore_ascii_case(label) || wanted == OF_POD && label.starts_with(OF_POD)
    }

    /// Any text as the name of a label, which other tools take too.
    pub fn plain(text: &str) -> String {
        text.replace(|it: char| !it.is_ascii_alphanumeric(), "_")
    }
}

/// Keys and values in one string, each ended by a zero.
#[derive(Clone, Copy, Debug)]
pub struct Labels<'a>(pub &'a str);

impl<'a> Labels<'a> {
    /// Those of samples that were lost.
    pub const LOST: Self = Self("process\0[lost]\0");

    /// The text of these labels, less those that have no value.
    pub fn join<'b>(pairs: impl IntoIterator<Item = (&'b str, &'b str)>) -> String {
        let mut text = String::new();
        for (key, value) in pairs.into_iter().filter(|(_, value)| !value.is_empty()) {
            for part in [key, value] {
                text.extend(part.split('\0').flat_map(|piece| ["\u{fffd}", piece]).skip(1));
                text.push('\0');
            }
        }
        text
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let mut parts = self.0.split('\0');
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    /// Empty if there is no such label.
    pub fn get(self, key: &str) -> &'a str {
        self.iter().find(|it| it.0.eq_ignore_ascii_case(key)).map_or("", |it| it.1)
    }
}
