//! The fields of pprof's messages that we use. Strings are indexes, and references are IDs.

use prost::Message;

/// Messages of this kind that follow each other in a file read as one.
#[derive(Message)]
pub struct Profile {
    #[prost(message, repeated, tag = 1)]
    pub sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    pub samples: Vec<Sample>,
    #[prost(message, repeated, tag = 3)]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = 4)]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    pub functions: Vec<Function>,
    /// Not all tools keep to UTF-8.
    #[prost(bytes, repeated, tag = 6)]
    pub strings: Vec<Vec<u8>>,
    #[prost(int64, tag = 9)]
    pub time: i64,
    #[prost(int64, tag = 10)]
    pub duration: i64,
    #[prost(message, optional, tag = 11)]
    pub period_type: Option<ValueType>,
    #[prost(int64, tag = 12)]
    pub period: i64,
    #[prost(uint32, tag = 14)]
    pub default_sample_type: u32,
}

#[derive(Clone, Copy, Message)]
pub struct ValueType {
    #[prost(uint32, tag = 1)]
    pub kind: u32,
    #[prost(uint32, tag = 2)]
    pub unit: u32,
}

#[derive(Message)]
pub struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = 1)]
    pub locations: Vec<u64>,
    #[prost(int64, repeated, tag = 2)]
    pub values: Vec<i64>,
    #[prost(message, repeated, tag = 3)]
    pub labels: Vec<Label>,
}

#[derive(PartialEq, Eq, Hash, Message)]
pub struct Label {
    #[prost(uint32, tag = 1)]
    pub key: u32,
    #[prost(uint32, tag = 2)]
    pub value: u32,
    #[prost(int64, tag = 3)]
    pub number: i64,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 2)]
    pub start: u64,
    #[prost(uint64, tag = 3)]
    pub limit: u64,
    #[prost(uint64, tag = 4)]
    pub offset: u64,
    #[prost(uint32, tag = 5)]
    pub path: u32,
    #[prost(uint32, tag = 6)]
    pub build_id: u32,
    /// Keeps readers from looking for the binary to name its frames again.
    #[prost(bool, tag = 7)]
    pub has_functions: bool,
}

#[derive(Message)]
pub struct Location {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 2)]
    pub mapping: u64,
    #[prost(uint64, tag = 3)]
    pub address: u64,
    #[prost(message, repeated, tag = 4)]
    pub lines: Vec<Line>,
}

#[derive(Message)]
pub struct Line {
    #[prost(uint64, tag = 1)]
    pub function: u64,
    #[prost(int64, tag = 2)]
    pub line: i64,
}

#[derive(Message)]
pub struct Function {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint32, tag = 2)]
    pub name: u32,
    #[prost(uint32, tag = 3)]
    pub system_name: u32,
    #[prost(uint32, tag = 4)]
    pub file: u32,
}
