//! speedscope's format: see its `file-format-spec.ts`.

use std::io::{self, Write};

use serde_json::json;

use super::{own_frames, tracks};
use crate::builder::intern;
use crate::{IndexSet, Profile, graph};

const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";
const UNITS: [&str; 5] = [
    "nanoseconds",
    "microseconds",
    "milliseconds",
    "seconds",
    "bytes",
];

pub(crate) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let unit = &*profile.sample_types[profile.default_sample_type].unit;
    let unit = if UNITS.contains(&unit) { unit } else { "none" };
    let mut frames = IndexSet::default();
    let stacks = Vec::from_iter(profile.samples.iter().map(|sample| {
        let own = own_frames(profile, sample).into_iter();
        Vec::from_iter(own.map(|it| intern(&mut frames, (it.name, it.file, it.line))))
    }));
    // Its reader takes two frames for one function only if all their fields are equal, so a
    // function has the first of its lines.
    let mut functions = crate::IndexMap::default();
    let function_of = Vec::from_iter(frames.iter().map(|(name, file, line)| {
        let entry = functions.entry((name, file));
        let index = entry.index();
        entry
            .and_modify(|first: &mut u32| *first = (*first).min(*line))
            .or_insert(*line);
        index
    }));
    let functions = functions
        .iter()
        .map(|((name, file), line)| match file.is_empty() {
            true => json!({ "name": name }),
            false => json!({ "name": name, "file": file, "line": line }),
        });
    let (name, shared) = (
        json!(graph::title(profile)),
        json!({ "frames": Vec::from_iter(functions) }),
    );
    let tracks = tracks(profile, profile.default_sample_type)?;
    write!(
        out,
        r#"{{"$schema":"{SCHEMA}","exporter":"rootward","name":{name},"shared":{shared},"profiles":["#
    )?;
    for (index, mut track) in tracks.into_iter().enumerate() {
        track.events.retain(|it| it.weight > 0);
        let weights = Vec::from_iter(track.events.iter().map(|it| it.weight));
        let end: i128 = weights.iter().copied().map(i128::from).sum();
        let (comma, name, weights) = (
            if index == 0 { "" } else { "," },
            json!(track.title()),
            json!(weights),
        );
        write!(
            out,
            r#"{comma}{{"type":"sampled","name":{name},"unit":"{unit}","startValue":0,"endValue":{end},"weights":{weights},"samples":["#
        )?;
        for (index, event) in track.events.iter().enumerate() {
            out.write_all(if index == 0 { b"" } else { b"," })?;
            let stack = stacks[event.sample]
                .iter()
                .map(|&it| function_of[it as usize]);
            serde_json::to_writer(&mut *out, &Vec::from_iter(stack))?;
        }
        out.write_all(b"]}")?;
    }
    out.write_all(b"]}\n")
}
