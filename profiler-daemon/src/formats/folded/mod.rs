//! FlameGraph's folded stacks: one line for each, with its frames from the root and its count.

mod read;
mod write;

pub use read::read;
pub use write::{write, write_tree};

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::read;
    use crate::formats::FOLDED;
    use crate::testing::{folded, profile_of, written};

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn any_names_keep_their_line_its_depth_and_its_count(first in "[^;]*", last in "[^;]*", count in 1..1u64 << 62) {
            let bytes = written(&profile_of(&[(format!("{first};main;{last}"), count)]), FOLDED);
            let text = str::from_utf8(&bytes).unwrap().strip_suffix('\n').unwrap();
            prop_assert!(!text.contains(char::is_control));
            let profile = read(&mut &bytes[..]).unwrap();
            prop_assert_eq!((profile.stacks.count(), profile.total().samples), (4, count));
        }

        #[test]
        fn a_file_as_people_save_it_reads_as_a_clean_one(
            stacks in prop::collection::btree_map("[a-b](;[a-b](_\\[[kij]\\])?){0,4}", 1..99u64, 1..8),
            gap in "[ \t]{1,3}", edge in "[ \t]?", end in "(\r|\r?\n)(\r?\n|# note\n)?", encoding in 0..3,
        ) {
            let text: String = stacks.iter().map(|(stack, count)| format!("{edge}{stack}{gap}{count}{edge}{end}")).collect();
            let marked = format!("\u{feff}{}", text.trim_end());
            let bytes = match encoding {
                0 => text.into_bytes(),
                1 => marked.into_bytes(),
                _ => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            };
            prop_assert_eq!(folded(&read(&mut &bytes[..]).unwrap()), stacks);
        }
    }

    #[test]
    fn a_bad_line_is_named() {
        for (text, complaint) in [
            ("a;b 1\na;b\n", "line 2 does not end in a count"),
            ("a;b -1", "line 1 does not end in a count"),
            ("a;b 1 2\na;c 0 4\n", "two counts"),
        ] {
            let error = read(&mut text.as_bytes()).err().unwrap().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
