//! A static flame graph, with tooltips and no script.

use std::cmp::Ordering;
use std::io::{self, Write};

use crate::graph::{self, DARK_INK, GraphFrame, LESS_FILL, MORE_FILL, SAME_FILL, Style};
use crate::stacks::Stacks;
use crate::{Profile, ValueType, printable};

const WIDTH_PX: f64 = 1200.0;
const MARGIN_PX: f64 = 12.0;
const GRAPH_PX: f64 = WIDTH_PX - 2.0 * MARGIN_PX;
const HEADER_PX: usize = 64;
const ROW_PX: usize = 17;
/// Narrower boxes are left out, which bounds the size of a row.
const MIN_BOX_PX: f64 = 0.5;
/// A character's advance in the usual monospace fonts at 11 px.
const CHARACTER_PX: f64 = 6.65;
const TITLE_CHARACTERS: usize = 120;
/// The least width that holds three characters of a name.
const NAMED_BOX_PX: f64 = 6.0 + 3.0 * CHARACTER_PX;
/// How many rows are drawn above the last one with a labelled box. Without this limit, one deep
/// sample would leave most of the graph blank.
const NAMELESS_ROWS: usize = 8;
/// The approximate limit on the size of all boxes, and the size of one box without its names.
const MAX_BYTES: usize = 64 << 20;
const BOX_BYTES: usize = 200;
/// This many rows always exceed `MAX_BYTES`, so deeper frames need not be looked at.
const TOO_MANY_ROWS: usize = MAX_BYTES / BOX_BYTES + 1;

/// A sum of weights. Only in a differential profile is there anything `before`.
#[derive(Clone, Copy, Default)]
struct Amount {
    before: u128,
    after: u128,
}

impl Amount {
    fn plus(mut self, weight: i64) -> Self {
        let side = if weight < 0 {
            &mut self.before
        } else {
            &mut self.after
        };
        *side += u128::from(weight.unsigned_abs());
        self
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            before: self.before - earlier.before,
            after: self.after - earlier.after,
        }
    }

    /// What a box's width stands for.
    fn size(self) -> u128 {
        self.before + self.after
    }

    fn change(self) -> u128 {
        self.after.abs_diff(self.before)
    }
}

/// One box: a frame, over a run of stacks that share it and all its callers.
struct Span {
    frame: u32,
    depth: usize,
    start: u128,
    amount: Amount,
}

/// What all boxes are measured against.
struct Scale<'a> {
    sample_type: Option<&'a ValueType>,
    total: Amount,
    is_differential: bool,
}

pub(crate) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let is_base = profile.base_sets();
    let stacks = Stacks::grouped(profile, GraphFrame::new, |sample| {
        is_base[sample.labels as usize].into()
    });
    let is_differential = profile.is_differential();
    let weighted: Vec<(&[u32], i64)> = (stacks.rows())
        .filter_map(|(stack, values)| Some((stack, *values.get(profile.default_sample_type)?)))
        .filter(|&(_, weight)| weight > 0 || is_differential)
        .map(|(stack, weight)| (&stack[..stack.len().min(TOO_MANY_ROWS)], weight))
        .collect();
    let scale = Scale {
        sample_type: profile.sample_types.get(profile.default_sample_type),
        total: (weighted.iter()).fold(Amount::default(), |sum, &(_, weight)| sum.plus(weight)),
        is_differential,
    };
    let (rows, omission) = count_rows(&weighted, &stacks.frames, &scale);
    let mut spans = Vec::new();
    sweep(&weighted, &scale, |span| {
        spans.extend((span.depth < rows).then_some(span))
    });
    let bottom = HEADER_PX + rows * ROW_PX;
    let height = bottom + MARGIN_PX as usize;

    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH_PX}" height="{height}" viewBox="0 0 {WIDTH_PX} {height}" font-family="ui-monospace,Menlo,Consolas,DejaVu Sans Mono,monospace" font-size="11" fill="{DARK_INK}">"#
    )?;
    writeln!(out, "<style>g:hover rect{{stroke:{DARK_INK}}}</style>")?;
    writeln!(out, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    let heading = escape(&fit(&graph::title(profile), 0, TITLE_CHARACTERS));
    writeln!(
        out,
        r#"<text x="{MARGIN_PX}" y="26" font-size="15" font-weight="bold">{heading}</text>"#
    )?;
    let legend = if is_differential {
        vec![
            ("more than the base", MORE_FILL),
            ("less", LESS_FILL),
            ("unchanged", SAME_FILL),
        ]
    } else {
        let is_drawn = |style: &Style| {
            spans
                .iter()
                .any(|span| stacks.frames[span.frame as usize].style == *style)
        };
        let styles = Style::all().filter(is_drawn);
        styles
            .map(|style| (style.label(), style.fills()[0]))
            .collect()
    };
    let room = (write_legend(&legend, out)? - MARGIN_PX) / CHARACTER_PX;
    let mut facts = scale.sides(scale.total);
    for (key, value) in &profile.notes {
        if ["whole stacks", "base", "filter"].contains(&key.as_str()) {
            facts += &format!(" · {key}: {}", printable(value));
        }
    }
    facts += omission;
    let facts = escape(&fit(&facts, 0, room.max(20.0) as usize - 2));
    writeln!(out, r#"<text x="{MARGIN_PX}" y="47">{facts}</text>"#)?;
    for span in spans {
        let y = bottom - (span.depth + 1) * ROW_PX;
        write_box(&stacks.frames[span.frame as usize], &span, y, &scale, out)?;
    }
    writeln!(out, "</svg>")
}

fn write_box(
    frame: &GraphFrame,
    span: &Span,
    y: usize,
    scale: &Scale,
    out: &mut impl Write,
) -> io::Result<()> {
    let Span { start, amount, .. } = *span;
    let name = printable(&frame.name);
    write!(
        out,
        "<g><title>{} ({})",
        escape(&name),
        escape(&scale.figures(amount))
    )?;
    if !frame.module.is_empty() {
        write!(out, " in {}", escape(frame.module))?;
    }
    write!(out, "</title>")?;

    let (x, full_px) = (MARGIN_PX + scale.px(start), scale.px(amount.size()));
    let width = full_px - (full_px / 4.0).min(1.0);
    let mut rectangle = |x: f64, width: f64, fill: &str| {
        let height = ROW_PX - 1;
        write!(
            out,
            r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="{height}" fill="{fill}"/>"#
        )
    };
    let ink = if scale.is_differential {
        rectangle(x, width, SAME_FILL)?;
        let changed_px = width * amount.change() as f64 / amount.size() as f64;
        let fill = if amount.after > amount.before {
            MORE_FILL
        } else {
            LESS_FILL
        };
        if amount.change() > 0 {
            rectangle(x + width - changed_px, changed_px, fill)?;
        }
        DARK_INK
    } else {
        rectangle(x, width, frame.style.fills()[frame.shade()])?;
        frame.style.ink()
    };
    if full_px >= NAMED_BOX_PX {
        let room = ((full_px - 6.0) / CHARACTER_PX).max(3.0) as usize;
        let name = if name.chars().count() > room {
            frame.brief_name()
        } else {
            name
        };
        let text = escape(&fit(&name, frame.scope(&name).chars().count(), room));
        write!(
            out,
            r#"<text x="{:.1}" y="{}" fill="{ink}">{text}</text>"#,
            x + 3.0,
            y + 12
        )?;
    }
    writeln!(out, "</g>")
}

/// How many rows to draw, and a note for the header if some are left out.
fn count_rows(
    stacks: &[(&[u32], i64)],
    frames: &[GraphFrame],
    scale: &Scale,
) -> (usize, &'static str) {
    let unit_bytes = scale.weight(0).len();
    let (mut row_bytes, mut named_rows) = (Vec::new(), 0);
    sweep(stacks, scale, |span| {
        let GraphFrame { name, module, .. } = &frames[span.frame as usize];
        row_bytes.resize(row_bytes.len().max(span.depth + 1), 0);
        row_bytes[span.depth] += BOX_BYTES + unit_bytes + name.len() + module.len();
        if scale.px(span.amount.size()) >= NAMED_BOX_PX {
            named_rows = named_rows.max(span.depth + 1);
        }
    });
    let wanted = row_bytes.len().min(named_rows + NAMELESS_ROWS);
    let mut total = 0;
    let first_too_many = row_bytes[..wanted].iter().position(|bytes| {
        total += bytes;
        total > MAX_BYTES
    });
    match first_too_many {
        Some(rows) => (rows, " · too large: stacks go on above the top"),
        None if wanted < row_bytes.len() => (wanted, " · narrow stacks go on above the top"),
        None => (wanted, ""),
    }
}

/// Sweeps sorted stacks from left to right; a span ends at the first stack that leaves it.
fn sweep(stacks: &[(&[u32], i64)], scale: &Scale, mut visit: impl FnMut(Span)) {
    let min_size = (MIN_BOX_PX / scale.px(1)).ceil() as u128;
    let mut open: Vec<(u32, Amount)> = Vec::new();
    let mut passed = Amount::default();
    for &(stack, weight) in stacks.iter().chain([&(&[][..], 0)]) {
        let shared = (open.iter().zip(stack))
            .take_while(|((open, _), next)| open == *next)
            .count();
        let ended = (shared..).zip(open.drain(shared..));
        ended
            .map(|(depth, (frame, start))| Span {
                frame,
                depth,
                start: start.size(),
                amount: passed.since(start),
            })
            .take_while(|span| span.amount.size() >= min_size)
            .for_each(&mut visit);
        open.extend(stack[shared..].iter().map(|&frame| (frame, passed)));
        passed = passed.plus(weight);
    }
}

/// Draws the legend at the right margin, and returns the x of its left edge.
fn write_legend(entries: &[(&str, &str)], out: &mut impl Write) -> io::Result<f64> {
    let mut x = WIDTH_PX - MARGIN_PX + 14.0;
    for (label, fill) in entries.iter().rev() {
        x -= 29.0 + label.len() as f64 * CHARACTER_PX;
        write!(
            out,
            r#"<rect x="{x:.0}" y="38" width="10" height="10" rx="2" fill="{fill}"/>"#
        )?;
        writeln!(out, r#"<text x="{:.0}" y="47">{label}</text>"#, x + 15.0)?;
    }
    Ok(x)
}

impl Scale<'_> {
    fn px(&self, weight: u128) -> f64 {
        weight as f64 * GRAPH_PX / self.total.size().max(1) as f64
    }

    fn weight(&self, weight: u128) -> String {
        let Some(sample_type @ ValueType { name, unit }) = self.sample_type else {
            return "no samples".into();
        };
        if let Some(parts @ 2..) = sample_type.denominator() {
            return format!("{} {name}", weight as f64 / parts as f64);
        }
        match unit.as_str() {
            "count" => format!("{weight} {name}"),
            "nanoseconds" => format!("{} ms {name}", (weight as f64 / 1e3).round() / 1e3),
            _ => format!("{weight} {unit} {name}"),
        }
    }

    fn sides(&self, Amount { before, after }: Amount) -> String {
        match self.is_differential {
            true => format!("{} → {}", self.weight(before), self.weight(after)),
            false => self.weight(after),
        }
    }

    /// A change is measured against the base, as pprof does.
    fn figures(&self, amount: Amount) -> String {
        let Amount { before, after } = self.total;
        let percent =
            100.0 * amount.change() as f64 / if before > 0 { before } else { after } as f64;
        let sign = match amount.after.cmp(&amount.before) {
            Ordering::Greater if self.is_differential => "+",
            Ordering::Less => "−",
            _ => "",
        };
        format!("{}, {sign}{percent:.2}%", self.sides(amount))
    }
}

/// Shortens `name` to `room` characters. It drops from the first `scope` characters
/// first, and then from the end.
fn fit(name: &str, scope: usize, room: usize) -> String {
    let length = name.chars().count();
    if length <= room {
        return name.to_owned();
    }
    let dropped = scope.min(length - room + 1);
    let rest = (scope > 0)
        .then_some('…')
        .into_iter()
        .chain(name.chars().skip(dropped));
    match rest.clone().nth(room) {
        None => rest.collect(),
        Some(_) => rest.take(room - 1).chain(['…']).collect(),
    }
}

/// For the content of an element. No name is ever put in an attribute.
fn escape(text: &str) -> String {
    (printable(text).replace('&', "&amp;"))
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
