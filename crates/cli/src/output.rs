//! The files that a profile goes to.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use rootward::{Format, Profile, User};

use crate::destination::{Destination, Rescued};

pub struct Outputs(Vec<(Destination, Format)>);

impl Outputs {
    pub fn new(paths: &[PathBuf], owner: Option<&User>) -> anyhow::Result<Self> {
        let mut outputs = Self(Vec::new());
        for path in paths {
            let destination = outputs.beside(path, owner)?;
            let format = match Format::of_path(path) {
                Err(_) if destination.is_stream() => Format::Folded,
                named => named.with_context(|| format!("cannot write {}", path.display()))?,
            };
            outputs.0.push((destination, format));
        }
        Ok(outputs)
    }

    /// Checks one more destination, which must not be the same file as any of these outputs.
    pub fn beside(&self, path: &Path, owner: Option<&User>) -> anyhow::Result<Destination> {
        let destination = Destination::new(path, owner)?;
        for (other, _) in &self.0 {
            destination.check_apart_from(other)?;
        }
        Ok(destination)
    }

    /// As [`Self::write`], but if every output fails, it tries to save the recording elsewhere as
    /// pprof, the smallest format.
    pub fn write_recording(&self, profile: &Profile) -> Vec<anyhow::Result<&Path>> {
        let mut written = self.write(profile);
        let mut errors = written.iter().map(|it| it.as_ref().err());
        if errors.all(|error| error.is_some_and(|it| !it.is::<Rescued>()))
            && let Some((first, _)) = self.0.first()
            && let Some(path) = first.rescue("recording.pb.gz".as_ref(), |it| {
                profile.write(Format::Pprof, it)
            })
        {
            written.push(Err(anyhow!(
                "the recording is in {} instead",
                path.display()
            )));
        }
        written
    }

    /// Writes all at once. One that fails does not stop the others. Gives the paths, or the errors.
    pub fn write(&self, profile: &Profile) -> Vec<anyhow::Result<&Path>> {
        std::thread::scope(|scope| {
            let writers = self.0.iter().map(|(destination, format)| {
                scope.spawn(|| {
                    destination.write(|file| profile.write(*format, file))?;
                    Ok(destination.path.as_path())
                })
            });
            let results = Vec::from_iter(writers)
                .into_iter()
                .map(|writer| writer.join());
            results
                .map(|result| result.unwrap_or_else(|_| bail!("a writer failed")))
                .collect()
        })
    }
}
