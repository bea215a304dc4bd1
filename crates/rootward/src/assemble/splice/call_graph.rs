//! Which function a frame lies in, and which functions call which. Direct calls are read from the
//! machine code. The rest, through pointers or in the kernel, are those that some stack has shown.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use rootward_elf::flow::direct_calls;
use rootward_elf::{ElfAddress, ElfFile, FileOffset};
use rootward_symbols::FunctionBounds;
use rootward_unwind::state::RUNTIME_PYTHON;
use rootward_unwind::{FileId, Frame};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Code;
use crate::modules::ModuleFile;
use crate::process::jit::{Moment, address_of};
use crate::store::{Site, Stacks};
use crate::symbolize::Symbolizer;

/// The most bytes that a PLT gives to one function.
const STUB_SIZE: u64 = 16;

/// A name joins a function's cold part to it, so it is preferred to a place.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Function {
    Named(FileId, String),
    At(FileId, FileOffset),
    Kernel(String, String),
    /// In a process, by the name that its runtime listed.
    Generated(u32, Arc<str>),
}

/// A direct call.
struct Call {
    frame: u64,
    target: ElfAddress,
    /// If the target is a PLT stub, the name of what it leads to.
    imported: Option<String>,
}

/// What has been learnt so far.
#[derive(Default)]
pub(crate) struct CallGraph {
    numbers: FxHashMap<Function, usize>,
    functions: FxHashMap<Site, Option<usize>>,
    bounds: FxHashMap<FileId, FunctionBounds>,
    /// By the address at which their function starts.
    direct: FxHashMap<(FileId, u64), Arc<[Call]>>,
    /// The frames at which one function has been seen to call another.
    seen: FxHashMap<(usize, usize), BTreeSet<u64>>,
    stacks_read: usize,
    /// The processes whose lists of generated code have been read since more stacks came.
    caught_up: FxHashSet<u32>,
}

/// The code of the kernel, or of user space.
pub(crate) struct KnownCode<'a> {
    pub(crate) calls: &'a mut CallGraph,
    pub(crate) symbolizer: &'a mut Symbolizer,
    pub(crate) stacks: &'a Stacks,
    /// When a user stack was taken. The kernel's have no moment.
    pub(crate) moment: Option<Moment>,
}

impl Code for KnownCode<'_> {
    fn same_function(&mut self, frame: u64, other: u64) -> bool {
        let [one, another] = [frame, other].map(|it| self.function(self.moment, it));
        frame == other || one.is_some() && one == another
    }

    /// Of several, the last before the frame is the likeliest to have just returned.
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
    /// The number of the runtime that claims a user frame, if one does.
    pub(crate) fn claimant(&self, frame: u64) -> Option<u32> {
        let (file, offset) = self.place(frame)?;
        file.runtime()
            .filter(|_| file.rules_in_use().is_some_and(|it| it.is_claimed(offset)))
    }

    /// The first frame that this runtime claims in the file of another frame.
    pub(crate) fn first_claimed(&self, runtime: u32, frame: u64) -> Option<u64> {
        let (file, _) = self.place(frame)?;
        let descriptor = file.rules_in_use()?.descriptor()?;
        let first = Frame::File(file.id, FileOffset(descriptor.claims[0].start.into()));
        (descriptor.runtime == runtime).then(|| first.pack())
    }

    /// Learns the calls that these stacks show.
    pub(crate) fn learn(&mut self) {
        let all = self.stacks.all_if_changed(&mut self.calls.stacks_read);
        if !all.is_empty() {
            self.calls.caught_up.clear();
        }
        for (moment, frames) in all {
            let (mut callee, mut evaluator) = (None, None);
            for &frame in &frames {
                // A run of Python's frames stands in the place of its evaluation function.
                let frame = match Frame::unpack(frame) {
                    _ if moment.is_none() => frame,
                    Frame::Item(item) if item.runtime() == RUNTIME_PYTHON => {
                        let mut all = frames.iter();
                        let found = || all.find_map(|&it| self.first_claimed(RUNTIME_PYTHON, it));
                        evaluator.get_or_insert_with(found).unwrap_or(frame)
                    }
                    Frame::Item(_) => continue,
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

    /// An address stands for other code in another process, or at another time.
    fn generated_function(&mut self, moment: Moment, address: u64) -> Option<Function> {
        let process = self.stacks.jit().process(moment)?;
        if self.calls.caught_up.insert(moment.pid) {
            process.catch_up();
        }
        let name = process
            .history(address)?
            .name_during(&moment.generation())?
            .clone();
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
            // One FDE covers a whole PLT.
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
