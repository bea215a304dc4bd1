//! Kernel queries that are needed before branches can be probed.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use libbpf_rs::{MapCore, MapFlags, Object, ProgramInput, ProgramMut};
use rootward_unwind::state::BLOCK_SIZE;

use super::ProbePlace;
use super::probes::link_uprobes;
use crate::bpf::{find_map, open_object};
use crate::error::{During, Error};

static OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/branch_tools.bpf.o"));
/// The unit of reading. It divides every page size, so a block is mapped wholly or not at all.
const BLOCK: u64 = BLOCK_SIZE as u64;

/// One program of `branch_tools.bpf.c`, loaded alone.
pub(super) struct Tool(Object);

impl Tool {
    pub(super) fn load(name: &str) -> Result<Self, Error> {
        let mut open = open_object(OBJECT)?;
        for mut program in open.progs_mut() {
            program.set_autoload(program.name() == name);
        }
        open.load().map(Self).during("load a BPF program")
    }

    pub(super) fn with_descriptor<T>(&self, act: impl FnOnce(BorrowedFd<'_>) -> T) -> T {
        act(self.program().as_fd())
    }

    /// The output of its last run.
    pub(super) fn answer(&self) -> Option<Vec<u8>> {
        let answer = find_map(&self.0, ".data.answer").lookup(&[0; 4], MapFlags::ANY);
        answer.ok()?
    }

    fn program(&self) -> ProgramMut<'_> {
        let program = self.0.progs_mut().find(|program| program.autoload());
        program.expect("the program is compiled into the object")
    }
}

/// Reads the running kernel's code, including whatever has been patched in since boot.
pub struct KernelText(Tool);

impl KernelText {
    /// Loads the reader.
    pub fn new() -> Result<Self, Error> {
        Tool::load("rw_read_text").map(Self)
    }

    /// The bytes, if all are mapped.
    pub fn read(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        let (first_block, mut bytes) = (addresses.start & !(BLOCK - 1), Vec::new());
        for block in (first_block..addresses.end).step_by(BLOCK as usize) {
            let mut context = block.to_ne_bytes();
            let input = ProgramInput {
                context_in: Some(&mut context),
                ..ProgramInput::default()
            };
            let failed = self.0.program().test_run(input).ok()?.return_value != 0;
            bytes.extend(self.0.answer().filter(|_| !failed)?);
        }
        let within = |address| (address - first_block) as usize;
        Some((bytes.get(within(addresses.start)..within(addresses.end))?).into())
    }
}

/// Whether one link can hold many uprobes. It tries to attach to `/`: only a kernel with that
/// feature gets as far as checking the path, and fails with EBADF.
pub fn has_uprobe_multi() -> bool {
    let nowhere = [ProbePlace { place: 0, site: 0 }];
    Tool::load("rw_try_multi").is_ok_and(|tool| {
        let linked = tool.with_descriptor(|program| link_uprobes(program, c"/", &nowhere));
        linked.is_err_and(|error| error.raw_os_error() == Some(libc::EBADF))
    })
}
