//! Varints and strings, of which all stored data is made.

use prost::encoding::{decode_varint, encode_varint};

/// Stored data is not as it was written.
#[derive(Debug)]
pub struct Damaged(pub &'static str);

impl std::fmt::Display for Damaged {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.0)
    }
}

impl std::error::Error for Damaged {}

pub trait Put {
    fn number(&mut self, number: impl Into<u64>);
    fn numbers<T: Into<u64>>(&mut self, numbers: impl IntoIterator<Item = T>) {
        numbers.into_iter().for_each(|it| self.number(it));
    }
    /// `number` by its distance from `previous`, which then becomes it.
    fn delta(&mut self, previous: &mut u32, number: u32);
    fn bytes(&mut self, bytes: &[u8]);
}

impl Put for Vec<u8> {
    #[inline]
    fn number(&mut self, number: impl Into<u64>) {
        encode_varint(number.into(), self);
    }

    #[inline]
    fn delta(&mut self, previous: &mut u32, number: u32) {
        let distance = number.wrapping_sub(std::mem::replace(previous, number)) as i32;
        self.number((distance << 1 ^ distance >> 31) as u32);
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }
}

#[derive(Clone, Copy, Default)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn long(&mut self) -> Option<u64> {
        match *self.0 {
            [low @ ..0x80, ref rest @ ..] => {
                self.0 = rest;
                Some(low.into())
            }
            [low, high @ ..0x80, ref rest @ ..] => {
                self.0 = rest;
                Some(u64::from(low & 0x7f) | u64::from(high) << 7)
            }
            [] => None,
            _ => decode_varint(&mut self.0).ok(),
        }
    }

    #[inline]
    pub fn number(&mut self) -> Option<u32> {
        self.long()?.try_into().ok()
    }

    #[inline]
    pub fn delta(&mut self, previous: &mut u32) -> Option<u32> {
        let folded = self.number()?;
        *previous = previous.wrapping_add(folded >> 1 ^ (folded & 1).wrapping_neg());
        Some(*previous)
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.number()? as usize;
        self.0.split_off(..len)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }
}
