//! The parts that we use of `opentelemetry.proto.profiles.v1development`, as of version 1.11.

use prost::Message;

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Request {
    #[prost(message, repeated, tag = "1")]
    pub resources: Vec<ResourceProfiles>,
    #[prost(message, required, tag = "2")]
    pub dictionary: Dictionary,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Response {
    #[prost(message, required, tag = "1")]
    pub partial_success: PartialSuccess,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct PartialSuccess {
    #[prost(uint64, tag = "1")]
    pub rejected_profiles: u64,
    #[prost(string, tag = "2")]
    pub reason: String,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct ResourceProfiles {
    #[prost(message, required, tag = "1")]
    pub resource: Resource,
    #[prost(message, required, tag = "2")]
    pub scope: ScopeProfiles,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Resource {
    #[prost(message, repeated, tag = "1")]
    pub attributes: Vec<KeyValue>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(message, required, tag = "2")]
    pub value: Text,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Text {
    #[prost(string, tag = "1")]
    pub text: String,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct ScopeProfiles {
    #[prost(message, required, tag = "1")]
    pub scope: Scope,
    #[prost(message, required, tag = "2")]
    pub profile: Profile,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Scope {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Profile {
    #[prost(message, required, tag = "1")]
    pub sample_type: ValueType,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
    #[prost(fixed64, tag = "3")]
    pub time: u64,
    #[prost(uint64, tag = "4")]
    pub duration: u64,
    #[prost(message, required, tag = "5")]
    pub period_type: ValueType,
    #[prost(uint64, tag = "6")]
    pub period: u64,
    #[prost(bytes = "vec", tag = "7")]
    pub id: Vec<u8>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct ValueType {
    #[prost(uint32, tag = "1")]
    pub kind: u32,
    #[prost(uint32, tag = "2")]
    pub unit: u32,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Sample {
    #[prost(uint32, tag = "1")]
    pub stack: u32,
    #[prost(uint32, repeated, tag = "2")]
    pub attributes: Vec<u32>,
    #[prost(uint64, repeated, tag = "4")]
    pub values: Vec<u64>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Dictionary {
    #[prost(message, repeated, tag = "1")]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "2")]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = "3")]
    pub functions: Vec<Function>,
    #[prost(message, repeated, tag = "4")]
    pub links: Vec<Link>,
    #[prost(string, repeated, tag = "5")]
    pub strings: Vec<String>,
    #[prost(message, repeated, tag = "6")]
    pub attributes: Vec<Attribute>,
    #[prost(message, repeated, tag = "7")]
    pub stacks: Vec<Stack>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Mapping {
    #[prost(uint64, tag = "2")]
    pub limit: u64,
    #[prost(uint32, tag = "4")]
    pub file: u32,
    #[prost(uint32, repeated, tag = "5")]
    pub attributes: Vec<u32>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Location {
    #[prost(uint32, tag = "1")]
    pub mapping: u32,
    #[prost(uint64, tag = "2")]
    pub address: u64,
    #[prost(message, repeated, tag = "3")]
    pub lines: Vec<Line>,
    #[prost(uint32, repeated, tag = "4")]
    pub attributes: Vec<u32>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Line {
    #[prost(uint32, tag = "1")]
    pub function: u32,
    #[prost(uint32, tag = "2")]
    pub line: u32,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Function {
    #[prost(uint32, tag = "1")]
    pub name: u32,
    #[prost(uint32, tag = "3")]
    pub file: u32,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Link {}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Attribute {
    #[prost(uint32, tag = "1")]
    pub key: u32,
    #[prost(message, optional, tag = "2")]
    pub value: Option<Text>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Stack {
    #[prost(uint32, repeated, tag = "1")]
    pub locations: Vec<u32>,
}
