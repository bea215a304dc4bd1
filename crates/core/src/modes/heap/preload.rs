//! Puts the library that samples inside a command where the command can load it.

use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rootward_elf::{ElfAddress, ElfFile};
use rootward_kernel::{HEAP_LIBRARIES, UserSite};
use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::modes::probe::ProbedFile;
use crate::runtimes::Symbols;

/// The file outlives the recording, since a process that does may start others. So it lies where
/// only root can replace it, and any user can read it.
const FOLDER: &str = "/var/cache/rootward-heap";
const DT_LOOS: u64 = 0x6000_000d;

/// The library's file, and the instruction in it that reports events. `allocators` are the
/// command's files that define `malloc`.
pub(super) fn install(
    allocators: &[&ProbedFile],
    interval: u64,
) -> io::Result<(ProbedFile, UserSite)> {
    let exports = |file: &ProbedFile, name| Symbols::read(&file.elf).exports(name);
    let with_new = allocators.iter().any(|it| exports(it, "_Znwm"));
    let needs_libdl =
        (allocators.iter()).any(|it| exports(it, "__libc_start_main") && !exports(it, "dlsym"));
    let mut bytes = HEAP_LIBRARIES[usize::from(with_new)].to_vec();
    let elf = ElfFile::parse(bytes.clone()).map_err(io::Error::other)?;
    let offset = |name| {
        let address = Symbols::read(&elf)
            .address(name)
            .map_err(io::Error::other)?;
        let offset = elf.offset_of(ElfAddress(address));
        io::Result::Ok(offset.ok_or(io::ErrorKind::InvalidData)?.0)
    };
    bytes[offset("rootward_heap_interval")? as usize..][..8]
        .copy_from_slice(&interval.to_ne_bytes());
    // A small image may lack libdl, and the command would then not start. Its DT_NEEDED comes
    // first, and the loader ignores the tag that replaces it.
    if let Some(dynamic) = elf.section(".dynamic").filter(|_| !needs_libdl) {
        bytes[dynamic.offset.0 as usize..][..8].copy_from_slice(&DT_LOOS.to_ne_bytes());
    }
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    let path = folder()?.join(format!("rootward-heap-{:016x}.so", hasher.finish()));
    if fs::read(&path).ok().as_ref() != Some(&bytes) {
        let mut new = tempfile::NamedTempFile::new_in(FOLDER)?;
        new.write_all(&bytes)?;
        new.as_file()
            .set_permissions(Permissions::from_mode(0o644))?;
        // Another recording may just have made it, and be probing that very file.
        if let Err(taken) = new.persist_noclobber(&path)
            && fs::read(&path)? != bytes
        {
            taken.file.persist(&path)?;
        }
    }
    let file = ProbedFile::new(path.clone(), File::open(path)?).map_err(io::Error::other)?;
    let site = UserSite {
        offset: offset("rootward_heap_probe")?,
        semaphore: 0,
    };
    Ok((file, site))
}

/// Whether a module of a profile is the library.
pub(super) fn is_library(path: &str) -> bool {
    let name = Path::new(path).file_name().unwrap_or_default();
    name.to_string_lossy().starts_with("rootward-heap-")
}

fn folder() -> io::Result<PathBuf> {
    if fs::create_dir_all(FOLDER).is_ok() && fs::symlink_metadata(FOLDER)?.is_dir() {
        fs::set_permissions(FOLDER, Permissions::from_mode(0o755))?;
    }
    let refuse = |why| Err(io::Error::other(format!("{FOLDER} {why}")));
    for folder in Path::new(FOLDER).ancestors() {
        let Ok(status) = fs::metadata(folder) else {
            return refuse("cannot be made");
        };
        if status.uid() != 0 || status.mode() & 0o022 != 0 && status.mode() & 0o1000 == 0 {
            return refuse("can be changed by others than root");
        }
    }
    match statvfs(FOLDER)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        true => refuse("is mounted noexec"),
        false => Ok(FOLDER.into()),
    }
}
