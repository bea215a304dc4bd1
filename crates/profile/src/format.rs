//! The output formats, and the choice between them.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::{Error, Profile, export, folded, html, pprof, svg};

/// A way to write a profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Gzipped pprof, which holds everything.
    Pprof,
    /// One stack a line.
    Folded,
    /// A static flame graph.
    Svg,
    /// The viewer, in one file.
    Html,
    /// The Firefox Profiler's.
    Firefox,
    /// Perfetto's.
    Perfetto,
    /// speedscope's.
    Speedscope,
}

const EXTENSIONS: [(&str, Format); 7] = [
    (".pb.gz", Format::Pprof),
    (".folded", Format::Folded),
    (".svg", Format::Svg),
    (".html", Format::Html),
    (".json.gz", Format::Firefox),
    (".pftrace", Format::Perfetto),
    (".speedscope.json", Format::Speedscope),
];

impl Format {
    /// The format that `path`'s extension names, in any letter case.
    pub fn of_path(path: &Path) -> Result<Format, Error> {
        let path = path.to_string_lossy().to_ascii_lowercase();
        (EXTENSIONS.into_iter())
            .find_map(|(extension, format)| path.ends_with(extension).then_some(format))
            .ok_or(Error::UnknownFormat)
    }
}

impl Profile {
    /// Writes the profile, buffered, and flushes `out`. Equal profiles give equal bytes.
    pub fn write(&self, format: Format, out: &mut dyn Write) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        match format {
            Format::Pprof => pprof::write(self, &mut out)?,
            Format::Folded => folded::write(self, &mut out)?,
            Format::Svg => svg::write(self, &mut out)?,
            Format::Html => html::write(self, &mut out)?,
            Format::Firefox => export::firefox::write(self, &mut out)?,
            Format::Perfetto => export::perfetto::write(self, &mut out)?,
            Format::Speedscope => export::speedscope::write(self, &mut out)?,
        }
        out.flush()
    }
}
