//! A recording for rootward's own tools, whose BPF programs are linked with the library. Unlike
//! [`StackKeys`](super::StackKeys), it lets them look at the target's files before BPF is loaded.

use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use rootward_kernel::{Bpf, MappedCode, Settings, UprobeFilter};
use rootward_profile::ValueType;

use super::Options;
use crate::assemble::Assembler;
use crate::modes::probe::ProbedFile;
use crate::pipeline::Batch;
use crate::process::read_maps;
use crate::source::bpf::{Engine, Walkers};
use crate::target::OpenTarget;
use crate::{Error, Progress, Target, User};

/// A target that exists, on a machine that can record it. Nothing is loaded yet.
pub struct ClientSetup<'a> {
    options: &'a Options,
    settings: Settings,
    target: OpenTarget,
    title: String,
}

impl<'a> ClientSetup<'a> {
    /// Opens the target. The mode is not used.
    pub fn new(options: &'a Options, target: Target) -> Result<Self, Error> {
        let title = target.describe();
        let target = OpenTarget::new(target)?;
        Ok(Self {
            options,
            settings: options.settings(target.follow())?,
            target,
            title,
        })
    }

    /// Finds a program or library by the name that a probe would give it.
    pub fn find_file(&self, name: &str) -> Result<ProbedFile, Error> {
        ProbedFile::find(name, &self.target)
    }

    /// Follows the target, and readies its tables and those of `expected_files`.
    pub fn load(self, expected_files: Vec<PathBuf>) -> Result<Client, Error> {
        let engine = Engine::start(
            &self.options.pipeline(),
            self.settings,
            Walkers::Linked,
            &self.target,
            expected_files,
        )?;
        Ok(Client {
            engine,
            target: self.target,
            title: self.title,
            user: self.options.user.clone(),
        })
    }
}

/// Keeps the stacks whose keys a tool's programs take.
pub struct Client {
    engine: Engine,
    target: OpenTarget,
    title: String,
    user: Option<User>,
}

impl Client {
    /// A line that tells a reader what the target is.
    pub fn title(&self) -> &str {
        &self.title
    }

    /// The loaded library, with which the tool links its programs.
    pub fn bpf(&self) -> &Bpf {
        &self.engine.bpf
    }

    /// A filter that keeps uprobes out of other processes, if the target allows one.
    pub fn confine_uprobes(&mut self) -> Option<UprobeFilter> {
        self.engine.confine_uprobes(&self.target)
    }

    /// Starts a [`Target::Command`]. Other targets are followed already.
    pub fn start(&mut self) -> Result<(), Error> {
        self.target
            .start(Some(&self.engine.bpf), self.user.as_ref())
    }

    /// As [`Recording::wait`](crate::Recording::wait).
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<bool, Error> {
        self.target.wait(timeout)
    }

    /// How far it has come. The tool counts its own events.
    pub fn progress(&self, elapsed: Duration) -> Progress {
        self.engine.pipeline.progress(elapsed)
    }

    /// The process ID of a [`Target::Command`].
    pub fn command_pid(&self) -> Option<u32> {
        self.target.launch()?.pid
    }

    /// The status of a [`Target::Command`], once [`wait`](Self::wait) has seen it end.
    pub fn command_status(&self) -> Option<ExitStatus> {
        Some(self.target.launch()?.exit?.status)
    }

    /// Takes the stacks that are left in the kernel. The tool's hooks must have been detached.
    pub fn stop(self) -> Stopped {
        Stopped(self.engine.stop())
    }
}

/// The stacks of a client that has stopped.
pub struct Stopped(Batch);

impl Stopped {
    /// Names the stacks. The first sample type must count events.
    pub fn assembler(&self, sample_types: Vec<ValueType>) -> Assembler<'_> {
        Assembler::new(sample_types, &self.0.resolver)
    }

    /// What is missing from them, and why.
    pub fn warnings(&self) -> Vec<String> {
        self.0.warnings.clone()
    }
}

/// The calling process's mapping around an address, for a tool that records itself.
pub fn own_mapping(address: u64) -> Option<MappedCode> {
    let maps = read_maps(std::process::id()).into_iter();
    maps.map(|(mapping, _)| mapping)
        .find(|it| it.range.contains(&address))
}
