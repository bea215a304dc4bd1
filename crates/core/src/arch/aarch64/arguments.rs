//! Where a probe finds arguments and results. A register is its offset in the kernel's `pt_regs`.

use crate::arch::Operand;

pub(crate) const PC: u32 = 32 * 8;
pub(crate) const SP: u32 = 31 * 8;
const LINK: u32 = 30 * 8;
/// The first argument of a system call, whose result replaces it in x0.
const ORIG_X0: u32 = 34 * 8;
pub(crate) const RESULT: u32 = 0;
/// The registers of integer arguments, in C and in the kernel.
pub(crate) const ARGUMENTS: [u32; 8] = first_registers();
pub(crate) const SYSCALL_ARGUMENTS: [u32; 6] = [ORIG_X0, 8, 16, 24, 32, 40];
/// Those of Go's internal ABI.
pub(crate) const GO_ARGUMENTS: [u32; 16] = first_registers();
/// The top of the goroutine's stack: `g.stack.hi`.
pub(crate) const GO_STACK_TOP: Operand = Operand::at(GOROUTINE, 8);
pub(crate) const GOROUTINE: u32 = 28 * 8;
/// At a function's entry, and at the instruction that returns from it.
pub(crate) const RETURN_ADDRESS: Operand = Operand::Word(LINK);
/// How much higher the stack pointer is in a kretprobe than at the function's entry.
pub(crate) const POPPED_BY_RETURN: u64 = 0;

const fn first_registers<const N: usize>() -> [u32; N] {
    let (mut offsets, mut number) = ([0; N], 0);
    while number < N {
        offsets[number] = 8 * number as u32;
        number += 1;
    }
    offsets
}

/// The integer register that has this number in DWARF.
pub(crate) fn dwarf_register(number: u16) -> Option<Operand> {
    (number < 32).then_some(Operand::Word(8 * u32::from(number)))
}

/// The argument that comes this many after those in registers.
pub(crate) fn stack_argument(index: usize) -> Operand {
    Operand::at(SP, 8 * index as i64)
}

/// A USDT argument's place: `x0`, `5`, `[sp, 8]` or `[x0, x1, lsl 3]`.
pub(crate) fn usdt_operand(text: &str) -> Option<Operand> {
    let number = |text: &str| text.trim_start_matches('#').parse::<i64>().ok();
    let register = |name: &str| match name {
        "sp" => Some(SP),
        _ => Some(name.strip_prefix(['x', 'w'])?.parse::<u32>().ok()?)
            .and_then(|number| (number < 31).then(|| 8 * number)),
    };
    let Some(inside) = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')) else {
        let constant = number(text).or(["xzr", "wzr"].contains(&text).then_some(0));
        return (constant.map(Operand::Constant)).or(register(text).map(Operand::Word));
    };
    let wide = |name: &str| register(name).filter(|_| name.starts_with('x'));
    let (base, index, displacement) = match Vec::from_iter(inside.split(',').map(str::trim))[..] {
        [base] => (base, None, 0),
        [base, offset] if number(offset).is_some() => (base, None, number(offset)?),
        [base, index] => (base, Some((wide(index)?, 1)), 0),
        [base, index, shift] => {
            let shift = number(shift.strip_prefix("lsl ")?).filter(|it| (0..4).contains(it))?;
            (base, Some((wide(index)?, 1 << shift)), 0)
        }
        _ => return None,
    };
    Some(Operand::Memory {
        base: register(base)?,
        index,
        displacement,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usdt_operands_are_read_or_refused() {
        let indexed = Operand::Memory {
            base: 0,
            index: Some((8, 8)),
            displacement: 0,
        };
        for (text, operand) in [
            ("x2", Some(Operand::Word(16))),
            ("w19", Some(Operand::Word(152))),
            ("-5", Some(Operand::Constant(-5))),
            ("xzr", Some(Operand::Constant(0))),
            ("[sp, 24]", Some(Operand::at(SP, 24))),
            ("[x1, #-8]", Some(Operand::at(8, -8))),
            ("[x0, x1, lsl 3]", Some(indexed)),
            ("[x0, w1, sxtw 2]", None),
            ("[x0, #:lo12:count]", None),
            ("x31", None),
            ("v0", None),
        ] {
            assert_eq!(usdt_operand(text), operand, "{text}");
        }
    }
}
