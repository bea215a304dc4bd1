//! Counts a probe's hits by stack.

use std::path::PathBuf;

use rootward_kernel::abi::WeightRecord;
use rootward_kernel::event::Plan;
use rootward_kernel::{AttachedProbe, ProbeSite, Settings};
use rootward_profile::{Profile, ValueType};

use super::{Located, Probe};
use crate::assemble::Assembler;
use crate::modes::Mode;
use crate::pipeline::Batch;
use crate::source::bpf::Engine;
use crate::store::Counted;
use crate::summary::hottest;
use crate::target::OpenTarget;
use crate::{Error, Naming, Summary};

pub(crate) struct Hits {
    spelling: String,
    located: Located,
    attached: Option<AttachedProbe>,
}

impl Hits {
    pub(crate) fn new(probe: &Probe, target: &OpenTarget, naming: &Naming) -> Result<Self, Error> {
        Ok(Self {
            spelling: probe.to_string(),
            located: probe.locate(target, naming)?,
            attached: None,
        })
    }

    fn is_uprobe(&self) -> bool {
        matches!(self.located.site, ProbeSite::User(..))
    }
}

impl Mode for Hits {
    fn configure(&self, settings: &mut Settings) {
        settings.probe = Some(self.located.site.clone());
        settings.has_uprobes = self.is_uprobe();
    }

    fn expected_files(&self) -> Vec<PathBuf> {
        Vec::from_iter(self.located.file.clone())
    }

    fn attach(&mut self, engine: &mut Engine, target: &OpenTarget) -> Result<(), Error> {
        engine.warnings.append(&mut self.located.warnings);
        let uprobe_filter = self
            .is_uprobe()
            .then(|| engine.confine_uprobes(target))
            .flatten();
        self.attached = Some(AttachedProbe::new(
            &engine.bpf,
            &self.located.site,
            uprobe_filter.as_ref(),
        )?);
        Ok(())
    }

    fn detach(&mut self, _engine: &Engine) -> Result<Vec<WeightRecord>, String> {
        self.attached = None;
        Ok(Vec::new())
    }

    fn lay_out(&self, batch: &Batch, _sampled: Option<&Plan>) -> (Profile, Summary) {
        let mut assembler = Assembler::new(vec![ValueType::new("hits", "count")], &batch.resolver);
        for Counted {
            event,
            weight,
            times,
            ..
        } in &batch.events
        {
            assembler.add_hits(&event.place, weight.count, &[weight.count], times);
        }
        assembler.add_losses(batch.losses, |lost| vec![lost.count]);
        let (profile, mut summary) = assembler.finish(batch.warnings.clone());
        summary.event.clone_from(&self.spelling);
        summary.hottest = hottest(&profile, 0, 10);
        (profile, summary)
    }
}
