//! One output: refused early if it cannot be written, and never left half written.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use rootward::User;
use rustix::fs::{Access, AtFlags, CWD, Gid, OFlags, Uid, access, accessat};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use tempfile::NamedTempFile;

/// Fallback directories for an output that cannot be written. The last two are usually tmpfs, and
/// so may have room when the disk is full.
const REFUGES: [&str; 4] = ["/tmp", "/var/tmp", "/dev/shm", "/run"];

/// A place that was found to be writable.
pub struct Destination {
    /// As the user gave it.
    pub path: PathBuf,
    sink: Sink,
    owner: Option<User>,
}

/// The error for an output that was saved in a fallback directory instead.
#[derive(Debug)]
pub struct Rescued(String);

impl std::fmt::Display for Rescued {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

enum Sink {
    /// A pipe, a device or a standard stream, open since the start.
    Stream(File),
    /// A path with its symbolic links resolved. Links that appear later, which the target could
    /// create, are not followed.
    File(PathBuf),
}

impl Destination {
    pub fn new(path: &Path, owner: Option<&User>) -> anyhow::Result<Self> {
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            bail!(
                "cannot write {}: it is a directory; name a file",
                path.display()
            );
        }
        let checked = Sink::new(path, owner).and_then(|sink| {
            if let Sink::File(file) = &sink {
                // Write one byte, to detect a full disk now.
                Place::open(file)?.draft(owner)?.as_file().write_all(&[0])?;
            }
            Ok(sink)
        });
        Ok(Self {
            sink: checked.map_err(|error| failure(path, &error))?,
            path: path.to_owned(),
            owner: owner.cloned(),
        })
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.sink, Sink::Stream(_))
    }

    /// Refuses two destinations that would overwrite each other.
    pub fn check_apart_from(&self, other: &Self) -> anyhow::Result<()> {
        match (&self.sink, &other.sink) {
            (Sink::File(ours), Sink::File(theirs)) if ours == theirs => bail!(
                "cannot write {}: two outputs would go there; give each a file of its own",
                self.path.display()
            ),
            _ => Ok(()),
        }
    }

    /// Writes the output, replacing an older file only once the new one is complete. If that fails,
    /// it tries the fallback directories, and the error is then a [`Rescued`].
    pub fn write(&self, fill: impl Fn(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        let written = match &self.sink {
            Sink::Stream(stream) => fill(&mut &*stream),
            Sink::File(file) => {
                Place::open(file).and_then(|place| place.replace(self.owner.as_ref(), &fill))
            }
        };
        let error = match written {
            // A broken pipe, as from `head`, is no error.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => error,
            _ => return Ok(()),
        };
        // The format's writer refused the profile as too large, so another place would not help.
        let is_refusal = error.kind() == io::ErrorKind::FileTooLarge && error.get_ref().is_some();
        let named = self
            .path
            .file_name()
            .filter(|_| self.path.extension().is_some());
        let name = named.unwrap_or("output.txt".as_ref());
        let Some(rescued) = (!is_refusal).then(|| self.rescue(name, fill)).flatten() else {
            return Err(failure(&self.path, &error));
        };
        let (path, mishap, rescued) = (self.path.display(), mishap(&error), rescued.display());
        bail!(Rescued(format!(
            "cannot write {path}: {mishap}; it is in {rescued} instead"
        )))
    }

    /// Writes to the first fallback directory that works, since a recording cannot be repeated.
    pub fn rescue(
        &self,
        name: &OsStr,
        fill: impl Fn(&mut dyn Write) -> io::Result<()>,
    ) -> Option<PathBuf> {
        let suffix = [OsStr::new("-"), name].join(OsStr::new(""));
        let write_in = |folder: PathBuf| {
            let mut named = tempfile::Builder::new();
            let mut copy = named
                .prefix("rootward-")
                .suffix(&suffix)
                .tempfile_in(folder)
                .ok()?;
            give(copy.as_file(), self.owner.as_ref().map(ids));
            fill(copy.as_file_mut()).ok()?;
            Some(copy.keep().ok()?.1)
        };
        let own = [
            Some(env::temp_dir()),
            env::current_dir().ok(),
            env::home_dir(),
        ];
        let mut folders = own.into_iter().flatten().chain(REFUGES.map(PathBuf::from));
        folders.find_map(write_in)
    }
}

impl Sink {
    fn new(path: &Path, user: Option<&User>) -> io::Result<Self> {
        let stream = |path| Ok(Self::Stream(File::options().append(true).open(path)?));
        if is_standard_output(path) {
            let copy = io::stdout().as_fd().try_clone_to_owned()?;
            return Ok(Self::Stream(copy.into()));
        }
        if path == "/dev/stderr" || path.starts_with("/dev/fd") {
            return stream(path);
        }
        let (real, exists) = resolve(path)?;
        if let Some(user) = user
            && real != without_dots(path)?
        {
            check_link(if exists { &real } else { folder_of(&real) }, user)?;
        }
        if exists {
            accessat(CWD, &real, Access::WRITE_OK, AtFlags::EACCESS)?;
        }
        match exists && !real.is_file() {
            true => stream(&real),
            false => Ok(Self::File(real)),
        }
    }
}

pub fn is_standard_output(path: &Path) -> bool {
    path == "-" || path == "/dev/stdout"
}

/// Resolves a path, even through a dangling link, and says whether the result exists.
fn resolve(path: &Path) -> io::Result<(PathBuf, bool)> {
    // Let the kernel follow the links first, so that it refuses loops and applies
    // `fs.protected_symlinks`.
    if fs::exists(path)? {
        return Ok((path.canonicalize()?, true));
    }
    let path = std::path::absolute(path)?;
    let folder = folder_of(&path).canonicalize()?;
    match fs::read_link(&path) {
        Ok(next) => resolve(&folder.join(next)),
        Err(_) => Ok((folder.join(path.file_name().unwrap_or_default()), false)),
    }
}

/// Where a path would lead if it had no links.
fn without_dots(path: &Path) -> io::Result<PathBuf> {
    let mut plain = PathBuf::new();
    for part in &std::path::absolute(path)? {
        if part == ".." {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    Ok(plain)
}

/// Anyone may have planted a link, so root follows it only to where the invoking user may write.
fn check_link(target: &Path, user: &User) -> io::Result<()> {
    // `access` checks the real IDs: see access_override_creds() in the kernel. They are changed
    // only in a temporary thread, so the rest of the process keeps its own.
    let as_user = || {
        set_thread_groups(&Vec::from_iter(
            user.groups().iter().copied().map(Gid::from_raw),
        ))?;
        set_thread_res_gid(Gid::from_raw(user.gid()), None, None)?;
        set_thread_res_uid(Uid::from_raw(user.uid()), None, None)?;
        access(target, Access::WRITE_OK)
    };
    match std::thread::scope(|scope| scope.spawn(as_user).join()) {
        Ok(Ok(())) => Ok(()),
        _ => Err(io::Error::other(format!(
            "a link leads from it to {}, which user {} may not write",
            target.display(),
            user.uid()
        ))),
    }
}

/// A file's name in a directory that is held open, and so cannot be swapped.
struct Place {
    _folder: File,
    path: PathBuf,
}

impl Place {
    fn open(file: &Path) -> io::Result<Self> {
        let folder = open_with(OFlags::PATH | OFlags::DIRECTORY)
            .read(true)
            .open(folder_of(file))?;
        let held = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
        if fs::read_link(&held)? != folder_of(file) {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(Self {
            _folder: folder,
            path: held.join(file.file_name().unwrap_or_default()),
        })
    }

    fn replace(
        &self,
        user: Option<&User>,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut draft = self.draft(user)?;
        fill(draft.as_file_mut())?;
        match draft.persist(&self.path) {
            // A file that is mounted into a container cannot be renamed over.
            Err(failure) if failure.error.kind() == io::ErrorKind::ResourceBusy => {
                let mut options = open_with(OFlags::NOFOLLOW);
                let mut mounted = options.write(true).truncate(true).open(&self.path)?;
                io::copy(&mut failure.file.reopen()?, &mut mounted).map(drop)
            }
            result => result.map(drop).map_err(|failure| failure.error),
        }
    }

    /// Creates the temporary file, with the mode and owner of any file that it replaces. Under
    /// sudo, a file that is new or was root's goes to the invoking user.
    fn draft(&self, user: Option<&User>) -> io::Result<NamedTempFile> {
        let older = fs::symlink_metadata(&self.path).ok();
        let older = older.filter(fs::Metadata::is_file);
        let mode = older.as_ref().map_or(0o666, |older| older.mode() & 0o666);
        let draft = tempfile::Builder::new()
            .prefix(".rootward-")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder_of(&self.path))
            .map_err(|error| io::Error::from(error.kind()))?;
        let owner = match (older, user) {
            (Some(older), user) if older.uid() != 0 || user.is_none() => {
                // Set the mode again, since the umask was applied at creation.
                let _ = draft
                    .as_file()
                    .set_permissions(Permissions::from_mode(mode));
                Some((older.uid(), older.gid()))
            }
            (_, user) => user.map(ids),
        };
        give(draft.as_file(), owner);
        Ok(draft)
    }
}

fn open_with(flags: OFlags) -> fs::OpenOptions {
    File::options().custom_flags(flags.bits() as i32).clone()
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn ids(user: &User) -> (u32, u32) {
    (user.uid(), user.gid())
}

fn give(file: &File, owner: Option<(u32, u32)>) {
    let (uid, gid) = owner.unzip();
    // Ignore errors: only root may change owners, and some file systems have none.
    let _ = fchown(file, uid, gid);
}

/// Describes a write error at a destination that passed its first check.
fn mishap(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => "its directory has gone".into(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "its disk is full".into(),
        _ => error.to_string(),
    }
}

fn failure(path: &Path, error: &io::Error) -> anyhow::Error {
    let path = path.display();
    match error.kind() {
        io::ErrorKind::NotFound if !Path::new("/proc/self").exists() => {
            anyhow!("cannot write {path}: /proc is missing: mount it (`mount -t proc proc /proc`)")
        }
        io::ErrorKind::NotFound => anyhow!("cannot write {path}: its directory does not exist"),
        _ => anyhow!("cannot write {path}: {error}; choose another place"),
    }
}
