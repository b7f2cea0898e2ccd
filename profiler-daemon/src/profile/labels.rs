//! Who was running when a sample was taken.

use super::StringId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    Process,
    Executable,
    Pid,
    Thread,
    User,
    Container,
    Unit,
}

impl Label {
    pub const ALL: [Self; 7] = [
        Self::Process,
        Self::Executable,
        Self::Pid,
        Self::Thread,
        Self::User,
        Self::Container,
        Self::Unit,
    ];

    pub fn key(self) -> &'static str {
        ["process", "executable", "pid", "thread", "user", "container", "unit"][self as usize]
    }
}

impl std::str::FromStr for Label {
    type Err = String;

    fn from_str(key: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|it| it.key().eq_ignore_ascii_case(key.trim()));
        found.ok_or_else(|| {
            format!(
                "there is no label {key:?}; the labels are {}",
                Self::ALL.map(Self::key).join(", ")
            )
        })
    }
}

/// A value for each of [`Label::ALL`], empty where there is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(pub [StringId; Label::ALL.len()]);

impl Labels {
    pub fn from_fn(value: impl FnMut(Label) -> StringId) -> Self {
        Self(Label::ALL.map(value))
    }

    /// Those that have a value.
    pub fn iter(&self) -> impl Iterator<Item = (Label, StringId)> {
        Label::ALL.into_iter().zip(self.0).filter(|(_, value)| *value != StringId::default())
    }
}

impl std::ops::Index<Label> for Labels {
    type Output = StringId;

    fn index(&self, label: Label) -> &StringId {
        &self.0[label as usize]
    }
}
