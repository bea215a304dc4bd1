//! The running kernel's code. A decoding mistake is harmless here, since the kernel checks that a
//! kprobe is on an instruction boundary (see `can_probe()`).

use std::collections::BTreeMap;
use std::ops::Range;

use rootward_core::internal::{copies, no_such_function};
use rootward_core::{Error, ErrorKind, Naming};
use rootward_elf::FileOffset;
use rootward_elf::flow::{Instruction as _, SPAN_LIMIT};
use rootward_kernel::branches::KernelText;
use rootward_kernel::is_kernel_address;
use rootward_symbols::{CodeSegment, FileNames, Frame, KernelFrame, KernelNames, Subject};
use rustc_hash::FxHashMap;

use super::{Text, Thunk};
use crate::CodePlace;
use crate::arch::Instruction;
use crate::arch::kernel::{TEXT_ADDRESS, hide_ftrace_call};

/// Where vmlinux has its code.
const KERNEL_TEXT: CodeSegment = CodeSegment {
    offset: FileOffset(0),
    address: TEXT_ADDRESS,
    size: 1 << 30,
};

pub(crate) struct KernelCode {
    names: KernelNames,
    /// Each function's end, by its start.
    ends: BTreeMap<u64, u64>,
    thunks: FxHashMap<u64, Thunk>,
    reader: KernelText,
    naming: Naming,
    vmlinux: Option<FileNames>,
}

impl KernelCode {
    /// The code, and the entries of the functions of this name.
    pub(crate) fn new(function: &str, naming: Naming) -> Result<(Self, Vec<u64>), Error> {
        let names = KernelNames::load();
        if let Some(advice) = names.advice() {
            return Err(Error::new(ErrorKind::Permission, advice));
        }
        let loaded = || names.loaded_functions();
        let symbols = || {
            names
                .functions()
                .chain(loaded().map(|(at, name)| (at.start, name)))
        };
        let (copies, _) = copies(function, &names);
        let entries = Vec::from_iter(copies.iter().map(|(start, _)| *start));
        if entries.is_empty() {
            return Err(no_such_function(function, &names));
        }
        let starts = || names.functions().map(|(start, _)| start);
        let own = starts()
            .zip(starts().skip(1))
            .filter(|(start, end)| start < end);
        let code = Self {
            ends: own
                .chain(loaded().map(|(at, _)| (at.start, at.end)))
                .collect(),
            thunks: symbols()
                .filter_map(|(start, name)| Some((start, Thunk::named(name)?)))
                .collect(),
            reader: KernelText::new()?,
            names,
            naming,
            vmlinux: None,
        };
        Ok((code, entries))
    }

    /// Frames with source lines, from a vmlinux of the same build ID, if there is one and it agrees
    /// with kallsyms.
    fn with_lines(&mut self, frame: &KernelFrame) -> Option<Vec<Frame>> {
        let name = frame.name.as_ref().filter(|_| frame.module == "[kernel]")?;
        let vmlinux = self.vmlinux.get_or_insert_with(|| {
            self.naming.loader().load(&Subject {
                identity: frame.identity.clone(),
                path: frame.module.clone().into(),
                segments: vec![KERNEL_TEXT],
                ..Subject::default()
            })
        });
        let frames = vmlinux.name(FileOffset(frame.offset)).frames;
        (frames.last()?.name == *name).then_some(frames)
    }

    fn decode(&self, addresses: Range<u64>) -> Vec<Instruction> {
        let bytes = self.reader.read(addresses.clone()).unwrap_or_default();
        Instruction::decode_all(&bytes, addresses.start).collect()
    }
}

impl Text for KernelCode {
    fn extent(&self, address: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.ends.range(..=address).next_back()?;
        (address < end && end - start <= SPAN_LIMIT).then_some(start..end)
    }

    fn instructions(&mut self, part: &Range<u64>, _from: u64) -> Vec<(u64, Instruction)> {
        let mut instructions = self.decode(part.clone());
        let is_trampoline = |callee| self.names.name(callee).module != "[kernel]";
        hide_ftrace_call(&mut instructions, is_trampoline);
        instructions
            .into_iter()
            .map(|it| (it.address(), it))
            .collect()
    }

    fn instruction(&self, address: u64) -> Option<Instruction> {
        self.decode(address..address.checked_add(Instruction::LONGEST as u64)?)
            .first()
            .copied()
    }

    fn thunk(&self, address: u64) -> Option<Thunk> {
        self.thunks.get(&address).copied()
    }

    fn probe_place(&self, address: u64) -> Option<u64> {
        is_kernel_address(address).then_some(address)
    }

    fn describe(&mut self, address: u64) -> CodePlace {
        let frame = self.names.name(address);
        let frames = self.with_lines(&frame).unwrap_or_else(|| {
            let name = frame.name.unwrap_or_default();
            vec![Frame {
                name,
                ..Frame::default()
            }]
        });
        let mut place = CodePlace::of_names(&frame.module, frame.offset, frames);
        place.function_offset = self.extent(address).map(|part| address - part.start);
        place
    }
}
