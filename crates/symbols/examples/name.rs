//! Names addresses in one file: `name FILE [DEBUG-DIR...] < ADDRESSES`.
//!
//! Addresses are hex, one a line, as the file states them. Each gets two lines for each frame,
//! innermost first, and an empty line, as from `llvm-symbolizer`. FILE may be `[kernel]`.

use std::error::Error;
use std::fs::File;
use std::io::{BufRead, BufWriter, Write, stdin, stdout};

use rootward_elf::{ElfAddress, ElfFile};
use rootward_symbols::{Frame, KernelNames, Options, Subject, SymbolLoader};

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os()
        .nth(1)
        .ok_or("usage: name FILE [DEBUG-DIR...] < ADDRESSES")?;
    let advice = if path == "[kernel]" {
        let names = KernelNames::load();
        answer(|address| {
            let frame = names.name(address).name.map(|name| Frame {
                name,
                ..Frame::default()
            });
            Vec::from_iter(frame)
        })?;
        names.advice()
    } else {
        let elf = ElfFile::parse(File::open(&path)?)?;
        let options = Options {
            debug_dirs: std::env::args_os().skip(2).map(Into::into).collect(),
            ..Options::default()
        };
        let mut names = SymbolLoader::new(options).load(&Subject {
            path: std::fs::canonicalize(path)?,
            elf: Some(elf.clone()),
            ..Subject::default()
        });
        answer(|address| {
            let offset = elf.offset_of(ElfAddress(address));
            offset.map_or_else(Vec::new, |offset| names.name(offset).frames)
        })?;
        names.advice()
    };
    if let Some(advice) = advice {
        eprintln!("{advice}");
    }
    Ok(())
}

fn answer(mut frames_at: impl FnMut(u64) -> Vec<Frame>) -> Result<(), Box<dyn Error>> {
    let mut out = BufWriter::new(stdout().lock());
    for line in stdin().lock().lines() {
        let frames = frames_at(u64::from_str_radix(line?.trim_start_matches("0x"), 16)?);
        if frames.is_empty() {
            writeln!(out, "??\n??:0")?;
        }
        for frame in frames {
            writeln!(out, "{}\n{}:{}", frame.name, frame.file, frame.line)?;
        }
        writeln!(out)?;
    }
    Ok(out.flush()?)
}
