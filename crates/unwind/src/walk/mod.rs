//! The walker in user space: it unwinds snapshots, and tests compare it with reference unwinders.

mod environment;
mod foreign;

use std::ops::Range;
use std::sync::Arc;

use rootward_elf::FileOffset;
use zerocopy::FromZeros;

use crate::arch::cfi::ENTRY_DEPTH;
use crate::state::{
    CURSOR_AT_INSTRUCTION, CURSOR_IN_RUNTIME, Cursor, Descriptor, FRAME_CAPACITY, RED_ZONE,
    REGISTER_COUNT, REGISTER_PC, REGISTER_SP, STEP_LIMIT, Walk,
};
use crate::{Ending, FileId, FileRules, Frame};
use environment::Environment;
pub use foreign::walk_foreign;

/// The process whose stack is walked, as it was at one moment.
pub trait Process {
    /// Fills `into` from the process's memory, or says why it cannot. The walker reads the stack
    /// ahead of need, but never past the end of a page or of perf's copy.
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Ending>;

    /// The same for memory that seldom changes, which may be read as it is now.
    fn read_late(&mut self, address: u64, into: &mut [u8]) -> Result<(), Ending> {
        self.read(address, into)
    }

    /// Whether what was just read late at an address, given by its hash, was there when the thread
    /// stopped.
    fn was_there(&self, _address: u64, _hash: u64) -> bool {
        true
    }

    /// Where perf's copy of the stack ends, if the walk has one. It lacks the red zone, and can end
    /// anywhere: arm64's kernel stops up to 64 bytes short of an absent page.
    fn copy_end(&self) -> Option<u64> {
        None
    }

    /// The bits of a return address that are not its signature.
    fn code_mask(&self) -> u64 {
        crate::code_mask()
    }

    /// The address that uretprobes substitute for return addresses, or 0.
    fn trampoline(&self) -> u64 {
        0
    }

    /// The return address that one replaced in a function that was entered with this stack pointer.
    fn taken_return(&self, _sp: u64) -> Option<u64> {
        None
    }

    /// The executable mapping that holds `address`. With none, the error is `OutsideCode`.
    fn code_at(&mut self, address: u64) -> Result<Code, Ending>;

    /// The steps of the runtime with this number. Without them, a walk ends at its first frame.
    fn steps_of(&self, _runtime: u32) -> Option<Steps> {
        None
    }

    /// Whether the data that a runtime's key stands for is known already.
    fn is_told(&mut self, _key: u64) -> bool {
        false
    }

    /// Takes the part at `offset` of the data that a runtime's key stands for.
    fn tell(&mut self, _key: u64, _offset: u64, _part: &[u8]) {}

    /// Takes a runtime's question about what frames a key stands for.
    fn ask(&mut self, _runtime: u32, _key: u64, _question: &[u8]) {}
}

/// The entry that `RW_DEFINE_STEPS` defines in a runtime's C. Only the walker can call it.
pub type Steps = unsafe extern "C" fn(*mut Walk) -> Ending;

/// An executable mapping.
#[derive(Clone)]
pub struct Code {
    /// Its addresses.
    pub range: Range<u64>,
    /// Its file, if it has one.
    pub file: Option<CodeFile>,
    /// If it has none, what runtimes claim of the process's generated code. The first claim counts.
    pub claims: Vec<Descriptor>,
}

/// The file behind a mapping.
#[derive(Clone)]
pub struct CodeFile {
    /// The file. A [`Walker`] caches rules by this.
    pub id: FileId,
    /// The offset of the mapping's first byte.
    pub offset: FileOffset,
    /// The file's rules, if it could be opened.
    pub rules: Option<Arc<FileRules>>,
}

/// A user stack, as far as it could be walked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    /// The frames, leaf first.
    pub frames: Vec<Frame>,
    /// `Whole`, or why the stack is truncated.
    pub ending: Ending,
    /// Whether it ended in a runtime's step.
    pub is_in_runtime: bool,
}

impl Cursor {
    /// The cursor of a thread that is about to run the instruction at its pc.
    pub fn at_instruction(registers: [u64; REGISTER_COUNT]) -> Self {
        Self {
            registers,
            known: (1 << REGISTER_COUNT) - 1,
            in_memory: 0,
            flags: CURSOR_AT_INSTRUCTION,
            frame_count: 0,
            is_on_fiber: 0,
            resume_count: 0,
            thread_pointer: 0,
            address_space: 0,
            runtime: Default::default(),
        }
    }

    /// The same, where only some registers are known.
    pub fn of_some(registers: impl IntoIterator<Item = Option<u64>>) -> Self {
        let mut given = registers.into_iter();
        let registers = std::array::from_fn(|_| given.next().flatten());
        Self {
            flags: CURSOR_AT_INSTRUCTION,
            ..moved(Self::at_instruction([0; REGISTER_COUNT]), registers)
        }
    }

    /// The address of the frame at the cursor. A caller's lies inside its call instruction.
    pub fn address(&self) -> u64 {
        let is_return = self.flags & CURSOR_AT_INSTRUCTION == 0;
        self.registers[REGISTER_PC].wrapping_sub(is_return.into())
    }
}

/// Walks stacks, one at a time.
pub struct Walker(Box<Walk>);

impl Default for Walker {
    fn default() -> Self {
        Self(Box::new(Walk::new_zeroed()))
    }
}

impl Walker {
    /// Walks from `cursor` to the root. `kept` holds the packed frames of a walk that BPF began.
    pub fn walk(&mut self, process: &mut dyn Process, cursor: Cursor, kept: &[u64]) -> Stack {
        let walk = &mut *self.0;
        let kept = &kept[..kept.len().min(FRAME_CAPACITY)];
        walk.cursor = cursor;
        walk.cursor.frame_count = kept.len() as u32;
        walk.frames[..kept.len()].copy_from_slice(kept);

        (walk.code_mask, walk.trampoline) = (process.code_mask(), process.trampoline());

        let mut environment = Environment::begin(walk, process);
        let resumed = match cursor.flags & CURSOR_IN_RUNTIME {
            0 => Ok(()),
            _ => environment.resume_runtime(walk, cursor.address()),
        };
        let ending = resumed.err().unwrap_or_else(|| run(walk, &mut environment));
        let frames = &walk.frames[..walk.cursor.frame_count as usize];
        Stack {
            frames: frames.iter().copied().map(Frame::unpack).collect(),
            ending,
            is_in_runtime: walk.cursor.flags & CURSOR_IN_RUNTIME != 0,
        }
    }
}

fn run(walk: &mut Walk, environment: &mut Environment<'_>) -> Ending {
    let mut steps_left = STEP_LIMIT;
    let copy_end = environment.process.copy_end();
    let mut first = copy_end.and_then(|_| leave_epilogue(walk, environment));
    loop {
        let ending = (first.take()).unwrap_or_else(|| environment.run(walk, &mut steps_left));
        steps_left = steps_left.saturating_sub(1);
        let caller = match ending {
            // A runtime has declined code that has no CFI. The next lookup derives a rule for it.
            Ending::UnknownCode => {
                walk.pending_frame = 0;
                continue;
            }
            Ending::NoCaller if walk.cursor.is_on_fiber != 0 => Err(Ending::Whole),
            Ending::ComplexRule => evaluate(walk, environment),
            _ => Err(ending),
        };
        match (caller, environment::keep_pending(walk)) {
            (Ok(caller), Ending::Stepped) => walk.cursor = moved(walk.cursor, caller),
            (Err(ending), Ending::Stepped) | (_, ending) => return ending,
        }
    }
}

/// Takes the first step, and gives its ending if the walk cannot simply go on. In an epilogue, CFI
/// still places the registers that have been popped in their slots, which now lie below the stack
/// pointer. Their values are the registers' own.
fn leave_epilogue(walk: &mut Walk, environment: &mut Environment<'_>) -> Option<Ending> {
    let leaf = walk.cursor;
    let ending = environment.run(walk, &mut 1);
    let cursor = &mut walk.cursor;
    for number in 0..REGISTER_COUNT {
        let depth = leaf.registers[REGISTER_SP].wrapping_sub(cursor.registers[number]);
        if cursor.in_memory >> number & 1 != 0 && (1..=RED_ZONE).contains(&depth) {
            cursor.registers[number] = leaf.registers[number];
            cursor.in_memory &= !(1 << number);
            cursor.known &= leaf.known | !(1 << number);
        }
    }
    (ending != Ending::TooDeep).then_some(ending)
}

type Registers = [Option<u64>; REGISTER_COUNT];

/// Unwinds one frame whose CFI fits no compact rule, which the C walker cannot do.
fn evaluate(walk: &Walk, environment: &mut Environment<'_>) -> Result<Registers, Ending> {
    let rules = environment.rules(walk).ok_or(Ending::ComplexRule)?;
    let frame = walk.cursor.address().wrapping_add(walk.mapping.frame_bias);
    let Frame::File(_, offset) = Frame::unpack(frame) else {
        return Err(Ending::ComplexRule);
    };
    let mut failure = Ending::ComplexRule;
    let mut read = |address| {
        let mut word = [0; 8];
        let result = environment.process.read(address, &mut word);
        result.map_err(|ending| failure = ending).ok()?;
        Some(u64::from_ne_bytes(word))
    };
    let cursor = &walk.cursor;
    let registers: Registers = std::array::from_fn(|number| {
        let entry = (cursor.known >> number & 1 != 0).then_some(cursor.registers[number])?;
        match cursor.in_memory >> number & 1 {
            0 => Some(entry),
            _ => read(entry),
        }
    });
    let is_interrupted = cursor.flags & CURSOR_AT_INSTRUCTION != 0;
    let caller = (rules.cfi()).evaluate(offset, &registers, is_interrupted, &mut read);
    let caller = caller.ok().and_then(|it| it.registers.try_into().ok());
    let mut caller: Registers = caller.ok_or(failure)?;
    let (sp, pc) = (caller[REGISTER_SP].zip(caller[REGISTER_PC])).ok_or(failure)?;
    caller[REGISTER_PC] = Some(match pc & walk.code_mask {
        pc if pc == 0 || pc != walk.trampoline => pc,
        _ => (environment.process)
            .taken_return(sp.wrapping_sub(ENTRY_DEPTH as u64))
            .ok_or(Ending::InsideProbe)?,
    });
    Ok(caller)
}

fn moved(cursor: Cursor, caller: Registers) -> Cursor {
    let known = (0..REGISTER_COUNT).filter(|&number| caller[number].is_some());
    Cursor {
        registers: caller.map(Option::unwrap_or_default),
        known: known.map(|number| 1 << number).sum(),
        in_memory: 0,
        flags: 0,
        ..cursor
    }
}
