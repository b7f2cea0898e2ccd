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
    /// Only where time off the CPU is measured.
    pub const STATE: &str = "state";
    /// No sample has it. It chooses among the daemon's histories.
    pub const EVENT: &str = "event";
    pub const ALL: [&str; 8] = [PROCESS, EXECUTABLE, PID, THREAD, USER, CONTAINER, UNIT, STATE];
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
