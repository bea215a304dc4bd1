//! Building a descriptor, which tells the walker which code a language runtime unwinds.

use std::ops::Range;

use rootward_elf::{ElfFile, FileOffset};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use crate::state::{CONSTANT_COUNT, Descriptor, Extent};

impl Descriptor {
    /// A descriptor that claims none of a file's code yet.
    pub fn of_file(file: &ElfFile) -> Self {
        let code = file.loaded_segments().find(|segment| segment.executable);
        Self {
            code_shift: code.map_or(0, |code| code.address.0.wrapping_sub(code.offset.0)),
            ..Self::new_zeroed()
        }
    }

    /// A descriptor that claims the parts of an interpreter's evaluator, for steps that can capture.
    pub fn of_evaluator<T: IntoBytes + Immutable>(
        file: &ElfFile,
        parts: &[Range<FileOffset>],
        constants: &T,
    ) -> Self {
        let mut descriptor = Self {
            captures: 1,
            ..Self::of_file(file)
        };
        descriptor.set_constants(constants);
        for part in parts {
            descriptor.claim(part.start.0..part.end.0);
        }
        descriptor
    }

    /// A descriptor that claims none of a process's generated code yet.
    pub fn of_process(load_bias: u64) -> Self {
        Self {
            load_bias,
            ..Self::new_zeroed()
        }
    }

    /// A descriptor that claims all of a process's generated code, with this one's constants.
    pub fn for_generated_code(&self, load_bias: u64) -> Self {
        Self {
            claims_without_cfi: 1,
            constants: self.constants,
            constant_count: self.constant_count,
            ..Self::of_process(load_bias)
        }
    }

    /// Claims a range of file offsets, or of a process's addresses. Returns whether there was room.
    pub fn claim(&mut self, range: Range<u64>) -> bool {
        let free = self.claims.iter_mut().find(|claim| claim.size == 0);
        let (start, size) = (range.start, range.end.saturating_sub(range.start));
        free.map(|free| *free = Extent { start, size }).is_some()
    }

    /// Sets what the steps find in `room.constants`.
    pub fn set_constants<T: IntoBytes + Immutable>(&mut self, constants: &T) {
        const { assert!(size_of::<T>() <= 8 * CONSTANT_COUNT) };
        self.constants.as_mut_bytes()[..size_of::<T>()].copy_from_slice(constants.as_bytes());
        self.constant_count = size_of::<T>().div_ceil(8) as u32;
    }

    pub(crate) fn has_in_range(&self, place: u64) -> bool {
        let holds = |claim: &Extent| place.wrapping_sub(claim.start) < claim.size;
        self.claims.iter().any(holds)
    }
}
