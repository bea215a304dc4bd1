//! Samples of a clock or of another perf event.

use rootward_kernel::event::Plan;
use rootward_profile::{Profile, ValueType};

use super::{Mode, total};
use crate::Summary;
use crate::assemble::Assembler;
use crate::pipeline::Batch;
use crate::store::Counted;
use crate::summary::hottest;

/// The sample type that holds the sum of the samples' periods.
const PERIODS: usize = 1;

pub(crate) struct Cpu(pub(crate) Plan);

impl Mode for Cpu {
    fn sampled_event(&self) -> Option<&Plan> {
        Some(&self.0)
    }

    fn lay_out(&self, batch: &Batch, sampled: Option<&Plan>) -> (Profile, Summary) {
        let plan = sampled.unwrap_or(&self.0);
        let periods = match plan.is_clock {
            true => ValueType::new("cpu", "nanoseconds"),
            false => ValueType::new(&plan.name, "count"),
        };
        let types = vec![ValueType::new("samples", "count"), periods.clone()];
        let mut assembler = Assembler::new(types, &batch.resolver);
        for Counted {
            event,
            weight,
            times,
            ..
        } in &batch.events
        {
            assembler.add_samples(
                &event.place,
                weight.count,
                &[weight.count, weight.total],
                times,
            );
        }
        assembler.add_losses(batch.losses, |lost| vec![lost.count, lost.total]);

        let (mut profile, mut summary) = assembler.finish(batch.warnings.clone());
        profile.period = plan.period().map(|period| (periods, period as i64));
        let sum = total(&profile, PERIODS);
        if plan.is_clock {
            summary.cpu_seconds = Some(sum as f64 / 1e9);
        } else {
            profile.default_sample_type = PERIODS;
            summary.sampling.get_or_insert_default().occurrences = Some(sum as u64);
        }
        summary.event = plan.to_string();
        summary.hottest = hottest(&profile, PERIODS, 10);
        (profile, summary)
    }
}
