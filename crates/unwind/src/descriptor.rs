//! Building a descriptor, which tells the walker which of a file's code a language runtime unwinds.

use std::ops::Range;

use rootward_elf::{ElfFile, FileOffset};
use zerocopy::FromZeros;

use crate::state::{Claim, Descriptor};

impl Descriptor {
    /// A descriptor that claims no code yet.
    pub fn new(runtime: u32, file: &ElfFile) -> Self {
        let code = file.loaded_segments().find(|segment| segment.executable);
        Self {
            runtime,
            code_shift: code.map_or(0, |code| code.address.0.wrapping_sub(code.offset.0)),
            ..Self::new_zeroed()
        }
    }

    /// Claims the frames in `range`. Returns whether there was room.
    pub fn claim(&mut self, range: Range<FileOffset>) -> bool {
        let free = self.claims.iter_mut().find(|claim| claim.size == 0);
        let (start, end) = (u32::try_from(range.start.0), u32::try_from(range.end.0));
        let (Some(free), Ok(start), Ok(end)) = (free, start, end) else {
            return false;
        };
        let size = end.saturating_sub(start);
        *free = Claim { start, size };
        true
    }

    pub(crate) fn has_in_range(&self, offset: FileOffset) -> bool {
        let holds = |claim: &Claim| offset.0.wrapping_sub(claim.start.into()) < claim.size.into();
        self.claims.iter().any(holds)
    }
}
