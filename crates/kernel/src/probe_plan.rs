//! The places that a recording probes, and the steps that run at each.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;

use libbpf_rs::{MapCore, MapFlags};
use zerocopy::IntoBytes;

use crate::abi::SYSCALL_WORDS;
use crate::error::{During, Error};
use crate::probe_abi::{
    FIRST_OWN_GROUP, GROUP_FENTRY, GROUP_FEXIT, GROUP_SYSCALL, GROUP_SYSCALL_EXIT,
    GROUP_TRACEPOINT, Operation, PREFILTER_STEPS, ProbeSite, SITE_GROUP_SHIFT, Step,
};
use crate::successors::UPROBE_PROGRAM;
use crate::{Bpf, SemaphoreRepair, UserSite};

/// Which end of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Side {
    Entry,
    Return,
}

/// A place in the kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KernelHook {
    /// A raw tracepoint, without its group. A plan has at most one, as it has no cookie before
    /// Linux 6.10.
    Tracepoint(String),
    /// A tracepoint with its fields, by its ID in tracefs.
    TraceEvent(u64),
    /// A system call, by number.
    Syscall(u32, Side),
    /// A function, by kprobe: at this address, or else by this name.
    Kprobe(Option<u64>, String, Side),
    /// A function, by fentry or fexit. A plan has at most one.
    Fentry(String, Side),
}

impl KernelHook {
    pub(crate) fn program(&self) -> &'static str {
        match self {
            Self::Tracepoint(_) => "rw_on_tracepoint",
            Self::TraceEvent(_) => "rw_on_trace_event",
            Self::Syscall(_, Side::Entry) => "rw_on_call_entry",
            Self::Syscall(_, Side::Return) => "rw_on_call_exit",
            Self::Kprobe(..) => "rw_on_kprobe",
            Self::Fentry(_, Side::Entry) => "rw_on_fentry",
            Self::Fentry(_, Side::Return) => "rw_on_fexit",
        }
    }
}

/// Distinct instructions of one file. An instruction that two probes need is in two groups.
#[derive(Clone, Debug)]
pub(crate) struct UprobeGroup {
    pub(crate) file: Arc<File>,
    pub(crate) sites: Vec<UserSite>,
    /// Its sites' keys, less their offsets.
    pub(crate) key: u64,
}

/// What to probe.
#[derive(Clone, Debug, Default)]
pub struct ProbePlan {
    /// If the probes report a heap, the mean bytes between the samples that BPF takes.
    pub heap_interval: Option<u64>,
    /// The USDT semaphores that the kernel cannot raise.
    pub repairs: Vec<(Arc<File>, SemaphoreRepair)>,
    pub(crate) uprobes: Vec<UprobeGroup>,
    /// Each with its site's key.
    pub(crate) hooks: Vec<(KernelHook, u64)>,
    pub(crate) sites: HashMap<u64, ProbeSite>,
    pub(crate) steps: Vec<Step>,
    programs: HashMap<Vec<Step>, u32>,
}

impl ProbePlan {
    /// Runs `steps` at an instruction.
    pub fn add_uprobe(&mut self, file: &Arc<File>, site: UserSite, probe: u32, steps: &[Step]) {
        let has_room = |it: &UprobeGroup| {
            Arc::ptr_eq(&it.file, file) && !self.sites.contains_key(&(it.key | site.offset))
        };
        let index = self.uprobes.iter().position(has_room).unwrap_or_else(|| {
            self.uprobes.push(UprobeGroup {
                file: file.clone(),
                sites: Vec::new(),
                key: self.new_group() << SITE_GROUP_SHIFT,
            });
            self.uprobes.len() - 1
        });
        self.uprobes[index].sites.push(site);
        self.add_site(self.uprobes[index].key | site.offset, probe, steps);
    }

    /// Runs `steps` in the kernel. Returns false if the hook can serve only one probe, and has one.
    #[must_use]
    pub fn add_hook(&mut self, hook: KernelHook, probe: u32, steps: &[Step]) -> bool {
        let (group, place) = match hook {
            KernelHook::Tracepoint(_) => (GROUP_TRACEPOINT, 0),
            KernelHook::Syscall(number, Side::Entry) => (GROUP_SYSCALL, number),
            KernelHook::Syscall(number, Side::Return) => (GROUP_SYSCALL_EXIT, number),
            KernelHook::Fentry(_, Side::Entry) => (GROUP_FENTRY, 0),
            KernelHook::Fentry(_, Side::Return) => (GROUP_FEXIT, 0),
            KernelHook::TraceEvent(_) | KernelHook::Kprobe(..) => (self.new_group(), 0),
        };
        let key = group << SITE_GROUP_SHIFT | u64::from(place);
        let is_new = !self.sites.contains_key(&key);
        if is_new {
            self.hooks.push((hook, key));
            self.add_site(key, probe, steps);
        }
        is_new
    }

    /// Whether a probe is at this instruction already.
    pub fn has_uprobe(&self, file: &Arc<File>, site: UserSite, probe: u32) -> bool {
        let groups = self.uprobes.iter().filter(|it| Arc::ptr_eq(&it.file, file));
        let mut sites = groups.filter_map(|it| self.sites.get(&(it.key | site.offset)));
        sites.any(|it| it.probe == probe)
    }

    /// How many instructions of users' files are probed.
    pub fn uprobe_count(&self) -> usize {
        self.uprobes.iter().map(|it| it.sites.len()).sum()
    }

    fn new_group(&self) -> u64 {
        FIRST_OWN_GROUP + (self.uprobes.len() + self.hooks.len()) as u64
    }

    fn add_site(&mut self, key: u64, probe: u32, steps: &[Step]) {
        let first_step = *self.programs.entry(steps.into()).or_insert_with(|| {
            self.steps.extend(steps);
            (self.steps.len() - steps.len()) as u32
        });
        self.sites.insert(key, ProbeSite { first_step, probe });
    }

    pub(crate) fn needs(&self, program: &str) -> bool {
        match program {
            UPROBE_PROGRAM => !self.uprobes.is_empty(),
            "rw_repair_semaphore" => !self.repairs.is_empty(),
            "rw_on_heap_exec" | "rw_on_heap_exit" => self.heap_interval.is_some(),
            _ => self.hooks.iter().any(|it| it.0.program() == program),
        }
    }

    pub(crate) fn follows_calls(&self) -> bool {
        use Operation::{BeginCall, BeginRound, HeapEnter};
        let begins = |it: &Step| matches!(it.operation, BeginCall | BeginRound | HeapEnter);
        self.steps.iter().any(begins)
    }

    pub(crate) fn fentry(&self) -> Option<&str> {
        self.hooks.iter().find_map(|(hook, _)| match hook {
            KernelHook::Fentry(function, _) => Some(function.as_str()),
            _ => None,
        })
    }

    /// The filter that all programs begin with, if it is short and needs nothing but the context.
    pub(crate) fn prefilter(&self) -> [Step; PREFILTER_STEPS] {
        let is_plain = |step: &Step| {
            let calculations = Operation::GuessSign as u8..=Operation::Either as u8;
            matches!(step.operation, Operation::Copy | Operation::Context)
                || calculations.contains(&(step.operation as u8))
        };
        let mut prefilter = [Step::default(); PREFILTER_STEPS];
        let length = self.steps.iter().take_while(|it| is_plain(it)).count() + 1;
        if let Some(first @ [.., last]) = self.steps.get(..length)
            && last.operation == Operation::Require
            && length <= PREFILTER_STEPS
            && self.programs.keys().all(|it| it.starts_with(first))
        {
            prefilter[..length].copy_from_slice(first);
        }
        prefilter
    }

    /// A bit for each system call that is probed.
    pub(crate) fn syscalls(&self) -> [u64; SYSCALL_WORDS] {
        let mut words = [0; SYSCALL_WORDS];
        for (hook, _) in &self.hooks {
            if let KernelHook::Syscall(number, _) = *hook
                && let Some(word) = words.get_mut(number as usize / 64)
            {
                *word |= 1 << (number % 64);
            }
        }
        words
    }

    pub(crate) fn publish(&self, bpf: &Bpf) -> Result<(), Error> {
        let (sites, steps) = (bpf.map("rw_probe_sites"), bpf.map("rw_probe_steps"));
        for (index, step) in (0_u32..).zip(&self.steps) {
            (steps.update(index.as_bytes(), step.as_bytes(), MapFlags::ANY))
                .during("store a probe's steps")?;
        }
        for (key, site) in &self.sites {
            (sites.update(key.as_bytes(), site.as_bytes(), MapFlags::ANY))
                .during("store a probe's sites")?;
        }
        Ok(())
    }
}
