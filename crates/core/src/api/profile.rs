//! A finished profile, as users of the library see it.

use std::fmt;
use std::io::{self, Read, Write};
use std::path::Path;

use rootward_profile::{self as model, CodeKind, Label};

use crate::assemble::name_stored;
use crate::summary::hottest;
use crate::{Error, Frames, HotFunction, Naming, printable};

/// Weighted, named stacks.
#[derive(Clone, Debug)]
pub struct Profile(pub(crate) model::Profile);

/// A way to write a profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Gzipped pprof (`.pb.gz`), which holds everything.
    Pprof,
    /// One stack a line (`.folded`).
    Folded,
    /// A static flame graph (`.svg`).
    Svg,
    /// The viewer, in one file (`.html`).
    Html,
    /// The Firefox Profiler's (`.json.gz`).
    Firefox,
    /// Perfetto's (`.pftrace`).
    Perfetto,
    /// speedscope's (`.speedscope.json`).
    Speedscope,
}

const FORMATS: [(Format, model::Format); 7] = [
    (Format::Pprof, model::Format::Pprof),
    (Format::Folded, model::Format::Folded),
    (Format::Svg, model::Format::Svg),
    (Format::Html, model::Format::Html),
    (Format::Firefox, model::Format::Firefox),
    (Format::Perfetto, model::Format::Perfetto),
    (Format::Speedscope, model::Format::Speedscope),
];

impl Format {
    /// The format that a path's extension names, in any letter case.
    pub fn of_path(path: &Path) -> Result<Self, Error> {
        let named = model::Format::of_path(path).map_err(Error::input)?;
        let known = FORMATS.iter().find(|(_, inner)| *inner == named);
        Ok(known
            .ok_or_else(|| Error::input(model::Error::UnknownFormat))?
            .0)
    }
}

/// A stack, and what it weighs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stack {
    /// The name of its thread.
    pub thread: Option<String>,
    /// The ID of its process.
    pub pid: Option<u32>,
    /// The ID of its thread.
    pub tid: Option<u32>,
    /// Its frames, leaf first. A truncated stack ends in the marker `[incomplete: REASON]`.
    pub frames: Vec<Frame>,
    /// Its weight, in the profile's [unit](Profile::weight_unit).
    pub weight: i64,
}

/// One function in a stack, or a marker. It displays as text that is safe for a terminal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[non_exhaustive]
pub struct Frame {
    /// The function, `FILE+0xOFFSET`, or the marker's text.
    pub name: String,
    /// The path of its program or library, or a name such as `[kernel]`. Empty for a marker.
    pub file: String,
    /// That file's identity, or empty.
    pub build_id: String,
    /// Its offset in that file. For a caller, it points inside the call instruction. In a profile
    /// read from another profiler, it may be an ELF address instead.
    pub offset: u64,
    /// Its source file, or empty.
    pub source: String,
    /// Its source line, or 0.
    pub line: u32,
    /// Whether it was inlined into the next frame.
    pub inlined: bool,
    /// What sort of code it is.
    pub kind: FrameKind,
}

/// What sort of code a frame ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FrameKind {
    /// Machine code from a file.
    Native,
    /// The kernel, its modules and BPF programs.
    Kernel,
    /// Code that is interpreted, or was made at run time.
    Jit,
    /// No code, but a marker such as `[incomplete: REASON]`.
    Marker,
}

/// What [`Profile::name_frames`] achieved.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Named {
    /// How many frames have an identity and a name now.
    pub frames: Frames,
    /// Trouble that concerns no one file, such as a server that is down.
    pub warnings: Vec<String>,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.name))?;
        match self.line {
            0 => Ok(()),
            line => write!(f, " ({}:{line})", printable(&self.source)),
        }
    }
}

#[doc(hidden)]
impl From<model::Profile> for Profile {
    fn from(profile: model::Profile) -> Self {
        Self(profile)
    }
}

#[doc(hidden)]
impl From<Profile> for model::Profile {
    fn from(profile: Profile) -> Self {
        profile.0
    }
}

impl Profile {
    /// Reads pprof, folded stacks, perf.data or what `perf script` prints, gzipped or not.
    pub fn read(input: &mut dyn Read) -> Result<Self, Error> {
        model::Profile::read(input).map(Self).map_err(Error::input)
    }

    /// Writes the profile. Equal profiles give equal bytes.
    pub fn write(&self, format: Format, output: &mut dyn Write) -> io::Result<()> {
        self.0.write(FORMATS[format as usize].1, output)
    }

    /// Symbolizes the frames that lack a name or a line, wherever a file with the same identity
    /// (build ID or hash) can be found.
    pub fn name_frames(&mut self, naming: &Naming) -> Named {
        let (frames, warnings) = name_stored(&mut self.0, naming);
        Named { frames, warnings }
    }

    /// What a weight measures, and in what: such as `("samples", "count")`.
    pub fn weight_unit(&self) -> (&str, &str) {
        let measure = &self.0.sample_types[self.0.default_sample_type];
        (&measure.name, &measure.unit)
    }

    /// Every stack. Stacks that differ only in offsets or in their thread are listed separately.
    pub fn stacks(&self) -> impl Iterator<Item = Stack> {
        self.0.samples.iter().map(|sample| {
            let labels = &self.0.label_sets[sample.labels as usize];
            let number = |key| Label::number_of(labels, key)?.try_into().ok();
            Stack {
                thread: Label::thread_name(labels).map(String::from),
                pid: number(Label::PID),
                tid: number(Label::TID),
                frames: self.frames_of(&sample.stack).collect(),
                weight: sample.values[self.0.default_sample_type],
            }
        })
    }

    /// Up to `limit` functions with the most weight of their own, heaviest first.
    pub fn hottest(&self, limit: usize) -> Vec<HotFunction> {
        hottest(&self.0, self.0.default_sample_type, limit)
    }

    #[doc(hidden)]
    pub fn frames_of(&self, locations: &[u32]) -> impl Iterator<Item = Frame> {
        locations.iter().flat_map(|&location| self.frames(location))
    }

    fn frames(&self, location: u32) -> impl Iterator<Item = Frame> {
        self.0.frames(location).map(move |shown| Frame {
            name: shown.name.into_owned(),
            file: shown
                .module
                .map(|module| module.path.clone())
                .unwrap_or_default(),
            build_id: shown
                .module
                .map(|module| module.build_id.clone())
                .unwrap_or_default(),
            offset: self.0.locations[location as usize].offset,
            source: shown.file.to_owned(),
            line: shown.line,
            inlined: shown.inlined,
            kind: match shown.kind {
                Some(CodeKind::Native) => FrameKind::Native,
                Some(CodeKind::Kernel) => FrameKind::Kernel,
                Some(CodeKind::Jit) => FrameKind::Jit,
                None => FrameKind::Marker,
            },
        })
    }
}
