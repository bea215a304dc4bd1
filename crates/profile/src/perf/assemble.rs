//! Follows processes through perf's records, and turns their samples into a profile.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use rootward_perf::{AddressSpace, Callers, FIRST_MARKER, IN_KERNEL, IN_USER, Mapping, Tracker};

use super::event::PerfSample;
use super::facts::Facts;
use super::held::Held;
use super::mapped_file::MappedFile;
use super::measures;
use super::surroundings::{MappedCode, Surroundings, Walked};
use crate::builder::intern;
use crate::error::at_most;
use crate::{
    Branch, BranchCount, Builder, CodeKind, Error, Function, Identify, IndexSet, Label, Line,
    Location, Module, Profile, Segment,
};

// `PERF_CONTEXT_*`: entries in a call chain that say whether kernel or user frames follow.
const KERNEL_FRAMES: u64 = -128i64 as u64;
pub(super) const USER_FRAMES: u64 = -512i64 as u64;
const USER_FRAMES_DEFERRED: u64 = -640i64 as u64;

const NO_FRAME_POINTER: &str = "no frame pointer";

/// Bounds the work of copying mappings: a child shares its parent's until it maps something.
const MAX_COPIED_MAPPINGS: usize = 32_000_000;

pub(super) struct Assembler<'a> {
    surroundings: Option<&'a dyn Surroundings>,
    builder: Builder,
    files: IndexSet<MappedFile>,
    /// By file, the mapping of it that has the lowest offset.
    first_mappings: HashMap<u32, Segment>,
    /// By module, its file.
    modules: IndexSet<u32>,
    locations: HashMap<Option<u32>, HashMap<u64, u32>>,
    /// Here and in `processes`, a mapping holds an index into `files`.
    kernel: AddressSpace<u32>,
    processes: Tracker<u32>,
    threads: HashMap<u32, Rc<str>>,
    copied_mappings: usize,
    overflowed: u64,
    lost: u64,
}

impl<'a> Assembler<'a> {
    pub fn new(surroundings: Option<&'a dyn Surroundings>) -> Self {
        Self {
            surroundings,
            builder: measures::builder(),
            files: IndexSet::default(),
            first_mappings: HashMap::new(),
            modules: IndexSet::default(),
            locations: HashMap::new(),
            kernel: AddressSpace::default(),
            processes: Tracker::default(),
            threads: HashMap::from([(0, "swapper".into())]),
            copied_mappings: 0,
            overflowed: 0,
            lost: 0,
        }
    }

    pub fn add(&mut self, record: Held) -> Result<(), Error> {
        match record {
            Held::Sample(sample, time_ns) => self.add_sample(&sample, time_ns),
            Held::Map(pid, mapping) => self.add_mapping(pid, mapping)?,
            Held::Name {
                pid,
                tid,
                name,
                is_exec,
            } => {
                self.threads.insert(tid, name.into());
                if is_exec {
                    self.processes.exec(pid);
                }
            }
            Held::Fork { task, shares_code } => {
                if let Some(name) = self.threads.get(&task.parent_tid) {
                    self.threads.insert(task.tid, name.clone());
                }
                if task.pid != task.parent_pid {
                    let parent = shares_code.then_some(task.parent_pid);
                    self.processes.fork(task.pid, parent);
                }
            }
            Held::Lost(count) => self.overflowed = self.overflowed.saturating_add(count),
            Held::LostSamples(count) => self.lost = self.lost.saturating_add(count),
        }
        Ok(())
    }

    fn add_mapping(&mut self, pid: u32, mapping: Mapping<Box<MappedFile>>) -> Result<(), Error> {
        let (is_kernel, offset) = (mapping.kind == CodeKind::Kernel, mapping.offset);
        let (range, file) = (mapping.range, intern(&mut self.files, *mapping.memory));
        let mapped = Segment {
            offset,
            address: range.start,
            size: range.end.saturating_sub(range.start),
        };
        let first = self.first_mappings.entry(file).or_insert(mapped);
        if offset < first.offset {
            *first = mapped;
        }
        let mapping = Mapping::new(range, offset, file);
        if is_kernel {
            self.kernel.insert(mapping);
            return Ok(());
        }
        let space = &self.processes.entry(pid).space;
        if Arc::strong_count(space) > 1 {
            self.copied_mappings += space.count();
        }
        self.processes.map(pid, mapping);
        at_most(
            self.copied_mappings,
            MAX_COPIED_MAPPINGS,
            "inherited mappings",
        )
    }

    pub fn finish(mut self, facts: &Facts, identify: Identify) -> Result<Profile, Error> {
        let lost = self.lost.max(self.overflowed);
        if lost > 0 {
            let marker = self.builder.marker("[lost: perf could not keep up]");
            let labels = self.builder.label_set(Vec::new());
            self.builder
                .add(&[marker], labels, &[lost.try_into().unwrap_or(i64::MAX), 0]);
        }
        let mut profile = self.builder.finish();
        let mut files_at = HashMap::<&str, usize>::new();
        for file in &self.files {
            *files_at.entry(&file.path).or_default() += 1;
        }
        for (module, &file) in profile.modules.iter_mut().zip(&self.modules) {
            let file = &self.files[file as usize];
            // perf lists build IDs by path, so the list is no help if two files had the same path.
            let listed = facts.build_ids.get(&file.path);
            let listed = listed.filter(|ids| ids.len() == 1 && files_at[&*file.path] == 1);
            module.build_id = (Some(file.build_id.clone()).filter(|id| !id.is_empty()))
                .or_else(|| listed?.first().cloned())
                .or_else(|| identify(file))
                .unwrap_or_default();
        }
        for (module, &file) in (0..).zip(&self.modules) {
            let is_native = self.files[file as usize].kind == CodeKind::Native;
            if let Some(mapped) = self.first_mappings.get(&file).filter(|_| is_native) {
                profile.code_offsets.insert(module, mapped.offset);
                (profile.code_addresses).extend(mapped.fixed_address().map(|at| (module, at)));
            }
        }
        profile.notes.extend(
            facts
                .command
                .clone()
                .map(|command| ("command".into(), command)),
        );
        measures::spread(&mut profile, &facts.events)?;
        Ok(profile)
    }

    fn add_sample(&mut self, sample: &PerfSample, time_ns: Option<u64>) {
        let stack = match sample.cpu_mode {
            IN_KERNEL | IN_USER => self.stack(sample),
            _ => vec![self.builder.marker("[guest or hypervisor]")],
        };
        let name = self.threads.get(&sample.tid).map(|name| name.to_string());
        let labels = self.builder.label_set(vec![
            Label::text(
                Label::THREAD,
                name.unwrap_or_else(|| format!(":{}", sample.tid as i32)),
            ),
            Label::number(Label::PID, (sample.pid as i32).into()),
            Label::number(Label::TID, (sample.tid as i32).into()),
            Label::number(measures::EVENT, sample.event as i64),
        ]);
        let is_history = !matches!(sample.callers, Callers::InBranches);
        let taken = sample
            .branches
            .iter()
            .filter(|branch| is_history && branch.is_real());
        let branches = Vec::from_iter(taken.map(|branch| {
            let [from, to] = [branch.from, branch.to].map(|end| self.location(sample.pid, end));
            BranchCount::of(branch, from, to)
        }));
        let period = sample.period.try_into().unwrap_or(i64::MAX);
        self.builder.add_with(
            &stack,
            labels,
            &[1, period],
            branches,
            &measures::times(time_ns),
        );
    }

    fn stack(&mut self, sample: &PerfSample) -> Vec<u32> {
        let (mut kernel, mut user) = (
            part(&sample.chain, KERNEL_FRAMES),
            part(&sample.chain, USER_FRAMES),
        );
        let depth = kernel.len() + user.len();
        // The chain starts where the interrupt came, which is after the exact address that a
        // precise event reports. So the sample's IP replaces the chain's leaf.
        if sample.cpu_mode == IN_KERNEL {
            kernel.splice(..kernel.len().min(1), [sample.ip]);
        } else {
            kernel.clear();
            user.splice(..user.len().min(1), [sample.ip]);
        }
        let space = self.processes.get(sample.pid).map(|it| &it.space);
        if let Some(Walked { frames, cut }) = self.walk_copy(sample) {
            let frames = kernel.into_iter().map(Some).chain(frames);
            let mut stack = Vec::from_iter(frames.map(|frame| match frame {
                Some(address) => self.location(sample.pid, address),
                None => self.builder.marker("[recursion]"),
            }));
            stack.extend(cut.map(|reason| self.incomplete(reason)));
            return stack;
        }
        let mut cut = match sample.callers {
            Callers::NotRecorded => Some("recorded without -g"),
            Callers::InStackCopy => space
                .filter(|space| space.count() > 0)
                .map(|_| "perf copied no 64-bit stack"),
            Callers::InBranches => {
                let calls = sample
                    .branches
                    .iter()
                    .take_while(|call| Branch::is_real(call));
                user.truncate(1);
                user.extend(calls.map(|call| call.from));
                None
            }
            Callers::InChain { most } if depth == usize::from(most) => Some("perf's depth limit"),
            Callers::InChain { .. } if sample.chain.contains(&USER_FRAMES_DEFERRED) => {
                Some("perf deferred the user frames")
            }
            // A lone user frame is taken as truncated, since only a program's entry has no caller.
            Callers::InChain { .. } => (user.len() == 1).then_some(NO_FRAME_POINTER),
        };
        // Without frame pointers, the kernel's perf_callchain_user() follows whatever the register
        // holds. So truncate the stack at the first address that is in no executable mapping.
        let is_code = |address: &u64| space.is_some_and(|space| space.get(*address).is_some());
        if let Some(stray) = user.iter().skip(1).position(|address| !is_code(address)) {
            user.truncate(stray + 1);
            cut = Some(NO_FRAME_POINTER);
        }
        let mut stack = Vec::from_iter(
            kernel
                .iter()
                .chain(&user)
                .map(|&address| self.location(sample.pid, address)),
        );
        stack.extend(cut.map(|reason| self.incomplete(reason)));
        stack
    }

    fn incomplete(&mut self, reason: &str) -> u32 {
        self.builder.marker(&format!("[incomplete: {reason}]"))
    }

    fn walk_copy(&self, sample: &PerfSample) -> Option<Walked> {
        let copy = sample
            .copy
            .as_ref()
            .filter(|_| matches!(sample.callers, Callers::InStackCopy))?;
        let code = MappedCode {
            space: &self.processes.get(sample.pid)?.space,
            files: &self.files,
        };
        let mut walked = self.surroundings?.walk(copy, &code);
        if walked.frames.is_empty() && sample.cpu_mode == IN_USER {
            walked.frames.push(Some(sample.ip));
        }
        Some(walked)
    }

    /// Stands for the generated function at an address, if a perf map names one.
    fn generated_function(&mut self, file: u32, pid: u32, address: u64) -> Option<u32> {
        let file = Some(&self.files[file as usize]).filter(|it| it.kind == CodeKind::Jit)?;
        let function = Some(self.surroundings?.generated_name(pid, address)?);
        let named = MappedFile {
            function,
            ..file.clone()
        };
        Some(intern(&mut self.files, named))
    }

    fn location(&mut self, pid: u32, address: u64) -> u32 {
        let in_process = self.processes.get(pid).and_then(|it| it.space.get(address));
        let (file, offset) = match in_process.or_else(|| self.kernel.get(address)) {
            Some(found) => (Some(found.memory), address.wrapping_sub(found.base())),
            None if address >> 63 == 1 => {
                let elsewhere = MappedFile::new("[unknown]".into(), CodeKind::Kernel);
                (Some(intern(&mut self.files, elsewhere)), address)
            }
            None => (None, address),
        };
        let file = file.map(|it| self.generated_function(it, pid, address).unwrap_or(it));
        *self
            .locations
            .entry(file)
            .or_default()
            .entry(offset)
            .or_insert_with(|| {
                let mut lines = Vec::new();
                let module = file.map(|index| {
                    let file = &self.files[index as usize];
                    let stand_in = (file.kind == CodeKind::Jit).then_some(&file.path);
                    if let Some(name) = file.function.as_ref().or(stand_in) {
                        let system_name = file.function.clone().unwrap_or_default();
                        let function = self.builder.function(Function {
                            name: name.clone(),
                            system_name,
                            ..Function::default()
                        });
                        lines.push(Line { function, line: 0 });
                    }
                    // A perf map's functions share one module.
                    let whole = MappedFile {
                        function: None,
                        ..file.clone()
                    };
                    let index = match file.kind {
                        CodeKind::Jit => self
                            .files
                            .get_index_of(&whole)
                            .map_or(index, |it| it as u32),
                        _ => index,
                    };
                    self.modules.insert(index);
                    // Build IDs come last in perf.data. This placeholder keeps files of
                    // one path apart.
                    let build_id = index.to_string();
                    self.builder.module(Module {
                        path: file.path.clone(),
                        build_id,
                        kind: file.kind,
                    })
                });
                self.builder.location(Location {
                    module,
                    offset,
                    lines,
                })
            })
    }
}

/// The frames after `marker`, leaf first. Return addresses lose 1, to point into their calls.
fn part(chain: &[u64], marker: u64) -> Vec<u64> {
    let frames = chain.iter().skip_while(|&&word| word != marker).skip(1);
    let frames = frames.take_while(|&&word| word < FIRST_MARKER && word != 0);
    (0..)
        .zip(frames)
        .map(|(depth, address)| address - u64::from(depth > 0))
        .collect()
}
