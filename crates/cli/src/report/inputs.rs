//! From the paths on the command line to one profile.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use rootward::{Naming, PerfSurroundings};
use rootward_profile::{
    FoldedWeights, Format, MappedFile, Merger, Profile, ReadOptions, listed_build_ids,
};

use super::Options;
use super::build_ids::identify;
use crate::terminal;

/// The files to keep, by the time that they cover.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub since: Option<SystemTime>,
    pub until: Option<SystemTime>,
}

impl Span {
    fn meets(self, profile: &Profile) -> anyhow::Result<bool> {
        if self.since.is_none() && self.until.is_none() {
            return Ok(true);
        }
        let start = profile.start.context(
            "it does not say when it was recorded, so --since and --until cannot place it",
        )?;
        let end = start.checked_add(profile.duration).unwrap_or(start);
        Ok(self.since.is_none_or(|since| end > since || start == since)
            && self.until.is_none_or(|until| start < until))
    }

    /// Whether the span starts after the file's mtime. Such a file need not be read, since it was
    /// written after its recording ended.
    fn is_after(self, path: &Path) -> bool {
        let written = fs::metadata(path).and_then(|status| status.modified());
        self.since
            .is_some_and(|since| written.is_ok_and(|time| time < since))
    }
}

/// Whether the inputs included folded stacks (`flat`), and any richer format (`full`).
#[derive(Default)]
pub struct Forms {
    flat: bool,
    full: bool,
}

impl Forms {
    pub fn are_mixed(&self) -> bool {
        self.flat && self.full
    }
}

/// Refuses an output that is also an input. Overwriting it would lose a recording, and a later
/// merge of the same files would count samples twice.
pub fn check_apart<'a>(
    inputs: impl Iterator<Item = &'a PathBuf>,
    outputs: &[PathBuf],
) -> anyhow::Result<()> {
    let real = |path: &PathBuf| fs::canonicalize(path).ok().filter(|real| real.is_file());
    let inputs = Vec::from_iter(inputs.filter_map(real));
    for output in outputs {
        ensure!(
            real(output).is_none_or(|real| !inputs.contains(&real)),
            "cannot write {}: it is also to be read; choose another name",
            output.display()
        );
    }
    Ok(())
}

/// The sum of all files, and of the `.pb.gz` files in all folders; and how many they were.
pub fn read(
    paths: &[PathBuf],
    span: Span,
    options: &Options,
    naming: &Naming,
    forms: &mut Forms,
) -> anyhow::Result<(Profile, usize)> {
    if let (Some(since), Some(until)) = (span.since, span.until) {
        ensure!(since < until, "--since must be earlier than --until");
    }
    let (from, to) = (options.choice.from, options.choice.to);
    if let (Some(from), Some(to)) = (from, to) {
        ensure!(from < to, "--from must be earlier than --to");
    }
    let has_runs =
        options.diff.is_some() && (paths.len() > 1 || paths.iter().any(|it| it.is_dir()));
    let (mut first, mut merger, mut count) = (None, None, 0);
    let mut are_comparisons = None;
    for path in paths {
        let is_folder = path.is_dir();
        let files = match is_folder {
            true => profiles_in(path, &options.output).with_context(|| cannot_read(path))?,
            false => vec![path.clone()],
        };
        for file in files
            .iter()
            .filter(|file| !is_folder || !span.is_after(file))
        {
            let opened = match open(file) {
                // An agent that writes to the folder may have just deleted this file.
                Err(error) if is_folder && error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened,
            };
            let read = || {
                let profile = read_file(file, opened?, options.folded_weights, naming)?;
                anyhow::Ok(span.meets(&profile)?.then_some(profile))
            };
            let Some(mut profile) = read().with_context(|| cannot_read(file))? else {
                continue;
            };
            if from.or(to).is_some() {
                let failure = || format!("cannot take --from or --to of {}", file.display());
                profile = profile.during(from, to).with_context(failure)?;
                let to = to.map_or("the end".into(), |to| format!("{to:?}"));
                profile.notes.push((
                    "span".into(),
                    format!("{:?} to {to}", from.unwrap_or_default()),
                ));
            }
            if has_runs {
                profile.mark_run(count);
            }
            count += 1;
            let failure = || format!("cannot merge {} with the files before it", file.display());
            if !profile.samples.is_empty() {
                let (is_flat, is_comparison) = (profile.is_flat(), profile.is_differential());
                forms.flat |= is_flat;
                forms.full |= !is_flat;
                ensure!(
                    *are_comparisons.get_or_insert(is_comparison) == is_comparison,
                    "{}: only some are comparisons; pass the recordings themselves",
                    failure()
                );
            }
            if let Some(first) = first.take() {
                merger = Some(Merger::new(&first));
            }
            match &mut merger {
                None => first = Some(profile),
                Some(merger) => {
                    terminal::show_status(&format!("rootward: merging file {count}"));
                    merger.add(&profile).with_context(failure)?;
                }
            }
        }
    }
    terminal::show_status("");
    let Some(merger) = merger else {
        let only = first.context("no file covers the time that --since and --until give")?;
        return Ok((only, 1));
    };
    let mut sum = merger.finish();
    sum.notes.push(("merged".into(), format!("{count} files")));
    Ok((sum, count))
}

fn cannot_read(path: &Path) -> String {
    match path == "-" {
        true => "cannot read standard input".into(),
        false => format!("cannot read {}", path.display()),
    }
}

fn open(path: &Path) -> io::Result<File> {
    match path == "-" {
        true => Ok(io::stdin().as_fd().try_clone_to_owned()?.into()),
        false => File::open(path),
    }
}

fn read_file(
    path: &Path,
    mut file: File,
    folded_weights: Option<FoldedWeights>,
    naming: &Naming,
) -> anyhow::Result<Profile> {
    let (status, listed) = (file.metadata()?, listed_build_ids(&mut file));
    let identities = |mapped: &MappedFile, is_alone: bool| {
        (Some(mapped.build_id.clone()).filter(|it| !it.is_empty()))
            .or_else(|| listed.get(&mapped.path).filter(|_| is_alone).cloned())
            .or_else(|| identify(mapped, &status))
    };
    let surroundings = PerfSurroundings::new(naming, &identities, path.parent());
    let options = ReadOptions {
        identify: &|mapped| identify(mapped, &status),
        surroundings: Some(&surroundings),
        folded_weights,
    };
    Ok(Profile::read_with(&mut file, options)?)
}

/// The profiles in a folder. Only pprof files count, since other formats beside them usually repeat
/// the same samples. So does a file that an earlier run left at one of `outputs`.
fn profiles_in(folder: &Path, outputs: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let outputs = Vec::from_iter(outputs.iter().flat_map(fs::canonicalize));
    let is_output =
        |path: &PathBuf| fs::canonicalize(path).is_ok_and(|real| outputs.contains(&real));
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let path = entry.path();
        if !is_hidden && matches!(Format::of_path(&path), Ok(Format::Pprof)) && path.is_file() {
            files.push(path);
        }
    }
    files.retain(|path| !is_output(path));
    if files.is_empty() {
        bail!("it is a folder with no .pb.gz files in it; name the files to read");
    }
    files.sort();
    Ok(files)
}
