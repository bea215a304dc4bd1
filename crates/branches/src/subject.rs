//! Finds the traced function, chooses a source for its branches, and places the probes.

use std::path::PathBuf;
use std::sync::Arc;

use rootward_core::internal::{ClientSetup, Language, is_forced};
use rootward_core::{Error, ErrorKind, Naming};
use rootward_elf::ValueKind;
use rootward_elf::flow::Instruction;
use rootward_kernel::branches::abi::{AFTER_RETURN, BranchConfig};
use rootward_kernel::branches::{BranchHook, BranchProbes, BranchPrograms, ProbePlace};
use rootward_kernel::{Bpf, KernelTypes, UprobeFilter, has_kprobes};
use rootward_profile::BranchKind;

use super::condition::Filter;
use super::plan::Plan;
use super::site::Site;
use super::text::{KernelCode, Text, UserCode};
use super::{BranchQuery, BranchRecorder, BranchSource};

const MOST_UPROBES: usize = 4096;
const MOST_KPROBES: usize = 1024;

/// The hardware recorder, or why it is not used. It is `Ok(None)` only under `ROOTWARD_FORCE`.
pub(super) type Hardware = Result<Option<BranchRecorder>, Error>;

/// The traced function.
pub(super) struct Subject {
    pub(super) text: Box<dyn Text>,
    name: String,
    entries: Vec<u64>,
    /// Its program or library. `None` for a kernel function.
    pub(super) file: Option<(PathBuf, Arc<std::fs::File>)>,
    pub(super) return_bits: Option<u32>,
    is_go: bool,
    pub(super) warnings: Vec<String>,
    /// Keeps its uprobes out of processes other than the target.
    pub(super) uprobe_filter: Option<UprobeFilter>,
}

/// A loaded program, and its probes in place.
pub(super) struct Hooked {
    pub(super) programs: BranchPrograms,
    pub(super) probes: BranchProbes,
    pub(super) places: Vec<ProbePlace>,
    pub(super) plan: Plan,
    pub(super) source: BranchSource,
}

impl Subject {
    pub(super) fn find(
        query: &BranchQuery,
        setup: &ClientSetup<'_>,
        naming: Naming,
    ) -> Result<Self, Error> {
        if query
            .return_bits
            .is_some_and(|bits| ![8, 16, 32, 64].contains(&bits))
        {
            return Err(Error::input("a return value has 8, 16, 32 or 64 bits"));
        }
        let prefixes = ["uprobe:", "kprobe:"].iter();
        let spelling = prefixes.fold(&*query.function, |text, it| text.trim_start_matches(it));
        let (file, name) = spelling
            .split_once(':')
            .map_or((None, spelling), |(file, name)| (Some(file), name));
        if name.is_empty() || name.starts_with(':') || file == Some("") {
            return Err(Error::input(
                "write the function as PATH:FUNCTION, or give a kernel function's name",
            ));
        }
        let Some(file) = file else {
            let (code, entries) =
                KernelCode::new(name, naming).map_err(|error| match error.kind() {
                    ErrorKind::InvalidInput => {
                        Error::input(format!("{error} (a user function is PATH:FUNCTION)"))
                    }
                    _ => error,
                })?;
            let signature = KernelTypes::load().and_then(|types| types.function(name));
            let declared = signature.and_then(|it| match it.result {
                None => Some(0),
                Some(ValueKind::Integer { bytes, .. }) => Some(bytes.into()),
                Some(ValueKind::Pointer) => Some(8),
                Some(_) => None,
            });
            return Ok(Self {
                text: Box::new(code),
                name: name.into(),
                entries,
                file: None,
                return_bits: query.return_bits.or(declared.map(|bytes| 8 * bytes)),
                is_go: false,
                warnings: Vec::new(),
                uprobe_filter: None,
            });
        };
        let (code, function) = UserCode::new(setup.find_file(file)?, name, &naming)?;
        if let Some(condition) = &query.condition {
            condition.check_for(function.language)?;
        }
        Ok(Self {
            file: Some((code.file.path.clone(), code.file.file.clone())),
            is_go: function.language == Language::Go,
            text: Box::new(code),
            name: name.into(),
            entries: function.entries,
            warnings: function.warnings,
            return_bits: query.return_bits,
            uprobe_filter: None,
        })
    }

    pub(super) fn path(&self) -> Option<PathBuf> {
        self.file.as_ref().map(|(path, _)| path.clone())
    }

    pub(super) fn try_hardware(&self, query: &BranchQuery) -> Hardware {
        match query.source {
            Some(BranchSource::Software) => Err(Error::input("software was asked for")),
            _ if query.depth.is_some() => Err(Error::input("a depth applies to software only")),
            _ if is_forced("branch-hardware") => Ok(None),
            _ if self.file.is_some() => BranchRecorder::for_user_code().map(Some),
            _ => BranchRecorder::for_kernel_code().map(Some),
        }
    }

    /// Refuses to go on with software where that is not wanted or not possible.
    pub(super) fn check_source(
        &self,
        query: &BranchQuery,
        hardware: &Hardware,
    ) -> Result<(), Error> {
        let message = match hardware {
            Err(error) if query.source == Some(BranchSource::Hardware) => {
                format!("the hardware cannot be used: {error}")
            }
            Err(error) if self.file.is_none() && !has_kprobes() => format!(
                "this kernel has no kprobes, so its branches cannot be probed: use one built with \
                 CONFIG_KPROBES. The hardware is not used, since {error}"
            ),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    pub(super) fn hook(
        &mut self,
        bpf: &Bpf,
        query: &BranchQuery,
        filter: Filter,
        source: BranchSource,
    ) -> Result<Hooked, Error> {
        let (by_hardware, in_kernel) = (source == BranchSource::Hardware, self.file.is_none());
        let hook = match &self.file {
            Some((_, file)) => {
                let uprobe_filter = self.uprobe_filter.clone();
                BranchHook::user(file.clone(), by_hardware, uprobe_filter)
            }
            None if by_hardware => BranchHook::KernelReturn(self.name.clone()),
            None => BranchHook::Kernel,
        };
        let depth = query.depth.unwrap_or((!by_hardware && !in_kernel).into());
        let most = if in_kernel {
            MOST_KPROBES
        } else {
            MOST_UPROBES
        };
        let mut plan = Plan::new(&mut *self.text, self.entries.clone(), depth, most)?;
        let config = BranchConfig {
            wanted: filter.wanted,
            follows_goroutines: self.is_go.into(),
        };
        let programs = BranchPrograms::load(bpf, hook, &config, plan.sites.len())?;

        let mut places = self.places(&plan, by_hardware);
        let mut probes = BranchProbes::default();
        let refused = probes.add(&programs, &places)?;
        places.retain(|place| !refused.contains(&place.site));
        plan.forgo(&refused);
        programs.describe(plan.sites.iter().map(Site::described))?;
        if !by_hardware
            && !plan
                .sites
                .iter()
                .any(|it| it.is_entry && it.probe.is_some())
        {
            return Err(Error::input(format!(
                "the kernel will not probe {}: trace a function that it calls, or one that calls it",
                self.name
            )));
        }
        Ok(Hooked {
            programs,
            probes,
            places,
            plan,
            source,
        })
    }

    fn places(&self, plan: &Plan, by_hardware: bool) -> Vec<ProbePlace> {
        // With the hardware, only exits are probed, since each trap would fill the CPU's records.
        // An indirect jump that may be a `switch` does not count as an exit.
        let is_way_out = |site: &Site| {
            let may_be_switch =
                site.kind == BranchKind::IndirectJump && site.instruction.slot().is_none();
            site.kind == BranchKind::Return || site.may_exit && !may_be_switch
        };
        let sites = (0..)
            .zip(&plan.sites)
            .filter(|(_, site)| !by_hardware || is_way_out(site));
        let at_sites =
            sites.filter_map(|(index, site)| Some((self.text.probe_place(site.probe?)?, index)));
        // A kretprobe gives the value after a tail call. User code gets no uretprobe, which can
        // break a program by replacing its return address.
        let needs_returns = self.file.is_none() && plan.sites.iter().any(|site| site.may_exit);
        let after_returns = plan.entries.iter().filter(|_| needs_returns);
        let all = at_sites.chain(after_returns.map(|&entry| (entry, AFTER_RETURN)));
        all.map(|(place, site)| ProbePlace { place, site })
            .collect()
    }

    pub(super) fn describe(&self, hooked: &Hooked, hardware: &Hardware) -> String {
        let probes = if self.file.is_some() {
            "uprobes"
        } else {
            "kprobes"
        };
        match hardware {
            Ok(Some(recorder)) => format!("the CPU's last {} branches", recorder.depth()),
            Ok(None) => "the CPU's last branches, with no self-test".into(),
            Err(cause) => format!(
                "{probes}: {}, depth of callees: {}; {cause}",
                hooked.places.len(),
                hooked.plan.depth
            ),
        }
    }
}
