//! Which function a frame lies in, and which functions call which. Direct calls in user space are
//! read from the machine code. Indirect and kernel calls are known only from recorded stacks.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use rootward_elf::flow::direct_calls;
use rootward_elf::{ElfAddress, ElfFile, FileOffset};
use rootward_symbols::FunctionBounds;
use rootward_unwind::{FileId, Frame};
use rustc_hash::FxHashMap;

use super::Code;
use crate::assemble::generated::Generated;
use crate::modules::ModuleFile;
use crate::process::{Moment, address_of};
use crate::runtimes::{ItemRole, Programs, RuntimeSet};
use crate::store::{Site, Stacks};
use crate::symbolize::Symbolizer;

/// The most bytes that a PLT gives to one function.
const STUB_SIZE: u64 = 16;

/// A function's identity. A name is preferred to a start offset, since it also matches the
/// function's `.cold` part.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Function {
    Named(FileId, String),
    At(FileId, FileOffset),
    Kernel(String, String),
    /// JIT-compiled code: its process ID, and its name in the perf map or jitdump.
    Generated(u32, String),
}

/// A direct call.
struct Call {
    frame: u64,
    target: ElfAddress,
    /// If the target is a PLT stub, the name of what it leads to.
    imported: Option<String>,
}

/// The calls that are known, from machine code and from stacks.
#[derive(Default)]
pub(crate) struct CallGraph {
    numbers: FxHashMap<Function, usize>,
    functions: FxHashMap<Site, Option<usize>>,
    bounds: FxHashMap<FileId, FunctionBounds>,
    /// Each function's direct calls, keyed by its file and start address.
    direct: FxHashMap<(FileId, u64), Arc<[Call]>>,
    /// For each (caller, callee) pair, the call sites seen in recorded stacks.
    seen: FxHashMap<(usize, usize), BTreeSet<u64>>,
    stacks_read: usize,
    /// The names of generated code, which are read again whenever new stacks have come.
    generated: Generated,
}

/// Answers questions about the frames of one stack, in the kernel or in user space.
pub(crate) struct KnownCode<'a> {
    pub(crate) calls: &'a mut CallGraph,
    pub(crate) symbolizer: &'a mut Symbolizer,
    pub(crate) stacks: &'a Stacks,
    pub(crate) runtimes: &'a RuntimeSet,
    pub(crate) programs: &'a Programs,
    /// The process and time of a user stack. `None` for a kernel stack.
    pub(crate) moment: Option<Moment>,
}

impl Code for KnownCode<'_> {
    fn same_function(&mut self, frame: u64, other: u64) -> bool {
        let [one, another] = [frame, other].map(|it| self.function(self.moment, it));
        frame == other || one.is_some() && one == another
    }

    /// Of several call sites, prefers the last at or before `caller`, since that call is the
    /// likeliest to have just returned.
    fn call_site(&mut self, caller: u64, callee: u64) -> Option<u64> {
        let [from, to] = [caller, callee].map(|it| self.function(self.moment, it));
        let seen = from.zip(to).and_then(|pair| self.calls.seen.get(&pair));
        let mut sites = seen.cloned().unwrap_or_default();
        if self.moment.is_some() {
            sites.extend(self.direct_sites(caller, callee).unwrap_or_default());
        }
        sites.range(..=caller).next_back().or(sites.last()).copied()
    }

    fn is_interpreted(&self, frame: u64) -> bool {
        self.moment.is_some() && matches!(Frame::unpack(frame), Frame::Item(_))
    }
}

impl KnownCode<'_> {
    /// The role of a runtime's item, and that runtime's number. `None` for a native frame.
    pub(crate) fn role(&self, frame: u64) -> Option<(ItemRole, u32)> {
        match Frame::unpack(frame) {
            Frame::Item(item) => Some((self.runtimes.of(item)?.role_of(item), item.runtime())),
            _ => None,
        }
    }

    /// If `frame` is an item that replaces a native frame, the number of the runtime that made it.
    pub(crate) fn replacer(&self, frame: u64) -> Option<u32> {
        match self.role(frame)? {
            (ItemRole::Replacement | ItemRole::ReplacementAndRepeat, runtime) => Some(runtime),
            _ => None,
        }
    }

    /// The number of the runtime that claims a user frame, if one does.
    pub(crate) fn claimant(&self, frame: u64) -> Option<u32> {
        let (file, offset) = self.place(frame)?;
        file.runtime()
            .filter(|_| file.rules_in_use().is_some_and(|it| it.is_claimed(offset)))
    }

    /// A frame at the start of the first range that `runtime` claims in the file of `frame`. For
    /// CPython, that is the entry of the evaluation function.
    pub(crate) fn first_claimed(&self, runtime: u32, frame: u64) -> Option<u64> {
        let (file, _) = self.place(frame)?;
        let descriptor = file.rules_in_use()?.descriptor()?;
        let first = Frame::File(file.id, FileOffset(descriptor.claims[0].start));
        (descriptor.runtime == runtime).then(|| first.pack())
    }

    /// Adds the caller-callee pairs of all recorded stacks to the call graph.
    pub(crate) fn learn(&mut self) {
        let all = self.stacks.all_if_changed(&mut self.calls.stacks_read);
        if !all.is_empty() {
            self.calls.generated = Generated::default();
        }
        for (moment, frames) in all {
            let (mut callee, mut evaluator) = (None, None);
            for &frame in &frames {
                let frame = match (self.replacer(frame), Frame::unpack(frame)) {
                    _ if moment.is_none() => frame,
                    (Some(runtime), _) => {
                        let mut all = frames.iter();
                        let found = || all.find_map(|&it| self.first_claimed(runtime, it));
                        evaluator.get_or_insert_with(found).unwrap_or(frame)
                    }
                    (None, Frame::Item(_)) => continue,
                    _ => frame,
                };
                let caller = self.function(moment, frame);
                if let Some(pair) = caller.zip(callee) {
                    self.calls.seen.entry(pair).or_default().insert(frame);
                }
                callee = caller;
            }
        }
    }

    fn function(&mut self, moment: Option<Moment>, frame: u64) -> Option<usize> {
        if let Some((moment, address)) = moment.zip(address_of(frame)) {
            return self
                .generated_function(moment, address)
                .map(|it| self.number(it));
        }
        let is_kernel = moment.is_none();
        let site = Site::of(is_kernel, frame);
        if let Some(&known) = self.calls.functions.get(&site) {
            return known;
        }
        let function = if is_kernel {
            let frame = self.symbolizer.kernel_frame(frame);
            (frame.name).map(|name| Function::Kernel(frame.module, without_cold(&name)))
        } else {
            self.user_function(frame)
        };
        let number = function.map(|it| self.number(it));
        self.calls.functions.insert(site, number);
        number
    }

    fn number(&mut self, function: Function) -> usize {
        let count = self.calls.numbers.len();
        *self.calls.numbers.entry(function).or_insert(count)
    }

    /// Takes a `moment` because an address may hold other code in another process, or later on.
    fn generated_function(&mut self, moment: Moment, address: u64) -> Option<Function> {
        let (generated, frame) = (&mut self.calls.generated, Frame::Anonymous(address).pack());
        let epoch = generated.epoch(self.programs, &[frame], moment)?;
        let name = generated.name(&epoch, address)?.system_name.clone();
        Some(Function::Generated(moment.pid, name))
    }

    fn user_function(&mut self, frame: u64) -> Option<Function> {
        let (file, offset) = self.place(frame)?;
        if let Some(outer) = self.symbolizer.names(&file, offset).frames.pop() {
            let spelling = Some(outer.system_name).filter(|it| !it.is_empty());
            let name = without_cold(&spelling.unwrap_or(outer.name));
            return Some(Function::Named(file.id, name));
        }
        let start = match self.extent(&file, offset) {
            Some(extent) => file.elf.as_ref()?.offset_of(ElfAddress(extent.start))?,
            None => file.rules_in_use()?.derived_function_start(offset)?,
        };
        Some(Function::At(file.id, start))
    }

    fn direct_sites(&mut self, caller: u64, callee: u64) -> Option<Vec<u64>> {
        let ((file, offset), (callee_file, callee)) = (self.place(caller)?, self.place(callee)?);
        let calls = self.direct_calls(&file, offset)?;
        let name = self.symbolizer.names(&callee_file, callee).frames.pop();
        let mut entry = 0..0;
        if callee_file.id == file.id {
            let elf = file.elf.as_ref()?;
            let address = elf.address_of(callee)?.0;
            // One FDE covers a whole PLT, so a stub's start is sought within `STUB_SIZE` instead.
            entry = match is_in_plt(elf, address) {
                true => address.saturating_sub(STUB_SIZE - 1)..address.saturating_add(1),
                false => self.extent(&file, callee).unwrap_or_default(),
            };
        }
        let name = name.map(|outer| outer.name);
        let is_of_callee = |call: &&Call| {
            entry.contains(&call.target.0) || name.is_some() && call.imported == name
        };
        let sites = calls.iter().filter(is_of_callee).map(|call| call.frame);
        Some(sites.collect())
    }

    fn direct_calls(&mut self, file: &ModuleFile, offset: FileOffset) -> Option<Arc<[Call]>> {
        let Range { start, end } = self.extent(file, offset)?;
        if let Some(known) = self.calls.direct.get(&(file.id, start)) {
            return Some(known.clone());
        }
        let elf = file.intact()?;
        let calls = direct_calls(elf, ElfAddress(start)..ElfAddress(end)).into_iter();
        let calls = calls.filter_map(|(site, target)| {
            let stub = elf.offset_of(target).filter(|_| is_in_plt(elf, target.0));
            let stub = stub.and_then(|stub| self.symbolizer.names(file, stub).frames.pop());
            Some(Call {
                frame: Frame::File(file.id, elf.offset_of(site)?).pack(),
                target,
                imported: stub.and_then(|it| it.name.strip_suffix("@plt").map(Into::into)),
            })
        });
        let calls = Arc::<[Call]>::from_iter(calls);
        self.calls.direct.insert((file.id, start), calls.clone());
        Some(calls)
    }

    fn place(&self, frame: u64) -> Option<(Arc<ModuleFile>, FileOffset)> {
        match Frame::unpack(frame) {
            Frame::File(id, offset) => Some((self.symbolizer.catalog.get(id)?, offset)),
            _ => None,
        }
    }

    /// The addresses of the function around an offset, by its FDE.
    fn extent(&mut self, file: &ModuleFile, offset: FileOffset) -> Option<Range<u64>> {
        let bounds = self.calls.bounds.entry(file.id);
        let bounds = bounds.or_insert_with(|| FunctionBounds::read(file.intact().into_iter()));
        bounds.function(file.elf.as_ref()?.address_of(offset)?.0)
    }
}

fn without_cold(name: &str) -> String {
    let is_number = |it: char| it == '.' || it.is_ascii_digit();
    let hot = name.trim_end_matches(is_number).strip_suffix(".cold");
    hot.unwrap_or(name).into()
}

fn is_in_plt(elf: &ElfFile, address: u64) -> bool {
    elf.sections().iter().any(|section| {
        address.wrapping_sub(section.address.0) < section.size
            && (section.name.starts_with(".plt") || section.name == ".iplt")
    })
}
