//! From a file to the fields of its message, within bounds that no real profile reaches.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use flate2::bufread::MultiGzDecoder;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// Unpacked. A day of a large host takes a fifth of this.
const MAX_BYTES: u64 = 512 << 20;
/// Past the first bytes. Real profiles shrink to a third or a twentieth.
const MAX_RATIO: u64 = 200;
const FIRST_BYTES: u64 = 8 << 20;
const MAX_FIELD_BYTES: usize = 16 << 20;
const GZIP: [u8; 2] = [0x1f, 0x8b];
pub const NOT_PPROF: &str = "it is not a pprof profile";

pub struct Field<'a> {
    pub tag: u32,
    /// With its tag and length.
    pub whole: &'a [u8],
    pub content: &'a [u8],
}

pub fn unpack(file: &mut dyn Read) -> Result<Vec<u8>> {
    let (mut file, mut bytes) = (BufReader::new(file), Vec::new());
    if file.fill_buf()?.starts_with(&GZIP) {
        let mut decoder = MultiGzDecoder::new(file.take(MAX_BYTES));
        while (bytes.len() as u64) < MAX_BYTES {
            let more = (&mut decoder).take(FIRST_BYTES).read_to_end(&mut bytes);
            if (more.context("it is cut short, or damaged")? as u64) < FIRST_BYTES {
                break;
            }
            let packed = MAX_BYTES - decoder.get_ref().limit();
            ensure!(
                bytes.len() as u64 <= FIRST_BYTES + MAX_RATIO * packed,
                "it unpacks to over {MAX_RATIO} times its size; if it is sound, gunzip it first"
            );
        }
    } else {
        file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    }
    ensure!((bytes.len() as u64) < MAX_BYTES, "it unpacks to more than {} MiB", MAX_BYTES >> 20);
    Ok(bytes)
}

fn first_field<'a>(rest: &mut &'a [u8]) -> Option<Field<'a>> {
    let start = *rest;
    let (tag, kind) = decode_key(rest).ok()?;
    let content = if kind == WireType::LengthDelimited {
        let len = decode_varint(rest).ok()?.try_into().ok().filter(|it| *it <= MAX_FIELD_BYTES)?;
        rest.split_off(..len)?
    } else {
        skip_field(kind, tag, rest, DecodeContext::default()).ok().map(|()| &[][..])?
    };
    Some(Field { tag, whole: &start[..start.len() - rest.len()], content })
}

/// There are none after an error.
pub fn fields(mut rest: &[u8]) -> impl Iterator<Item = Result<Field<'_>>> {
    std::iter::from_fn(move || {
        let field = (!rest.is_empty()).then(|| first_field(&mut rest))?;
        rest = if field.is_some() { rest } else { &[] };
        Some(field.context(NOT_PPROF))
    })
}
