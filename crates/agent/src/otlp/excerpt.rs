//! Extracts the part of a dictionary that some profiles use, and estimates their size.
//!
//! `None` means that an index points outside its table.

use std::collections::HashSet;

use indexmap::IndexSet;
use prost::Message;

use super::message::{Dictionary, Profile, Sample};

/// An upper bound on pprof's bytes for a table entry or a sample, beyond the fields counted here.
const OVERHEAD: usize = 16;
/// pprof's bytes for each frame of each sample, since it has no table of stacks.
const FRAME: usize = 3;

fn at<T>(table: &[T], index: i32) -> Option<&T> {
    table.get(usize::try_from(index).ok()?)
}

/// The old indexes of the entries that are kept, in their new order.
struct Kept(IndexSet<i32>);

impl Kept {
    fn new() -> Self {
        Self(IndexSet::from([0]))
    }

    fn keep<'a>(&mut self, indexes: impl IntoIterator<Item = &'a mut i32>) {
        for index in indexes {
            *index = self.0.insert_full(*index).0 as i32;
        }
    }

    fn copy<T: Clone>(self, table: &[T], mut renumber: impl FnMut(&mut T)) -> Option<Vec<T>> {
        let entries = self.0.into_iter().map(|index| {
            let mut entry = at(table, index)?.clone();
            renumber(&mut entry);
            Some(entry)
        });
        entries.collect()
    }
}

/// Returns a dictionary of only what `profiles` use, and renumbers them to match.
pub(super) fn excerpt<'a>(
    from: &Dictionary,
    profiles: impl Iterator<Item = &'a mut Profile>,
) -> Option<Dictionary> {
    let [mut stacks, mut locations, mut mappings] = [(); 3].map(|()| Kept::new());
    let [mut functions, mut attributes, mut strings] = [(); 3].map(|()| Kept::new());
    for profile in profiles {
        for kind in (profile.sample_type.iter_mut()).chain(&mut profile.period_type) {
            strings.keep([&mut kind.name, &mut kind.unit]);
        }
        for sample in &mut profile.samples {
            stacks.keep([&mut sample.stack]);
            attributes.keep(&mut sample.attributes);
        }
    }
    // Each table is copied after all that point into it.
    Some(Dictionary {
        stacks: stacks.copy(&from.stacks, |it| locations.keep(&mut it.locations))?,
        locations: locations.copy(&from.locations, |it| {
            mappings.keep([&mut it.mapping]);
            functions.keep(it.lines.iter_mut().map(|line| &mut line.function));
            attributes.keep(&mut it.attributes);
        })?,
        mappings: mappings.copy(&from.mappings, |it| {
            strings.keep([&mut it.filename]);
            attributes.keep(&mut it.attributes);
        })?,
        functions: functions.copy(&from.functions, |it| {
            strings.keep([&mut it.name, &mut it.system_name, &mut it.filename]);
        })?,
        attributes: attributes.copy(&from.attributes, |it| strings.keep([&mut it.key]))?,
        strings: strings.copy(&from.strings, |_| {})?,
        links: from.links.clone(),
    })
}

/// Estimates an upper bound on one profile's size as Pyroscope measures it: converted to pprof,
/// with tables of its own.
pub(super) struct Scale<'a> {
    tables: &'a Dictionary,
    seen: HashSet<(Table, i32)>,
}

#[derive(PartialEq, Eq, Hash)]
enum Table {
    Locations,
    Mappings,
    Functions,
    Attributes,
    Strings,
}

impl<'a> Scale<'a> {
    pub(super) fn new(tables: &'a Dictionary) -> Self {
        let seen = HashSet::new();
        Self { tables, seen }
    }

    /// The bytes that this sample adds.
    pub(super) fn add(&mut self, sample: &Sample) -> Option<usize> {
        let frames = &at(&self.tables.stacks, sample.stack)?.locations;
        let mut size = OVERHEAD * (2 + sample.attributes.len()) + FRAME * frames.len();
        for &index in frames {
            size += self.location(index)?;
        }
        Some(size + self.attributes(&sample.attributes)?)
    }

    fn location(&mut self, index: i32) -> Option<usize> {
        if !self.seen.insert((Table::Locations, index)) {
            return Some(0);
        }
        let location = at(&self.tables.locations, index)?;
        let mut size = OVERHEAD + location.encoded_len() + self.attributes(&location.attributes)?;
        if self.seen.insert((Table::Mappings, location.mapping)) {
            let mapping = at(&self.tables.mappings, location.mapping)?;
            size += OVERHEAD + mapping.encoded_len() + self.string(mapping.filename)?;
            size += self.attributes(&mapping.attributes)?;
        }
        for line in &location.lines {
            if self.seen.insert((Table::Functions, line.function)) {
                let function = at(&self.tables.functions, line.function)?;
                size += OVERHEAD + function.encoded_len();
                for text in [function.name, function.system_name, function.filename] {
                    size += self.string(text)?;
                }
            }
        }
        Some(size)
    }

    fn attributes(&mut self, indexes: &[i32]) -> Option<usize> {
        let mut size = 0;
        for &index in indexes {
            if self.seen.insert((Table::Attributes, index)) {
                let attribute = at(&self.tables.attributes, index)?;
                size += OVERHEAD + attribute.encoded_len() + self.string(attribute.key)?;
            }
        }
        Some(size)
    }

    fn string(&mut self, index: i32) -> Option<usize> {
        let text = at(&self.tables.strings, index)?;
        let is_new = self.seen.insert((Table::Strings, index));
        Some(if is_new { text.len() + 4 } else { 0 })
    }
}
