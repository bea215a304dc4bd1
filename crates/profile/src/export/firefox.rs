//! The Firefox Profiler's processed format, version 55, which its reader upgrades: see its
//! `src/types/profile.ts`. Each thread has its own tables, and each table is a set of columns.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::time::UNIX_EPOCH;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::{Track, own_frames, tracks, wait_of, waker};
use crate::builder::intern;
use crate::{CodeKind, DisplayFrame, IndexSet, Language, Process, Profile, State, graph};

/// Names and colours. One must be grey. The languages follow.
const CATEGORIES: [(&str, &str); 6] = [
    ("Other", "grey"),
    ("Native", "yellow"),
    ("Kernel", "orange"),
    ("Generated code", "green"),
    ("Blocked", "lightblue"),
    ("Runnable", "purple"),
];
const BLOCKED: usize = 4;

#[derive(Default)]
struct Tables<'a> {
    strings: IndexSet<Cow<'a, str>>,
    /// A module's name.
    resources: IndexSet<u32>,
    /// Its name, file and resource, and whether it is in a managed language.
    functions: IndexSet<(u32, Option<u32>, Option<u32>, bool)>,
    /// Its function, line and category.
    frames: IndexSet<(u32, u32, usize)>,
    /// Its parent and frame.
    stacks: IndexSet<(Option<u32>, u32)>,
}

/// A table of `$rows`, with an expression for each column.
macro_rules! table {
    ($rows:expr, $row:pat => { $($column:literal: $value:expr),* $(,)? }) => {
        json!({
            "length": $rows.len(),
            $($column: Vec::from_iter($rows.iter().map(|#[allow(unused_variables)] $row| json!($value)))),*
        })
    };
}

pub(crate) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let tracks = tracks(profile, profile.default_sample_type)?;
    let languages = Language::ALL.map(|it| (it.name(), "blue"));
    let categories = CATEGORIES.iter().chain(&languages);
    let categories = categories
        .map(|(name, color)| json!({ "name": name, "color": color, "subcategories": ["Other"] }));
    let start = profile
        .start
        .and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    let period = profile
        .period
        .as_ref()
        .filter(|(it, _)| it.unit == "nanoseconds");
    let meta = json!({
        "version": 24,
        "preprocessedProfileVersion": 55,
        "product": graph::title(profile),
        "interval": period.map_or(1.0, |(_, period)| *period as f64 / 1e6),
        "startTime": start.unwrap_or_default().as_secs_f64() * 1e3,
        "processType": 0,
        // Or the reader would ask Mozilla's server for names.
        "symbolicated": true,
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
        "categories": Vec::from_iter(categories),
        "markerSchema": [{
            "name": "wait",
            "display": ["marker-chart", "marker-table", "timeline-overview"],
            "fields": [
                { "key": "waker", "label": "Woken by", "format": "unique-string", "searchable": true },
                { "key": "wakerThread", "label": "Its thread", "format": "integer" },
            ],
        }],
    });
    let processes = HashMap::<_, _>::from_iter(profile.processes.iter().map(|it| (it.pid, it)));
    let mut out = BufWriter::new(GzEncoder::new(out, Compression::fast()));
    write!(out, r#"{{"meta":{meta},"libs":[],"threads":["#)?;
    for (index, track) in tracks.iter().enumerate() {
        out.write_all(if index == 0 { b"" } else { b"," })?;
        serde_json::to_writer(
            &mut out,
            &thread(profile, track, processes.get(&track.pid).copied()),
        )?;
    }
    out.write_all(b"]}")?;
    out.into_inner()?.finish().map(drop)
}

fn thread(profile: &Profile, track: &Track, process: Option<&Process>) -> Value {
    let (mut tables, mut known) = (Tables::default(), HashMap::new());
    let events = Vec::from_iter(track.events.iter().map(|event| {
        let sample = &profile.samples[event.sample];
        let &mut (stack, name, waker) = known.entry(event.sample).or_insert_with(|| {
            let (state, _) = wait_of(profile, sample);
            let stack = tables.stack(own_frames(profile, sample), state);
            let mut string = |text| intern(&mut tables.strings, text);
            (
                stack,
                string(state.name().into()),
                string(waker(profile, sample).into()),
            )
        });
        (event, stack, name, waker)
    }));
    let state = |event: &super::Event| wait_of(profile, &profile.samples[event.sample]).0;
    let waits = Vec::from_iter(events.iter().filter(|it| state(it.0) != State::Running));
    let samples = Vec::from_iter(events.iter().filter(|it| it.0.weight > 0));
    let (weight_type, unit) = match &*profile.sample_types[profile.default_sample_type].unit {
        "nanoseconds" => ("tracing-ms", 1e6),
        "bytes" => ("bytes", 1.0),
        _ => ("samples", 1.0),
    };
    let milliseconds = |time_us: i64| time_us as f64 / 1e3;
    let mut samples = table!(samples, (event, stack, ..) => {
        "stack": stack,
        "time": milliseconds(event.occurrence.start_us),
        "weight": event.weight as f64 / unit,
    });
    samples["weightType"] = weight_type.into();
    let Tables {
        strings,
        resources,
        functions,
        frames,
        stacks,
    } = tables;
    json!({
        "name": track.name,
        "pid": track.pid.to_string(),
        "tid": if track.tid == 0 { json!(track.name) } else { json!(track.tid) },
        "isMainThread": track.pid == track.tid,
        "processType": "default",
        "processName": process.map_or(track.name, |it| &it.command),
        "processStartupTime": process.and_then(|it| it.start_us).map_or(0.0, milliseconds),
        "processShutdownTime": process.and_then(|it| it.end_us).map(milliseconds),
        "registerTime": 0,
        "unregisterTime": null,
        "pausedRanges": [],
        "samples": samples,
        "markers": table!(waits, (event, stack, name, waker) => {
            "name": name,
            "startTime": milliseconds(event.occurrence.start_us),
            "endTime": milliseconds(event.occurrence.end_us()),
            "phase": 1,
            "category": wait_category(state(event)),
            "data": json!({ "type": "wait", "waker": waker, "wakerThread": event.occurrence.waker, "cause": { "stack": stack } }),
        }),
        "stackTable": table!(stacks, (parent, frame) => { "prefix": parent, "frame": frame }),
        "frameTable": table!(frames, (function, line, category) => {
            "func": function,
            "line": Some(line).filter(|&&it| it != 0),
            "category": category,
            "subcategory": 0,
            "address": -1,
            "inlineDepth": 0,
            "nativeSymbol": (),
            "innerWindowID": 0,
            "column": (),
        }),
        "funcTable": table!(functions, (name, file, resource, is_managed) => {
            "name": name,
            "fileName": file,
            "resource": resource.map_or(-1, i64::from),
            "isJS": is_managed,
            "relevantForJS": false,
            "lineNumber": (),
            "columnNumber": (),
        }),
        "resourceTable": table!(resources, name => { "name": name, "type": 0, "lib": (), "host": () }),
        "nativeSymbols": { "length": 0, "address": [], "functionSize": [], "libIndex": [], "name": [] },
        "stringArray": Vec::from_iter(strings),
    })
}

fn wait_category(state: State) -> Option<usize> {
    (state as usize).checked_sub(1).map(|it| BLOCKED + it)
}

impl<'a> Tables<'a> {
    /// The graph takes a sample's colour from its leaf, so a wait's leaf has the wait's category.
    fn stack(&mut self, frames: Vec<DisplayFrame<'a>>, state: State) -> Option<u32> {
        let (mut stack, depth) = (None, frames.len());
        for (index, frame) in frames.into_iter().enumerate() {
            let category = match (frame.language, frame.kind) {
                (Some(language), _) => CATEGORIES.len() + language as usize,
                (_, None) => 0,
                (_, Some(CodeKind::Native)) => 1,
                (_, Some(CodeKind::Kernel)) => 2,
                (_, Some(CodeKind::Jit)) => 3,
            };
            let category = wait_category(state)
                .filter(|_| index + 1 == depth)
                .unwrap_or(category);
            let [file, module] = [frame.file, frame.module_name()]
                .map(|text| (!text.is_empty()).then(|| intern(&mut self.strings, text.into())));
            let resource = module.map(|name| intern(&mut self.resources, name));
            let name = intern(&mut self.strings, frame.name);
            let function = intern(
                &mut self.functions,
                (name, file, resource, frame.language.is_some()),
            );
            let frame = intern(&mut self.frames, (function, frame.line, category));
            stack = Some(intern(&mut self.stacks, (stack, frame)));
        }
        stack
    }
}
