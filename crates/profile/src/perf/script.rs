//! From what `perf script` prints to the model.

use std::io::BufRead;

use super::event::Event;
use super::mapped_file::kernel_module;
use super::measures;
use super::script_lines::{Frame, Heading, trimmed};
use crate::builder::intern;
use crate::error::at_most;
use crate::input::{MAX_DEPTH, ending, for_each_line};
use crate::{Builder, CodeKind, Error, Function, IndexSet, Label, Line, Location, Module, Profile};

const MAX_EVENTS: usize = 65_536;

pub(crate) fn read_script(input: &mut dyn BufRead) -> Result<Profile, Error> {
    let mut reader = Reader {
        builder: measures::builder(),
        events: IndexSet::default(),
        open: None,
    };
    for_each_line(input, |number, bytes| {
        let text = String::from_utf8_lossy(bytes);
        let (line, is_indented) = (trimmed(&text), text.starts_with([' ', '\t']));
        let heading = || Heading::parse(line).filter(|_| !text.starts_with("\t "));
        if line.is_empty() {
            reader.close();
        } else if let Some(heading) = heading().filter(|_| !line.starts_with("# ")) {
            reader.begin(&heading)?;
        } else if let Some(frame) = Frame::parse(line).filter(|_| reader.open.is_some()) {
            reader.add_frame(&frame)?;
        // Under a sample, -F can add source lines, registers and instructions.
        } else if !(line.starts_with('#')
            || line.starts_with("PERF_RECORD_")
            || is_indented && reader.open.is_some())
        {
            let ending = ending(line.as_bytes());
            return Err(Error::NotScript { number, ending });
        }
        Ok(())
    })?;
    reader.close();
    let events = reader.events.iter();
    let events = Vec::from_iter(events.map(|(name, has_periods)| Event::named(name, *has_periods)));
    let mut profile = reader.builder.finish();
    measures::spread(&mut profile, &events)?;
    Ok(profile)
}

struct Reader {
    builder: Builder,
    /// Each event's name, and whether its samples were printed with periods.
    events: IndexSet<(String, bool)>,
    open: Option<OpenSample>,
}

/// A sample whose frames are being read.
#[derive(Default)]
struct OpenSample {
    labels: u32,
    period: i64,
    time_ns: Option<u64>,
    /// The frame on its heading line, which is used if no call chain follows.
    alone: Option<u32>,
    stack: Vec<u32>,
    /// Inlined frames that await the function that they were inlined into, at the same address.
    inlined: Vec<Line>,
    inlined_address: u64,
    is_cut: bool,
}

impl Reader {
    fn begin(&mut self, heading: &Heading) -> Result<(), Error> {
        self.close();
        // Not a sample: `--show-task-events` and similar options print these lines.
        if heading
            .event
            .unwrap_or(heading.rest)
            .starts_with("PERF_RECORD_")
        {
            return Ok(());
        }
        let name = heading.event.unwrap_or("period").to_owned();
        let event = intern(&mut self.events, (name, heading.period.is_some()));
        at_most(self.events.len(), MAX_EVENTS, "events")?;
        let thread = Some(heading.thread).filter(|name| !name.is_empty());
        let labels = [
            thread.map(|name| Label::text(Label::THREAD, name)),
            heading.pid.map(|pid| Label::number(Label::PID, pid)),
            heading.tid.map(|tid| Label::number(Label::TID, tid)),
            Some(Label::number(measures::EVENT, event.into())),
        ];
        self.open = Some(OpenSample {
            labels: self
                .builder
                .label_set(labels.into_iter().flatten().collect()),
            period: heading.period.unwrap_or(1),
            time_ns: heading.time_ns,
            alone: heading.frame().map(|frame| {
                let lines = Vec::from_iter(line(&mut self.builder, &frame));
                location(&mut self.builder, &frame, lines)
            }),
            ..OpenSample::default()
        });
        Ok(())
    }

    fn add_frame(&mut self, frame: &Frame) -> Result<(), Error> {
        let Some(sample) = self.open.as_mut().filter(|sample| !sample.is_cut) else {
            return Ok(());
        };
        if frame.address != sample.inlined_address {
            sample.end_inlined(&mut self.builder);
        }
        // Without frame pointers, the kernel's perf_callchain_user() follows whatever the register
        // holds. So truncate the stack at the first address that is in no known file.
        let is_stray = frame.file == Some("[unknown]")
            && frame.symbol.is_none()
            && (!is_kernel(frame.address) || frame.address == u64::MAX);
        if is_stray && !sample.stack.is_empty() {
            sample.is_cut = true;
            return Ok(());
        }
        sample.inlined.extend(line(&mut self.builder, frame));
        sample.inlined_address = frame.address;
        if frame.file != Some("inlined") {
            let lines = std::mem::take(&mut sample.inlined);
            sample.stack.push(location(&mut self.builder, frame, lines));
        }
        let depth = sample.stack.len() + sample.inlined.len();
        at_most(depth, MAX_DEPTH, "frames in one stack")
    }

    fn close(&mut self) {
        let Some(mut sample) = self.open.take() else {
            return;
        };
        sample.end_inlined(&mut self.builder);
        if sample.is_cut {
            let marker = "[incomplete: perf found no caller]";
            sample.stack.push(self.builder.marker(marker));
        } else if let Some(leaf) = sample.alone.filter(|_| sample.stack.is_empty()) {
            let marker = "[incomplete: recorded without -g]";
            sample.stack = vec![leaf, self.builder.marker(marker)];
        }
        let times = measures::times(sample.time_ns);
        (self.builder).add_with(
            &sample.stack,
            sample.labels,
            &[1, sample.period],
            [],
            &times,
        );
    }
}

impl OpenSample {
    /// Makes a location of inlined frames whose outer function never came. perf marks that function
    /// as inlined too if DWARF and the symbol table name it differently.
    fn end_inlined(&mut self, builder: &mut Builder) {
        if !self.inlined.is_empty() {
            self.stack.push(builder.location(Location {
                module: None,
                offset: self.inlined_address,
                lines: std::mem::take(&mut self.inlined),
            }));
        }
    }
}

fn is_kernel(address: u64) -> bool {
    address >> 63 == 1
}

fn line(builder: &mut Builder, frame: &Frame) -> Option<Line> {
    let name = frame.symbol?;
    let function = builder.function(Function {
        name: name.into(),
        system_name: name.into(),
        ..Function::default()
    });
    Some(Line { function, line: 0 })
}

fn location(builder: &mut Builder, frame: &Frame, lines: Vec<Line>) -> u32 {
    let path = frame.file.unwrap_or("[unknown]");
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_jit =
        name.starts_with("jitted-") || (name.starts_with("perf-") && name.ends_with(".map"));
    let module = if is_kernel(frame.address) || name.starts_with("[kernel") || name.ends_with(".ko")
    {
        Some((kernel_module(path), CodeKind::Kernel))
    } else if is_jit {
        Some(("[jit]".into(), CodeKind::Jit))
    } else {
        (path != "[unknown]").then(|| (path.into(), CodeKind::Native))
    };
    let module = module.map(|(path, kind)| {
        builder.module(Module {
            path,
            build_id: String::new(),
            kind,
        })
    });
    builder.location(Location {
        module,
        offset: frame.address,
        lines,
    })
}
