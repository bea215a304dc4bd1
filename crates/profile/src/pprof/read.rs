//! From pprof to the model, checking every reference.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::{Duration, UNIX_EPOCH};

use super::unpack::unpack;
use super::{NOTE_SEPARATOR, mappings, message, times};
use crate::error::at_most;
use crate::frames::looks_like_marker;
use crate::{
    BranchCount, BranchKind, BranchTally, CodeKind, Error, Function, Label, Line, Location, Module,
    Process, Profile, Pruning, Sample, State, Times, ValueType,
};

/// A small file can refer to one long string many times, and the model copies it each time.
const MAX_TEXT_BYTES: usize = 512 << 20;
/// Many locations can refer to one long name, and the output repeats it for each.
const MAX_SHOWN_BYTES: usize = 2 << 30;
/// Many samples can refer to one location with many inlined frames.
const MAX_FRAMES: usize = 256_000_000;
/// The limits are lower for small files: a fixed amount, plus an amount for each byte of the file.
const BASE_TEXT_BYTES: usize = 16 << 20;
const TEXT_BYTES_PER_BYTE: usize = 1024;
const BASE_FRAMES: usize = 4_000_000;
const FRAMES_PER_BYTE: usize = 32;

pub(crate) fn read(bytes: Vec<u8>) -> Result<Profile, Error> {
    let most_text = BASE_TEXT_BYTES + TEXT_BYTES_PER_BYTE * bytes.len();
    let most_frames = MAX_FRAMES.min(BASE_FRAMES + FRAMES_PER_BYTE * bytes.len());
    let mut file = unpack(bytes)?;
    let is_ours = file.is_ours();
    if is_ours {
        // Our writer moves the main program's mapping to the front. Restore the original order.
        file.mapping.sort_by_key(|mapping| mapping.id);
    }
    if file
        .string_table
        .first()
        .is_none_or(|first| !first.is_empty())
    {
        return Err(Error::NotPprof("it has no string table".into()));
    }
    if file.sample_type.is_empty() {
        return Err(Error::NotPprof("it has no sample types".into()));
    }
    let strings = Strings {
        table: &file.string_table,
        copied_bytes: Cell::new(0),
        most_bytes: MAX_TEXT_BYTES.min(most_text),
    };
    let sample_types = try_map(&file.sample_type, |each| strings.value_type(each))?;
    let mut profile = Profile {
        default_sample_type: default_sample_type(&file, &sample_types, &strings)?,
        sample_types,
        period: match &file.period_type {
            Some(value_type) => Some((strings.value_type(value_type)?, file.period)),
            None => None,
        },
        start: file
            .time_nanos
            .and_then(|nanos| UNIX_EPOCH.checked_add(duration(nanos))),
        duration: duration(file.duration_nanos),
        notes: notes(&file, &strings)?,
        modules: try_map(&file.mapping, |each| module(each, &strings))?,
        functions: try_map(&file.function, |each| function(each, is_ours, &strings))?,
        pruning: pruning(&file, &strings)?,
        locations: locations(&file)?,
        processes: try_map(&file.process, |each| process(each, &strings))?,
        ..Profile::default()
    };
    mappings::read_layouts(&file.mapping, &mut profile);
    at_most(
        shown_bytes(&profile),
        MAX_SHOWN_BYTES.min(most_text),
        "bytes of frame names",
    )?;
    let location_ids = Ids::new("location", file.location.iter().map(|each| each.id))?;
    add_samples(
        &mut profile,
        file.sample,
        &location_ids,
        &strings,
        most_frames,
    )?;
    if let Some(times) = &file.times {
        times::unpack(times, &mut profile)?;
    }
    if !is_ours {
        profile.prune();
    }
    Ok(profile)
}

fn try_map<A, B>(items: &[A], convert: impl Fn(&A) -> Result<B, Error>) -> Result<Vec<B>, Error> {
    let mut converted = Vec::with_capacity(items.len());
    for item in items {
        converted.push(convert(item)?);
    }
    Ok(converted)
}

struct Strings<'a> {
    table: &'a [Vec<u8>],
    copied_bytes: Cell<usize>,
    most_bytes: usize,
}

impl Strings<'_> {
    fn get(&self, index: i64) -> Result<String, Error> {
        let bytes = (usize::try_from(index).ok())
            .and_then(|index| self.table.get(index))
            .ok_or_else(|| Error::Damaged(format!("there is no string {index}")))?;
        self.copied_bytes.set(self.copied_bytes.get() + bytes.len());
        at_most(self.copied_bytes.get(), self.most_bytes, "bytes of names")?;
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }

    fn value_type(&self, value_type: &message::ValueType) -> Result<ValueType, Error> {
        Ok(ValueType::new(
            self.get(value_type.name)?,
            self.get(value_type.unit)?,
        ))
    }
}

/// Turns the IDs of one table into indexes.
struct Ids {
    table: &'static str,
    /// Most writers number from 1 in order, which needs no map.
    in_order: u64,
    others: HashMap<u64, u32>,
}

impl Ids {
    fn new(table: &'static str, ids: impl Iterator<Item = u64>) -> Result<Self, Error> {
        let (mut in_order, mut others) = (0, HashMap::new());
        for (index, id) in (0..).zip(ids) {
            if others.is_empty() && id == in_order + 1 {
                in_order = id;
            } else if id <= in_order || others.insert(id, index).is_some() {
                return Err(Error::Damaged(format!(
                    "{table} ID {id} is reserved or used twice"
                )));
            }
        }
        Ok(Self {
            table,
            in_order,
            others,
        })
    }

    fn index(&self, id: u64) -> Result<u32, Error> {
        if (1..=self.in_order).contains(&id) {
            return Ok((id - 1) as u32);
        }
        (self.others.get(&id).copied())
            .ok_or_else(|| Error::Damaged(format!("there is no {} {id}", self.table)))
    }
}

fn duration(nanos: i64) -> Duration {
    Duration::from_nanos(nanos.try_into().unwrap_or(0))
}

/// The type that the file names; else the last, as the format lays down.
fn default_sample_type(
    file: &message::Profile,
    types: &[ValueType],
    strings: &Strings,
) -> Result<usize, Error> {
    let last = types.len() - 1;
    if file.default_sample_type == 0 {
        return Ok(last);
    }
    let name = strings.get(file.default_sample_type)?;
    let by_index = (file.sample_type.iter()).position(|each| each.name == file.default_sample_type);
    let by_name = types.iter().position(|each| each.name == name);
    Ok(by_index.or(by_name).unwrap_or(last))
}

fn notes(file: &message::Profile, strings: &Strings) -> Result<Vec<(String, String)>, Error> {
    let mut key_lengths = file.comment_key_bytes.iter();
    let notes = file.comment.iter().map(|&comment| {
        let text = strings.get(comment)?;
        let exact = key_lengths.next().and_then(|&length| {
            let (key, rest) = text.split_at_checked(length.try_into().ok()?)?;
            Some((key, rest.strip_prefix(NOTE_SEPARATOR)?))
        });
        let (key, value) = exact
            .or(text.split_once(NOTE_SEPARATOR))
            .unwrap_or(("comment", &text));
        Ok((key.to_owned(), value.to_owned()))
    });
    notes.collect()
}

fn pruning(file: &message::Profile, strings: &Strings) -> Result<Option<Pruning>, Error> {
    let (drop, keep) = (
        strings.get(file.drop_frames)?,
        strings.get(file.keep_frames)?,
    );
    Ok((!drop.is_empty()).then_some(Pruning { drop, keep }))
}

fn function(from: &message::Function, is_ours: bool, strings: &Strings) -> Result<Function, Error> {
    let (name, mut system_name) = (strings.get(from.name)?, strings.get(from.system_name)?);
    // Most writers give no system name, so copy the name. But our own markers and placeholders must
    // keep none, even after pprof has rewritten the file and dropped `by_rootward`.
    let is_stand_in = || looks_like_marker(&name) || name.contains("+0x") || name.ends_with("+?");
    if system_name.is_empty() && !is_ours && !is_stand_in() {
        system_name = strings.get(from.name)?;
    }
    Ok(Function {
        name,
        system_name,
        file: strings.get(from.filename)?,
        language: crate::Language::named(&strings.get(from.language)?),
    })
}

fn process(from: &message::Process, strings: &Strings) -> Result<Process, Error> {
    Ok(Process {
        pid: from.pid,
        parent: from.parent,
        command: strings.get(from.command)?,
        start_us: from.start_us,
        end_us: from.end_us,
    })
}

fn module(mapping: &message::Mapping, strings: &Strings) -> Result<Module, Error> {
    let path = strings.get(mapping.filename)?;
    let kind = match mapping.kind {
        message::Mapping::NATIVE => CodeKind::Native,
        message::Mapping::KERNEL => CodeKind::Kernel,
        message::Mapping::JIT => CodeKind::Jit,
        _ if path.starts_with("[kernel") || path.ends_with(".ko") => CodeKind::Kernel,
        _ => CodeKind::Native,
    };
    let build_id = strings.get(mapping.build_id)?;
    Ok(Module {
        path,
        build_id,
        kind,
    })
}

fn locations(file: &message::Profile) -> Result<Vec<Location>, Error> {
    let mapping_ids = Ids::new("mapping", file.mapping.iter().map(|each| each.id))?;
    let function_ids = Ids::new("function", file.function.iter().map(|each| each.id))?;
    try_map(&file.location, |location| {
        let module = match location.mapping_id {
            0 => None,
            id => Some(mapping_ids.index(id)?),
        };
        let offset = module.map_or(location.address, |index| {
            mappings::offset(&file.mapping[index as usize], location.address)
        });
        let lines = try_map(&location.line, |line| {
            Ok(Line {
                function: function_ids.index(line.function_id)?,
                line: line.line.try_into().unwrap_or(0),
            })
        })?;
        Ok(Location {
            module,
            offset,
            lines,
        })
    })
}

fn shown_bytes(profile: &Profile) -> usize {
    let of_location = |location: &Location| {
        let path = location
            .module
            .map_or(0, |index| profile.modules[index as usize].path.len());
        let functions = location
            .lines
            .iter()
            .map(|line| &profile.functions[line.function as usize]);
        let names = functions
            .map(|each| path + each.file.len() + each.name.len().max(each.system_name.len()));
        path.max(names.sum())
    };
    profile.locations.iter().map(of_location).sum()
}

fn add_samples(
    profile: &mut Profile,
    samples: Vec<message::Sample>,
    location_ids: &Ids,
    strings: &Strings,
    most_frames: usize,
) -> Result<(), Error> {
    let mut known_labels = HashMap::new();
    let mut label_sets = indexmap::IndexSet::new();
    let mut frames = 0;
    profile.samples.reserve(samples.len());
    for sample in samples {
        let (values, types) = (sample.value.len(), profile.sample_types.len());
        if values != types {
            return Err(Error::Damaged(format!(
                "a sample has {values} values for {types} sample types"
            )));
        }
        let stack = try_map(&sample.location_id, |&id| location_ids.index(id))?;
        for &location in &stack {
            frames += profile.locations[location as usize].lines.len().max(1);
        }
        at_most(frames, most_frames, "frames")?;
        let labels = match known_labels.get(&sample.label) {
            Some(&index) => index,
            None => {
                let set = try_map(&sample.label, |each| label(each, strings))?;
                let index = label_sets.insert_full(set).0 as u32;
                known_labels.insert(sample.label, index);
                index
            }
        };
        profile.samples.push(Sample {
            stack,
            labels,
            values: sample.value,
            branches: branches(&sample.branches, location_ids)?,
            times: Times {
                state: State::ALL
                    .get(sample.state as usize)
                    .copied()
                    .unwrap_or_default(),
                all: Vec::new(),
            },
        });
    }
    profile.label_sets = label_sets.into_iter().collect();
    Ok(())
}

fn branches(numbers: &[u64], location_ids: &Ids) -> Result<Vec<BranchCount>, Error> {
    try_map(
        numbers.as_chunks().0,
        |&[
            from,
            to,
            kind,
            taken,
            predicted,
            mispredicted,
            timed,
            cycles,
        ]| {
            Ok(BranchCount {
                from: location_ids.index(from)?,
                to: location_ids.index(to)?,
                kind: BranchKind::of_number(kind),
                tally: BranchTally {
                    taken,
                    predicted,
                    mispredicted,
                    timed,
                    cycles,
                },
            })
        },
    )
}

fn label(label: &message::Label, strings: &Strings) -> Result<Label, Error> {
    let key = strings.get(label.key)?;
    Ok(match label.str {
        0 => Label::number(key, label.num),
        text => Label::text(key, strings.get(text)?),
    })
}
