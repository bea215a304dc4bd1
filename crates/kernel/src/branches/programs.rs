//! Loading the branch programs beside a recording's, and reading what they send.

use std::fs::File;
use std::mem::offset_of;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use libbpf_rs::{MapCore, MapFlags, Object, ProgramAttachType, RingBuffer, RingBufferBuilder};
use zerocopy::{FromBytes, IntoBytes};

use super::abi::{BranchConfig, BranchHit, BranchSite, BranchSnapshot, BranchState};
use super::{ProbePlace, has_uprobe_multi};
use crate::bpf::{find_map, libbpf_warnings, open_object};
use crate::error::{During, Error};
use crate::memory_map::MemoryMap;
use crate::{Bpf, UprobeFilter};

static OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/branches.bpf.o"));

/// What is hooked, and how.
#[derive(Clone)]
pub enum BranchHook {
    /// Instructions of a file, by uprobes.
    User {
        /// The file.
        file: Arc<File>,
        /// Whether the hardware's records are taken there.
        takes_snapshots: bool,
        /// Whether one link holds many probes. See [`has_uprobe_multi`].
        is_multi: bool,
        /// Confines the probes to the target. Without it, they are in every process that
        /// maps the file.
        uprobe_filter: Option<UprobeFilter>,
    },
    /// Instructions of the kernel, by kprobes.
    Kernel,
    /// The return of this kernel function, by fexit, for the hardware's records.
    KernelReturn(String),
}

impl BranchHook {
    /// Instructions of a file, by the best means that the kernel has.
    pub fn user(
        file: Arc<File>,
        takes_snapshots: bool,
        uprobe_filter: Option<UprobeFilter>,
    ) -> Self {
        Self::User {
            file,
            takes_snapshots,
            is_multi: uprobe_filter.is_none() && has_uprobe_multi(),
            uprobe_filter,
        }
    }

    pub(super) fn program(&self) -> &'static str {
        match self {
            Self::User {
                takes_snapshots: true,
                ..
            } => "rw_user_snapshot",
            Self::User { .. } => "rw_user_branch",
            Self::Kernel => "rw_kernel_branch",
            Self::KernelReturn(_) => "rw_kernel_snapshot",
        }
    }
}

/// One message from the programs.
pub enum BranchRecord<'a> {
    /// From a probe on a branch.
    Hit(&'a BranchHit),
    /// From a hook on a return.
    Snapshot(&'a BranchSnapshot),
}

/// The loaded program. It sends nothing until it is [switched on](Self::switch).
pub struct BranchPrograms {
    pub(super) object: Object,
    pub(super) hook: BranchHook,
    state: MemoryMap,
}

/// The ring buffer, with its reader.
pub struct BranchRing<'a>(RingBuffer<'a>);

impl BranchRing<'_> {
    /// Passes one batch of records to the reader, and returns whether more may be waiting.
    pub fn read_some(&self) -> bool {
        const BATCH: usize = 4096;
        self.0.consume_raw_n(BATCH) as usize == BATCH
    }
}

impl BranchPrograms {
    /// Loads the hook's program. It shares the maps of `bpf`, so both use the same stack keys.
    pub fn load(
        bpf: &Bpf,
        hook: BranchHook,
        config: &BranchConfig,
        site_count: usize,
    ) -> Result<Self, Error> {
        let mut open = open_object(&bpf.link_library(OBJECT)?)?;
        for mut map in open.maps_mut() {
            let shared = bpf.maps().find(|ours| ours.name() == map.name());
            match (shared, map.name().to_str().unwrap_or_default()) {
                (Some(shared), _) => map.reuse_fd(shared.as_fd()),
                (_, ".rodata.branches") => map.set_initial_value(config.as_bytes()),
                (_, "rw_sites" | "rw_site_numbers") => {
                    map.set_max_entries(site_count.max(1) as u32)
                }
                _ => Ok(()),
            }
            .during("set up a BPF map")?;
        }
        for mut program in open.progs_mut().filter(|it| it.name() == hook.program()) {
            program.set_autoload(true);
            match &hook {
                BranchHook::User { is_multi: true, .. } => {
                    program.set_attach_type(ProgramAttachType::TraceUprobeMulti);
                }
                BranchHook::KernelReturn(function) => program
                    .set_attach_target(0, Some(function.clone()))
                    .during("find the function in the kernel's BTF")?,
                _ => {}
            }
        }
        let object = open.load().map_err(|error| {
            let log = libbpf_warnings();
            match hook {
                BranchHook::KernelReturn(_) if !log.contains("PROG LOAD LOG") => Error::NoFexit,
                _ => Error::Refused(format!("{error:#}\n{log}")),
            }
        })?;
        let variables = find_map(&object, ".data.branches");
        let state = MemoryMap::shared(variables.as_fd(), size_of::<BranchState>());
        Ok(Self {
            state: state.during("map the BPF variables")?,
            object,
            hook,
        })
    }

    /// Tells the program what each cookie stands for.
    pub fn describe(&self, sites: impl Iterator<Item = BranchSite>) -> Result<(), Error> {
        let map = find_map(&self.object, "rw_sites");
        (0u32..).zip(sites).try_for_each(|(index, site)| {
            map.update(index.as_bytes(), site.as_bytes(), MapFlags::ANY)
                .during("write a BPF map")
        })
    }

    pub(super) fn number_by_offset(&self, places: &[ProbePlace]) -> Result<(), Error> {
        let map = find_map(&self.object, "rw_site_numbers");
        places.iter().try_for_each(|ProbePlace { place, site }| {
            map.update(place.as_bytes(), site.as_bytes(), MapFlags::ANY)
                .during("write a BPF map")
        })
    }

    /// Starts or stops the sending of hits. Calls that span a pause are marked as incomplete.
    pub fn switch(&self, is_on: bool) {
        if is_on {
            self.word(offset_of!(BranchState, breaks))
                .fetch_add(1, SeqCst);
        }
        self.word(offset_of!(BranchState, is_on))
            .store(is_on.into(), SeqCst);
    }

    /// The variables, as they are now.
    pub fn state(&self) -> BranchState {
        let read = |offset| self.word(offset).load(SeqCst);
        BranchState {
            is_on: read(offset_of!(BranchState, is_on)),
            hits: read(offset_of!(BranchState, hits)),
            breaks: read(offset_of!(BranchState, breaks)),
            lost: read(offset_of!(BranchState, lost)),
            returns: read(offset_of!(BranchState, returns)),
        }
    }

    /// Maps the ring. Its records go to `reader`, in the order sent.
    pub fn ring<'a>(
        &self,
        mut reader: impl FnMut(BranchRecord<'_>) + 'a,
    ) -> Result<BranchRing<'a>, Error> {
        let map = find_map(&self.object, "rw_hits");
        let mut builder = RingBufferBuilder::new();
        let parse = move |bytes: &[u8]| {
            if let Ok(hit) = BranchHit::ref_from_bytes(bytes) {
                reader(BranchRecord::Hit(hit));
            } else if let Ok(snapshot) = BranchSnapshot::ref_from_bytes(bytes) {
                reader(BranchRecord::Snapshot(snapshot));
            }
            0
        };
        builder.add(&map, parse).during("map the ring buffer")?;
        builder
            .build()
            .map(BranchRing)
            .during("map the ring buffer")
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        self.state.word(offset)
    }
}
