//! Stacks by their names alone, as folded stacks and flame graphs show them.

use super::Comparison;
use super::speller::{Speller, Style};
use crate::profile::{Coverage, Profile, ROOT, Stacks, StacksBuilder, Strings, Transplant, Weight};

/// One profile's share of a tree.
pub struct Side {
    pub coverage: Coverage,
    /// By frame, with its callees.
    pub totals: Vec<Weight>,
}

pub struct CallTree {
    pub names: Strings,
    /// A frame's location is an index into `names`.
    pub stacks: Stacks,
    pub side: Side,
    /// What the profile is compared with.
    pub base: Option<(Side, Comparison)>,
}

impl CallTree {
    pub fn new(profile: &Profile, base: Option<&Profile>) -> Self {
        let (mut names, mut builder) = (Strings::default(), StacksBuilder::default());
        let mut leaves = |profile| add(profile, &mut names, &mut builder);
        let (own_leaves, base_leaves) = (leaves(profile), base.map(leaves));
        let stacks = builder.stacks;
        let side_of = |profile: &Profile, leaves: Vec<u32>| {
            let mut totals = vec![Weight::default(); stacks.0.len()];
            for (leaf, sample) in leaves.into_iter().zip(&profile.samples) {
                totals[leaf as usize] += sample.weight;
            }
            for (index, frame) in stacks.0.iter().enumerate().skip(1).rev() {
                let total = totals[index];
                totals[frame.caller as usize] += total;
            }
            Side { coverage: profile.coverage.clone(), totals }
        };
        let side = side_of(profile, own_leaves);
        let base = base.zip(base_leaves).map(|(profile, leaves)| {
            let base = side_of(profile, leaves);
            let comparison = Comparison::new([&base, &side].map(|it| (&it.coverage, it.totals[0])));
            (base, comparison)
        });
        Self { names, stacks, side, base }
    }

    /// A frame's total in the base, and in the profile.
    pub fn totals(&self, frame: u32) -> [Weight; 2] {
        let base = self.base.as_ref().map(|it| it.0.totals[frame as usize]);
        [base.unwrap_or_default(), self.side.totals[frame as usize]]
    }
}

/// Gives the frame in which each sample ends.
fn add(profile: &Profile, names: &mut Strings, tree: &mut StacksBuilder) -> Vec<u32> {
    let mut stocks = vec![None; profile.label_sets.count() as usize];
    let mut stock_of = |label_set: u32| {
        *stocks[label_set as usize].get_or_insert_with(|| {
            let values = profile.roots.iter().map(|key| profile.labels(label_set).get(key).trim());
            let values =
                values.map(|it| names.intern(if it.is_empty() { "[unnamed]" } else { it }));
            values.fold(ROOT, |caller, name| tree.push(caller, name.0))
        })
    };
    let mut order: Vec<(u32, u32)> =
        (0..).zip(&profile.samples).map(|(index, it)| (stock_of(it.label_set), index)).collect();
    order.sort_unstable();

    let speller = Speller::new(&profile.dictionary, Style::Frame, names);
    let (mut transplant, mut leaves) = (Transplant::from(&profile.stacks), vec![ROOT; order.len()]);
    for (stock, index) in order {
        let push = |caller, location| {
            speller.words(location).iter().fold(caller, |at, &name| tree.push(at, name))
        };
        let leaf = transplant.stack(stock, profile.samples[index as usize].stack, push);
        let unknown = || tree.push(ROOT, names.intern("[unknown]").0);
        leaves[index as usize] = Some(leaf).filter(|&it| it != ROOT).unwrap_or_else(unknown);
    }
    leaves
}
