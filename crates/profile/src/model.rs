//! A profile in memory. It mirrors pprof, so that a stored profile loses nothing.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use crate::{BranchCount, Process, Pruning, Times};

/// Weighted stacks, and the tables that name their frames.
///
/// Its methods panic if an index points outside its table. [`Profile::read`] never gives such
/// a profile.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// What each of a sample's values measures.
    pub sample_types: Vec<ValueType>,
    /// The index of the type that folded files and flame graphs show.
    pub default_sample_type: usize,
    /// What one sample stands for, if samples were periodic.
    pub period: Option<(ValueType, i64)>,
    /// When the recording began.
    pub start: Option<SystemTime>,
    /// How long it ran.
    pub duration: Duration,
    /// Facts about the recording, such as `("command", "xz -6")`, in the order to show them.
    pub notes: Vec<(String, String)>,
    /// The files that frames lie in.
    pub modules: Vec<Module>,
    /// By module index, the file offset of its executable segment, where known. `go tool pprof`
    /// needs it to symbolize frames itself.
    pub code_offsets: BTreeMap<u32, u64>,
    /// By module index, the address of that segment, if the program is not position-independent.
    pub code_addresses: BTreeMap<u32, u64>,
    /// By module index, its executable segments, where known. They turn file offsets into the
    /// addresses that a separate debug file uses.
    pub segments: BTreeMap<u32, Vec<Segment>>,
    /// The functions that lines belong to.
    pub functions: Vec<Function>,
    /// The distinct frames.
    pub locations: Vec<Location>,
    /// The distinct sets of labels.
    pub label_sets: Vec<Vec<Label>>,
    /// The stacks and their weights.
    pub samples: Vec<Sample>,
    /// Some of the samples' times are only this exact. It is 0 if all are exact.
    pub resolution: Duration,
    /// The processes that were followed, if that is known.
    pub processes: Vec<Process>,
    /// pprof's `drop_frames` and `keep_frames`, which apply once frames are symbolized.
    pub pruning: Option<Pruning>,
    /// Lines of source by [file](Function::file) and number, for the viewer alone.
    pub sources: BTreeMap<String, BTreeMap<u32, String>>,
}

impl Profile {
    /// Whether `module`'s offsets are ELF addresses: see [`Segment::ELF_ADDRESSES`].
    pub fn has_elf_addresses(&self, module: u32) -> bool {
        (self.segments.get(&module)).is_some_and(|all| all == &[Segment::ELF_ADDRESSES])
    }

    /// Notes `module`'s executable segments, and so where its code lies.
    pub fn set_segments(&mut self, module: u32, segments: Vec<Segment>) {
        if let Some(first) = segments.first() {
            self.code_offsets.insert(module, first.offset);
            self.code_addresses.remove(&module);
            (self.code_addresses).extend(first.fixed_address().map(|address| (module, address)));
            self.segments.insert(module, segments);
        }
    }
}

/// A quantity and its unit, such as `cpu` in `nanoseconds`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ValueType {
    /// The quantity.
    pub name: String,
    /// Its unit.
    pub unit: String,
}

impl ValueType {
    /// The units in which folded stacks' fractional weights are stored, and how many of
    /// each make 1.
    pub(crate) const FRACTIONS: [(&str, i64); 5] = [
        ("count", 1),
        ("thousandths", 1_000),
        ("millionths", 1_000_000),
        ("billionths", 1_000_000_000),
        ("trillionths", 1_000_000_000_000),
    ];

    /// How many of its unit make 1, if that is a count or a fraction of one.
    pub fn denominator(&self) -> Option<i64> {
        let mut units = Self::FRACTIONS.into_iter();
        units.find_map(|(unit, parts)| (unit == self.unit).then_some(parts))
    }

    /// The quantity `name`, measured in `unit`.
    pub fn new(name: impl Into<String>, unit: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            unit: unit.into(),
        }
    }
}

/// A file, or another body of code such as the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    /// Its path as the target saw it, or a name such as `[vdso]`.
    pub path: String,
    /// Its build ID or other identity, as text. Empty if the file could not be read.
    pub build_id: String,
    /// What sort of code it holds.
    pub kind: CodeKind,
}

/// An executable segment of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Where it starts in the file.
    pub offset: u64,
    /// Where it starts in memory, before any load bias.
    pub address: u64,
    /// Its size in bytes.
    pub size: u64,
}

impl Segment {
    /// Marks a module whose offsets are ELF addresses and not file offsets, when it is
    /// its only segment.
    pub const ELF_ADDRESSES: Self = Self {
        offset: 0,
        address: 0,
        size: u64::MAX,
    };

    /// Its address, if that is where linkers put a program that is not position-independent.
    pub(crate) fn fixed_address(&self) -> Option<u64> {
        let base = self.address.checked_sub(self.offset)?;
        (0x1_0000..1 << 32).contains(&base).then_some(self.address)
    }
}

/// What sort of code a frame ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CodeKind {
    /// Machine code from a file.
    Native,
    /// The kernel, its modules and BPF programs.
    Kernel,
    /// Code that was made at run time.
    Jit,
}

/// A function, a marker, or a placeholder such as `FILE+0xOFFSET`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    /// The name to show.
    pub name: String,
    /// The name as the file spells it. Empty when `name` is a stand-in such as `FILE+0xOFFSET`.
    pub system_name: String,
    /// Its source file, or empty.
    pub file: String,
    /// Its language, if rootward has support for that language's runtime.
    pub language: Option<Language>,
}

/// Ends the name of an inlined frame that the runtime's tables suggest, but do not prove.
pub const LIKELY: &str = " [likely]";

/// A language whose frames are told apart from the native code around them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Language {
    /// Haskell, but not GHC's runtime.
    Haskell,
    /// Python, but not its interpreter.
    Python,
    /// Java and the JVM's other languages, and the JVM's stubs.
    Java,
    /// JavaScript and WebAssembly.
    JavaScript,
    /// Perl, but not its interpreter.
    Perl,
    /// PHP, with its built-in functions.
    Php,
    /// Ruby, with its methods that are written in C.
    Ruby,
    /// Erlang, Elixir and the other languages of BEAM.
    Erlang,
    /// C# and the other languages of .NET.
    Dotnet,
    /// Lua, with its built-in functions.
    Lua,
}

impl Language {
    /// In the order of their discriminants.
    pub const ALL: [Self; 10] = [
        Self::Haskell,
        Self::Python,
        Self::Java,
        Self::JavaScript,
        Self::Perl,
        Self::Php,
        Self::Ruby,
        Self::Erlang,
        Self::Dotnet,
        Self::Lua,
    ];

    /// Its name, in a legend and in a stored profile.
    pub fn name(self) -> &'static str {
        match self {
            Self::Haskell => "Haskell",
            Self::Python => "Python",
            Self::Java => "Java",
            Self::JavaScript => "JavaScript",
            Self::Perl => "Perl",
            Self::Php => "PHP",
            Self::Ruby => "Ruby",
            Self::Erlang => "Erlang",
            Self::Dotnet => ".NET",
            Self::Lua => "Lua",
        }
    }

    /// The language of this [name](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|each| each.name() == name)
    }
}

/// One frame. A marker such as `[incomplete: REASON]` has one line and no module.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// An index into [`Profile::modules`].
    pub module: Option<u32>,
    /// The offset in that module. For a caller, it lies inside the call instruction.
    pub offset: u64,
    /// Innermost first: all but the last are inlined. With none, the frame is `FILE+0xOFFSET`.
    pub lines: Vec<Line>,
}

/// A place in a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    /// An index into [`Profile::functions`].
    pub function: u32,
    /// The source line, or 0.
    pub line: u32,
}

/// A fact about a sample, such as its thread.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    /// What it tells.
    pub key: String,
    /// Its value.
    pub value: LabelValue,
}

impl Label {
    /// The key of the thread's name, which opens each folded stack.
    pub const THREAD: &str = "thread";
    /// The key of the process ID.
    pub const PID: &str = "pid";
    /// The key of the thread ID.
    pub const TID: &str = "tid";
    /// The key of the path of the process's program.
    pub const EXECUTABLE: &str = "executable";
    /// The key of the process's cgroup.
    pub const CGROUP: &str = "cgroup";

    /// The key of the probe that was hit.
    pub const PROBE: &str = "probe";
    /// The key of the range that a call's latency lies in.
    pub const LATENCY: &str = "latency";

    /// The key that marks the negated samples of a comparison's base, as in pprof.
    pub const BASE: &str = "pprof::base";

    /// The key that tells the runs of a comparison's side apart. It is never stored.
    pub const RUN: &str = "rootward::run";

    /// The number that `labels` have under this key.
    pub fn number_of(labels: &[Self], key: &str) -> Option<i64> {
        labels.iter().find_map(|label| match label.value {
            LabelValue::Number(number) if label.key == key => Some(number),
            _ => None,
        })
    }

    /// The label of a comparison's base.
    pub fn base() -> Self {
        Self::text(Self::BASE, "true")
    }

    /// The name of the thread that `labels` tell of.
    pub fn thread_name(labels: &[Self]) -> Option<&str> {
        labels.iter().find_map(|label| match &label.value {
            LabelValue::Text(name) if label.key == Self::THREAD => Some(name.as_str()),
            _ => None,
        })
    }

    /// A label that holds text.
    pub fn text(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            value: LabelValue::Text(value.into()),
        }
    }

    /// A label that holds a number.
    pub fn number(key: impl Into<String>, value: i64) -> Self {
        Self {
            key: key.into(),
            value: LabelValue::Number(value),
        }
    }
}

/// A label's value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LabelValue {
    /// Text.
    Text(String),
    /// A number.
    Number(i64),
}

/// A stack and its weights.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// Indexes into [`Profile::locations`], leaf first.
    pub stack: Vec<u32>,
    /// An index into [`Profile::label_sets`].
    pub labels: u32,
    /// One value for each of [`Profile::sample_types`].
    pub values: Vec<i64>,
    /// The branches that the hardware saw just before these samples, each once.
    pub branches: Vec<BranchCount>,
    /// When they happened.
    pub times: Times,
}
