//! Puts source text into a profile. Whoever built the target chose the paths in its debug
//! information, so nothing is read outside a directory that the user names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rootward_symbols::Unopened;

use crate::{Error, Profile};

/// How many lines are kept before and after a frame's line. The viewer shows as many.
const CONTEXT_LINES: u32 = 3;
const LINE_CHARACTERS: usize = 400;
const FILE_BYTES: u64 = 64 << 20;
/// Many paths can lead to one large file, so the total that is read needs a limit too.
const TREE_BYTES: u64 = 1 << 30;

/// A directory of source files, for [`Profile::embed_source`].
#[derive(Clone, Debug)]
pub struct SourceTree {
    path: PathBuf,
    directory: Arc<File>,
    /// The prefixes by which the profile's paths may refer to this directory.
    prefixes: Vec<PathBuf>,
}

impl SourceTree {
    /// The files under `directory`. A relative path in a profile is taken to start there.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, Error> {
        let path = directory.as_ref();
        let open = || {
            let prefixes = vec![
                path.canonicalize()?,
                without_dots(&std::path::absolute(path)?),
                PathBuf::new(),
            ];
            // `path/.` opens only if it is a directory, so a FIFO or device is never opened.
            let directory = Arc::new(File::open(path.join("."))?);
            io::Result::Ok(Self {
                path: path.into(),
                directory,
                prefixes,
            })
        };
        open().map_err(|error| {
            Error::input(format!("cannot read source in {}: {error}", path.display()))
        })
    }

    /// Says that the directory was at `path` when the program was built.
    pub fn built_at(mut self, path: impl AsRef<Path>) -> Self {
        self.prefixes = vec![without_dots(path.as_ref())];
        self
    }

    fn find(&self, recorded: &str) -> Option<File> {
        let recorded = without_dots(Path::new(recorded));
        let inside = self
            .prefixes
            .iter()
            .find_map(|prefix| recorded.strip_prefix(prefix).ok())?;
        if inside.is_absolute() || inside.starts_with("..") {
            return None;
        }
        Unopened::within(&self.directory, inside).ok()?.open().ok()
    }
}

impl Profile {
    /// Takes from `tree` the lines that frames are at, and a few around each, for
    /// [the viewer](crate::Format::Html) to show. No other format holds them. Gives warnings.
    pub fn embed_source(&mut self, tree: &SourceTree) -> Vec<String> {
        let profile = &mut self.0;
        let mut wanted = BTreeMap::<&str, BTreeSet<u32>>::new();
        for line in profile
            .locations
            .iter()
            .flat_map(|location| &location.lines)
        {
            let file = &profile.functions[line.function as usize].file;
            if line.line > 0 && !file.is_empty() {
                wanted.entry(file).or_default().insert(line.line);
            }
        }

        let (mut found, mut unread, mut newer) = (0, Vec::new(), Vec::new());
        let mut bytes_left = TREE_BYTES;
        for (&name, lines) in &wanted {
            let Some(file) = tree.find(name) else {
                continue;
            };
            found += 1;
            let Ok((text, changed)) = read(file, &mut bytes_left) else {
                unread.push(name);
                continue;
            };
            if profile.start.is_some_and(|start| changed > start) {
                newer.push(name);
            }
            profile
                .sources
                .entry(name.into())
                .or_insert_with(|| excerpt(&text, lines));
        }

        let directory = tree.path.display();
        let none = (found == 0).then(|| match wanted.keys().next() {
            Some(example) => format!("none of the profile's source files is in {directory}; their paths are like {example}"),
            None => "the profile has no line numbers to show source for; build with -g".into(),
        });
        let about = |files: Vec<&str>, trouble: &str| match files[..] {
            [] => None,
            [file] => Some(format!("{file}: {trouble}")),
            [file, ref others @ ..] => Some(format!("{file} and {} more: {trouble}", others.len())),
        };
        let unread = about(unread, "source is left out, as too large or unreadable");
        let newer = about(
            newer,
            "source is newer than the recording, so its lines may have moved",
        );
        [none, unread, newer].into_iter().flatten().collect()
    }
}

/// A file's text, and when it was last changed.
fn read(file: File, bytes_left: &mut u64) -> io::Result<(String, SystemTime)> {
    let facts = file.metadata()?;
    if facts.len() > FILE_BYTES.min(*bytes_left) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    *bytes_left -= facts.len();
    let mut bytes = Vec::new();
    file.take(facts.len()).read_to_end(&mut bytes)?;
    Ok((String::from_utf8_lossy(&bytes).into(), facts.modified()?))
}

fn excerpt(text: &str, wanted: &BTreeSet<u32>) -> BTreeMap<u32, String> {
    let is_near = |number: u32| {
        let mut near = wanted.range(number.saturating_sub(CONTEXT_LINES)..=number + CONTEXT_LINES);
        near.next().is_some()
    };
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
    let kept = lines.filter(|&(number, _)| is_near(number));
    kept.map(|(number, line)| (number, line.chars().take(LINE_CHARACTERS).collect()))
        .collect()
}

/// Resolves `.` and `..` textually, since compilers record paths such as `build/../src/main.c`.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if plain.file_name().is_some() => drop(plain.pop()),
            _ => plain.push(part),
        }
    }
    plain
}
