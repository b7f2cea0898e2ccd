//! Names each window and stores it.

use std::sync::Arc;

use foldhash::HashMap;
use profiler_common::record::Comm;

use super::{History, Stacks, Window};
use crate::aggregate::{Identity, RawWindow};
use crate::lock;
use crate::profile::{Dictionary, Label, Labels, Location, LocationKind, StringId};
use crate::symbols::Namer;

const LOST: &str = "[lost]";

pub struct Archiver {
    namer: Namer,
    history: Arc<History>,
    /// Locations in the current dictionary, by their text.
    markers: HashMap<String, u32>,
    users: HashMap<u32, String>,
}

impl Archiver {
    pub fn new(namer: Namer, history: Arc<History>) -> Self {
        Self { namer, history, markers: HashMap::default(), users: HashMap::default() }
    }

    pub fn store(&mut self, raw: RawWindow, map_bytes: u64) {
        let RawWindow { times, identities, samples, frames, binaries, mut books } = raw;
        let (dictionary, is_new) = self.history.dictionary(self.namer.bytes());
        if is_new {
            self.namer.start_over();
            (self.markers, self.users) = Default::default();
        }
        let mut located = self.namer.locate(&frames, &binaries, &dictionary);
        drop(frames);
        self.namer.retain(&binaries);
        for identity in &identities {
            self.users.entry(identity.uid).or_insert_with(|| user_name(identity.uid));
        }

        let mut dictionary = lock(&dictionary);
        let mut label_sets: Vec<Labels> =
            identities.iter().map(|it| self.labels(it, &mut dictionary)).collect();
        // Reversed as a whole, every stack reads from its root. A cut one is copied, after its mark.
        located.reverse();
        let len = located.len();
        let mut placed = Vec::with_capacity(samples.len());
        for sample in samples {
            let mut stack = len - sample.frames.end as usize..len - sample.frames.start as usize;
            if let Some(reason) = sample.ending.truncation() {
                let start = located.len();
                located.push(self.marker(format!("[truncated: {reason}]"), &mut dictionary));
                located.extend_from_within(stack);
                stack = start..located.len();
            }
            books.reported += sample.count;
            placed.push((stack, sample.identity, sample.count));
        }
        for (loss, &count) in &books.lost {
            let name = dictionary.strings.intern(LOST);
            label_sets.push(Labels::from_fn(|label| {
                if label == Label::Process { name } else { StringId::default() }
            }));
            located.push(self.marker(format!("[lost: {}]", loss.reason()), &mut dictionary));
            placed.push((located.len() - 1..located.len(), label_sets.len() as u32 - 1, count));
        }
        let dictionary_bytes = dictionary.bytes();
        drop(dictionary);

        let stacks = Stacks::encode(
            placed
                .into_iter()
                .map(|(stack, labels, count)| (&located[stack], labels, count))
                .collect(),
        );
        let window = Window { times, label_sets: label_sets.into(), stacks };
        self.history.append(window, dictionary_bytes, &books, map_bytes);
    }

    fn marker(&mut self, text: String, dictionary: &mut Dictionary) -> u32 {
        let location = Location { kind: LocationKind::Marker, binary: 0, offset: 0 };
        *self.markers.entry(text).or_insert_with_key(|text| dictionary.add_named(location, text))
    }

    fn labels(&self, identity: &Identity, dictionary: &mut Dictionary) -> Labels {
        let name = |comm: &Comm| {
            String::from_utf8_lossy(comm.split(|&byte| byte == 0).next().unwrap_or_default())
                .into_owned()
        };
        let cgroup = identity.cgroup.as_deref();
        Labels::from_fn(|label| {
            let mut intern = |text: &str| dictionary.strings.intern(text);
            match label {
                Label::Process => intern(&name(&identity.process_name)),
                Label::Executable => intern(
                    &identity
                        .executable
                        .as_deref()
                        .map(|it| it.to_string_lossy())
                        .unwrap_or_default(),
                ),
                Label::Pid => intern(&identity.pid.to_string()),
                Label::Thread => intern(&name(&identity.thread_name)),
                Label::User => intern(&self.users[&identity.uid]),
                Label::Container => {
                    intern(cgroup.and_then(|it| it.container()).unwrap_or_default())
                }
                Label::Unit => intern(cgroup.and_then(|it| it.units().last()).unwrap_or_default()),
            }
        })
    }
}

fn user_name(uid: u32) -> String {
    uzers::get_user_by_uid(uid)
        .map_or_else(|| uid.to_string(), |it| it.name().to_string_lossy().into_owned())
}
