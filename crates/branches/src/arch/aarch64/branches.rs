//! Branch instructions: their conditions and operands.

use std::collections::BTreeSet;

use rootward_elf::arch::aarch64::{Instruction, Opcode, Operand, SP, SizeCode};
use rootward_elf::flow::{Flow, Instruction as _, Recent};
use rootward_kernel::branches::abi::{BranchHit, BranchSite, NO_REGISTER, SITE_INDIRECT};

/// What `bpf_get_branch_snapshot` needs, as part of a message.
pub(crate) const SNAPSHOT_NEEDS: &str = "Linux takes no snapshot of Arm's BRBE";

/// Whether it sets the stack pointer.
pub(crate) fn uses_stack(instruction: &Instruction) -> bool {
    instruction.written() >> SP != 0
}

/// How far it raises the stack pointer, if that is known.
fn rise(instruction: &Instruction) -> Option<i32> {
    match (instruction.sum(), instruction.access()) {
        _ if !uses_stack(instruction) => Some(0),
        (Some((_, SP, amount)), _) => Some(amount),
        (_, access) => access.map(|it| it.moves_base),
    }
}

/// The most that an instruction other than a call can add to the stack.
pub(crate) fn stack_growth(instruction: &Instruction) -> u64 {
    rise(instruction).map_or(i64::MAX as u64, |it| it.min(0).unsigned_abs().into())
}

/// The instructions at which a function has nothing on the stack, in order: those that follow its
/// entry or an epilogue, up to the next prologue.
pub(crate) fn frameless(code: &[(u64, Instruction)], entry: Option<u64>) -> Vec<u64> {
    if entry.is_some() && !code.iter().any(|it| uses_stack(&it.1)) {
        return Vec::from_iter(code.iter().map(|it| it.1.address()));
    }
    let returns = code
        .iter()
        .filter(|it| it.1.flow(Recent::default()) == Flow::Return);
    let epilogues = code
        .iter()
        .filter(|it| rise(&it.1).is_some_and(|rise| rise > 0));
    let mut open = Vec::from_iter(epilogues.map(|it| it.1.end()).chain(entry));
    open.extend(returns.map(|it| it.1.address()));
    let mut found = BTreeSet::new();
    while let Some(address) = open.pop() {
        let index = code.partition_point(|it| it.1.address() < address);
        let Some((_, instruction)) = code.get(index).filter(|it| it.0 <= address) else {
            continue;
        };
        if found.insert(instruction.address()) && !uses_stack(instruction) {
            match instruction.flow(Recent::default()) {
                Flow::Jump(to) => open.push(to.0),
                Flow::Branch(to) => open.extend([to.0, instruction.end()]),
                Flow::Next | Flow::SystemCall(_) => open.push(instruction.end()),
                _ => {}
            }
        }
    }
    found.into_iter().collect()
}

/// The register that a branch tests besides the flags.
pub(crate) fn tested_register(instruction: &Instruction) -> u32 {
    use Opcode::{CBNZ, CBZ, TBNZ, TBZ};
    let tests = matches!(instruction.opcode, CBZ | CBNZ | TBZ | TBNZ);
    (instruction.register(0).filter(|_| tests)).map_or(NO_REGISTER, u32::from)
}

/// Whether a branch is taken, by the registers at a hit.
pub(crate) fn condition_holds(instruction: &Instruction, hit: &BranchHit) -> bool {
    let value = match instruction.operands[0] {
        Operand::Register(SizeCode::W, _) => hit.tested & u64::from(u32::MAX),
        _ => hit.tested,
    };
    let bit = || hit.tested >> (instruction.immediate(1).unwrap_or(0) & 63) & 1;
    match instruction.opcode {
        Opcode::CBZ => value == 0,
        Opcode::CBNZ => value != 0,
        Opcode::TBZ => bit() == 0,
        Opcode::TBNZ => bit() != 0,
        Opcode::Bcc(code) | Opcode::BCcc(code) => flags_allow(code, hit.flags),
        _ => true,
    }
}

/// Whether the flags meet a condition. Each is followed by its opposite, but for the last two.
fn flags_allow(code: u8, flags: u32) -> bool {
    let [negative, zero, carry, overflow] = [31, 30, 29, 28].map(|bit| flags >> bit & 1 == 1);
    let at_least = negative == overflow;
    let tests = [
        zero,
        carry,
        negative,
        overflow,
        carry && !zero,
        at_least,
        at_least && !zero,
    ];
    (tests.get(usize::from(code / 2))).is_none_or(|&holds| holds == code.is_multiple_of(2))
}

/// Every ordinary jump can bear a probe itself.
pub(crate) fn target_computed_by(_add: &Instruction, _jump: &Instruction) -> Option<BranchSite> {
    None
}

/// An indirect branch's operand, as BPF evaluates it.
pub(crate) fn operand(instruction: &Instruction) -> Option<BranchSite> {
    Some(BranchSite {
        base: instruction.register(0)?.into(),
        index: NO_REGISTER,
        scale: 1,
        flags: SITE_INDIRECT,
        ..BranchSite::default()
    })
}

/// Whether a symbol is a thunk that stands for a `ret`. There are none.
pub(crate) fn is_return_thunk(_symbol: &str) -> bool {
    false
}

/// The operand that a symbol branches to, if it is a thunk for an indirect call. Compilers make
/// those, for `-mharden-sls=blr`, out of ordinary branches.
pub(crate) fn thunk_operand(_symbol: &str) -> Option<BranchSite> {
    None
}
