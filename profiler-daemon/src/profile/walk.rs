//! A depth-first walk of some of the stacks in a tree.

use super::{ROOT, Stacks};

pub enum Visit {
    /// A frame, by its index.
    Enter(u32),
    /// The stack at this position among those given ends in the frame that is entered.
    End(u32),
    Leave,
}

impl Stacks {
    /// Goes depth first through the frames of these stacks, without the root.
    pub fn walk(&self, stacks: impl Iterator<Item = u32>, mut visit: impl FnMut(Visit)) {
        let Branches { flags, latest, list } = Branches::new(self, stacks);
        // Each frame on the path, with the next of its branches.
        let mut path = vec![(ROOT, latest[ROOT as usize])];
        while let Some((index, next)) = path.last_mut() {
            let (index, branch) = (*index, list[*next as usize]);
            let callee = match branch {
                Branch::End { stack, next: after } => {
                    *next = after;
                    visit(Visit::End(stack));
                    continue;
                }
                Branch::Callee { frame, next: after } => {
                    *next = after;
                    frame
                }
                Branch::Next if flags[index as usize] & CALLS_NEXT != 0 => {
                    *next = DONE;
                    index + 1
                }
                Branch::Next | Branch::Done => {
                    path.pop();
                    if index != ROOT {
                        visit(Visit::Leave);
                    }
                    continue;
                }
            };
            visit(Visit::Enter(callee));
            let has_branches = flags[callee as usize] & HAS_BRANCHES != 0;
            path.push((callee, if has_branches { latest[callee as usize] } else { 0 }));
        }
    }
}

const IS_USED: u8 = 1;
const CALLS_NEXT: u8 = 2;
const HAS_BRANCHES: u8 = 4;
/// The index of [`Branch::Done`]. That of [`Branch::Next`], which ends every list, is zero.
const DONE: u32 = 1;

#[derive(Clone, Copy)]
enum Branch {
    Next,
    Done,
    End { stack: u32, next: u32 },
    Callee { frame: u32, next: u32 },
}

/// What leaves each frame of some stacks. Most only call the frame after them, which takes one bit,
/// so a walk reads memory mostly in order.
struct Branches {
    flags: Vec<u8>,
    /// By frame, the start of its list.
    latest: Vec<u32>,
    list: Vec<Branch>,
}

impl Branches {
    fn new(tree: &Stacks, stacks: impl Iterator<Item = u32>) -> Self {
        let (flags, latest) = (vec![0; tree.0.len()], vec![0; tree.0.len()]);
        let mut all = Self { flags, latest, list: vec![Branch::Next, Branch::Done] };
        all.flags[ROOT as usize] = IS_USED;
        for (stack, mut frame) in (0..).zip(stacks) {
            all.add(frame, |next| Branch::End { stack, next });
            while all.flags[frame as usize] & IS_USED == 0 {
                all.flags[frame as usize] |= IS_USED;
                let caller = tree.0[frame as usize].caller;
                match caller + 1 == frame {
                    true => all.flags[caller as usize] |= CALLS_NEXT,
                    false => all.add(caller, |next| Branch::Callee { frame, next }),
                }
                frame = caller;
            }
        }
        all
    }

    #[inline]
    fn add(&mut self, frame: u32, branch: impl FnOnce(u32) -> Branch) {
        let flags = &mut self.flags[frame as usize];
        let next = if *flags & HAS_BRANCHES == 0 { 0 } else { self.latest[frame as usize] };
        *flags |= HAS_BRANCHES;
        self.latest[frame as usize] = self.list.len() as u32;
        self.list.push(branch(next));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::profile::StacksBuilder;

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
                Visit::End(at) => assert_eq!(chosen().nth(at as usize).unwrap().0.0, path),
                Visit::Leave => _ = path.pop(),
            });
            met.sort();
            prop_assert_eq!((met, path), (Vec::from_iter(expected), vec![]));
        }
    }
}
