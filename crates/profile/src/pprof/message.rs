//! The messages of pprof's `profile.proto`, less the fields that we neither read nor write.
//!
//! Text is an index into `string_table`. IDs start at 1, and 0 means none. Tags from 1000 up are
//! ours; other readers skip them.

#[derive(Clone, PartialEq, prost::Message)]
pub struct Profile {
    #[prost(message, repeated, tag = "1")]
    pub sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    pub mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    pub location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    pub function: Vec<Function>,
    /// Bytes, because Go writes names that are not UTF-8 as they are.
    #[prost(bytes = "vec", repeated, tag = "6")]
    pub string_table: Vec<Vec<u8>>,
    #[prost(int64, tag = "7")]
    pub drop_frames: i64,
    #[prost(int64, tag = "8")]
    pub keep_frames: i64,
    #[prost(int64, optional, tag = "9")]
    pub time_nanos: Option<i64>,
    #[prost(int64, tag = "10")]
    pub duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    pub period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    pub period: i64,
    #[prost(int64, repeated, tag = "13")]
    pub comment: Vec<i64>,
    #[prost(int64, tag = "14")]
    pub default_sample_type: i64,
    /// The length of each comment's key, which may itself hold the separator.
    #[prost(uint64, repeated, tag = "1000")]
    pub comment_key_bytes: Vec<u64>,
    /// If set, a function with no system name is a marker or a placeholder such as `FILE+0xOFFSET`.
    #[prost(bool, tag = "1001")]
    pub by_rootward: bool,
    #[prost(message, optional, tag = "1002")]
    pub times: Option<Times>,
    #[prost(message, repeated, tag = "1003")]
    pub process: Vec<Process>,
}

/// Each column has a varint for each occurrence, in order of time.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Times {
    #[prost(sint64, tag = "1")]
    pub first_us: i64,
    #[prost(uint64, tag = "2")]
    pub resolution_us: u64,
    /// Its sample's index, from 0.
    #[prost(bytes = "vec", tag = "3")]
    pub sample: Vec<u8>,
    /// From the start of the one before.
    #[prost(bytes = "vec", tag = "4")]
    pub gap_us: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    pub length_us: Vec<u8>,
    #[prost(bytes = "vec", tag = "6")]
    pub count: Vec<u8>,
    #[prost(bytes = "vec", tag = "7")]
    pub waker: Vec<u8>,
    /// Zigzag-encoded. It is empty if all are 0.
    #[prost(bytes = "vec", tag = "8")]
    pub amount: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Process {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub parent: u32,
    #[prost(int64, tag = "3")]
    pub command: i64,
    #[prost(sint64, optional, tag = "4")]
    pub start_us: Option<i64>,
    #[prost(sint64, optional, tag = "5")]
    pub end_us: Option<i64>,
}

impl Profile {
    /// Whether rootward wrote it. A file without `by_rootward` is known by our other extra fields.
    pub fn is_ours(&self) -> bool {
        self.by_rootward
            || !self.comment_key_bytes.is_empty()
            || self.mapping.iter().any(|mapping| mapping.kind != 0)
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ValueType {
    #[prost(int64, tag = "1")]
    pub name: i64,
    #[prost(int64, tag = "2")]
    pub unit: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    pub location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    pub value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub label: Vec<Label>,
    /// Eight numbers for each branch: the IDs of its two locations, its kind, and its tally.
    #[prost(uint64, repeated, tag = "1000")]
    pub branches: Vec<u64>,
    /// 0 for running, 1 for blocked and 2 for runnable.
    #[prost(uint32, tag = "1001")]
    pub state: u32,
}

#[derive(Clone, Copy, Eq, Hash, PartialEq, prost::Message)]
pub struct Label {
    #[prost(int64, tag = "1")]
    pub key: i64,
    #[prost(int64, tag = "2")]
    pub str: i64,
    #[prost(int64, tag = "3")]
    pub num: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub memory_start: u64,
    #[prost(uint64, tag = "3")]
    pub memory_limit: u64,
    #[prost(uint64, tag = "4")]
    pub file_offset: u64,
    #[prost(int64, tag = "5")]
    pub filename: i64,
    #[prost(int64, tag = "6")]
    pub build_id: i64,
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
    #[prost(bool, tag = "8")]
    pub has_filenames: bool,
    #[prost(bool, tag = "9")]
    pub has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    pub has_inline_frames: bool,
    /// One of the constants below, or 0 from other writers.
    #[prost(uint64, tag = "1000")]
    pub kind: u64,
    /// The file offset, address and size of each executable segment.
    #[prost(uint64, repeated, tag = "1001")]
    pub segments: Vec<u64>,
}

impl Mapping {
    pub const NATIVE: u64 = 1;
    pub const KERNEL: u64 = 2;
    pub const JIT: u64 = 3;

    /// Whether another writer says that its addresses are the ELF file's own, as pprof's
    /// `elfexec.GetBase` takes it.
    pub fn has_elf_addresses(&self) -> bool {
        (self.kind, self.memory_start, self.file_offset) == (0, 0, 0)
            && [0, u64::MAX].contains(&self.memory_limit)
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping_id: u64,
    #[prost(uint64, tag = "3")]
    pub address: u64,
    #[prost(message, repeated, tag = "4")]
    pub line: Vec<Line>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Line {
    #[prost(uint64, tag = "1")]
    pub function_id: u64,
    #[prost(int64, tag = "2")]
    pub line: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Function {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(int64, tag = "2")]
    pub name: i64,
    #[prost(int64, tag = "3")]
    pub system_name: i64,
    #[prost(int64, tag = "4")]
    pub filename: i64,
    /// The name of its language.
    #[prost(int64, tag = "1000")]
    pub language: i64,
}
