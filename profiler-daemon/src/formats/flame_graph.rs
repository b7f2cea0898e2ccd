//! A flame graph as one SVG file, with zoom and search.

use std::io::{self, Write};

use inferno::flamegraph::color::{MultiPalette, Palette};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::folded;
use crate::profile::{Profile, ROOT, Weight};
use crate::query::CallTree;

/// A frame with less than one part in this many is too narrow to draw.
const NARROWEST: u64 = 10_000;
/// The base's counts are scaled to the profile's length, and must stay whole numbers.
const FRACTIONS: f64 = 1000.0;

pub fn write(profile: &Profile, base: Option<&Profile>, out: &mut dyn Write) -> io::Result<()> {
    let (tree, coverage) = (CallTree::new(profile, base), &profile.coverage);
    let [_, total] = tree.totals(ROOT);
    if coverage.count(total) == 0 {
        let svg = r#"<svg xmlns="http://www.w3.org/2000/svg"><text x="20" y="40">No samples</text></svg>"#;
        return writeln!(out, "{svg}");
    }
    let is_shown = |frame| {
        let is_outermost = tree.stacks.0[frame as usize].caller == ROOT;
        is_outermost || tree.totals(frame)[1].value() >= total.value().div_ceil(NARROWEST)
    };
    let counts = |weights: [Weight; 2]| match &tree.base {
        None => (None, coverage.count(weights[1])),
        Some((_, comparison)) => {
            let scale =
                FRACTIONS * coverage.count(total) as f64 / comparison.amounts([total; 2])[1];
            let [before, after] = comparison.amounts(weights).map(|it| (it * scale).round() as u64);
            (Some(if comparison.is_noise(weights) { after } else { before }), after)
        }
    };
    let mut lines = Vec::new();
    folded::write_tree(&tree, is_shown, counts, &mut lines)?;

    let mut options = Options::default();
    options.title = "CPU profile".into();
    let seconds = Some(coverage.duration as f64 / 1e9).filter(|&it| it != 0.0);
    let length = seconds.map(|it| format!(" in {it:.1} s")).unwrap_or_default();
    options.subtitle = Some(format!("{} samples{length}", total.samples));
    if base.is_some() {
        options.title = "Change in CPU: red grew, blue shrank, white is within noise".into();
        options.factor = 1.0 / FRACTIONS;
    }
    // This palette tells kernel, inlined and JIT frames apart by their suffixes.
    options.colors = Palette::Multi(MultiPalette::Java);
    options.deterministic = true;
    options.text_truncate_direction = TextTruncateDirection::Right;
    flamegraph::from_lines(&mut options, String::from_utf8_lossy(&lines).lines(), out)
}

#[cfg(test)]
mod tests {
    use crate::testing::profile_of;

    #[test]
    fn names_stay_text() {
        let mut out = Vec::new();
        let profile = profile_of(&[("\u{1}]]>;<script>alert(1)</script>", 7)]);
        super::write(&profile, None, &mut out).unwrap();
        let svg = String::from_utf8(out).unwrap();
        assert!(svg.contains("&lt;script&gt;alert(1)&lt;/script&gt; (7 samples"), "{svg}");
        assert!(!svg.contains("<script>alert") && !svg.contains('\u{1}'));
    }
}
