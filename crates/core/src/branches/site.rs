//! One branch instruction: what it does, and whether a probe may sit on it.

use std::ops::Range;

use rootward_elf::flow::iced_x86::{
    Code, EncodingKind, FlowControl, Instruction, Mnemonic, OpKind, Register,
};
use rootward_kernel::branches::abi::{
    BranchHit, BranchSite, LOAD_BIAS, NO_REGISTER, SITE_EXIT, SITE_IN_MEMORY, SITE_INDIRECT,
    SITE_RETURN,
};
use rootward_profile::BranchKind;

use super::text::Thunk;

/// The general registers and their names in retpoline thunks' symbols, in the order of `pt_regs`.
#[rustfmt::skip]
pub(super) const REGISTERS: [(Register, &str); 15] = [
    (Register::R15, "r15"), (Register::R14, "r14"), (Register::R13, "r13"), (Register::R12, "r12"),
    (Register::RBP, "rbp"), (Register::RBX, "rbx"), (Register::R11, "r11"), (Register::R10, "r10"),
    (Register::R9, "r9"), (Register::R8, "r8"), (Register::RAX, "rax"), (Register::RCX, "rcx"),
    (Register::RDX, "rdx"), (Register::RSI, "rsi"), (Register::RDI, "rdi"),
];
const STACK_POINTER_WORD: u32 = 19;

/// Where a branch leads.
#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    Direct(u64),
    /// To the value of this operand, which BPF evaluates at each hit.
    Computed(BranchSite),
    /// To the caller, or to a place that cannot be worked out.
    Elsewhere,
}

/// A branch, or the instruction at which calls of the traced function are noticed.
#[derive(Clone, Debug)]
pub(super) struct Site {
    pub(super) instruction: Instruction,
    /// [`BranchKind::Unknown`] if it is no branch.
    pub(super) kind: BranchKind,
    pub(super) target: Target,
    /// The function or cold part around it.
    pub(super) part: Range<u64>,
    /// The instruction that bears its probe, if any can.
    pub(super) probe: Option<u64>,
    pub(super) is_entry: bool,
    /// Whether it runs in the traced function's own frame, as tail callees do too.
    pub(super) is_outermost: bool,
    /// Whether it may jump from that frame out of the probed code.
    pub(super) may_exit: bool,
}

impl Site {
    pub(super) fn new(
        instruction: &Instruction,
        before: Option<&Instruction>,
        part: &Range<u64>,
        thunk: impl Fn(u64) -> Option<Thunk>,
    ) -> Self {
        let mut kind = kind_of(instruction);
        let direct = (instruction.op0_kind() == OpKind::NearBranch64)
            .then(|| instruction.near_branch_target());
        let mut target = match (direct, direct.and_then(thunk)) {
            (_, Some(Thunk::Return)) => {
                kind = BranchKind::Return;
                Target::Elsewhere
            }
            (_, Some(Thunk::Indirect(register))) => {
                kind = match kind {
                    BranchKind::Call => BranchKind::IndirectCall,
                    _ => BranchKind::IndirectJump,
                };
                sum(register, Register::None, 1, 0).map_or(Target::Elsewhere, Target::Computed)
            }
            (Some(address), None) => Target::Direct(address),
            _ if matches!(kind, BranchKind::IndirectJump | BranchKind::IndirectCall) => {
                operand(instruction).map_or(Target::Elsewhere, Target::Computed)
            }
            _ => Target::Elsewhere,
        };
        let mut probe = is_safe_to_probe(instruction).then(|| instruction.ip());
        // Uprobes refuse a switch's `notrack jmp` for its prefix (see is_prefix_bad()), so probe
        // the `add` before it, which computes the target.
        if let Some(add) = before.filter(|add| probe.is_none() && adds_to_target(add, instruction))
            && let Some(operand) = sum(add.op0_register(), add.op1_register(), 1, 0)
        {
            (probe, target) = (Some(add.ip()), Target::Computed(operand));
        }
        Self {
            instruction: *instruction,
            kind,
            target,
            part: part.clone(),
            probe,
            is_entry: false,
            is_outermost: false,
            may_exit: false,
        }
    }

    pub(super) fn address(&self) -> u64 {
        self.instruction.ip()
    }

    pub(super) fn next(&self) -> u64 {
        self.instruction.next_ip()
    }

    pub(super) fn is_call(&self) -> bool {
        matches!(self.kind, BranchKind::Call | BranchKind::IndirectCall)
    }

    pub(super) fn is_conditional(&self) -> bool {
        self.instruction.flow_control() == FlowControl::ConditionalBranch
    }

    pub(super) fn is_taken(&self, hit: &BranchHit) -> bool {
        let instruction = &self.instruction;
        let counter = match instruction.code() {
            Code::Jecxz_rel8_64
            | Code::Loop_rel8_64_ECX
            | Code::Loope_rel8_64_ECX
            | Code::Loopne_rel8_64_ECX => hit.counter & u64::from(u32::MAX),
            _ => hit.counter,
        };
        let counter_allows = match instruction.is_loop() || instruction.is_loopcc() {
            true => counter != 1,
            false => counter == 0 || !instruction.is_jcx_short(),
        };
        self.kind != BranchKind::Unknown
            && counter_allows
            && flags_allow(instruction.condition_code() as u32, hit.flags)
    }

    /// What BPF must know of it.
    pub(super) fn described(&self) -> BranchSite {
        let operand = match self.target {
            Target::Computed(operand) => operand,
            _ => BranchSite::default(),
        };
        let returns = self.is_outermost && self.kind == BranchKind::Return;
        BranchSite {
            address: self.probe.unwrap_or_default(),
            part_start: self.part.start,
            part_size: self.part.end - self.part.start,
            flags: operand.flags
                | if returns { SITE_RETURN } else { 0 }
                | if self.may_exit { SITE_EXIT } else { 0 },
            ..operand
        }
    }
}

pub(super) fn kind_of(instruction: &Instruction) -> BranchKind {
    match instruction.flow_control() {
        FlowControl::ConditionalBranch => BranchKind::Conditional,
        FlowControl::UnconditionalBranch => BranchKind::Jump,
        FlowControl::IndirectBranch => BranchKind::IndirectJump,
        FlowControl::IndirectCall => BranchKind::IndirectCall,
        FlowControl::Call if instruction.is_call_near() => BranchKind::Call,
        FlowControl::Return if instruction.mnemonic() == Mnemonic::Ret => BranchKind::Return,
        _ => BranchKind::Unknown,
    }
}

/// Uprobes mistake some VEX and EVEX instructions for jumps, and `xchg r8, rax` for a no-op (see
/// `branch_setup_xol_ops()`), and refuse lock and most segment prefixes (`is_prefix_bad()`). They
/// single-step with the trap flag set, so instructions that would expose it are left out too.
pub(super) fn is_safe_to_probe(instruction: &Instruction) -> bool {
    use Mnemonic::{Int, Popfq, Pushfq, Syscall, Xchg};
    use Register::{CS, DS, ES, SS};
    !matches!(
        instruction.mnemonic(),
        Int | Popfq | Pushfq | Syscall | Xchg
    ) && instruction.encoding() == EncodingKind::Legacy
        && !instruction.has_lock_prefix()
        && !matches!(instruction.segment_prefix(), CS | DS | ES | SS)
}

/// The most that an instruction other than a call can add to the stack.
pub(super) fn stack_growth(instruction: &Instruction) -> u64 {
    let constant = instruction.try_immediate(1).ok().map(|value| value as i64);
    let growth = match (instruction.mnemonic(), constant) {
        _ if instruction.op0_register() != Register::RSP => {
            -i64::from(instruction.stack_pointer_increment())
        }
        (Mnemonic::Sub, Some(bytes)) => bytes,
        (Mnemonic::Add, Some(bytes)) => -bytes,
        _ => i64::MAX,
    };
    growth.max(0) as u64
}

/// Whether EFLAGS meet a condition. iced-x86 numbers conditions from 1, each followed by its
/// opposite, and 0 means unconditional.
fn flags_allow(code: u32, flags: u32) -> bool {
    let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(|bit| flags >> bit & 1 == 1);
    let less = sign != overflow;
    let tests = [
        overflow,
        carry,
        zero,
        carry || zero,
        sign,
        parity,
        less,
        less || zero,
    ];
    code.checked_sub(1)
        .is_none_or(|code| tests[code as usize / 2] == code.is_multiple_of(2))
}

fn adds_to_target(add: &Instruction, jump: &Instruction) -> bool {
    matches!(add.code(), Code::Add_rm64_r64 | Code::Add_r64_rm64)
        && add.op_kinds().all(|kind| kind == OpKind::Register)
        && add.next_ip() == jump.ip()
        && add.op0_register() == jump.op0_register()
        && is_safe_to_probe(add)
}

fn operand(instruction: &Instruction) -> Option<BranchSite> {
    if instruction.op0_kind() == OpKind::Register {
        return sum(instruction.op0_register(), Register::None, 1, 0);
    }
    let address = sum(
        instruction.memory_base(),
        instruction.memory_index(),
        instruction.memory_index_scale(),
        instruction.memory_displacement64(),
    );
    let flags = SITE_INDIRECT | SITE_IN_MEMORY;
    let is_flat = !matches!(instruction.segment_prefix(), Register::FS | Register::GS);
    is_flat.then_some(BranchSite { flags, ..address? })
}

fn sum(base: Register, index: Register, scale: u32, displacement: u64) -> Option<BranchSite> {
    let word = |register| match register {
        Register::None => Some(NO_REGISTER),
        Register::RIP => Some(LOAD_BIAS),
        Register::RSP => Some(STACK_POINTER_WORD),
        _ => (0..)
            .zip(REGISTERS)
            .find_map(|(word, (known, _))| (known == register).then_some(word)),
    };
    Some(BranchSite {
        base: word(base)?,
        index: word(index)?,
        scale,
        displacement,
        flags: SITE_INDIRECT,
        ..BranchSite::default()
    })
}
