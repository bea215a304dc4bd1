//! The viewer: one page that holds its style, its script and the profile.
//!
//! `viewer/data.js` reads what this file writes.

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use base64::{engine::general_purpose::STANDARD, write::EncoderWriter};
use flate2::{Compression, write::GzEncoder};
use prost::encoding::encode_varint;
use serde_json::json;

use crate::builder::intern;
use crate::graph::{self, GraphFrame, Style};
use crate::stacks::{Stacks, Step};
use crate::{
    IndexMap, IndexSet, Label, LabelValue, Name, ProcessWeight, Profile, Scale, State, pprof,
    printable,
};

const BEFORE_DATA: &str = concat!(
    include_str!("../viewer/head.html"),
    "<script>\n",
    include_str!("../viewer/guard.js"),
    "</script>\n<style>\n",
    include_str!("../viewer/viewer.css"),
    "</style>\n",
    include_str!("../viewer/body.html"),
);

const AFTER_DATA: &str = concat!(
    "<script type=\"module\">\n",
    include_str!("../viewer/data.js"),
    include_str!("../viewer/times.js"),
    include_str!("../viewer/amounts.js"),
    include_str!("../viewer/narrowing.js"),
    include_str!("../viewer/slice.js"),
    include_str!("../viewer/shape.js"),
    include_str!("../viewer/tree.js"),
    include_str!("../viewer/search.js"),
    include_str!("../viewer/view.js"),
    include_str!("../viewer/history.js"),
    include_str!("../viewer/units.js"),
    include_str!("../viewer/comparison.js"),
    include_str!("../viewer/dom.js"),
    include_str!("../viewer/table.js"),
    include_str!("../viewer/functions.js"),
    include_str!("../viewer/waits.js"),
    include_str!("../viewer/details.js"),
    include_str!("../viewer/filters.js"),
    include_str!("../viewer/page.js"),
    include_str!("../viewer/flame.js"),
    include_str!("../viewer/strip.js"),
    include_str!("../viewer/tracks.js"),
    include_str!("../viewer/timeline.js"),
    include_str!("../viewer/events.js"),
    include_str!("../viewer/processes.js"),
    include_str!("../viewer/time_input.js"),
    include_str!("../viewer/app.js"),
    include_str!("../viewer/input.js"),
    "</script>\n",
);

/// A stack's group is its label set times this, plus its state.
const STATES: u32 = State::ALL.len() as u32;

/// This plus a sample type's name is the key of a note that holds the base's scale factor.
const SCALE_NOTE: &str = "base scale of ";

impl Profile {
    /// Records the factors given to [`Profile::scale_base`], so the viewer can show
    /// unscaled totals.
    pub fn note_base_scale(&mut self, Scale(factors): &Scale) {
        for (each, factor) in self.sample_types.iter().zip(factors) {
            let key = format!("{SCALE_NOTE}{}", each.name);
            self.notes.push((key, factor.to_string()));
        }
    }
}

/// What the base of a sample type was multiplied by, if a note says.
fn base_scale(profile: &Profile, sample_type: &str) -> Option<f64> {
    let mut notes = profile.notes.iter();
    let (_, factor) = notes.find(|(key, _)| key.strip_prefix(SCALE_NOTE) == Some(sample_type))?;
    factor.parse().ok().filter(|&factor| factor > 0.0)
}

/// A frame at one line of source.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Site<'a> {
    frame: GraphFrame<'a>,
    file: &'a str,
    line: u32,
}

impl<'a> Site<'a> {
    fn new(step: Step<'a>) -> Self {
        let (file, line) = match &step {
            Step::Sleeper(frame) => (frame.file, frame.line),
            _ => ("", 0),
        };
        Self {
            frame: GraphFrame::new(step),
            file,
            line,
        }
    }
}

pub(crate) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let stacks = Stacks::grouped(profile, Site::new, |it| {
        it.labels * STATES + it.times.state as u32
    });
    let times = pprof::pack_times(profile, |index| stacks.row_of[index].into()).unwrap_or_default();
    let mut tables = tables(profile, &stacks);
    add_time_tables(&mut tables, profile, &stacks);
    tables["firstUs"] = times.first_us.into();
    tables["hasAmounts"] = (!times.amount.is_empty()).into();
    out.write_all(BEFORE_DATA.as_bytes())?;
    // Only `<` can end a script element or open a comment in it, and JSON has it only in strings.
    let tables = tables.to_string().replace('<', "\\u003c");
    writeln!(
        out,
        r#"<script type="application/json" id="tables">{tables}</script>"#
    )?;
    write!(out, r#"<script type="text/plain" id="stacks">"#)?;
    let mut gzip = GzEncoder::new(
        EncoderWriter::new(&mut *out, &STANDARD),
        Compression::fast(),
    );
    gzip.write_all(&pack(&stacks))?;
    for column in [
        times.sample,
        times.gap_us,
        times.length_us,
        times.count,
        times.waker,
        times.amount,
    ] {
        gzip.write_all(&column)?;
    }
    gzip.finish()?.finish()?;
    writeln!(out, "</script>")?;
    out.write_all(AFTER_DATA.as_bytes())
}

fn tables(profile: &Profile, stacks: &Stacks<Site>) -> serde_json::Value {
    let sites = || stacks.frames.iter();
    // The sites are sorted, so the frames are too.
    let mut frames = IndexSet::default();
    let site_frames = Vec::from_iter(sites().map(|site| intern(&mut frames, &site.frame)));
    let files: IndexSet<&str> = sites().map(|site| site.file).collect();
    let modules: IndexSet<&str> = frames.iter().map(|frame| frame.module).collect();
    let names = Vec::from_iter(frames.iter().map(|frame| printable(&frame.name)));
    let briefs = Vec::from_iter(frames.iter().map(|frame| frame.brief_name()));
    let scopes =
        (frames.iter().zip(&briefs)).map(|(frame, name)| frame.scope(name).encode_utf16().count());
    let shorter =
        (briefs.iter().zip(&names)).map(|(brief, name)| if brief == name { "" } else { brief });
    let (frame_functions, function_frames) = functions(&frames);

    let sample_types = profile
        .sample_types
        .iter()
        .enumerate()
        .map(|(index, each)| {
            let weights = Vec::from_iter(stacks.rows().map(|(_, values)| values[index]));
            json!({
                "name": printable(&each.name),
                "unit": printable(&each.unit),
                "weights": weights,
                "isCount": profile.is_count(index),
                "isInUse": profile.is_in_use(index),
                "baseScale": base_scale(profile, &each.name),
            })
        });
    let styles = Style::all().map(|style| {
        let is_kernel = matches!(style, Style::Kernel | Style::WakerKernel);
        json!({ "label": style.label(), "fills": style.fills(), "ink": style.ink(), "isKernel": is_kernel })
    });
    let system = profile.system_functions();
    let are_system_code = frames.iter().map(|frame| {
        let (text, module) = (frame.name.as_ref().into(), frame.module);
        u8::from(system.contains(&Name { text, module }))
    });
    let notes = (profile.notes.iter())
        .filter(|(key, _)| !key.starts_with(SCALE_NOTE))
        .map(|(key, value)| [printable(key), printable(value)]);
    let resolution = format!("{:.0?}", profile.resolution);
    let notes = notes.chain(
        (!profile.resolution.is_zero()).then(|| ["time resolution".into(), resolution.into()]),
    );
    // The bits are those of HIDDEN_KINDS in narrowing.js.
    let kinds = frames.iter().map(|frame| match frame.style {
        Style::Kernel | Style::WakerKernel => 0b001,
        Style::Native => 0b010,
        Style::Inlined => 0b110,
        _ => 0,
    });
    let pools = profile.pools();
    let pools = frames.iter().enumerate().filter_map(|(index, frame)| {
        let pool = pools
            .get(&*frame.name)
            .filter(|_| frame.style == Style::Thread)?;
        Some((index, printable(pool)))
    });
    let start = profile
        .start
        .and_then(|start| start.duration_since(UNIX_EPOCH).ok());
    let sources = files.iter().map(|&file| {
        let lines = profile.sources.get(file).into_iter().flatten();
        Vec::from_iter(lines.map(|(number, text)| {
            (
                number,
                Vec::from_iter(text.split('\t').map(printable)).join("\t"),
            )
        }))
    });
    json!({
        "title": graph::title(profile),
        "notes": Vec::from_iter(notes),
        "startSeconds": start.map(|start| start.as_secs()),
        "seconds": profile.duration.as_secs_f64(),
        "unnamedShare": unnamed_share(profile),
        "sampleTypes": Vec::from_iter(sample_types),
        "defaultType": profile.default_sample_type,
        "isDifferential": profile.is_differential(),
        "changeColours": {
            "same": graph::SAME_FILL, "more": graph::MORE_FILL, "less": graph::LESS_FILL, "ink": graph::DARK_INK,
        },
        "styles": Vec::from_iter(styles),
        "threadStyle": Style::Thread.index(),
        "cutStyle": Style::Cut.index(),
        "divider": frames.iter().position(|frame| frame.is_divider()),
        "modules": Vec::from_iter(modules.iter().map(|module| printable(module))),
        "files": Vec::from_iter(files.iter().map(|file| printable(file))),
        "sources": Vec::from_iter(sources),
        "labelSets": Vec::from_iter(profile.label_sets.iter().map(|labels| shown_labels(labels))),
        "frameName": names,
        "frameBrief": Vec::from_iter(shorter),
        "frameScope": Vec::from_iter(scopes),
        "frameStyle": Vec::from_iter(frames.iter().map(|frame| frame.style.index())),
        "frameShade": Vec::from_iter(frames.iter().map(|frame| frame.shade())),
        "frameModule": Vec::from_iter(frames.iter().map(|frame| modules.get_index_of(frame.module))),
        "frameIsSystem": Vec::from_iter(are_system_code),
        "frameKind": Vec::from_iter(kinds),
        "pools": Vec::from_iter(pools),
        "frameFunction": frame_functions,
        "functionFrame": function_frames,
        "siteFrame": site_frames,
        "siteFile": Vec::from_iter(sites().map(|site| files.get_index_of(site.file))),
        "siteLine": Vec::from_iter(sites().map(|site| site.line)),
        "stackCount": stacks.rows().count(),
        "stepCount": stacks.rows().map(|(stack, _)| stack.len()).sum::<usize>(),
    })
}

fn add_time_tables(tables: &mut serde_json::Value, profile: &Profile, stacks: &Stacks<Site>) {
    let mut is_idle = vec![0; stacks.rows().count()];
    for (&row, idle) in stacks.row_of.iter().zip(profile.idle_samples()) {
        is_idle[row as usize] |= u8::from(idle);
    }
    let processes = profile
        .process_weights()
        .into_iter()
        .filter(|_| !profile.is_differential());
    let processes = processes.map(|ProcessWeight { process: it, .. }| {
        json!({
            "pid": it.pid, "parent": it.parent, "command": printable(&it.command), "start": it.start_us, "end": it.end_us,
        })
    });
    let sampled = profile
        .samples
        .iter()
        .filter(|it| it.times.state == State::Running);
    let ticks: f64 = sampled
        .flat_map(|it| &it.times.all)
        .map(|it| f64::from(it.count))
        .sum();
    let cpu_ns = profile
        .cpu_column()
        .map_or(0, |column| profile.total(column).now);
    tables["stackState"] = stacks.groups().map(|group| group % STATES).collect();
    tables["stackIsIdle"] = is_idle.into();
    tables["processes"] = processes.collect();
    tables["cpuType"] = profile.cpu_column().into();
    tables["hasWaits"] = profile
        .samples
        .iter()
        .any(|it| it.times.state != State::Running)
        .into();
    tables["eventCount"] = profile
        .samples
        .iter()
        .map(|it| it.times.all.len())
        .sum::<usize>()
        .into();
    tables["periodUs"] = (cpu_ns as f64 / 1e3 / ticks.max(1.0)).into();
}

/// Each frame's function (-1 for threads and `--`), and each function's first frame. A function has
/// several frames if it is both called and inlined, or is in both sleepers' and wakers' stacks.
fn functions(frames: &IndexSet<&GraphFrame>) -> (Vec<i64>, Vec<usize>) {
    let mut first_frames = IndexMap::default();
    let functions = frames.iter().enumerate().map(|(index, frame)| {
        if frame.style == Style::Thread || frame.is_divider() {
            return -1;
        }
        let entry = first_frames.entry((&frame.name, frame.module));
        let function = entry.index();
        entry.or_insert(index);
        function as i64
    });
    (functions.collect(), first_frames.into_values().collect())
}

/// The share of code frames that are unsymbolized, weighted by the first sample type. It is
/// computed here and not stored as a note, since a profile can be symbolized later.
fn unnamed_share(profile: &Profile) -> f64 {
    let is_unnamed = Vec::from_iter(
        profile
            .locations
            .iter()
            .map(|location| location.module.map(|_| !profile.is_named(location))),
    );
    let mut sums = [0.0, 0.0];
    for sample in &profile.samples {
        let weight = sample
            .values
            .first()
            .map_or(0, |value| value.unsigned_abs());
        for is_unnamed in sample
            .stack
            .iter()
            .filter_map(|&at| is_unnamed[at as usize])
        {
            sums[usize::from(is_unnamed)] += weight as f64;
        }
    }
    sums[1] / f64::max(sums[0] + sums[1], 1.0)
}

fn shown_labels(labels: &[Label]) -> Vec<[String; 2]> {
    let shown = labels
        .iter()
        .filter(|label| label.key != Label::BASE)
        .map(|label| {
            let value = match &label.value {
                LabelValue::Text(text) => printable(text).into(),
                LabelValue::Number(number) => number.to_string(),
            };
            [printable(&label.key).into(), value]
        });
    shown.collect()
}

/// Encodes the stacks as varints. Each has its label set, the length of the prefix that it shares
/// with the previous stack, the number of sites after that prefix, and those sites.
fn pack(stacks: &Stacks<Site>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut previous: &[u32] = &[];
    for ((stack, _), group) in stacks.rows().zip(stacks.groups()) {
        encode_varint((group / STATES).into(), &mut bytes);
        let shared = previous
            .iter()
            .zip(stack)
            .take_while(|(a, b)| a == b)
            .count();
        encode_varint(shared as u64, &mut bytes);
        encode_varint((stack.len() - shared) as u64, &mut bytes);
        for &site in &stack[shared..] {
            encode_varint(site.into(), &mut bytes);
        }
        previous = stack;
    }
    bytes
}
