//! The numbers, sparse arrays and hash tables of ReadyToRun's sections.

const BLOCK: u32 = 16;

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub data: &'a [u8],
    pub position: usize,
}

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        let bytes = self.data.get(self.position..)?.get(..len)?;
        self.position += len;
        Some(bytes)
    }

    fn plain(&mut self, len: usize) -> Option<u64> {
        Some(self.bytes(len)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn moved(self, by: u64) -> Self {
        Self { position: self.position.wrapping_add(by as usize), ..self }
    }

    /// Its value and its bits. The low ones of the first byte count the bytes that follow.
    fn number(&mut self) -> Option<(u32, u32)> {
        match self.data.get(self.position)?.trailing_ones() + 1 {
            len @ ..5 => Some(((self.plain(len as usize)? >> len) as u32, 7 * len)),
            5 => Some(((self.plain(5)? >> 8) as u32, 32)),
            _ => None,
        }
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        self.number().map(|it| it.0)
    }

    fn signed(&mut self) -> Option<i32> {
        self.number().map(|(value, bits)| (value << (32 - bits)) as i32 >> (32 - bits))
    }

    /// An entry of the table of offsets here, each of `1 << width` bytes, followed.
    fn follow(self, index: u32, width: u32) -> Option<Self> {
        Some(self.moved(self.moved(u64::from(index) << width).plain(1 << width)?))
    }

    /// Each element with its index, of an array of at most this many bytes.
    pub fn array(mut self, bytes: usize) -> impl Iterator<Item = (u32, Self)> {
        let header = self.unsigned().unwrap_or(0);
        let len = (header >> 2).min((bytes as u32).saturating_mul(BLOCK));
        (0..len).filter_map(move |index| {
            Some((index, self.follow(index / BLOCK, header & 3)?.element(index % BLOCK)?))
        })
    }

    /// A block is a binary tree. A node says which halves it has and where the upper one is, or else
    /// the index of its only element.
    fn element(mut self, index: u32) -> Option<Self> {
        for bit in [8, 4, 2, 1] {
            let start = self;
            match (self.unsigned()?, index & bit != 0) {
                (node, true) if node & 2 != 0 => self = start.moved((node >> 2).into()),
                (node, false) if node & 1 != 0 => {}
                (node, _) => return (node == index << 2).then_some(self),
            }
        }
        Some(self)
    }

    /// Each value of a hash table of at most this many bytes. An entry is a byte of its hash, and
    /// how far its value is.
    pub fn hash_table(mut self, bytes: usize) -> impl Iterator<Item = Self> {
        let header = self.plain(1).filter(|_| bytes != 0).map(|it| it as u32);
        let bounds = |it: u32| {
            Some((
                self.follow(0, it & 3)?,
                self.follow(1u32.checked_shl(it >> 2)?, it & 3)?.position,
            ))
        };
        let (mut entries, end) = header.and_then(bounds).unwrap_or((self, 0));
        let next = move || {
            (entries.position < end).then(|| entries.bytes(1))??;
            Some({ entries }.moved(i64::from(entries.signed()?) as u64))
        };
        std::iter::from_fn(next).take(bytes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn numbers_round_trip(value: i32, len in 1..6u32) {
            let (bits, ones) = (if len == 5 { 32 } else { 7 * len }, (1 << (len - 1)) - 1);
            let value = value >> (32 - bits);
            let data = (u64::from(value as u32) << if len == 5 { 8 } else { len } | ones).to_le_bytes();
            let mut reader = Reader { data: &data, position: 0 };
            prop_assert_eq!((reader.signed(), reader.position), (Some(value), len as usize));
        }

        #[test]
        fn garbage_gives_no_more_than_it_could_hold(data: Vec<u8>) {
            let reader = Reader { data: &data, position: 0 };
            prop_assert!(reader.array(data.len()).count() <= 16 * data.len());
            prop_assert!(reader.hash_table(data.len()).count() <= data.len());
        }
    }
}
