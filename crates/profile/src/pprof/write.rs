//! From the model to pprof.

use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use flate2::{Compression, write::GzEncoder};
use prost::Message;
use rustc_hash::FxHashMap;

use super::mappings::{MAPPING_BYTES, address, layout, program};
use super::{NOTE_SEPARATOR, message, times};
use crate::{BranchCount, CodeKind, Label, LabelValue, Profile, Sample};

const SAMPLES_AT_ONCE: usize = 1024;

pub(crate) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let mut gzip = GzEncoder::new(out, Compression::new(2));
    let mut strings = Strings::default();
    strings.shared("");
    // `default_sample_type` is a string index, so types with equal names each need their own.
    let sample_type = Vec::from_iter(profile.sample_types.iter().map(|it| message::ValueType {
        name: strings.fresh(&it.name),
        unit: strings.shared(&it.unit),
    }));
    let default_sample_type = sample_type
        .get(profile.default_sample_type)
        .map_or(0, |it| it.name);
    let label_sets: Vec<Vec<_>> = (profile.label_sets.iter())
        .map(|set| set.iter().map(|each| label(each, &mut strings)).collect())
        .collect();

    // Messages that follow one another read as one, so only a part need be in memory at a time.
    let mut put = |part: message::Profile| gzip.write_all(&part.encode_to_vec());
    put(message::Profile {
        sample_type,
        ..Default::default()
    })?;
    for part in profile.samples.chunks(SAMPLES_AT_ONCE) {
        put(message::Profile {
            sample: part.iter().map(|it| sample(it, &label_sets)).collect(),
            ..Default::default()
        })?;
    }
    put(message::Profile {
        default_sample_type,
        ..tables(profile, strings)
    })?;
    gzip.finish().map(drop)
}

#[derive(Default)]
struct Strings<'a> {
    table: Vec<Vec<u8>>,
    known: FxHashMap<&'a str, i64>,
}

impl<'a> Strings<'a> {
    fn shared(&mut self, text: &'a str) -> i64 {
        if let Some(&index) = self.known.get(text) {
            return index;
        }
        let index = self.fresh(text);
        self.known.insert(text, index);
        index
    }

    /// Adds `text` under a new index, even if the table has it already.
    fn fresh(&mut self, text: &str) -> i64 {
        self.table.push(text.into());
        self.table.len() as i64 - 1
    }
}

/// All that follows the samples.
fn tables<'a>(profile: &'a Profile, mut strings: Strings<'a>) -> message::Profile {
    message::Profile {
        mapping: mappings(profile, &mut strings),
        location: locations(profile),
        function: (1..)
            .zip(&profile.functions)
            .map(|(id, function)| message::Function {
                id,
                name: strings.shared(&function.name),
                system_name: strings.shared(&function.system_name),
                filename: strings.shared(&function.file),
                language: strings.shared(function.language.map_or("", |each| each.name())),
            })
            .collect(),
        time_nanos: profile.start.map(since_epoch),
        duration_nanos: nanoseconds(profile.duration),
        period_type: profile
            .period
            .as_ref()
            .map(|(value_type, _)| message::ValueType {
                name: strings.shared(&value_type.name),
                unit: strings.shared(&value_type.unit),
            }),
        period: profile.period.as_ref().map_or(0, |(_, period)| *period),
        comment: (profile.notes.iter())
            .map(|(key, value)| strings.fresh(&format!("{key}{NOTE_SEPARATOR}{value}")))
            .collect(),
        comment_key_bytes: profile
            .notes
            .iter()
            .map(|(key, _)| key.len() as u64)
            .collect(),
        drop_frames: (profile.pruning.as_ref()).map_or(0, |it| strings.shared(&it.drop)),
        keep_frames: (profile.pruning.as_ref()).map_or(0, |it| strings.shared(&it.keep)),
        by_rootward: true,
        times: times::pack(profile, |index| index as u64),
        process: (profile.processes.iter())
            .map(|process| message::Process {
                pid: process.pid,
                parent: process.parent,
                command: strings.shared(&process.command),
                start_us: process.start_us,
                end_us: process.end_us,
            })
            .collect(),
        string_table: strings.table,
        ..Default::default()
    }
}

fn sample(sample: &Sample, label_sets: &[Vec<message::Label>]) -> message::Sample {
    message::Sample {
        location_id: sample.stack.iter().copied().map(id_of).collect(),
        value: sample.values.clone(),
        label: label_sets[sample.labels as usize].clone(),
        branches: sample.branches.iter().flat_map(branch).collect(),
        state: sample.times.state as u32,
    }
}

fn branch(branch: &BranchCount) -> [u64; 8] {
    let tally = branch.tally;
    [
        id_of(branch.from),
        id_of(branch.to),
        branch.kind as u64,
        tally.taken,
        tally.predicted,
        tally.mispredicted,
        tally.timed,
        tally.cycles,
    ]
}

fn label<'a>(label: &'a Label, strings: &mut Strings<'a>) -> message::Label {
    let (str, num) = match &label.value {
        // Index 0 would say that the label is a number.
        LabelValue::Text(text) if text.is_empty() => (strings.fresh(""), 0),
        LabelValue::Text(text) => (strings.shared(text), 0),
        LabelValue::Number(number) => (0, *number),
    };
    let key = strings.shared(&label.key);
    message::Label { key, str, num }
}

fn mappings<'a>(profile: &'a Profile, strings: &mut Strings<'a>) -> Vec<message::Mapping> {
    let mut mappings: Vec<_> = (0..)
        .zip(&profile.modules)
        .map(|(index, module)| message::Mapping {
            id: id_of(index),
            filename: strings.shared(&module.path),
            build_id: strings.shared(&module.build_id),
            kind: match module.kind {
                CodeKind::Native => message::Mapping::NATIVE,
                CodeKind::Kernel => message::Mapping::KERNEL,
                CodeKind::Jit => message::Mapping::JIT,
            },
            ..layout(profile, index)
        })
        .collect();
    for location in &profile.locations {
        let Some(module) = location.module else {
            continue;
        };
        let mapping = &mut mappings[module as usize];
        if location.offset >= MAPPING_BYTES {
            mapping.memory_limit = u64::MAX;
        }
        // pprof symbolizes a mapping itself only if these flags are clear: see its
        // newMapping().
        for line in &location.lines {
            mapping.has_functions = true;
            mapping.has_filenames |= !profile.functions[line.function as usize].file.is_empty();
            mapping.has_line_numbers |= line.line != 0;
        }
        mapping.has_inline_frames |= location.lines.len() > 1;
    }
    if let Some(program) = program(profile) {
        mappings[..=program].rotate_right(1);
    }
    mappings
}

fn locations(profile: &Profile) -> Vec<message::Location> {
    (1..)
        .zip(&profile.locations)
        .map(|(id, location)| message::Location {
            id,
            mapping_id: location.module.map_or(0, id_of),
            address: address(profile, location.module, location.offset),
            line: (location.lines.iter())
                .map(|line| message::Line {
                    function_id: id_of(line.function),
                    line: line.line.into(),
                })
                .collect(),
        })
        .collect()
}

fn id_of(index: u32) -> u64 {
    u64::from(index) + 1
}

fn nanoseconds(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

fn since_epoch(time: SystemTime) -> i64 {
    nanoseconds(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}
