//! One running interpreter.

use std::path::Path;
use std::sync::Mutex;

use rootward_unwind::state::Descriptor;
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::abi::PythonLayout;
use super::threads::Objects;
use crate::lock;
use crate::process::AddressSpace;
use crate::runtimes::RuntimeProcess;
use crate::runtimes::memory::Memory;
use crate::store::Answer;

const MOST_THREADS: usize = 1 << 16;

pub(super) struct Process {
    pub(super) layout: PythonLayout,
    pub(super) load_bias: u64,
    pub(super) memory: Memory,
    pub(super) threads: Mutex<FxHashMap<u32, Thread>>,
}

pub(super) struct Thread {
    object: u64,
    name: String,
    /// Whether it had ended by the last release.
    has_ended: bool,
}

impl Process {
    fn read_name(&self, object: u64) -> Option<String> {
        let (memory, layout) = (&self.memory, &self.layout);
        Objects { memory, layout }.thread_name(object)
    }

    fn has_thread(&self, tid: u32) -> bool {
        Path::new(&format!("/proc/{}/task/{tid}", self.memory.pid())).exists()
    }
}

impl RuntimeProcess for Process {
    /// The trampolines of `-X perf` may lie in any generated code. The steps match their bytes.
    fn claims(&self, _space: &AddressSpace) -> Option<Descriptor> {
        Some(Descriptor {
            claims_without_cfi: 1,
            ..Descriptor::of_process(self.load_bias)
        })
    }

    /// The question is a thread's object, and has no frames for an answer.
    fn answer(&self, tid: u32, question: &[u8]) -> Option<Answer> {
        let object = u64::read_from_bytes(question).ok()?;
        let thread = Thread {
            object,
            name: self.read_name(object)?,
            has_ended: false,
        };
        let mut threads = lock(&self.threads);
        if threads.len() < MOST_THREADS {
            threads.insert(tid, thread);
        }
        None
    }

    fn tend(&self) {
        self.memory.is_running();
    }

    /// Threads may have been renamed.
    fn catch_up(&self) {
        for (&tid, thread) in lock(&self.threads).iter_mut() {
            if let Some(name) = self
                .read_name(thread.object)
                .filter(|_| self.has_thread(tid))
            {
                thread.name = name;
            }
        }
    }

    fn release(&self) {
        lock(&self.threads).retain(|&tid, thread| {
            !std::mem::replace(&mut thread.has_ended, !self.has_thread(tid))
        });
    }

    fn thread_name(&self, tid: u32, _kernel_name: &str) -> Option<String> {
        Some(lock(&self.threads).get(&tid)?.name.clone())
    }
}
