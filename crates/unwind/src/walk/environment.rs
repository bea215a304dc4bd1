//! The calls between Rust and the walker's C. See `walker/environment.h` for their contract.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::{ptr, slice};

use rootward_elf::FileOffset;

use super::{Code, Process};
use crate::rule::{RULE_IS_CLAIMED, RULE_UNKNOWN, Rule};
use crate::state::{CURSOR_DECLINED, FRAME_ANONYMOUS, FRAME_OFFSET_BITS, Mapping, Walk};
use crate::{Ending, FileRules, Frame};

unsafe extern "C" {
    safe fn rw_host_begin(walk: &mut Walk);
    safe fn rw_keep_pending(walk: &mut Walk) -> Ending;
    fn rw_host_run(walk: *mut Walk, steps_left: &mut u32) -> Ending;
}

pub(super) fn keep_pending(walk: &mut Walk) -> Ending {
    rw_keep_pending(walk)
}

/// What the C reaches through `Walk::process`.
pub(super) struct Environment<'a> {
    pub(super) process: &'a mut dyn Process,
    /// The mappings met so far. `Mapping::rules` is an index into this.
    mappings: Vec<Code>,
}

impl<'a> Environment<'a> {
    pub(super) fn begin(walk: &mut Walk, process: &'a mut dyn Process) -> Self {
        rw_host_begin(walk);
        Self {
            process,
            mappings: Vec::new(),
        }
    }

    pub(super) fn run(&mut self, walk: &mut Walk, steps_left: &mut u32) -> Ending {
        walk.process = ptr::from_mut(self).expose_provenance() as u64;
        // SAFETY: `walk.process` points to `self` for the whole call, as the callbacks require.
        unsafe { rw_host_run(walk, steps_left) }
    }

    /// The rules of the mapping that the walk is in.
    pub(super) fn rules(&self, walk: &Walk) -> Option<Arc<FileRules>> {
        self.rules_of(&walk.mapping).cloned()
    }

    fn rules_of(&self, mapping: &Mapping) -> Option<&Arc<FileRules>> {
        let code = self.mappings.get(mapping.rules as usize)?;
        code.file.as_ref()?.rules.as_ref()
    }

    fn mapping(&mut self, address: u64) -> Result<Mapping, Ending> {
        let met = self
            .mappings
            .iter()
            .position(|c| c.range.contains(&address));
        let index = met.unwrap_or(self.mappings.len());
        if met.is_none() {
            self.mappings.push(self.process.code_at(address)?);
        }
        let Code { range, file } = &self.mappings[index];
        let size = range.end.saturating_sub(range.start);
        let frame_bias = match file {
            Some(file) if file.offset.0.saturating_add(size) >> FRAME_OFFSET_BITS != 0 => {
                return Err(Ending::FileUnavailable);
            }
            Some(file) => (file.id.first_frame() + file.offset.0).wrapping_sub(range.start),
            None => FRAME_ANONYMOUS,
        };
        Ok(Mapping {
            start: range.start,
            size,
            frame_bias,
            rules: index as u64,
        })
    }

    fn code_before(&mut self, mapping: &Mapping, address: u64) -> Option<u64> {
        let mut code = [0; 8];
        let frame = Frame::unpack(address.wrapping_add(mapping.frame_bias));
        if let (Some(rules), Frame::File(_, end)) = (self.rules_of(mapping), frame) {
            let start = FileOffset(end.0.checked_sub(8)?);
            rules.elf().source().read_into(start, &mut code).ok()?;
        } else {
            let available = address.wrapping_sub(mapping.start).min(8);
            let tail = &mut code[8 - available as usize..];
            self.process.read(address - available, tail).ok()?;
        }
        Some(u64::from_le_bytes(code))
    }
}

/// # Safety
/// `walk` is the one that [`Environment::run`] is running.
unsafe fn parts<'a>(walk: *mut Walk) -> (&'a mut Environment<'a>, Mapping) {
    // SAFETY: `run` set `process` to an environment that nothing else uses until it returns.
    unsafe {
        let environment = ptr::with_exposed_provenance_mut((*walk).process as usize);
        (&mut *environment, (*walk).mapping)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rw_env_read(walk: *mut Walk, into: *mut u8, size: u32, at: u64) -> Ending {
    // SAFETY: the C passes its running walk, and `size` initialised bytes to overwrite.
    let ((environment, _), into) =
        unsafe { (parts(walk), slice::from_raw_parts_mut(into, size as usize)) };
    let failure = environment.process.read(at, into).err();
    failure.unwrap_or(Ending::Stepped)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rw_env_code_before(walk: *mut Walk, into: &mut u64, address: u64) -> Ending {
    // SAFETY: the C passes its running walk.
    let (environment, mapping) = unsafe { parts(walk) };
    let Some(code) = environment.code_before(&mapping, address) else {
        return Ending::NoRules;
    };
    *into = code;
    Ending::Stepped
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rw_env_mapping(walk: *mut Walk, address: u64) -> Ending {
    // SAFETY: the C passes its running walk.
    let (environment, _) = unsafe { parts(walk) };
    match environment.mapping(address) {
        // SAFETY: as above.
        Ok(mapping) => unsafe { (*walk).mapping = mapping },
        Err(ending) => return ending,
    }
    Ending::Stepped
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rw_env_rule(walk: *mut Walk, into: &mut Rule, frame: u64) -> Ending {
    // SAFETY: the C passes its running walk.
    let (environment, mapping) = unsafe { parts(walk) };
    let (Some(rules), Frame::File(_, offset)) =
        (environment.rules_of(&mapping), Frame::unpack(frame))
    else {
        return Ending::FileUnavailable;
    };
    let is_claimed = rules.is_claimed(offset);
    // SAFETY: as above.
    if is_claimed && unsafe { (*walk).cursor.flags } & CURSOR_DECLINED == 0 {
        return Ending::RuntimeUnready;
    }
    *into = rules.rule_at(offset);
    into.flags |= if is_claimed { RULE_IS_CLAIMED } else { 0 };
    match into.kind {
        RULE_UNKNOWN => Ending::NoRules,
        _ => Ending::Stepped,
    }
}

/// Looks up a return address that a uretprobe replaced. There are none here, since a snapshot comes
/// with the original addresses already restored.
#[unsafe(no_mangle)]
extern "C" fn rw_env_taken_return(_walk: *mut Walk, _slot: u64) -> u64 {
    0
}
