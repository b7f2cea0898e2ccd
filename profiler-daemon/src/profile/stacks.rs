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
