//! Taken branches: one as the kernel records it, and many as a profile keeps them.

/// One taken branch, between two addresses of the process or the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Branch {
    /// The address of the branch instruction.
    pub from: u64,
    /// The address at which execution went on.
    pub to: u64,
    /// What sort of instruction or event it was.
    pub kind: BranchKind,
    /// Whether the CPU guessed it wrong, if the hardware tells.
    pub mispredicted: Option<bool>,
    /// The cycles since the branch before it, if the hardware counts them. It stops at 65,535.
    pub cycles: Option<u16>,
    /// Whether it was inside a memory transaction.
    pub in_transaction: bool,
    /// Whether it was a transaction's abort.
    pub aborted: bool,
    /// Whether it was taken only speculatively, on a path that the CPU then threw away.
    pub wrong_path: bool,
}

/// What sort of instruction or event a branch was. The numbers are the kernel's `PERF_BR_*`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum BranchKind {
    /// The kernel did not say. On x86 it says only under `PERF_SAMPLE_BRANCH_TYPE_SAVE`.
    #[default]
    Unknown = 0,
    /// A conditional jump.
    Conditional = 1,
    /// An unconditional, direct jump.
    Jump = 2,
    /// A jump through a register or memory.
    IndirectJump = 3,
    /// A direct call.
    Call = 4,
    /// A call through a register or memory.
    IndirectCall = 5,
    /// A return.
    Return = 6,
    /// A system call.
    Syscall = 7,
    /// The return from a system call.
    SyscallReturn = 8,
    /// A conditional call.
    ConditionalCall = 9,
    /// A conditional return.
    ConditionalReturn = 10,
    /// The return from an exception or an interrupt.
    ExceptionReturn = 11,
    /// An interrupt.
    Interrupt = 12,
    /// A system error.
    SystemError = 13,
    /// Some branch outside a transaction.
    OutsideTransaction = 14,
    /// A fault, or another exception that the kernel tells apart in `new_type`.
    Exception = 15,
}

const KINDS: [(BranchKind, &str); 16] = [
    (BranchKind::Unknown, ""),
    (BranchKind::Conditional, "conditional"),
    (BranchKind::Jump, "jump"),
    (BranchKind::IndirectJump, "indirect jump"),
    (BranchKind::Call, "call"),
    (BranchKind::IndirectCall, "indirect call"),
    (BranchKind::Return, "return"),
    (BranchKind::Syscall, "syscall"),
    (BranchKind::SyscallReturn, "syscall return"),
    (BranchKind::ConditionalCall, "conditional call"),
    (BranchKind::ConditionalReturn, "conditional return"),
    (BranchKind::ExceptionReturn, "exception return"),
    (BranchKind::Interrupt, "interrupt"),
    (BranchKind::SystemError, "system error"),
    (BranchKind::OutsideTransaction, "outside a transaction"),
    (BranchKind::Exception, "exception"),
];

impl BranchKind {
    pub(crate) fn of_number(number: u64) -> Self {
        let known = usize::try_from(number).ok().and_then(|at| KINDS.get(at));
        known.map_or(Self::Unknown, |(kind, _)| *kind)
    }

    /// Its name in plain words. That of [`BranchKind::Unknown`] is empty.
    pub fn name(self) -> &'static str {
        KINDS[self as usize].1
    }
}

impl Branch {
    /// The size of the kernel's `perf_branch_entry`.
    pub const ENTRY_BYTES: usize = 24;

    /// Decodes a little-endian `perf_branch_entry`.
    pub fn decode(entry: &[u8; Self::ENTRY_BYTES]) -> Self {
        const SPECULATIVE_ON_WRONG_PATH: u64 = 1;
        let words = entry.as_chunks().0;
        let [from, to, flags] = [0, 1, 2].map(|at| u64::from_le_bytes(words[at]));
        let bits = |first: u32, count: u32| (flags >> first) & ((1 << count) - 1);
        Self {
            from,
            to,
            kind: BranchKind::of_number(bits(20, 4)),
            mispredicted: (bits(0, 2) != 0).then_some(bits(0, 1) != 0),
            cycles: Some(bits(4, 16) as u16).filter(|&cycles| cycles != 0),
            in_transaction: bits(2, 1) != 0,
            aborted: bits(3, 1) != 0,
            wrong_path: bits(24, 2) == SPECULATIVE_ON_WRONG_PATH,
        }
    }

    /// Decodes every whole entry, in the kernel's order: newest first. Some may not be
    /// [real](Branch::is_real).
    pub fn decode_all(entries: &[u8]) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator {
        entries.as_chunks().0.iter().map(Self::decode)
    }

    /// Whether the slot holds nothing. A record with no source but a kind is that of a branch from
    /// a privilege level that was not recorded.
    pub fn is_empty(&self) -> bool {
        self.from == 0 && (self.to == 0 || self.kind == BranchKind::Unknown)
    }

    /// Whether the program took it, and both its ends are known. Arm's recorder gives zero for an
    /// end at a privilege level that was not asked for.
    pub fn is_real(&self) -> bool {
        self.from != 0 && self.to != 0 && !self.wrong_path
    }
}

/// The hardware's records of one branch, summed over the samples of one stack. They do not count
/// towards the samples' weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BranchCount {
    /// The branch instruction, as an index into [`Profile::locations`](crate::Profile::locations).
    /// Its offset is that of the instruction itself, unlike a caller frame's.
    pub from: u32,
    /// Its target, likewise.
    pub to: u32,
    /// What sort of branch it is.
    pub kind: BranchKind,
    /// What its records said.
    pub tally: BranchTally,
}

/// Sums over the records of a branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BranchTally {
    /// How many records there were.
    pub taken: u64,
    /// How many said that the CPU guessed right.
    pub predicted: u64,
    /// How many said that it guessed wrong.
    pub mispredicted: u64,
    /// How many had a count of cycles.
    pub timed: u64,
    /// The sum of those counts.
    pub cycles: u64,
}

impl BranchCount {
    /// One record, whose addresses are the locations `from` and `to`.
    pub fn of(branch: &Branch, from: u32, to: u32) -> Self {
        Self {
            from,
            to,
            kind: branch.kind,
            tally: BranchTally {
                taken: 1,
                predicted: (branch.mispredicted == Some(false)).into(),
                mispredicted: (branch.mispredicted == Some(true)).into(),
                timed: branch.cycles.is_some().into(),
                cycles: branch.cycles.map_or(0, u64::from),
            },
        }
    }
}

impl std::ops::AddAssign for BranchTally {
    fn add_assign(&mut self, more: Self) {
        self.taken = self.taken.saturating_add(more.taken);
        self.predicted = self.predicted.saturating_add(more.predicted);
        self.mispredicted = self.mispredicted.saturating_add(more.mispredicted);
        self.timed = self.timed.saturating_add(more.timed);
        self.cycles = self.cycles.saturating_add(more.cycles);
    }
}
