//! The functions in which most time went.

use crate::profile::{LocationKind, Profile, StringId};

#[derive(Clone, Copy, Debug, Default)]
pub struct FunctionCost {
    pub function: StringId,
    /// Samples in the function itself.
    pub own: u64,
    /// Samples with it anywhere on the stack.
    pub total: u64,
}

/// By their own samples, most first.
pub fn top_functions(profile: &Profile) -> Vec<FunctionCost> {
    let count = profile.dictionary.strings.count();
    let mut costs: Vec<_> = (0..count as u32)
        .map(|id| FunctionCost { function: StringId(id), ..Default::default() })
        .collect();
    // A recursive function counts once for each sample.
    let mut last_counted = vec![usize::MAX; count];
    for (number, sample) in profile.samples.iter().enumerate() {
        let locations =
            profile.stack(sample).iter().rev().map(|&it| profile.dictionary.location(it));
        let code = locations
            .enumerate()
            .filter(|(depth, it)| *depth == 0 || it.0.kind != LocationKind::Marker);
        for (depth, line) in code.flat_map(|(_, (_, lines))| lines).enumerate() {
            let index = line.function.0 as usize;
            if depth == 0 {
                costs[index].own += sample.count;
            }
            if std::mem::replace(&mut last_counted[index], number) != number {
                costs[index].total += sample.count;
            }
        }
    }
    costs.retain(|cost| cost.total != 0);
    costs.sort_by_key(|cost| std::cmp::Reverse((cost.own, cost.total)));
    costs
}
