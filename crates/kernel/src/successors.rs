//! Adds runtimes to a recording that is under way. Their steps are linked into another set of
//! programs, which shares the first set's maps and takes over from it: see `bpf/successors.h`.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, Weak};

use libbpf_rs::{MapCore, MapFlags, Object, ProgramMut};
use zerocopy::IntoBytes;

use crate::abi::Config;
use crate::bpf::{find_program, load_set, state};
use crate::error::{During, Error};
use crate::probe::Uprobes;
use crate::{Bpf, RuntimeObject, Settings, lock};

/// The program that cannot yield by a tail call, and is attached anew.
pub(crate) const UPROBE_PROGRAM: &str = "rw_on_uprobe";

/// The set of programs that counts events now.
pub(crate) struct Newest {
    pub(crate) settings: Settings,
    pub(crate) config: Config,
    /// `None` while it is the first set.
    object: Option<Object>,
    /// The attachments of the uprobe program, if there are any.
    pub(crate) uprobes: Weak<Mutex<Uprobes>>,
}

impl Newest {
    pub(crate) fn first(settings: Settings, config: Config) -> Self {
        Self {
            settings,
            config,
            object: None,
            uprobes: Weak::new(),
        }
    }

    pub(crate) fn program<'a>(&'a self, bpf: &'a Bpf, name: &str) -> ProgramMut<'a> {
        let object = self.object.as_ref();
        object.map_or_else(|| bpf.program(name), |object| find_program(object, name))
    }
}

/// The map from which a program's successor is tail-called.
pub(crate) fn slot_of(program: &str) -> String {
    format!("{program}_next")
}

impl Bpf {
    /// Loads programs that have these runtimes' steps too, and switches to them. That takes as long
    /// as the first loading did.
    pub fn add_runtimes(&self, more: &[RuntimeObject]) -> Result<(), Error> {
        let newest = &mut *lock(&self.newest);
        let mut settings = newest.settings.clone();
        for &runtime in more {
            if settings
                .runtimes
                .iter()
                .all(|it| it.number != runtime.number)
            {
                settings.runtimes.push(runtime);
            }
        }
        if settings.runtimes.len() == newest.settings.runtimes.len() {
            return Ok(());
        }
        let config = Config {
            program_set: newest.config.program_set + 1,
            runtimes: settings.runtime_bits(),
            ..newest.config
        };
        let (object, hook) = load_set(&settings, &config, Some(self))?;
        hook.as_ref().map(|it| it.wait()).transpose()?;
        *lock(&self.syscall_exit_hook) = hook;
        for program in object.progs().filter(|program| program.autoload()) {
            let slot = slot_of(&program.name().to_string_lossy());
            if let Some(slot) = self.maps().find(|map| *map.name() == *slot) {
                let descriptor = program.as_fd().as_raw_fd();
                slot.update(0_u32.as_bytes(), descriptor.as_bytes(), MapFlags::ANY)
                    .during("switch to other BPF programs")?;
            }
        }
        let mut moved = Ok(());
        if let Some(uprobes) = newest.uprobes.upgrade() {
            state!(self, handing_over_to).store(config.program_set.into(), SeqCst);
            moved = lock(&uprobes).move_to(&find_program(&object, UPROBE_PROGRAM));
            state!(self, handing_over_to).store(0, SeqCst);
            let marks = self.map("rw_counted_hits");
            for thread in Vec::from_iter(marks.keys()) {
                let _ = marks.delete(&thread);
            }
        }
        (newest.settings, newest.config, newest.object) = (settings, config, Some(object));
        moved
    }
}
