//! Branch instructions: their conditions and operands, and the thunks that replace them.

use rootward_elf::arch::x86_64::iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};
use rootward_kernel::branches::abi::{
    BranchHit, BranchSite, LOAD_BIAS, NO_REGISTER, SITE_IN_MEMORY, SITE_INDIRECT,
};

/// What `bpf_get_branch_snapshot` needs, as part of a message.
pub(crate) const SNAPSHOT_NEEDS: &str = "AMD needs Zen 4 and a kernel newer than 6.1";

/// The general registers and their names in retpoline thunks' symbols, in the order of `pt_regs`.
#[rustfmt::skip]
const REGISTERS: [(Register, &str); 15] = [
    (Register::R15, "r15"), (Register::R14, "r14"), (Register::R13, "r13"), (Register::R12, "r12"),
    (Register::RBP, "rbp"), (Register::RBX, "rbx"), (Register::R11, "r11"), (Register::R10, "r10"),
    (Register::R9, "r9"), (Register::R8, "r8"), (Register::RAX, "rax"), (Register::RCX, "rcx"),
    (Register::RDX, "rdx"), (Register::RSI, "rsi"), (Register::RDI, "rdi"),
];
const COUNTER_WORD: u32 = 11;
const STACK_POINTER_WORD: u32 = 19;

/// Whether it pushes, pops or sets the stack pointer.
pub(crate) fn uses_stack(instruction: &Instruction) -> bool {
    instruction.is_stack_instruction() || instruction.op0_register() == Register::RSP
}

/// The instructions at which a function has nothing on the stack. A call itself pushes here.
pub(crate) fn frameless(_code: &[(u64, Instruction)], _entry: Option<u64>) -> Vec<u64> {
    Vec::new()
}

/// The most that an instruction other than a call can add to the stack.
pub(crate) fn stack_growth(instruction: &Instruction) -> u64 {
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

/// The register that a branch tests besides the flags.
pub(crate) fn tested_register(instruction: &Instruction) -> u32 {
    match instruction.is_loop() || instruction.is_loopcc() || instruction.is_jcx_short() {
        true => COUNTER_WORD,
        false => NO_REGISTER,
    }
}

/// Whether a branch is taken, by the registers at a hit.
pub(crate) fn condition_holds(instruction: &Instruction, hit: &BranchHit) -> bool {
    let counter = match instruction.code() {
        Code::Jecxz_rel8_64
        | Code::Loop_rel8_64_ECX
        | Code::Loope_rel8_64_ECX
        | Code::Loopne_rel8_64_ECX => hit.tested & u64::from(u32::MAX),
        _ => hit.tested,
    };
    let counter_allows = match instruction.is_loop() || instruction.is_loopcc() {
        true => counter != 1,
        false => counter == 0 || !instruction.is_jcx_short(),
    };
    counter_allows && flags_allow(instruction.condition_code() as u32, hit.flags)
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

/// A jump's target, in terms of the registers at the instruction just before it. Uprobes refuse a
/// switch's `notrack jmp` for its prefix (see `is_prefix_bad()`), but not the `add` before it.
pub(crate) fn target_computed_by(add: &Instruction, jump: &Instruction) -> Option<BranchSite> {
    let adds_to_target = matches!(add.code(), Code::Add_rm64_r64 | Code::Add_r64_rm64)
        && add.op_kinds().all(|kind| kind == OpKind::Register)
        && add.next_ip() == jump.ip()
        && add.op0_register() == jump.op0_register();
    sum(add.op0_register(), add.op1_register(), 1, 0).filter(|_| adds_to_target)
}

/// An indirect branch's operand, as BPF evaluates it.
pub(crate) fn operand(instruction: &Instruction) -> Option<BranchSite> {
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

/// Whether a symbol is a thunk that stands for a `ret`.
pub(crate) fn is_return_thunk(symbol: &str) -> bool {
    symbol.ends_with("_return_thunk") && !symbol.starts_with("__pfx_")
}

/// The operand that a symbol branches to, if it is a retpoline.
pub(crate) fn thunk_operand(symbol: &str) -> Option<BranchSite> {
    let prefixes = ["__x86_indirect_", "__llvm_retpoline_"];
    let rest = prefixes
        .iter()
        .find_map(|start| symbol.strip_prefix(start))?;
    let spelling = rest.rsplit('_').next()?;
    let (register, _) = REGISTERS.iter().find(|(_, known)| *known == spelling)?;
    sum(*register, Register::None, 1, 0)
}
