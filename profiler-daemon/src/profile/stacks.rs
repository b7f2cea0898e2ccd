//! Stacks as a tree, in which each frame points to its caller. A stack is known by its last frame.

use foldhash::HashMap;

/// The index of the empty stack.
pub const ROOT: u32 = 0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Always lower than the frame's own index.
    pub caller: u32,
    pub location: u32,
}

/// The frames of a tree, after one that stands for the root.
#[derive(Clone)]
pub struct Stacks(pub Vec<Frame>);

impl Default for Stacks {
    fn default() -> Self {
        Self(vec![Frame::default()])
    }
}

pub enum Visit {
    Enter(u32),
    Leave(u32),
}

impl Stacks {
    pub fn count(&self) -> u32 {
        self.0.len() as u32
    }

    /// The locations of a stack, leaf first.
    pub fn locations(&self, mut stack: u32) -> impl Iterator<Item = u32> {
        std::iter::from_fn(move || {
            let frame = self.0[stack as usize];
            (std::mem::replace(&mut stack, frame.caller) != ROOT).then_some(frame.location)
        })
    }

    /// Goes depth first through the frames of these stacks, by their indexes, without the root.
    pub fn walk(&self, stacks: impl Iterator<Item = u32>, mut visit: impl FnMut(Visit)) {
        const LAST: u32 = u32::MAX;
        // Each frame's first callee and next sibling. No sibling means that it is not linked yet.
        let mut links = vec![[0u32; 2]; self.0.len()];
        for mut index in stacks {
            while index != ROOT && links[index as usize][1] == 0 {
                let caller = self.0[index as usize].caller;
                let sibling = std::mem::replace(&mut links[caller as usize][0], index);
                links[index as usize][1] = if sibling == 0 { LAST } else { sibling };
                index = caller;
            }
        }
        let mut index = links[ROOT as usize][0];
        while index != ROOT {
            visit(Visit::Enter(index));
            let mut next = links[index as usize][0];
            while next == 0 && index != ROOT {
                visit(Visit::Leave(index));
                match links[index as usize][1] {
                    LAST => index = self.0[index as usize].caller,
                    sibling => next = sibling,
                }
            }
            index = next;
        }
    }
}

/// Builds a tree in which no stack appears twice.
#[derive(Default)]
pub struct StacksBuilder {
    pub stacks: Stacks,
    /// Most frames come right after their callers, and those need no entry.
    branches: HashMap<u64, u32>,
}

impl StacksBuilder {
    /// The stack that is `caller` and then `location`.
    #[inline]
    pub fn push(&mut self, caller: u32, location: u32) -> u32 {
        let (frames, frame) = (&mut self.stacks.0, Frame { caller, location });
        let new = frames.len() as u32;
        let index = match frames.get(caller as usize + 1) {
            Some(next) if *next != frame => {
                *self.branches.entry(u64::from(caller) << 32 | u64::from(location)).or_insert(new)
            }
            _ => caller + 1,
        };
        if index == new {
            frames.push(frame);
        }
        index
    }
}

/// Carries stacks from one tree into another, each shared frame once.
pub struct Transplant<'a> {
    source: &'a Stacks,
    /// By frame: one more than the stock that it was last put on, and what it became.
    placed: Vec<[u32; 2]>,
    path: Vec<u32>,
}

impl<'a> Transplant<'a> {
    pub fn from(source: &'a Stacks) -> Self {
        Self { source, placed: vec![[0; 2]; source.0.len()], path: Vec::new() }
    }

    /// Puts a stack on top of `stock`. `push` takes a stack of the target and a location of the
    /// source, and gives the longer stack. Calls with one stock should come together.
    #[inline]
    pub fn stack(&mut self, stock: u32, stack: u32, mut push: impl FnMut(u32, u32) -> u32) -> u32 {
        let mut index = stack;
        while index != ROOT && self.placed[index as usize][0] != stock + 1 {
            self.path.push(index);
            index = self.source.0[index as usize].caller;
        }
        let mut target = if index == ROOT { stock } else { self.placed[index as usize][1] };
        while let Some(index) = self.path.pop() {
            target = push(target, self.source.0[index as usize].location);
            self.placed[index as usize] = [stock + 1, target];
        }
        target
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn a_walk_meets_each_prefix_of_the_chosen_stacks_once(
            all in prop::collection::vec((prop::collection::vec(0..3u32, 0..6), any::<bool>()), 0..30)
        ) {
            let mut builder = StacksBuilder::default();
            let ids: Vec<u32> = all.iter().map(|(stack, _)| stack.iter().fold(ROOT, |at, &it| builder.push(at, it))).collect();
            let chosen = || all.iter().zip(&ids).filter(|it| it.0.1);
            let expected: BTreeSet<_> = chosen().flat_map(|((stack, _), _)| (1..=stack.len()).map(|len| stack[..len].to_vec())).collect();
            let (stacks, mut path, mut met) = (builder.stacks, Vec::new(), Vec::new());
            stacks.walk(chosen().map(|it| *it.1), |visit| match visit {
                Visit::Enter(index) => {
                    path.push(stacks.0[index as usize].location);
                    assert!(stacks.locations(index).eq(path.iter().rev().copied()));
                    met.push(path.clone());
                }
                Visit::Leave(_) => _ = path.pop(),
            });
            met.sort();
            prop_assert_eq!((met, path), (Vec::from_iter(expected), vec![]));
        }
    }
}
