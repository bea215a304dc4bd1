//! Has runtimes rewrite the stacks that hold their frames, and turns label items into labels.

use std::sync::Arc;

use rootward_elf::FileOffset;
use rootward_profile::{Function, Label};
use rootward_unwind::state::{FRAME_OFFSET_BITS, LABEL_KEY, RUNTIME_FIRST_LOCATOR};
use rootward_unwind::{FileId, Frame, Item};
use rustc_hash::FxHashMap;

use super::generated::Epoch;
use super::locations::{UNREAD, named};
use super::{Assembler, Resolved};
use crate::runtimes::{PresentContext, PresentedFrame};

/// The keys of the labels that a profile has whatever runs.
const OWN_KEYS: [&str; 7] = [
    Label::THREAD,
    Label::PID,
    Label::TID,
    Label::EXECUTABLE,
    Label::CGROUP,
    Label::BASE,
    "event",
];

#[derive(Default)]
pub(super) struct Presented {
    /// For each file, `1 << number` of its runtime, or 0 if it has none.
    runtimes: FxHashMap<FileId, u32>,
    renamed: FxHashMap<(FileId, FileOffset), u32>,
    /// Locations, by the `Arc`'s address. Holding the `Arc` stops that address being reused.
    sources: FxHashMap<usize, (u32, Arc<rootward_symbols::Frame>)>,
}

impl Assembler<'_> {
    pub(super) fn add_user_frames(
        &mut self,
        stack: &mut Resolved,
        packed: &[u64],
        pid: u32,
        epoch: Option<&Epoch>,
    ) {
        let runs = packed.chunk_by(|one, other| (one ^ other) >> FRAME_OFFSET_BITS == 0);
        let involved = runs.fold(0, |bits, run| bits | self.runtime_bit(run[0]));
        if involved == 0 {
            let locations = packed.iter().map(|&frame| self.location_on(epoch, frame));
            return stack.locations.extend(locations);
        }

        let (mut shown, mut key) = (Vec::new(), None);
        for frame in packed.iter().copied().map(Frame::unpack) {
            match frame {
                Frame::Item(item) if is_label_key(item) => {
                    key = Some(self.stacks.text(item.value()))
                }
                Frame::Item(item) if item.is_label() => {
                    let is_new = |new: &Label| stack.labels.iter().all(|old| old.key != new.key);
                    let label = self.label(item, key.take()).filter(is_new);
                    stack.labels.extend(label);
                }
                Frame::Item(item) => shown.push(self.item(item)),
                native => shown.push(PresentedFrame::Native(native)),
            }
        }
        let symbolizer = &mut *self.symbolizer;
        let mut context = PresentContext {
            symbolizer,
            stacks: self.stacks,
            pid,
        };
        for (number, runtime) in self.runtimes.iter() {
            if involved >> number & 1 != 0 {
                runtime.present(&mut shown, &mut context);
            }
        }
        let locations = shown
            .into_iter()
            .map(|frame| self.shown_location(frame, epoch));
        stack.locations.extend(locations);
    }

    fn runtime_bit(&mut self, packed: u64) -> u32 {
        match Frame::unpack(packed) {
            Frame::Item(item) => 1 << item.runtime(),
            Frame::File(id, _) => *self.presented.runtimes.entry(id).or_insert_with(|| {
                let runtime = self
                    .symbolizer
                    .catalog
                    .get(id)
                    .and_then(|file| file.runtime());
                runtime.map_or(0, |number| 1 << number)
            }),
            Frame::Anonymous(_) | Frame::Recursion => 0,
        }
    }

    /// A key that the target has chosen gets a prefix if it is one of ours.
    fn label(&self, item: Item, chosen_key: Option<Arc<str>>) -> Option<Label> {
        let runtime = self.runtimes.of(item)?;
        let is_runtimes = |key| (0..=u8::MAX).any(|tag| runtime.label_key(tag) == Some(key));
        let key = match chosen_key.as_deref() {
            Some(key) if OWN_KEYS.contains(&key) || is_runtimes(key) => format!("label.{key}"),
            Some(key) => key.to_string(),
            None => runtime.label_key(item.tag())?.into(),
        };
        if item.is_text() {
            return Some(Label::text(&key, &*self.stacks.text(item.value())));
        }
        Some(match runtime.label_text(item.value(), self.stacks) {
            Some(text) => Label::text(&key, text),
            None => Label::number(&key, item.value() as i64),
        })
    }

    fn item(&self, item: Item) -> PresentedFrame {
        let (runtime, tag, value) = (item.runtime(), item.tag(), item.value());
        if item.is_text() {
            return PresentedFrame::Text(self.stacks.text(value));
        }
        PresentedFrame::Value {
            runtime,
            tag,
            value,
        }
    }

    fn shown_location(&mut self, shown: PresentedFrame, epoch: Option<&Epoch>) -> u32 {
        match shown {
            PresentedFrame::Native(frame) => self.location_on(epoch, frame.pack()),
            PresentedFrame::Marker(text) => self.builder.marker(&text),
            PresentedFrame::Renamed(id, offset, names, language) => {
                let known = self.presented.renamed.get(&(id, offset)).copied();
                let location =
                    known.unwrap_or_else(|| self.file_location(id, offset, Some(names), language));
                self.presented.renamed.insert((id, offset), location);
                location
            }
            PresentedFrame::Value { value, .. } => {
                self.interpreted_location(crate::symbolize::stand_in(format!("{value:#x}")), 0)
            }
            PresentedFrame::Unnamed(language) => {
                let function = Function {
                    language: Some(language),
                    ..crate::symbolize::stand_in(format!("[unknown {}]", language.name()))
                };
                self.generated_location(UNREAD, function, 0, None)
            }
            PresentedFrame::Text(text) => self.interpreted_location(named(text.to_string()), 0),
            PresentedFrame::Interpreted(frame) => {
                let file = frame.file;
                let function = named(frame.name);
                self.interpreted_location(Function { file, ..function }, frame.line)
            }
            PresentedFrame::Source(frame, language) => {
                let key = Arc::as_ptr(&frame) as usize;
                if let Some((location, _)) = self.presented.sources.get(&key) {
                    return *location;
                }
                let function = Function {
                    file: frame.file.clone(),
                    language: Some(language),
                    ..named(frame.name.clone())
                };
                let module = if frame.file.is_empty() {
                    "[jit]"
                } else {
                    &frame.file
                };
                let location = self.generated_location(module, function, frame.line, None);
                self.presented.sources.insert(key, (location, frame));
                location
            }
        }
    }

    fn interpreted_location(&mut self, function: Function, line: u32) -> u32 {
        self.generated_location("[interpreted]", function, line, None)
    }
}

/// A locator's tags are all its own.
fn is_label_key(item: Item) -> bool {
    item.is_label() && item.tag() == LABEL_KEY && item.runtime() < RUNTIME_FIRST_LOCATOR
}
