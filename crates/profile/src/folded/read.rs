//! From folded stacks to the model.

use std::collections::HashMap;
use std::io::BufRead;

use super::lines::{Weight, content, guess_weights, split_weight};
use crate::error::at_most;
use crate::frames::looks_like_marker;
use crate::input::{MAX_DEPTH, ending, for_each_line};
use crate::{
    Builder, CodeKind, Error, FoldedWeights, Function, Label, Line, Location, Module, Profile,
    ValueType,
};

const MAX_NAMES: usize = 2_000_000;
/// Weights that sum to less than this would keep under three digits, even in the finest unit.
const LEAST_SUM: f64 = 1e-9;
/// The viewer uses JavaScript's numbers, which are exact only up to here.
const MAX_EXACT_SUM: f64 = (1u64 << 53) as f64;
pub(super) const KERNEL: &str = "[kernel]";
pub(super) const JIT: &str = "[jit]";

/// `head` is a copy of the first bytes of `input`.
pub(crate) fn read(
    head: &[u8],
    input: &mut dyn BufRead,
    weights: Option<FoldedWeights>,
) -> Result<Profile, Error> {
    let (weights, note) = weights.map_or_else(|| guess_weights(head), |told| (told, None));
    let mut reader = Reader::new();
    for_each_line(input, |number, bytes| {
        for line in bytes.split(|&byte| byte == b'\r').filter_map(content) {
            let (mut stack, weight) = split_weight(line).ok_or_else(|| Error::NotFolded {
                number,
                ending: ending(line),
            })?;
            if weights == FoldedWeights::Two {
                let base;
                (stack, base) = split_weight(stack).ok_or(Error::OneWeight(number))?;
                reader.add(stack, base, true)?;
            }
            reader.add(stack, weight, false)?;
        }
        Ok(())
    })?;
    if reader.sum > 0.0 && reader.sum < LEAST_SUM {
        return Err(Error::Foreign(
            "folded stacks whose weights sum to less than 1e-9; multiply them first",
        ));
    }
    Ok(Profile {
        notes: Vec::from_iter(note.map(|text| ("read as".into(), text.into()))),
        ..reader.finish()
    })
}

#[derive(Clone, Copy)]
pub(super) struct Frame {
    /// The frame as a location of its own.
    location: u32,
    function: u32,
    module: Option<u32>,
    /// For an `_[i]` frame, the function to use when it is inlined into kernel or JIT code. Its
    /// system name keeps the `_[i]`, or it would be written back with `_[k]` or `_[j]`.
    inlined: Option<u32>,
    is_divider: bool,
}

/// Sums weights in every fractional unit, since the best unit is known only at the end.
pub(super) struct Reader {
    builder: Builder,
    frames: HashMap<Box<[u8]>, Frame>,
    exact_unit: usize,
    sum: f64,
}

impl Reader {
    pub fn new() -> Self {
        let types = ValueType::FRACTIONS.map(|(unit, _)| ValueType::new("samples", unit));
        Self {
            builder: Builder::new(types.into()),
            frames: HashMap::new(),
            exact_unit: 0,
            sum: 0.0,
        }
    }

    fn add(&mut self, stack: &[u8], weight: Weight, is_base: bool) -> Result<(), Error> {
        if weight.size() == 0.0 {
            return Ok(());
        }
        let names = stack.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
        let names = Vec::from_iter(names.filter(|name| !name.is_empty()).take(MAX_DEPTH + 1));
        at_most(names.len(), MAX_DEPTH, "frames in one stack")?;
        let frames = Vec::from_iter(names.iter().map(|name| self.frame(name)));
        self.add_frames(&frames, weight, is_base);
        at_most(self.frames.len(), MAX_NAMES, "distinct names")
    }

    /// A base's weight is stored negated.
    pub fn add_frames(&mut self, frames: &[Frame], weight: Weight, is_base: bool) {
        self.exact_unit = self.exact_unit.max(weight.exact_unit());
        self.sum += weight.size();
        let sign = if is_base { -1 } else { 1 };
        let values = weight.in_each_unit().map(|it| it.saturating_mul(sign));

        let divider = frames.iter().position(|frame| frame.is_divider);
        let (sleeper, waker) = frames.split_at(divider.map_or(frames.len(), |at| at + 1));

        // A waker's frames run from leaf to root, so an inlined frame comes before its caller.
        let mut locations = Vec::with_capacity(frames.len());
        for run in waker.chunk_by(|frame, _| frame.inlined.is_some()).rev() {
            locations.push(self.location(run.iter()));
        }
        for run in sleeper.chunk_by(|_, next| next.inlined.is_some()).rev() {
            locations.push(self.location(run.iter().rev()));
        }
        let labels = self
            .builder
            .label_set(Vec::from_iter(is_base.then(Label::base)));
        self.builder.add(&locations, labels, &values);
    }

    fn location<'a>(
        &mut self,
        inner_first: impl ExactSizeIterator<Item = &'a Frame> + DoubleEndedIterator + Clone,
    ) -> u32 {
        let host = inner_first.clone().next_back();
        if let Some(only) = host.filter(|_| inner_first.len() == 1) {
            return only.location;
        }
        let module = host.and_then(|host| host.module);
        let lines = inner_first.map(|frame| Line {
            function: module.and(frame.inlined).unwrap_or(frame.function),
            line: 0,
        });
        self.builder.location(Location {
            module,
            offset: 0,
            lines: lines.collect(),
        })
    }

    pub fn frame(&mut self, spelling: &[u8]) -> Frame {
        if let Some(&known) = self.frames.get(spelling) {
            return known;
        }
        let text = String::from_utf8_lossy(spelling);
        let (name, suffix) = match text.split_at_checked(text.len().saturating_sub(4)) {
            Some(parts @ (_, "_[k]" | "_[j]" | "_[i]" | "_[0]" | "_[1]")) => parts,
            _ => (&*text, ""),
        };
        let (module, system_name) = match suffix {
            "_[k]" => (Some((KERNEL, CodeKind::Kernel)), name),
            "_[j]" => (Some((JIT, CodeKind::Jit)), name),
            // async-profiler's suffixes for a method that is interpreted, or compiled by C1.
            "_[0]" | "_[1]" => (Some((JIT, CodeKind::Jit)), &*text),
            "" if looks_like_marker(name) => (None, ""),
            _ => (None, name),
        };
        let mut spelled = |system_name: &str| {
            self.builder.function(Function {
                name: name.into(),
                system_name: system_name.into(),
                ..Function::default()
            })
        };
        let function = spelled(system_name);
        let inlined = (suffix == "_[i]").then(|| spelled(&text));
        let module = module.map(|(path, kind)| {
            self.builder.module(Module {
                path: path.into(),
                build_id: String::new(),
                kind,
            })
        });
        let lines = vec![Line { function, line: 0 }];
        let location = self.builder.location(Location {
            module,
            offset: 0,
            lines,
        });
        let frame = Frame {
            location,
            function,
            module,
            inlined,
            is_divider: text == "--",
        };
        self.frames.insert(spelling.into(), frame);
        frame
    }

    pub fn finish(self) -> Profile {
        let mut profile = self.builder.finish();
        let fits = |&(_, parts): &(&str, i64)| self.sum * parts as f64 <= MAX_EXACT_SUM;
        let units = &ValueType::FRACTIONS[..=self.exact_unit];
        let unit = units.iter().rposition(fits).unwrap_or(0);
        profile.sample_types = vec![profile.sample_types.swap_remove(unit)];
        for sample in &mut profile.samples {
            sample.values = vec![sample.values[unit]];
        }
        profile
    }
}
