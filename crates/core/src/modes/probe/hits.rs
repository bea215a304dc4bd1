//! Counts probes' hits by stack.

use std::path::PathBuf;

use rootward_kernel::abi::{Tag, WeightRecord};
use rootward_kernel::event::Plan;
use rootward_kernel::probe_abi::STRING_UNREAD;
use rootward_kernel::{AttachedProbes, ProbeTotals, Settings};
use rootward_profile::{Label, Profile, ValueType, latency_label};

use super::expression::Shown;
use super::plan::Planned;
use super::{Probe, Query};
use crate::assemble::Assembler;
use crate::modes::Mode;
use crate::pipeline::Batch;
use crate::source::bpf::Engine;
use crate::store::Stacks;
use crate::summary::hottest;
use crate::target::OpenTarget;
use crate::{Error, Naming, Summary};

pub(crate) struct Hits {
    spelling: String,
    query: Query,
    planned: Planned,
    attached: Option<AttachedProbes>,
    /// They are known at the end.
    totals: ProbeTotals,
}

impl Hits {
    pub(crate) fn new(
        probes: &[Probe],
        query: &Query,
        target: &OpenTarget,
        naming: &Naming,
    ) -> Result<Self, Error> {
        if query.weight.is_some() && query.slower_than.is_some() {
            return Err(Error::input(
                "hits are weighed by a value or by their latency, not both",
            ));
        }
        let mut spelling = Vec::from_iter(probes.iter().map(Probe::to_string)).join(" ");
        spelling.extend(query.filter.iter().map(|it| format!(", where {it}")));
        let shortest = query.slower_than.filter(|it| !it.is_zero());
        spelling.extend(shortest.map(|it| format!(", slower than {it:?}")));
        Ok(Self {
            spelling,
            query: query.clone(),
            planned: Planned::new(probes, query, target, naming)?,
            attached: None,
            totals: ProbeTotals::default(),
        })
    }

    fn sample_types(&self) -> Vec<ValueType> {
        let count = |name: &str| ValueType::new(name, "count");
        match (&self.query.weight, self.query.slower_than) {
            (Some(weight), _) => vec![count("hits"), count(&weight.to_string())],
            (_, Some(_)) => vec![count("calls"), ValueType::new("latency", "nanoseconds")],
            _ => vec![count("hits")],
        }
    }

    fn labels(&self, tag: Tag, stacks: &Stacks) -> Vec<Label> {
        let (probe, shown) = &self.planned.probes[tag.probe as usize];
        let mut labels = vec![Label::text(Label::PROBE, probe)];
        let key = self.query.label.as_ref().map(ToString::to_string);
        // Every stack has those two already.
        if let Some(key) = key.filter(|key| key != Label::PID && key != Label::TID) {
            labels.push(match (shown, i64::try_from(tag.label)) {
                (Shown::Signed, _) => Label::number(key, tag.label as i64),
                (Shown::Narrow(_) | Shown::Unsigned, Ok(number)) => Label::number(key, number),
                (Shown::Text, _) => {
                    let text = stacks
                        .bytes(tag.label)
                        .filter(|_| tag.label != STRING_UNREAD);
                    match text.as_deref() {
                        // pprof takes a label with no text for none.
                        Some([]) => Label::text(key, "[empty]"),
                        Some(text) => Label::text(key, String::from_utf8_lossy(text)),
                        None => Label::text(key, "[unreadable]"),
                    }
                }
                _ => Label::text(key, format!("{:#x}", tag.label)),
            });
        }
        labels.extend(tag.latency.checked_sub(1).map(latency_label));
        labels
    }

    fn left_out(&self) -> impl Iterator<Item = String> {
        let (calls, values) = (self.totals.unreturned, self.totals.unread_values);
        let calls = (calls > 0).then(|| {
            format!(
                "{calls} calls were not seen to return, and are not counted: they were under way at \
                 the end, or were left by an exception, longjmp, exit, a jump through a pointer \
                 or another function's tail call back into it"
            )
        });
        let values = (values > 0).then(|| {
            format!("{values} values were not in memory, and were taken as 0 or as [unreadable]")
        });
        calls.into_iter().chain(values)
    }
}

impl Mode for Hits {
    fn configure(&self, settings: &mut Settings) {
        settings.probes = self.planned.plan.clone();
        settings.has_uprobes = settings.probes.uprobe_count() > 0;
    }

    fn expected_files(&self) -> Vec<PathBuf> {
        self.planned.files.clone()
    }

    fn attach(&mut self, engine: &mut Engine, target: &OpenTarget) -> Result<(), Error> {
        if self.sample_types().len() > 1 {
            engine.pipeline.keep_amounts();
        }
        let plan = &self.planned.plan;
        let uprobe_filter = (plan.uprobe_count() > 0).then(|| engine.confine_uprobes(target));
        let attached = AttachedProbes::new(&engine.bpf, plan, uprobe_filter.flatten().as_ref())?;
        if self.planned.has_rounds && target.launch().is_none() {
            std::thread::sleep(super::rounds::SETTLING);
        }
        engine.bpf.set_all_probes_in(true);
        self.planned.warn_of_skipped(&attached.refused);
        engine.warnings.append(&mut self.planned.warnings);
        self.attached = Some(attached);
        Ok(())
    }

    fn detach(&mut self, engine: &Engine) -> Result<Vec<WeightRecord>, String> {
        // Probes go one by one, so later totals would hold calls whose return probe had gone.
        self.totals = engine.bpf.probe_totals();
        engine.bpf.set_all_probes_in(false);
        self.attached = None;
        Ok(Vec::new())
    }

    fn lay_out(&self, batch: &Batch, _sampled: Option<&Plan>) -> (Profile, Summary) {
        let types = self.sample_types();
        let columns = types.len();
        let mut assembler = Assembler::new(types, &batch.resolver);
        for counted in &batch.events {
            let (event, weight) = (counted.event, counted.weight);
            let labels = self.labels(event.tag, &batch.resolver.stacks);
            let values = &[weight.count, weight.total][..columns];
            assembler.add_hits(&event.place, labels, weight.count, values, &counted.times);
        }
        assembler.add_losses(batch.losses, |lost| {
            [lost.count, lost.total][..columns].into()
        });
        let (mut profile, mut summary) = assembler.finish(batch.warnings.clone());
        profile.default_sample_type = columns - 1;
        summary.event.clone_from(&self.spelling);
        summary.hottest = hottest(&profile, columns - 1, 10);
        summary.unreturned_calls = self.totals.unreturned;
        summary.warnings.extend(self.left_out());
        (profile, summary)
    }
}
