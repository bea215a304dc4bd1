//! Where a probe finds arguments and results. A register is its offset in the kernel's `pt_regs`.

use crate::arch::Operand;

/// In the order of `pt_regs`. Each has its names at 64, 32, 16 and 8 bits.
const REGISTERS: [&str; 20] = [
    "r15 r15d r15w r15b",
    "r14 r14d r14w r14b",
    "r13 r13d r13w r13b",
    "r12 r12d r12w r12b",
    "rbp ebp bp bpl",
    "rbx ebx bx bl",
    "r11 r11d r11w r11b",
    "r10 r10d r10w r10b",
    "r9 r9d r9w r9b",
    "r8 r8d r8w r8b",
    "rax eax ax al",
    "rcx ecx cx cl",
    "rdx edx dx dl",
    "rsi esi si sil",
    "rdi edi di dil",
    "",
    "",
    "",
    "",
    "rsp esp sp spl",
];
const R14: u32 = 8;
const RBX: u32 = 5 * 8;
const R11: u32 = 6 * 8;
const R10: u32 = 7 * 8;
const R9: u32 = 8 * 8;
const R8: u32 = 9 * 8;
const RAX: u32 = 10 * 8;
const RCX: u32 = 11 * 8;
const RDX: u32 = 12 * 8;
const RSI: u32 = 13 * 8;
const RDI: u32 = 14 * 8;

pub(crate) const PC: u32 = 16 * 8;
pub(crate) const SP: u32 = 19 * 8;
pub(crate) const RESULT: u32 = RAX;
/// The registers of integer arguments, in C and in the kernel.
pub(crate) const ARGUMENTS: [u32; 6] = [RDI, RSI, RDX, RCX, R8, R9];
pub(crate) const SYSCALL_ARGUMENTS: [u32; 6] = [RDI, RSI, RDX, R10, R8, R9];
/// Those of Go's internal ABI.
pub(crate) const GO_ARGUMENTS: [u32; 9] = [RAX, RBX, RCX, RDI, RSI, R8, R9, R10, R11];
/// The top of the goroutine's stack: `g.stack.hi`.
pub(crate) const GO_STACK_TOP: Operand = Operand::at(GOROUTINE, 8);
pub(crate) const GOROUTINE: u32 = R14;
/// At a function's entry, and at the instruction that returns from it.
pub(crate) const RETURN_ADDRESS: Operand = Operand::at(SP, 0);
/// How much higher the stack pointer is in a kretprobe than at the function's entry.
pub(crate) const POPPED_BY_RETURN: u64 = 8;

/// The integer register that has this number in DWARF.
pub(crate) fn dwarf_register(number: u16) -> Option<Operand> {
    const R15_TO_R12: [u32; 4] = [0, R14, 2 * 8, 3 * 8];
    let low = [RAX, RDX, RCX, RBX, RSI, RDI, 4 * 8, SP, R8, R9, R10, R11];
    let mut all = low.into_iter().chain(R15_TO_R12.into_iter().rev());
    all.nth(number.into()).map(Operand::Word)
}

/// The argument that comes this many after those in registers.
pub(crate) fn stack_argument(index: usize) -> Operand {
    Operand::at(SP, 8 + 8 * index as i64)
}

/// A USDT argument's place, in AT&T syntax: `%edi`, `$5`, `-8(%rbp)` or `(%rax,%rbx,8)`.
pub(crate) fn usdt_operand(text: &str) -> Option<Operand> {
    let register = |name: &str| {
        let name = name.strip_prefix('%').filter(|it| !it.is_empty())?;
        let index = (REGISTERS.iter()).position(|all| all.split(' ').any(|it| it == name));
        Some(8 * index? as u32)
    };
    if let Some(number) = text.strip_prefix('$') {
        return number.parse().ok().map(Operand::Constant);
    }
    let Some((displacement, inside)) = text.strip_suffix(')').and_then(|it| it.split_once('('))
    else {
        return register(text).map(Operand::Word);
    };
    let (base, index) = match Vec::from_iter(inside.split(','))[..] {
        [base] => (base, None),
        [base, index] => (base, Some((register(index)?, 1))),
        [base, index, scale] => (base, Some((register(index)?, scale.parse().ok()?))),
        _ => return None,
    };
    Some(Operand::Memory {
        base: register(base)?,
        index,
        displacement: match displacement {
            "" => 0,
            number => number.parse().ok()?,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usdt_operands_are_read_or_refused() {
        let indexed = Operand::Memory {
            base: RAX,
            index: Some((RBX, 8)),
            displacement: 0,
        };
        for (text, operand) in [
            ("%edi", Some(Operand::Word(RDI))),
            ("%r14b", Some(Operand::Word(R14))),
            ("$-5", Some(Operand::Constant(-5))),
            ("-24(%rsp)", Some(Operand::at(SP, -24))),
            ("(%rax,%rbx,8)", Some(indexed)),
            ("count(%rip)", None),
            ("%ah", None),
            ("%xmm0", None),
            ("%", None),
        ] {
            assert_eq!(usdt_operand(text), operand, "{text}");
        }
    }
}
