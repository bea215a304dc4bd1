//! Finds the file that a probe names, as the target sees it.

use std::collections::HashSet;
use std::env;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use procfs::process::Process;
use rootward_symbols::Unopened;

use super::ProbedFile;
use crate::Error;
use crate::modules::{root_of, without_deleted};
use crate::process::read_maps;
use crate::support::suggestions;
use crate::target::OpenTarget;

/// A file that the target runs, or is expected to.
struct Known {
    path: PathBuf,
    /// Leads to the very file that is mapped, even if it has been replaced since.
    link: Option<PathBuf>,
}

/// A thread of each of the target's processes, and the files that it runs or is expected to.
fn known_files(target: &OpenTarget) -> (Vec<u32>, Vec<Known>) {
    let threads = match target {
        OpenTarget::Processes(running) => Vec::from_iter(running.iter().filter_map(living_thread)),
        _ => Vec::new(),
    };
    let mut known = Vec::from_iter(threads.iter().flat_map(|&tid| mapped_by(tid)));
    if let OpenTarget::Command(launch) = target {
        let expected = launch
            .expected_files()
            .into_iter()
            .chain(launch.files_behind());
        known.extend(expected.map(|path| Known { path, link: None }));
    }
    (threads, known)
}

/// Each of the target's programs and libraries, once.
pub(crate) fn all(target: &OpenTarget) -> Vec<ProbedFile> {
    let mut inodes = HashSet::new();
    let files = known_files(target)
        .1
        .into_iter()
        .filter_map(|Known { path, link }| {
            let file = open_plain(link.as_ref().unwrap_or(&path)).ok()?;
            let status = file.metadata().ok()?;
            inodes.insert((status.dev(), status.ino())).then_some(())?;
            ProbedFile::new(path, file).ok()
        });
    files.collect()
}

/// The file, and a path that leads to it from our root.
pub(super) fn open(name: &str, target: &OpenTarget) -> Result<(PathBuf, File), Error> {
    let (threads, mut known) = known_files(target);
    if threads.is_empty() {
        // With no running target to look at, our own mappings locate the system's libraries.
        known.extend(mapped_by(std::process::id()));
    }

    let path = match name.contains('/') {
        true => PathBuf::from(name),
        false => find_bare(name, &known, threads.is_empty())?,
    };
    let real = path.canonicalize().unwrap_or_else(|_| path.clone());
    let mapped = known.iter().find(|it| it.path == path || it.path == real);
    let running = mapped.and_then(|it| open_plain(it.link.as_ref()?).ok());
    let inside = threads.first().and_then(|&tid| open_in_root_of(tid, &path));
    match (running, inside) {
        (Some(file), inside) => Ok((inside.map_or(path, |(path, _)| path), file)),
        (None, Some(found)) => Ok(found),
        (None, None) => match open_plain(&path) {
            Ok(file) => Ok((path, file)),
            Err(error) => Err(Error::input(format!("cannot open {name}: {error}"))),
        },
    }
}

/// Resolves a name with no slash. Unless `may_search`, a file found in our `PATH` counts only if
/// the target has it mapped, since a running process may use another of the same name.
fn find_bare(name: &str, known: &[Known], may_search: bool) -> Result<PathBuf, Error> {
    let names = || known.iter().map(|it| it.path.file_name()?.to_str());
    let is_named = |base: Option<&str>| {
        let rest = base.and_then(|base| base.strip_prefix(name));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(".so") || name.contains(".so"))
    };
    if let Some(index) = names().position(is_named) {
        return Ok(known[index].path.clone());
    }
    let folders = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&folders).chain([PathBuf::from(".")]);
    let is_fit = |path: &PathBuf| {
        let is_run = |real| known.iter().any(|it| it.path == real);
        path.is_file() && (may_search || path.canonicalize().is_ok_and(is_run))
    };
    let found = folders.map(|folder| folder.join(name)).find(is_fit);
    found.ok_or_else(|| {
        let nor = if may_search {
            ", and is not in PATH"
        } else {
            ""
        };
        let hint = suggestions(name, names().flatten());
        Error::input(format!(
            "{name} is none of the target's files{nor}: give its path{hint}"
        ))
    })
}

/// A thread of the process that is not a zombie. The main thread may be one, and has no mappings.
fn living_thread<T>(&(pid, _): &(u32, T)) -> Option<u32> {
    let mut tasks = Process::new(pid as i32).ok()?.tasks().ok()?.flatten();
    let living = tasks.find(|task| task.stat().is_ok_and(|stat| stat.state != 'Z'))?;
    Some(living.tid as u32)
}

fn mapped_by(tid: u32) -> impl Iterator<Item = Known> {
    let maps = read_maps(tid).into_iter();
    let files = maps.filter(|(code, _)| code.path.is_absolute());
    files.map(move |(code, _)| Known {
        path: without_deleted(&code.path).into(),
        link: Some(code.link(tid)),
    })
}

fn open_plain(path: &Path) -> std::io::Result<File> {
    Unopened::at(path)?.open()
}

/// The file that an absolute path leads to for a process in a container.
fn open_in_root_of(tid: u32, path: &Path) -> Option<(PathBuf, File)> {
    let inside = path.strip_prefix("/").ok()?;
    let root = root_of(tid).ok()??;
    let place = Unopened::within(root, path).ok()?;
    let outside = Path::new(&format!("/proc/{tid}/root")).join(inside);
    Some((outside, place.open().ok()?))
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_path_that_is_not_utf_8_hides_none_of_a_process_s_files() {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join(OsStr::from_bytes(b"caf\xe9"));
        // Copy in a subprocess. If we opened the file for writing, another test's child could
        // inherit the descriptor, and exec would fail with ETXTBSY.
        let copied = Command::new("cp").arg("/bin/sh").arg(&program).status();
        assert!(copied.unwrap().success());
        let mut shell = Command::new(&program);
        let shell = shell.args(["-c", "echo; read line"]).stdin(Stdio::piped());
        let mut child = shell.stdout(Stdio::piped()).spawn().unwrap();
        std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();

        let known = Vec::from_iter(mapped_by(child.id()));
        child.wait().unwrap();
        assert!(
            known
                .iter()
                .any(|it| it.path.file_name() == program.file_name())
        );
        assert!(find_bare("libc", &known, false).is_ok());
    }
}
