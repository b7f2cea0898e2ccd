//! Reading folded stacks, and matching them against patterns.

#[derive(Debug)]
pub struct Folded(pub Vec<(String, u64)>);

/// In a pattern, `*` stands for any frames, and a frame's trailing `~` for the rest of its name.
pub fn matches(pattern: &str, stack: &str) -> bool {
    fn frames_match(pattern: &[&str], stack: &[&str]) -> bool {
        match (pattern, stack) {
            (["*", rest @ ..], _) => {
                (0..=stack.len()).any(|skipped| frames_match(rest, &stack[skipped..]))
            }
            ([wanted, rest @ ..], [frame, above @ ..]) => {
                wanted.strip_suffix('~').map_or(wanted == frame, |start| frame.starts_with(start))
                    && frames_match(rest, above)
            }
            _ => pattern.is_empty() && stack.is_empty(),
        }
    }
    frames_match(&pattern.split(';').collect::<Vec<_>>(), &stack.split(';').collect::<Vec<_>>())
}

impl Folded {
    pub fn parse(text: &str) -> Self {
        let lines = text.lines().map(|line| line.rsplit_once(' ').unwrap());
        let mut stacks: Vec<(String, u64)> =
            lines.map(|(stack, count)| (stack.into(), count.parse().unwrap())).collect();
        stacks.sort_by_key(|it| std::cmp::Reverse(it.1));
        Self(stacks)
    }

    /// Without the kernel's frames, which an interrupt can put on top of any stack.
    pub fn user(&self) -> Self {
        let strip = |stack: &str| {
            stack.split(';').filter(|it| !it.ends_with("_[k]")).collect::<Vec<_>>().join(";")
        };
        Self(self.0.iter().map(|(stack, count)| (strip(stack), *count)).collect())
    }

    pub fn only(&self, pattern: &str) -> Self {
        Self(self.0.iter().filter(|it| matches(pattern, &it.0)).cloned().collect())
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|it| it.1).sum()
    }

    pub fn count(&self, pattern: &str) -> u64 {
        self.only(pattern).total()
    }

    /// Fails unless there are enough samples, and this share of them matches one of the patterns.
    #[track_caller]
    pub fn expect(&self, percent: f64, patterns: &[&str]) {
        let others: Vec<_> = self
            .0
            .iter()
            .filter(|it| !patterns.iter().any(|pattern| matches(pattern, &it.0)))
            .collect();
        let share =
            100.0 - 100.0 * others.iter().map(|it| it.1).sum::<u64>() as f64 / self.total() as f64;
        let shown: Vec<_> =
            others.iter().take(8).map(|(stack, count)| format!("{count} {stack:.900}")).collect();
        assert!(
            self.total() >= 100 && share >= percent,
            "{share:.2}% of {} match {patterns:.200?}; the others: {shown:#?}",
            self.total()
        );
    }
}
