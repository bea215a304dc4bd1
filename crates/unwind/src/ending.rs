//! How a step or a walk ends. The build turns this file into a C header.

use zerocopy::{KnownLayout, TryFromBytes};

/// How a step or a walk ends.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, TryFromBytes, KnownLayout)]
pub enum Ending {
    /// The cursor moved to the caller.
    Stepped,
    /// The walk reached the root.
    Whole,
    /// BPF has not been told of this file. User space can go on.
    UnknownFile,
    /// BPF has no rule for this code yet. User space can go on.
    UnknownCode,
    /// The CFI needs a full evaluator. User space can go on.
    ComplexRule,
    /// The mapping or its code could not be read consistently in BPF. User space can go on.
    MappingUnread,
    /// A page of the stack is not in memory.
    PageAbsent,
    /// The code has no CFI, and no fallback gave a caller that could be verified.
    NoRules,
    /// The pc lies in no executable mapping.
    OutsideCode,
    /// The rule needs a register that a callee did not keep.
    LostRegister,
    /// The stack has more steps or distinct frames than a walk takes.
    TooDeep,
    /// Deep walks have used their share of this CPU.
    OutOfTime,
    /// The process is not a 64-bit one.
    Not64Bit,
    /// The thread is in code that the kernel placed for a uprobe.
    InsideProbe,
    /// The kernel was rewriting the thread's registers.
    RegistersInFlux,
    /// A snapshot was needed, and there was no room for it.
    SnapshotDropped,
    /// The stack goes on outside its snapshot.
    BeyondSnapshot,
    /// The file could not be opened.
    FileUnavailable,
    /// The frame belongs to a language runtime whose steps, or whose memory, are not at hand.
    RuntimeUnready,
    /// A runtime's stack is not laid out as its unwinder expects.
    RuntimeLost,
    /// A runtime took too many steps from one frame.
    OverBudget,
    /// The return address is zero, or follows no call. That is normal only at a fiber's root.
    NoCaller,
    /// A runtime's memory could not be read while its thread stood where perf had sampled it.
    RanOn,
    /// Without BPF, a waiting thread's stack can be read only while it is blocked.
    WaitUnread,
    /// The frame belongs to a runtime that has no steps for this CPU.
    RuntimeUnported,
}

impl Ending {
    /// The ending that the walker's C gave as a number.
    pub fn from_code(code: u32) -> Option<Self> {
        Self::try_read_from_bytes(&code.to_ne_bytes()).ok()
    }

    /// Why the stack is incomplete, as users read it. `None` for a whole one.
    pub fn reason(self) -> Option<&'static str> {
        Some(match self {
            Self::Whole => return None,
            Self::PageAbsent => "stack page not in memory",
            Self::NoRules | Self::UnknownCode => "no unwind rules",
            Self::ComplexRule => "unusable unwind rule",
            Self::OutsideCode => "address outside any code",
            Self::MappingUnread => "mapping was changing",
            Self::LostRegister => "a needed register was not saved",
            Self::TooDeep | Self::Stepped => "too deep",
            Self::OutOfTime => "out of time for deep stacks",
            Self::Not64Bit => "32-bit process",
            Self::InsideProbe => "inside a uprobe",
            Self::RegistersInFlux => "registers were changing",
            Self::SnapshotDropped => "no room for a snapshot",
            Self::BeyondSnapshot => "stack goes beyond its snapshot",
            Self::FileUnavailable | Self::UnknownFile => "file unavailable",
            Self::RuntimeUnready => "runtime not ready",
            Self::RuntimeLost => "runtime's stack not understood",
            Self::RuntimeUnported => "runtime is not supported on this CPU",
            Self::OverBudget => "step budget spent",
            Self::RanOn => "thread ran on before its runtime was read",
            Self::WaitUnread => "wait ended before its stack was read",
            Self::NoCaller => "return address was overwritten",
        })
    }
}
