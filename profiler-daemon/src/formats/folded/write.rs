//! Writing folded stacks. Beside a base, each line has the base's count first.

use std::io::{self, Write};

use crate::formats::printable;
use crate::profile::{Profile, Texts, Visit, Weight};
use crate::query::CallTree;

fn word(name: &str) -> String {
    // Readers skip a line that starts with a number sign and a space.
    let word = printable(name.trim()).replace(';', ":").replace("# ", "#_");
    match word.rsplit_once(' ') {
        _ if word.is_empty() => "[unknown]".to_owned(),
        // They take a last frame that ends in a space and a number for a second count.
        Some((head, number)) if number.bytes().all(|it| it.is_ascii_digit() || it == b'.') => {
            format!("{head}_{number}")
        }
        _ => word,
    }
}

pub fn write(profile: &Profile, base: Option<&Profile>, out: &mut dyn Write) -> io::Result<()> {
    let tree = CallTree::new(profile, base);
    let counts = |[before, after]: [Weight; 2]| {
        (base.map(|it| it.coverage.count(before)), profile.coverage.count(after))
    };
    write_tree(&tree, |_| true, counts, out)
}

/// The weight of a frame that is not shown goes to its caller. Its callees must not be shown either.
pub fn write_tree(
    tree: &CallTree,
    is_shown: impl Fn(u32) -> bool,
    counts: impl Fn([Weight; 2]) -> (Option<u64>, u64),
    out: &mut dyn Write,
) -> io::Result<()> {
    let (mut words, mut spelled) = (Texts::default(), vec![None; tree.names.count() as usize]);
    // For each frame of the line: where it starts, and the weight that its callees have not taken.
    let (mut line, mut path) = (String::new(), Vec::<(usize, [Weight; 2])>::new());
    let mut outcome = Ok(());
    tree.stacks.walk(
        (1..tree.stacks.count()).rev().filter(|&it| is_shown(it)),
        |visit| match visit {
            Visit::Enter(frame) => {
                let (name, totals) = (tree.stacks.0[frame as usize].location, tree.totals(frame));
                if let Some((_, left)) = path.last_mut() {
                    *left = [0, 1].map(|side| left[side] - totals[side]);
                }
                path.push((line.len(), totals));
                let add = || words.push(&word(tree.names.get(name)));
                let index = *spelled[name as usize].get_or_insert_with(add);
                line.extend([";", words.get(index)]);
            }
            Visit::End(_) => {}
            Visit::Leave => {
                let Some((start, own)) = path.pop() else { return };
                if outcome.is_ok() && own != [Weight::default(); 2] {
                    outcome = match counts(own) {
                        (Some(before), after) => writeln!(out, "{} {before} {after}", &line[1..]),
                        (None, count) => writeln!(out, "{} {count}", &line[1..]),
                    };
                }
                line.truncate(start);
            }
        },
    );
    outcome
}
