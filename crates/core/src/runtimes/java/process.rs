//! One running JVM.

use std::sync::{Arc, Mutex, OnceLock};

use rootward_unwind::state::Descriptor;
use zerocopy::FromBytes;

use super::abi::{JAVA_NOT_UNDERSTOOD, JAVA_STARTING, JavaLayout, JavaQuestion};
use super::layout::{self, Options};
use super::names::Names;
use super::structs::Vm;
use super::threads::Objects;
use super::{Library, NotUnderstood};
use crate::process::AddressSpace;
use crate::runtimes::memory::Memory;
use crate::runtimes::thread_names::{ThreadNames, cpu_time};
use crate::runtimes::{CodeNames, NoNames, RuntimeProcess};
use crate::store::Answer;
use crate::{lock, monotonic_ns};

/// No class or code that was running is freed, and its memory used again, within this time.
const REUSE_NS: u64 = 25_000_000;

pub(super) struct Jvm {
    library: Arc<Library>,
    memory: Arc<Memory>,
    load_bias: u64,
    vm: OnceLock<Vm>,
    /// `None` if the JVM is not understood.
    running: OnceLock<Option<Running>>,
    names: Mutex<Names>,
    threads: Mutex<ThreadNames>,
    /// The counts of collections and sweeps, and a time since which they have been so.
    counts: Mutex<([u32; 2], u64)>,
}

/// What is known of a JVM once it has started.
struct Running {
    layout: JavaLayout,
    options: Option<Options>,
    objects: OnceLock<Option<Objects>>,
}

impl Jvm {
    pub(super) fn new(library: Arc<Library>, memory: Memory, load_bias: u64) -> Self {
        let mut names = Names::default();
        names.stub_list = library.stub_list.map(|it| it.wrapping_add(load_bias));
        Self {
            threads: Mutex::new(ThreadNames::new(memory.pid())),
            memory: Arc::new(memory),
            library,
            load_bias,
            vm: OnceLock::new(),
            running: OnceLock::new(),
            names: Mutex::new(names),
            counts: Mutex::default(),
        }
    }

    /// `None` while the JVM is starting, or if it has gone before it could be read.
    fn examine(&self) -> Option<Result<Running, NotUnderstood>> {
        let tables = match &self.library.tables {
            Ok(tables) => tables,
            Err(reason) => return Some(Err(reason.clone())),
        };
        if self.vm.get().is_none() {
            let _ = self
                .vm
                .set(Vm::read(self.memory.clone(), tables, self.load_bias)?);
        }
        let vm = self.vm.get().filter(|vm| layout::has_interpreter(vm))?;
        let offsets = match layout::offsets(vm) {
            Ok(offsets) => JavaLayout {
                sweeps: self
                    .library
                    .sweeps
                    .map_or(0, |it| it.wrapping_add(self.load_bias)),
                ..offsets
            },
            Err(names) => {
                return Some(Err(format!(
                    "it does not describe {}",
                    names.replace('|', " or ")
                )));
            }
        };
        let options = Options::read(vm);
        let Some(mut layout) = layout::with_addresses(vm, offsets, options.unwrap_or_default())
        else {
            // If its variables cannot be read at all, it has exited.
            self.memory.read::<u8>(self.load_bias)?;
            return Some(Err("its code cache is not laid out as it describes".into()));
        };
        layout.process = monotonic_ns().rotate_left(22) ^ u64::from(self.memory.pid());
        Some(Ok(Running {
            layout,
            options,
            objects: OnceLock::new(),
        }))
    }

    fn running(&self) -> Option<(&Vm, &Running)> {
        Some((self.vm.get()?, self.running.get()?.as_ref()?))
    }

    /// A time since which it has begun nothing that frees classes or code.
    fn quiet_since(&self) -> Option<u64> {
        let layout = self
            .running()
            .map(|(_, it)| &it.layout)
            .filter(|it| it.collections != 0)?;
        let read = |address| {
            if address == 0 {
                Some(0)
            } else {
                self.memory.read(address)
            }
        };
        let (now, mut known) = (
            [read(layout.collections)?, read(layout.sweeps)?],
            lock(&self.counts),
        );
        if known.0 != now {
            *known = (now, monotonic_ns());
        }
        Some(known.1)
    }

    fn read_threads_if_due(&self) {
        if lock(&self.threads).is_due() {
            self.read_threads();
        }
    }

    fn read_threads(&self) -> Option<()> {
        let (vm, running) = self.running().filter(|(vm, _)| layout::has_started(vm))?;
        let objects = running
            .objects
            .get_or_init(|| Objects::read(vm, running.options?));
        let begun = cpu_time();
        let threads = objects.as_ref()?.threads(vm);
        lock(&self.threads).add(begun, threads);
        Some(())
    }
}

impl RuntimeProcess for Jvm {
    fn claims(&self, _space: &AddressSpace) -> Option<Descriptor> {
        if let Some(examined) = self
            .running
            .get()
            .is_none()
            .then(|| self.examine())
            .flatten()
        {
            let _ = self.running.set(
                examined
                    .map_err(|reason| self.library.warnings.refuse(&self.library.path, &reason))
                    .ok(),
            );
        }
        let mut descriptor = Descriptor::of_process(self.load_bias);
        descriptor.reads_late = 1;
        match self.running.get() {
            Some(Some(Running { layout, .. })) => {
                descriptor.claim(layout.code_start..layout.code_start + layout.code_size);
                descriptor.set_constants(layout);
            }
            other => {
                let state = other.map_or(JAVA_STARTING, |_| JAVA_NOT_UNDERSTOOD);
                descriptor.claims_without_cfi = 1;
                descriptor.set_constants(&JavaLayout {
                    state,
                    ..JavaLayout::default()
                });
            }
        }
        Some(descriptor)
    }

    fn answer(&self, tid: u32, question: &[u8]) -> Option<Answer> {
        lock(&self.threads).notice(tid);
        // ZGC leaves stale references to what it moves, so a name is best read while it is new.
        self.read_threads_if_due();
        let ((vm, running), asked) = (
            self.running()?,
            JavaQuestion::read_from_bytes(question).ok()?,
        );
        Some(
            lock(&self.names)
                .answer(vm, &running.layout, &asked)?
                .into(),
        )
    }

    fn tend(&self) {
        self.quiet_since();
        if self.memory.is_running() {
            self.read_threads_if_due();
        } else if self.memory.has_lingered() {
            *lock(&self.names) = Names::default();
        }
    }

    fn has_kept_since(&self, time_ns: u64) -> bool {
        self.quiet_since().is_some_and(|it| it <= time_ns) || monotonic_ns() < time_ns + REUSE_NS
    }

    fn catch_up(&self) {
        self.read_threads();
    }

    fn thread_name(&self, tid: u32, kernel_name: &str) -> Option<String> {
        lock(&self.threads).get(tid, kernel_name)
    }

    fn code_names(self: Arc<Self>) -> Option<Box<dyn CodeNames>> {
        Some(Box::new(NoNames(
            "the JVM was still starting, or is not understood, or a native library made this code",
        )))
    }
}
