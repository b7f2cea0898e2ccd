//! Just enough of BTF to find members, enumerators and functions. The file is streamed, and only
//! what bears a wanted name is kept.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use foldhash::{HashMap, HashSet};

const MAGIC: u32 = 0xeb9f;

const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FUNC: u32 = 12;

pub struct Btf {
    /// By ID.
    types: BTreeMap<u32, Type>,
}

struct Type {
    name: &'static str,
    kind: u32,
    size: u32,
    /// Those that are wanted or unnamed.
    members: Vec<Member>,
}

struct Member {
    name: &'static str,
    /// Its type's ID, or an enumerator's value.
    value: u32,
    bit_offset: u32,
}

fn tail_words(kind: u32, count: usize) -> Option<usize> {
    Some(match kind {
        2 | 7..=12 | 16 | 18 => 0,
        1 | 14 | 17 => 1,
        3 => 3,
        ENUM | 13 => 2 * count,
        STRUCT | UNION | 15 | 19 => 3 * count,
        _ => return None,
    })
}

fn words<const N: usize>(reader: &mut impl Read) -> io::Result<[u32; N]> {
    let mut words = [0; N];
    reader.read_exact(bytemuck::cast_slice_mut(&mut words)).map(|()| words)
}

/// The wanted names, and the empty one, by their offset among the strings.
fn find_names(
    mut strings: impl BufRead,
    names: &'static str,
) -> io::Result<HashMap<u32, &'static str>> {
    let wanted: HashSet<&[u8]> = names.split_whitespace().map(str::as_bytes).collect();
    let (mut found, mut offset, mut string) = (HashMap::default(), 0, Vec::new());
    found.insert(0, "");
    while strings.read_until(0, &mut string)? != 0 {
        if let Some(name) = wanted.get(&string[..string.len() - 1]) {
            found.insert(offset, str::from_utf8(name).unwrap_or_default());
        }
        offset += string.len() as u32;
        string.clear();
    }
    Ok(found)
}

impl Btf {
    /// `names` are parted by spaces. Types of an unknown kind, and all after them, are left out.
    pub fn read(file: impl Read + Seek, names: &'static str) -> io::Result<Self> {
        let mut reader = BufReader::new(file);
        let [magic, header_len, types_at, types_len, strings_at, strings_len] = words(&mut reader)?;
        if magic & 0xffff != MAGIC {
            return Err(io::Error::other("not BTF"));
        }
        reader.seek(SeekFrom::Start(u64::from(header_len) + u64::from(strings_at)))?;
        let names = find_names((&mut reader).take(strings_len.into()), names)?;
        reader.seek(SeekFrom::Start(u64::from(header_len) + u64::from(types_at)))?;

        let (mut types, mut tail, mut read) = (BTreeMap::new(), Vec::new(), 0);
        for id in 1.. {
            if read >= types_len as usize {
                break;
            }
            let [name, info, size] = words(&mut reader)?;
            let kind = info >> 24 & 0x1f;
            let Some(len) = tail_words(kind, info as usize & 0xffff) else { break };
            tail.resize(len, 0u32);
            reader.read_exact(bytemuck::cast_slice_mut(&mut tail))?;
            read += 4 * (3 + len);
            let is_sought = matches!(kind, STRUCT | UNION | ENUM | FUNC);
            let Some(&name) = is_sought.then(|| names.get(&name)).flatten() else { continue };
            // With bit fields, the top byte of an offset is the member's width.
            let offset_mask = if info >> 31 != 0 { 0xff_ffff } else { u32::MAX };
            let members = tail.chunks_exact(if kind == ENUM { 2 } else { 3 }).filter_map(|words| {
                let bit_offset = words.get(2).map_or(0, |offset| offset & offset_mask);
                Some(Member { name: names.get(&words[0])?, value: words[1], bit_offset })
            });
            let members: Vec<Member> = members.collect();
            if !name.is_empty() || !members.is_empty() {
                types.insert(id, Type { name, kind, size, members });
            }
        }
        Ok(Self { types })
    }

    /// The offset in bits of a member, such as `ns.inum`, in the named structure.
    pub fn bit_offset(&self, structure: &str, path: &str) -> Option<u32> {
        self.named(STRUCT, structure).find_map(|(&outer, _)| {
            let (offset, _) = path.split('.').try_fold((0u32, outer), |(base, outer), name| {
                let (offset, id) = self.member(outer, name, 0)?;
                Some((base.checked_add(offset)?, id))
            })?;
            Some(offset)
        })
    }

    pub fn size_of(&self, structure: &str) -> Option<u32> {
        self.named(STRUCT, structure).next().map(|(_, found)| found.size)
    }

    pub fn enumerator(&self, enumeration: &str, name: &str) -> Option<u32> {
        let mut enumerators = self.named(ENUM, enumeration).flat_map(|(_, found)| &found.members);
        enumerators.find(|it| it.name == name).map(|it| it.value)
    }

    pub fn function_id(&self, name: &str) -> Option<u32> {
        self.named(FUNC, name).next().map(|(&id, _)| id)
    }

    fn named(&self, kind: u32, name: &str) -> impl Iterator<Item = (&u32, &Type)> {
        self.types.iter().filter(move |(_, it)| it.kind == kind && it.name == name)
    }

    /// The bit offset and the type ID of a member, which may be inside unnamed members.
    fn member(&self, outer: u32, name: &str, depth: u32) -> Option<(u32, u32)> {
        let outer = self.types.get(&outer).filter(|it| it.kind != ENUM && depth < 5)?;
        outer.members.iter().find_map(|member| {
            if !member.name.is_empty() {
                return (member.name == name).then_some((member.bit_offset, member.value));
            }
            let (inner, id) = self.member(member.value, name, depth + 1)?;
            Some((member.bit_offset.checked_add(inner)?, id))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const STRINGS: &[u8; 24] = b"\0outer\0first\0inner\0last\0";

    fn read(types: &[u32]) -> io::Result<Btf> {
        let len = 4 * types.len() as u32;
        let strings: [u32; 6] = bytemuck::cast(*STRINGS);
        let data = [&[MAGIC | 1 << 16, 24, 0, len, len, 24], types, &strings].concat();
        Btf::read(io::Cursor::new(bytemuck::cast_slice(&data)), "outer first inner last absent")
    }

    #[test]
    fn members_are_found_through_unnamed_unions_and_paths() {
        let union = [0, UNION << 24 | 1, 8, 13, 3, 0];
        let outer = [1, 1 << 31 | STRUCT << 24 | 2, 16, 7, 0, 1 << 24 | 3, 0, 1, 64];
        let inner = [0, STRUCT << 24 | 1, 8, 19, 0, 32];
        let btf = read(&[&union[..], &outer, &inner].concat()).unwrap();
        assert_eq!(btf.bit_offset("outer", "first"), Some(3));
        assert_eq!(btf.bit_offset("outer", "inner.last"), Some(96));
        assert_eq!(btf.bit_offset("outer", "last"), None);
        assert_eq!(btf.size_of("outer"), Some(16));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn any_types_give_no_member_of_an_absent_name(
            types in prop::collection::vec(prop_oneof![0..8u32, (0..20u32, 0..3u32).prop_map(|(kind, count)| kind << 24 | count)], 0..60)
        ) {
            prop_assert_eq!(read(&types).ok().and_then(|btf| btf.bit_offset("outer", "absent")), None);
        }
    }
}
