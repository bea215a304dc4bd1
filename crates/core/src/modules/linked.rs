//! Guesses which files a command will map, so that their tables are ready when it starts.
//!
//! A wrong guess costs only time: tables are keyed by the files that really get mapped.

use std::collections::HashSet;
use std::env;
use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::elf;
use rootward_elf::{ElfAddress, ElfFile, FileOffset};

use crate::arch::MULTIARCH;

const MOST_FILES: usize = 256;
/// Programs that mostly run another, and how many words of their arguments are looked at.
const WRAPPERS: &str =
    "sh bash dash zsh env timeout nice nohup taskset chrt time stdbuf setsid sudo";
const MOST_WORDS: usize = 64;
const LONGEST_NAME: u64 = 4096;
const LARGEST_DYNAMIC_SECTION: u64 = 1 << 16;

/// The command's program, its interpreter and the libraries that they link.
pub(crate) fn files_of_command(command: &Command) -> Vec<PathBuf> {
    files_of(command, [command.get_program()])
}

/// The same for the programs that a shell's or a wrapper's arguments seem to name, as in
/// `sh -c 'a | b'` or `timeout 5 a`, and for the program that a script of its name hides.
pub(crate) fn files_behind_command(command: &Command) -> Vec<PathBuf> {
    let name = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default();
    let is_wrapper = WRAPPERS.split(' ').any(|it| name == it);
    let words = command
        .get_args()
        .filter(|_| is_wrapper)
        .flat_map(|argument| {
            let is_break = |byte: &u8| byte.is_ascii_whitespace() || b";|&()<>'\"`".contains(byte);
            argument
                .as_bytes()
                .split(is_break)
                .filter(|word| !word.is_empty())
        });
    let hidden = hidden_by_shim(command);
    let words = words.take(MOST_WORDS).map(OsStr::from_bytes);
    files_of(command, words.chain(hidden.as_deref().map(Path::as_os_str)))
}

/// A manager of versions, such as pyenv, puts a script ahead of the system's program in `PATH`.
/// Whichever program that runs, it is of the same runtime.
fn hidden_by_shim(command: &Command) -> Option<PathBuf> {
    let folders = Vec::from_iter(env::split_paths(&variable(command, "PATH")?));
    let name = Path::new(command.get_program()).file_name()?;
    let mut namesakes = folders
        .iter()
        .map(|it| it.join(name))
        .filter(|it| it.is_file());
    script_interpreter(&namesakes.next()?, &folders)?;
    namesakes.find(|it| script_interpreter(it, &folders).is_none())
}

/// The libraries that the command's `LD_PRELOAD` names, or one that its arguments set.
pub(crate) fn preloads_of_command(command: &Command) -> Vec<PathBuf> {
    let mut lists =
        Vec::from_iter(variable(command, "LD_PRELOAD").map(|it| it.to_string_lossy().into_owned()));
    for argument in command.get_args().map(OsStr::to_string_lossy) {
        let values = argument.split("LD_PRELOAD=").skip(1);
        lists.extend(values.filter_map(|it| Some(it.split_whitespace().next()?.into())));
    }
    let names = lists
        .iter()
        .flat_map(|it| it.split([':', ' ', ';', '"', '\'']));
    let directory = command.get_current_dir().unwrap_or(Path::new(""));
    names
        .filter_map(|it| find(it.as_ref(), &library_folders(), directory))
        .collect()
}

/// An environment variable as the command will have it.
pub(crate) fn variable(command: &Command, name: &str) -> Option<OsString> {
    let set = command.get_envs().find(|it| it.0 == name);
    set.map_or_else(|| env::var_os(name), |(_, value)| value.map(Into::into))
}

fn files_of<'a>(command: &Command, names: impl IntoIterator<Item = &'a OsStr>) -> Vec<PathBuf> {
    let folders = |name| Vec::from_iter(variable(command, name).iter().flat_map(env::split_paths));
    let (programs, mut libraries) = (folders("PATH"), folders("LD_LIBRARY_PATH"));
    libraries.extend(library_folders());

    let directory = command.get_current_dir().unwrap_or(Path::new(""));
    let found = names
        .into_iter()
        .filter_map(|name| find(name, &programs, directory));
    let mut files = Vec::from_iter(found);
    let mut known = HashSet::<_>::from_iter(files.clone());
    let mut next = 0;
    while let Some(path) = files.get(next).filter(|_| files.len() < MOST_FILES) {
        let needed = match File::open(path).ok().map(ElfFile::parse) {
            Some(Ok(elf)) => needed_by(&elf, path, &libraries).unwrap_or_default(),
            _ => Vec::from_iter(script_interpreter(path, &programs)),
        };
        files.extend(needed.into_iter().filter(|path| known.insert(path.clone())));
        next += 1;
    }
    files
}

/// Where the dynamic loader usually looks.
fn library_folders() -> [PathBuf; 6] {
    [
        "/usr/local/lib".into(),
        Path::new("/lib").join(MULTIARCH),
        Path::new("/usr/lib").join(MULTIARCH),
        "/usr/lib64".into(),
        "/lib64".into(),
        "/usr/lib".into(),
    ]
}

fn find(name: &OsStr, folders: &[PathBuf], directory: &Path) -> Option<PathBuf> {
    let found = if name.as_bytes().contains(&b'/') {
        Some(directory.join(name)).filter(|path| path.is_file())
    } else {
        folders
            .iter()
            .map(|folder| folder.join(name))
            .find(|path| path.is_file())
    };
    found?.canonicalize().ok()
}

fn script_interpreter(script: &Path, programs: &[PathBuf]) -> Option<PathBuf> {
    let mut start = [0; 256];
    let length = std::io::Read::read(&mut File::open(script).ok()?, &mut start).ok()?;
    let line = start[..length]
        .strip_prefix(b"#!")?
        .split(|&byte| byte == b'\n')
        .next()?;
    // `env -S` may set variables first.
    let mut words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.contains(&b'='));
    let name =
        words.find(|word| !matches!(word, [] | [b'-', ..] | [.., b'/', b'e', b'n', b'v']))?;
    find(OsStr::from_bytes(name), programs, Path::new(""))
}

fn needed_by(elf: &ElfFile, path: &Path, libraries: &[PathBuf]) -> Option<Vec<PathBuf>> {
    let segment = |kind| elf.segments().iter().find(|segment| segment.kind == kind);
    let dynamic = segment(elf::PT_DYNAMIC.0)?;
    let dynamic = elf
        .source()
        .read(dynamic.offset, dynamic.size, LARGEST_DYNAMIC_SECTION)
        .ok()?;
    let words: Vec<u64> = dynamic
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u64::from_le_bytes)
        .collect();
    let values = |tag: elf::DynamicTag| {
        let entries = words.as_chunks::<2>().0.iter();
        entries
            .filter(move |entry| entry[0] == tag.0 as u64)
            .map(|entry| entry[1])
    };
    let strings = elf.offset_of(ElfAddress(values(elf::DT_STRTAB).next()?))?;
    let string = |at: u64| string_at(elf, FileOffset(strings.0.checked_add(at)?));

    let origin = path.parent()?.to_string_lossy();
    let run_paths = values(elf::DT_RUNPATH)
        .chain(values(elf::DT_RPATH))
        .take(2)
        .filter_map(string);
    let run_paths = run_paths.map(|list| {
        list.replace("${ORIGIN}", &origin)
            .replace("$ORIGIN", &origin)
    });
    let mut folders: Vec<_> = run_paths
        .flat_map(|list| Vec::from_iter(env::split_paths(&list)))
        .collect();
    folders.extend_from_slice(libraries);

    let loader = segment(elf::PT_INTERP.0).and_then(|segment| string_at(elf, segment.offset));
    let names = loader
        .into_iter()
        .chain(values(elf::DT_NEEDED).take(MOST_FILES).filter_map(string));
    Some(
        names
            .filter_map(|name| find(name.as_ref(), &folders, Path::new("")))
            .collect(),
    )
}

fn string_at(elf: &ElfFile, offset: FileOffset) -> Option<String> {
    let size = elf
        .source()
        .size()
        .ok()?
        .checked_sub(offset.0)?
        .min(LONGEST_NAME);
    let bytes = elf.source().read(offset, size, LONGEST_NAME).ok()?;
    Some(
        CStr::from_bytes_until_nul(&bytes)
            .ok()?
            .to_string_lossy()
            .into_owned(),
    )
}

/// Reads what the program or script at `path` needs, and opens none of that.
#[cfg(fuzzing)]
pub fn fuzz_linking(path: &Path) {
    match File::open(path).ok().map(ElfFile::parse) {
        Some(Ok(elf)) => drop(needed_by(&elf, path, &[])),
        _ => drop(script_interpreter(path, &[])),
    }
}
