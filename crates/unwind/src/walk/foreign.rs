//! Walks a stack of another architecture's, by its files' CFI. Where that is known to mislead, it
//! is cut.

use rootward_elf::{Abi, FileOffset};

use super::{CodeFile, Process, Stack};
use crate::state::EXACT_FRAMES;
use crate::{Ending, Frame};

/// `registers` go by their DWARF numbers, with the pc last.
pub fn walk_foreign(process: &mut dyn Process, abi: &Abi, registers: &[Option<u64>]) -> Stack {
    let mut frames = Vec::new();
    let ending = steps(process, abi, registers.into(), &mut frames);
    Stack {
        frames,
        ending: ending.err().unwrap_or(Ending::TooDeep),
        is_in_runtime: false,
    }
}

fn steps(
    process: &mut dyn Process,
    abi: &Abi,
    mut registers: Vec<Option<u64>>,
    frames: &mut Vec<Frame>,
) -> Result<(), Ending> {
    let mut is_interrupted = true;
    while frames.len() < EXACT_FRAMES {
        let pc = registers.get(usize::from(abi.pc)).copied().flatten();
        let pc = pc.ok_or(Ending::LostRegister)? & process.code_mask();
        let address = (pc.checked_sub((!is_interrupted).into())).ok_or(Ending::NoCaller)?;
        let code = process.code_at(address)?;
        let Some(CodeFile { id, offset, rules }) = code.file else {
            frames.push(Frame::Anonymous(address));
            return Err(Ending::NoRules);
        };
        let mut offset = FileOffset(offset.0.wrapping_add(address - code.range.start));
        if !is_interrupted
            && rules
                .as_ref()
                .is_some_and(|it| it.cfi().is_before_trampoline(offset))
        {
            offset.0 += 1;
        }
        frames.push(Frame::File(id, offset));

        let mut failure = None;
        let mut read = |address| {
            let mut word = [0; 8];
            let read = process.read(address, &mut word);
            read.map_err(|ending| failure = Some(ending)).ok()?;
            Some(u64::from_le_bytes(word))
        };
        let rules = rules.ok_or(Ending::FileUnavailable)?;
        let caller = (rules.cfi()).evaluate(offset, &registers, is_interrupted, &mut read);
        let caller = caller.map_err(|ending| failure.unwrap_or(ending))?;
        let place =
            |it: &[Option<u64>]| [abi.sp, abi.pc].map(|at| it.get(usize::from(at)).copied());
        if place(&caller.registers) == place(&registers) {
            return Err(Ending::NoRules);
        }
        (registers, is_interrupted) = (caller.registers, caller.is_interrupted);
    }
    Ok(())
}
