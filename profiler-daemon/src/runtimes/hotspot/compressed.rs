//! HotSpot's numbers of one to five bytes, and the tables of lines that use them.

pub struct Numbers<I> {
    pub bytes: I,
    /// From JDK 20, each byte of a number is one more.
    pub excludes_zero: bool,
}

impl<I: Iterator<Item = u8>> Numbers<I> {
    /// A byte below 192 is the last, and each weighs 64 times the one before.
    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for shift in (0..30).step_by(6) {
            let byte = self.bytes.next()?;
            sum =
                sum.wrapping_add(u32::from(byte.checked_sub(self.excludes_zero.into())?) << shift);
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|it| (it >> 1) as i32 ^ -((it & 1) as i32))
    }

    /// Each index of bytecode at which a line starts, with the line.
    pub fn lines(mut self) -> impl Iterator<Item = (u16, u16)> {
        let (mut index, mut line) = (0u16, 0u16);
        std::iter::from_fn(move || {
            let changes = match self.bytes.next()? {
                0 => return None,
                0xff => (self.signed()?, self.signed()?),
                both => (i32::from(both >> 3), i32::from(both & 7)),
            };
            (index, line) =
                (index.wrapping_add(changes.0 as u16), line.wrapping_add(changes.1 as u16));
            Some((index, line))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn encode(mut value: u32, excluded: u32, bytes: &mut Vec<u8>) {
        for _ in 0..4 {
            let Some(rest) = value.checked_sub(192 - excluded) else { break };
            bytes.push(192 + (rest % 64) as u8);
            value = rest / 64;
        }
        bytes.push((value + excluded) as u8);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn numbers_round_trip(values in prop::collection::vec((any::<u32>(), 0..32u32), 0..20), excludes_zero: bool) {
            let (values, mut bytes): (Vec<u32>, _) = (values.iter().map(|it| it.0 >> it.1).collect(), Vec::new());
            values.iter().for_each(|&it| encode(it, excludes_zero.into(), &mut bytes));
            let mut numbers = Numbers { bytes: bytes.into_iter(), excludes_zero };
            prop_assert_eq!(std::iter::from_fn(|| numbers.unsigned()).collect::<Vec<_>>(), values);
        }

        #[test]
        fn lines_round_trip(lines in prop::collection::vec((0..40u16, 1..12u16), 0..20), excludes_zero: bool) {
            let (mut bytes, mut last) = (Vec::new(), (0, 0));
            for &(index, line) in &lines {
                match [i32::from(index) - last.0, i32::from(line) - last.1] {
                    [index @ 1..31, line @ 0..8] => bytes.push((index << 3 | line) as u8),
                    changes => {
                        bytes.push(0xff);
                        changes.iter().for_each(|it| encode((it << 1 ^ it >> 31) as u32, excludes_zero.into(), &mut bytes));
                    }
                }
                last = (index.into(), line.into());
            }
            let numbers = Numbers { bytes: bytes.into_iter().chain([0, 9]), excludes_zero };
            prop_assert_eq!(numbers.lines().collect::<Vec<_>>(), lines);
        }
    }
}
