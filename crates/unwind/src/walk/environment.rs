//! The calls between Rust and the walker's C. See `walker/*environment.h` for their contract.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::{ptr, slice};

use rootward_elf::FileOffset;
use zerocopy::IntoBytes;

use super::{Code, Process, Steps};
use crate::rule::{RULE_IS_CLAIMED, RULE_UNKNOWN, Rule};
use crate::state::{
    CURSOR_DECLINED, Descriptor, FRAME_ANONYMOUS, FRAME_OFFSET_BITS, Mapping, REGISTER_COUNT, Walk,
};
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
    /// The mappings met so far. A `Mapping::rules` other than 0 is an index into this, plus one.
    mappings: Vec<Code>,
    /// The descriptors that have claimed frames. A handle is an index into this, plus one.
    descriptors: Vec<Descriptor>,
    /// The registers that the walk began with.
    first_registers: [u64; REGISTER_COUNT],
}

impl<'a> Environment<'a> {
    pub(super) fn begin(walk: &mut Walk, process: &'a mut dyn Process) -> Self {
        rw_host_begin(walk);
        Self {
            process,
            mappings: Vec::new(),
            descriptors: Vec::new(),
            first_registers: walk.cursor.registers,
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

    /// Finds the descriptor of a runtime in whose midst BPF stopped, since BPF's handle on it means
    /// nothing here.
    pub(super) fn resume_runtime(&mut self, walk: &mut Walk, address: u64) -> Result<(), Ending> {
        walk.mapping = self.mapping(address)?;
        let frame = address.wrapping_add(walk.mapping.frame_bias);
        let handle = self.claimant(&walk.mapping, frame);
        let runtime = &mut walk.cursor.runtime;
        runtime.descriptor = handle;
        let descriptor = self.descriptor(handle);
        let is_same = descriptor.is_some_and(|it| it.runtime == runtime.number);
        is_same.then_some(()).ok_or(Ending::RuntimeUnready)
    }

    fn code_of(&self, mapping: &Mapping) -> Option<&Code> {
        self.mappings.get((mapping.rules as usize).checked_sub(1)?)
    }

    fn rules_of(&self, mapping: &Mapping) -> Option<&Arc<FileRules>> {
        self.code_of(mapping)?.file.as_ref()?.rules.as_ref()
    }

    fn descriptor(&self, handle: u32) -> Option<&Descriptor> {
        self.descriptors.get((handle as usize).checked_sub(1)?)
    }

    fn claimant(&mut self, mapping: &Mapping, frame: u64) -> u32 {
        let descriptor = match Frame::unpack(frame) {
            Frame::Anonymous(address) => {
                let mut all = self.code_of(mapping).into_iter().flat_map(|it| &it.claims);
                all.find(|it| it.claims_without_cfi != 0 || it.has_in_range(address))
            }
            _ => self.rules_of(mapping).and_then(|it| it.descriptor()),
        };
        let Some(mut descriptor) = descriptor.copied() else {
            return 0;
        };
        for known in &self.descriptors {
            descriptor.serial = known.serial;
            if descriptor == *known {
                return known.serial;
            }
        }
        descriptor.serial = self.descriptors.len() as u32 + 1;
        self.descriptors.push(descriptor);
        descriptor.serial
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
        let Code {
            range,
            file,
            claims,
        } = &self.mappings[index];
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
            rules: if file.is_some() || !claims.is_empty() {
                index as u64 + 1
            } else {
                0
            },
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
unsafe extern "C" fn rw_env_reach(walk: *mut Walk, address: u64, most: u64) -> u64 {
    // SAFETY: the C passes its running walk.
    let (environment, _) = unsafe { parts(walk) };
    let end = environment.process.copy_end().filter(|&it| it > address);
    end.map_or(most, |it| most.min(it - address))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rw_env_read_heap(walk: *mut Walk, to: *mut u8, size: u32, at: u64) -> Ending {
    // SAFETY: as for `rw_env_read`.
    let ((environment, _), into, handle) = unsafe {
        let into = slice::from_raw_parts_mut(to, size as usize);
        (parts(walk), into, (*walk).cursor.runtime.descriptor)
    };
    let read = match environment.descriptor(handle) {
        Some(descriptor) if descriptor.reads_late != 0 => environment.process.read_late(at, into),
        _ => environment.process.read(at, into),
    };
    read.err().unwrap_or(Ending::Stepped)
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
        // No rule is derived for code that its runtime will most likely unwind.
        *into = rules.table().lookup(offset);
        into.flags |= RULE_IS_CLAIMED;
        return Ending::Stepped;
    }
    *into = rules.rule_at(offset);
    into.flags |= if is_claimed { RULE_IS_CLAIMED } else { 0 };
    match into.kind {
        RULE_UNKNOWN => Ending::NoRules,
        _ => Ending::Stepped,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rw_env_taken_return(walk: *mut Walk, sp: u64) -> u64 {
    // SAFETY: the C passes its running walk.
    let (environment, _) = unsafe { parts(walk) };
    environment.process.taken_return(sp).unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rw_env_claimant(walk: *mut Walk, frame: u64) -> u32 {
    // SAFETY: the C passes its running walk.
    let (environment, mapping) = unsafe { parts(walk) };
    environment.claimant(&mapping, frame)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rw_env_descriptor_word(walk: *mut Walk, handle: u32, index: u32) -> u32 {
    // SAFETY: the C passes its running walk.
    let (environment, _) = unsafe { parts(walk) };
    let words = environment
        .descriptor(handle)
        .map(|it| it.as_bytes().as_chunks().0);
    let word = words.and_then(|words| words.get(index as usize));
    word.copied().map_or(0, u32::from_ne_bytes)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rw_host_steps_of(walk: *mut Walk, number: u32) -> Option<Steps> {
    // SAFETY: the C passes its running walk.
    unsafe { parts(walk) }.0.process.steps_of(number)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rw_env_is_told(walk: *mut Walk, key: u64) -> bool {
    // SAFETY: the C passes its running walk.
    unsafe { parts(walk) }.0.process.is_told(key)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rw_env_tell(walk: *mut Walk, key: u64, offset: u64, size: u32) -> bool {
    // SAFETY: the C passes its running walk, which it does not touch during the call.
    let ((environment, _), words) = unsafe { (parts(walk), &(*walk).room.bytes) };
    (environment.process).tell(key, offset, &words.as_bytes()[..size as usize]);
    true
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rw_env_ask(walk: *mut Walk, key: u64, size: u32) -> bool {
    // SAFETY: as above.
    let ((environment, _), words) = unsafe { (parts(walk), &(*walk).room.bytes) };
    // SAFETY: as above.
    let runtime = unsafe { (*walk).cursor.runtime.number };
    (environment.process).ask(runtime, key, &words.as_bytes()[..size as usize]);
    true
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rw_host_first_register(walk: *mut Walk, number: u32) -> u64 {
    // SAFETY: the C passes its running walk.
    let registers = &unsafe { parts(walk) }.0.first_registers;
    registers.get(number as usize).copied().unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rw_host_was_there(walk: *mut Walk, address: u64, hash: u64) -> bool {
    // SAFETY: the C passes its running walk.
    unsafe { parts(walk) }.0.process.was_there(address, hash)
}
