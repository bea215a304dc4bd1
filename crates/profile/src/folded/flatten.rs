//! Reduces a profile to what folded stacks can hold. They have no files or labels, so a richer
//! profile must lose its own before its frames can match theirs.

use super::lines::Weight;
use super::read::{JIT, KERNEL, Reader};
use super::write::spell;
use crate::stacks::Stacks;
use crate::{Label, Profile};

impl Profile {
    /// Whether it has stacks, and holds no more detail about them than a folded file can.
    pub fn is_flat(&self) -> bool {
        let mut labels = self.label_sets.iter().flatten();
        !self.samples.is_empty()
            && labels.all(|label| [Label::BASE, Label::RUN].contains(&&*label.key))
            && (self.modules.iter()).all(|module| [KERNEL, JIT].contains(&&*module.path))
            && self.functions.iter().all(|each| each.file.is_empty())
    }

    /// The profile that writing it as folded stacks and reading it back would give.
    pub fn flattened(self) -> Profile {
        let (is_base, has_lines) = (self.base_sets(), !self.is_differential());
        let stacks = Stacks::grouped(
            &self,
            |step| spell(step, has_lines),
            |sample| is_base[sample.labels as usize].into(),
        );
        let mut reader = Reader::new();
        // A long name may be used a million times, so it is looked up once.
        let mut known = vec![None; stacks.frames.len()];
        for ((stack, values), side) in stacks.rows().zip(stacks.groups()) {
            let frames = Vec::from_iter(stack.iter().map(|&at| {
                let name = stacks.frames[at as usize].as_bytes();
                *known[at as usize].get_or_insert_with(|| reader.frame(name))
            }));
            let sign = if side == 1 { -1 } else { 1 };
            let weight = values[self.default_sample_type].saturating_mul(sign);
            reader.add_frames(&frames, Weight::Whole(weight), side == 1);
        }
        Profile {
            sample_types: vec![self.sample_types[self.default_sample_type].clone()],
            start: self.start,
            duration: self.duration,
            notes: self.notes,
            ..reader.finish()
        }
    }
}
