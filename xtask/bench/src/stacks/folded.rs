//! Folded stacks: frames joined by semicolons, a space, and a count.

use anyhow::{Context, Result};

use super::Tally;

pub fn tally(text: &str) -> Result<Tally> {
    let mut tally = Tally::default();
    for line in text.lines() {
        let parsed = line.rsplit_once(' ').and_then(|(stack, n)| Some((stack, n.parse().ok()?)));
        let (stack, count) = parsed.with_context(|| format!("not a folded stack: {line}"))?;
        tally.add(stack.split(';'), count);
    }
    Ok(tally)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rooted_and_uncut_stacks_are_complete() {
        let text = "a;_start;f(int, int) 4\na;[truncated: depth];start_thread 2\na;f 1\n";
        assert_eq!(tally(text).unwrap(), Tally { samples: 7, complete: 4 });
        assert!(tally("a;f").is_err());
    }
}
