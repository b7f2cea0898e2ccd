//! A flame graph as one SVG file, with zoom and search.

use std::io::{self, Write};

use inferno::flamegraph::color::{MultiPalette, Palette};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::folded;
use crate::profile::Profile;

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut lines = Vec::new();
    folded::write(profile, &mut lines)?;
    let mut options = Options::default();
    options.title = "CPU profile".into();
    let seconds = (profile.times.end - profile.times.start) as f64 / 1e9;
    options.subtitle = Some(format!("{} samples in {seconds:.1} s", profile.total()));
    // This palette tells kernel, inlined and JIT frames apart by their suffixes.
    options.colors = Palette::Multi(MultiPalette::Java);
    options.deterministic = true;
    options.text_truncate_direction = TextTruncateDirection::Right;
    if profile.samples.is_empty() {
        let svg = r#"<svg xmlns="http://www.w3.org/2000/svg"><text x="20" y="40">No samples</text></svg>"#;
        return writeln!(out, "{svg}");
    }
    flamegraph::from_lines(&mut options, String::from_utf8_lossy(&lines).lines(), out)
}

#[cfg(test)]
mod tests {
    use crate::testing::profile_of;

    #[test]
    fn names_stay_text() {
        let mut out = Vec::new();
        super::write(&profile_of("\u{1}]]>", &["<script>alert(1)</script>"], 7), &mut out).unwrap();
        let svg = String::from_utf8(out).unwrap();
        assert!(svg.contains("&lt;script&gt;alert(1)&lt;/script&gt; (7 samples"), "{svg}");
        assert!(!svg.contains("<script>alert") && !svg.contains('\u{1}'));
    }
}
