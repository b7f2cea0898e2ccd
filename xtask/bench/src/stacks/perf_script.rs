//! The output of `perf script -F pid,ip,sym`: a paragraph for each sample.

use super::Tally;

pub fn tally(text: &str) -> Tally {
    let mut tally = Tally::default();
    for sample in text.split("\n\n") {
        let mut lines = sample.trim().lines();
        let pid = lines.next().and_then(|line| line.trim().parse::<i32>().ok());
        // perf also sees processes outside the PID namespace, as PID 0.
        if pid.is_some_and(|pid| pid != 0) {
            tally.add(lines.filter_map(|line| Some(line.trim().split_once(' ')?.1)), 1);
        }
    }
    tally
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_of_outsiders_are_left_out() {
        let text =
            "  7 \n\t 11a0 main\n\t 1080 _start\n\n  0 \n\t ffff do_exit\n\n  7 \n\t 1 f\n\n";
        assert_eq!(tally(text), Tally { samples: 2, complete: 1 });
    }
}
