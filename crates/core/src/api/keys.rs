//! Stack keys for other people's BPF programs.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::ExitStatus;
use std::sync::Mutex;
use std::time::Duration;

use rootward_kernel::Sampler;
use rootward_kernel::abi::ThreadStack;
use rootward_profile::ValueType;

use super::Options;
use crate::assemble::{Assembler, CallGraph};
use crate::source::bpf::{Engine, Walkers, sampling};
use crate::target::OpenTarget;
use crate::{Error, Frame, Profile, Summary, Target, lock};

/// Gives your own BPF programs whole stacks, as keys for their maps.
///
/// 1. Include `rootward.h`, whose directory your build script finds in `DEP_ROOTWARD_INCLUDE`, and
///    call `rootward_stack_key(ctx)` where you would call `bpf_get_stackid`.
/// 2. Pass the compiled object through [`link`](Self::link), and open it with any libbpf binding.
/// 3. Have each of its maps that [`map`](Self::map) knows reuse that descriptor. Load and attach.
/// 4. Call [`start`](Self::start).
/// 5. Turn keys into stacks with [`frames`](Self::frames) or [`profile`](Self::profile), at any time.
pub struct StackKeys {
    sampler: Option<Sampler>,
    engine: Engine,
    target: OpenTarget,
    title: String,
    options: Options,
    maps: Vec<(String, OwnedFd)>,
    call_graph: Mutex<CallGraph>,
}

impl StackKeys {
    #[doc(hidden)]
    pub fn new(options: &Options, target: Target) -> Result<Self, Error> {
        let title = target.describe();
        let target = OpenTarget::new(target)?;
        let engine = Engine::start(
            &options.pipeline(),
            options.settings(target.follow())?,
            Walkers::Linked,
            &target,
            Vec::new(),
        )?;
        Ok(Self {
            sampler: None,
            call_graph: Mutex::default(),
            maps: engine.bpf.shared_maps()?,
            options: options.clone(),
            engine,
            target,
            title,
        })
    }

    /// Links the definitions of all that `rootward.h` declares into a compiled BPF object.
    pub fn link(&self, object: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.engine.bpf.link_library(object)?)
    }

    /// The map that a linked object must reuse in place of its own map `name`, or `None` if that
    /// map is not one of rootward's.
    pub fn map(&self, name: &str) -> Option<BorrowedFd<'_>> {
        let (_, descriptor) = self.maps.iter().find(|(ours, _)| ours == name)?;
        Some(descriptor.as_fd())
    }

    /// Runs your loaded `perf_event` program on each sample of the recorder's
    /// [event](../rootward/struct.Recorder.html#method.event), in place of any earlier one.
    /// Call it before [`start`](Self::start). The program may run in other processes too, and finds
    /// the weight in `sample_period`.
    pub fn sample_with(&mut self, program: BorrowedFd<'_>) -> Result<(), Error> {
        self.sampler = None;
        let plan = sampling::plan_here(&self.options.sampling)?;
        let sampler = sampling::start(&plan, &self.engine, &self.target, Some(program));
        self.sampler = Some(sampler?);
        Ok(())
    }

    /// Starts a [`Target::Command`]. Other targets are followed already.
    pub fn start(&mut self) -> Result<(), Error> {
        self.target
            .start(Some(&self.engine.bpf), self.options.user.as_ref())
    }

    /// As [`Recording::wait`](crate::Recording::wait). It starts the command first, if need be.
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<bool, Error> {
        self.start()?;
        self.target.wait(timeout)
    }

    /// The status of a [`Target::Command`], once [`wait`](Self::wait) has seen it end.
    pub fn command_status(&self) -> Option<ExitStatus> {
        Some(self.target.launch()?.exit?.status)
    }

    /// A key's frames, leaf first. Equal stacks give equal frames, whatever their keys.
    pub fn frames(&self, key: u64) -> Vec<Frame> {
        let (profile, _) = self.assemble(ValueType::new("keys", "count"), &[(key, 1)]);
        profile
            .0
            .samples
            .iter()
            .flat_map(|sample| profile.frames_of(&sample.stack))
            .collect()
    }

    /// A profile of keys and their weights, which measure `name` in `unit`, such as `leaked` in
    /// `bytes`. The weights of keys that stand for one stack are merged.
    pub fn profile(
        &self,
        name: &str,
        unit: &str,
        weights: impl IntoIterator<Item = (u64, u64)>,
    ) -> (Profile, Summary) {
        let (mut profile, mut summary) =
            self.assemble(ValueType::new(name, unit), &Vec::from_iter(weights));
        summary.target.clone_from(&self.title);
        summary.paging_in = self.options.describe_paging().into();
        summary.event = name.into();
        if let Some(sampler) = &self.sampler {
            sampling::SamplerStats::of(sampler, &self.engine.bpf).add_to(&mut summary);
        }
        summary.hottest = profile.hottest(10);
        profile.0.notes = summary.notes();
        (profile, summary)
    }

    fn assemble(&self, measure: ValueType, weights: &[(u64, u64)]) -> (Profile, Summary) {
        if !weights
            .iter()
            .all(|&(key, _)| self.engine.pipeline.resolver.stacks.is_settled(key))
        {
            self.engine.pipeline.catch_up();
        }
        let mut call_graph = lock(&self.call_graph);
        let types = vec![ValueType::new("entries", "count"), measure];
        let mut assembler = Assembler::new(types, &self.engine.pipeline.resolver);
        assembler.call_graph = std::mem::take(&mut call_graph);
        for &(stack, weight) in weights {
            let place = ThreadStack {
                stack,
                ..ThreadStack::default()
            };
            assembler.add_hits(&place, Vec::new(), 1, &[1, weight], &Default::default());
        }
        *call_graph = std::mem::take(&mut assembler.call_graph);
        let (mut profile, summary) = assembler.finish(self.engine.warnings.clone());
        profile.default_sample_type = 1;
        (Profile(profile), summary)
    }
}
