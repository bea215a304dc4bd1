//! Allocations by stack. A command samples them itself, through a preloaded library, where that can
//! see its allocator. Otherwise uprobes follow the allocator's functions.

mod allocators;
mod bursts;
mod layout;
mod preload;

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::time::Instant;

use rootward_kernel::abi::WeightRecord;
use rootward_kernel::event::Plan;
use rootward_kernel::{AttachedProbes, ProbePlan, Settings};
use rootward_profile::Profile;

use self::bursts::{BUDGET, Bursts, Coverage};
use super::Mode;
use super::probe::binaries::Binaries;
use super::probe::{ProbedFile, search};
use crate::config::is_forced;
use crate::pipeline::Batch;
use crate::runtimes::{RuntimeSet, Symbols, mentions};
use crate::source::bpf::Engine;
use crate::store::HeapSampling;
use crate::target::OpenTarget;
use crate::{Error, Naming, Summary, lock};

/// Larger ones would leave a profile empty, and could overflow.
const LARGEST_INTERVAL: u64 = 1 << 30;

pub(crate) struct Allocations {
    interval: u64,
    /// The library, if the command is to preload it.
    library: Option<PathBuf>,
    plan: ProbePlan,
    files: Vec<PathBuf>,
    warnings: Vec<String>,
    attached: Option<(Bursts, AttachedProbes, Instant)>,
    /// These are known at the end.
    coverage: Coverage,
    covered_share: f64,
    last_epoch: u64,
}

impl Allocations {
    pub(crate) fn new(
        interval: u64,
        target: &OpenTarget,
        naming: &Naming,
        runtimes: &RuntimeSet,
    ) -> Result<Self, Error> {
        if interval > LARGEST_INTERVAL {
            return Err(Error::input("the heap's interval may be 1GiB at most"));
        }
        if !matches!(target, OpenTarget::Command(_) | OpenTarget::Processes(_)) {
            return Err(Error::input(
                "a heap is recorded for a command or with -p: for a cgroup or the machine, every \
                 process would pay for a trap at each allocation",
            ));
        }
        let mut files = search::all(target);
        let preloads = target.launch().into_iter().flat_map(|it| it.preloads());
        files.extend(
            preloads.filter_map(|path| ProbedFile::new(path.clone(), File::open(path).ok()?).ok()),
        );
        let files = Vec::from_iter(files.into_iter().map(|file| {
            let mut prefixes = allocators::prefixes_in(&Symbols::read(&file.elf));
            // A runtime's private allocator serves its own heap.
            prefixes.retain(|it| it.is_empty() || !runtimes.recognises(&file.path, &file.elf));
            (file, prefixes)
        }));
        let mut mode = Self {
            interval,
            library: None,
            plan: ProbePlan::default(),
            files: Vec::new(),
            warnings: Vec::new(),
            attached: None,
            coverage: Coverage::default(),
            covered_share: 1.0,
            last_epoch: 0,
        };
        if target.launch().is_some() && !is_forced("heap-uprobes") && !needs_uprobes(&files) {
            let allocators = files.iter().filter(|it| it.1.contains(&"")).map(|it| &it.0);
            match preload::install(&Vec::from_iter(allocators), interval) {
                Ok((library, site)) => {
                    (mode.plan).add_uprobe(&library.file, site, 0, &allocators::note_steps().0);
                    mode.plan.heap_interval = Some(0);
                    mode.files.push(library.path.clone());
                    mode.library = Some(library.path);
                    return Ok(mode);
                }
                Err(error) => mode.warnings.push(format!(
                    "nothing could be preloaded, so every allocation costs a trap: {error}"
                )),
            }
        }
        let mut binaries = Binaries::new(target, naming);
        allocators::probe_all(files, &mut binaries, &mut mode.plan)?;
        if mode.plan.uprobe_count() == 0 {
            return Err(Error::input(
                "the target has no malloc that can be found: it is static and stripped, or keeps \
                 a heap of its own, as Go does",
            ));
        }
        mode.plan.heap_interval = Some(interval);
        mode.files = Vec::from_iter(binaries.all.into_iter().map(|it| it.file.path));
        Ok(mode)
    }
}

/// Whether some allocations would not pass through a preloaded library.
fn needs_uprobes(files: &[(ProbedFile, Vec<&str>)]) -> bool {
    let own_interfaces = allocators::own_interfaces().collect();
    files.iter().any(|(file, prefixes)| {
        let (symbols, name) = (
            Symbols::read(&file.elf),
            file.path.file_name().unwrap_or_default(),
        );
        // A sanitizer's runtime refuses to run behind another library.
        let is_library =
            name.to_string_lossy().contains(".so") && !mentions(&file.elf, &["__sanitizer_"]);
        match prefixes.is_empty() {
            true => symbols.imports(&own_interfaces),
            false => !is_library || !symbols.exports("malloc"),
        }
    })
}

impl Mode for Allocations {
    fn configure(&self, settings: &mut Settings) {
        settings.probes = self.plan.clone();
        settings.has_uprobes = true;
    }

    fn expected_files(&self) -> Vec<PathBuf> {
        self.files.clone()
    }

    fn preload(&self) -> Option<OsString> {
        self.library.clone().map(Into::into)
    }

    fn can_flush(&self) -> bool {
        false
    }

    fn attach(&mut self, engine: &mut Engine, target: &OpenTarget) -> Result<(), Error> {
        engine.warnings.append(&mut self.warnings);
        engine
            .pipeline
            .weigh_heap(match (self.interval, &self.library) {
                (0, _) => HeapSampling::All,
                (interval, Some(_)) => HeapSampling::Poisson(interval),
                (interval, None) => HeapSampling::BySize(interval),
            });
        let lifetimes = AttachedProbes::of_heap_lifetimes(&engine.bpf)?;
        let is_limited = self.library.is_none() && self.interval > 0;
        // No other process maps the library.
        let uprobe_filter = self
            .library
            .is_none()
            .then(|| engine.confine_uprobes(target))
            .flatten();
        let bursts = Bursts::start(
            engine.bpf.clone(),
            self.plan.clone(),
            uprobe_filter,
            is_limited,
        )?;
        self.attached = Some((bursts, lifetimes, Instant::now()));
        Ok(())
    }

    fn detach(&mut self, engine: &Engine) -> Result<Vec<WeightRecord>, String> {
        engine.bpf.end_heap();
        self.last_epoch = engine.bpf.heap_epoch();
        if let Some((mut bursts, _, begun)) = self.attached.take() {
            let length = begun.elapsed();
            self.coverage = bursts.stop();
            self.covered_share = (1.0 - self.coverage.off.div_duration_f64(length)).max(0.0);
        }
        match engine.bpf.probe_totals().lost_heap_events {
            0 => Ok(Vec::new()),
            lost => Err(format!(
                "{lost} allocations and frees came too fast and were lost, so no block from before \
                 the last of them counts as never freed: raise --heap-interval"
            )),
        }
    }

    fn lay_out(&self, batch: &Batch, _sampled: Option<&Plan>) -> (Profile, Summary) {
        let totals = std::mem::take(&mut *lock(&batch.heap)).finish(self.last_epoch);
        let unwatched = Vec::from_iter(totals.unwatched.iter().cloned()).join(", ");
        let was_bypassed = totals.was_bypassed;
        let (profile, mut summary) = layout::lay_out(totals, batch, self.library.is_none());
        summary.event = match self.interval {
            0 => "every allocation".into(),
            bytes => format!("allocations, sampled once in {bytes} bytes"),
        };
        if let Some(heap) = &mut summary.heap {
            (heap.interval, heap.is_preloaded) = (self.interval, self.library.is_some());
            (heap.covered_share, heap.bursts) = (self.covered_share, self.coverage.bursts);
        }
        let warnings = &mut summary.warnings;
        warnings.extend((self.library.is_some() && !unwatched.is_empty()).then(|| {
            format!(
                "allocations are missing for {unwatched}, which had an allocator of its own, was \
                 static or set-user-ID, or ran without LD_PRELOAD: if it has a malloc, record it \
                 as the command or with -p"
            )
        }));
        warnings.extend(was_bypassed.then(|| {
            "a process used RTLD_DEEPBIND or RTLD_NEXT, which hide calls of free, so there \
             is no peak, and none of its blocks counts as in use or never freed: record it with -p \
             and --heap-interval 0"
                .into()
        }));
        warnings.extend((self.covered_share < 1.0).then(|| {
            format!(
                "the probes were in place for {:.1}% of the time, to keep their cost under {}% of \
                 a CPU. The totals are of that time alone, and a block that outlived its burst does \
                 not count as never freed. `--heap-interval 0` follows every call, at any cost.",
                100.0 * self.covered_share,
                100.0 * BUDGET
            )
        }));
        warnings.extend(
            self.coverage
                .failure
                .iter()
                .map(|it| format!("the probes stayed out: {it}")),
        );
        (profile, summary)
    }
}
