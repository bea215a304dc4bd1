//! Downloads from debuginfod servers, by build ID, as debuginfod-client-config(7) describes.

mod cache;
mod failure;
mod request;
mod servers;
mod settings;

use std::hash::BuildHasher;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rootward_elf::{ElfFile, Identity};
use rootward_http::Proxies;
use rustc_hash::FxBuildHasher;
use tempfile::NamedTempFile;

use self::cache::Misses;
use self::failure::Failure;
use self::request::{Piece, Requester};
use self::servers::{Server, Source};
use self::settings::Settings;
use crate::locate::has_identity;
use crate::root::RootedPath;
use crate::{Download, Options};

/// How soon a request to stop is heeded.
const TICK: Duration = Duration::from_millis(50);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);
/// A server must send this much within each timeout.
const LEAST_BYTES: u64 = 100 << 10;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A server that fails this many files in a row is given up.
const FAILURE_LIMIT: u32 = 3;

pub(crate) struct Client {
    options: Options,
    /// Made on first use. The lock is held during a download, so downloads never overlap and their
    /// times add up to wall time.
    session: Mutex<Option<Session>>,
    /// (subject, text). A new warning replaces an earlier one on the same subject.
    warnings: Mutex<Vec<(String, String)>>,
}

struct Session {
    requester: Arc<Requester>,
    servers: Vec<Server>,
    misses: Misses,
    time_left: Duration,
}

/// One file that is asked for.
struct Query<'a> {
    identity: &'a Identity,
    kind: &'a str,
    /// The path of the file that is being symbolized.
    path: &'a Path,
    /// Its name in the cache.
    name: String,
    begun: Instant,
}

impl Session {
    fn time_left(&self, query: &Query<'_>) -> Duration {
        self.time_left.saturating_sub(query.begun.elapsed())
    }
}

impl Client {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            session: Mutex::default(),
            warnings: Mutex::default(),
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        Vec::from_iter(lock(&self.warnings).iter().map(|(_, text)| text.clone()))
    }

    /// The `debuginfo` or `executable` of the file at `path`, from the cache or a server.
    pub fn fetch(&self, identity: &Identity, kind: &str, path: &Path) -> Option<ElfFile> {
        if self.options.debuginfod_urls.is_empty() || !matches!(identity, Identity::Gnu(_)) {
            return None;
        }
        let name = format!("{identity}.{kind}");
        let cached = (self.folder()).and_then(|it| RootedPath::ours(it.join(&name)).open_elf());
        if let Some(elf) = cached.filter(|elf| has_identity(elf, identity) && is_whole(elf)) {
            return Some(elf);
        }
        let mut session = lock(&self.session);
        let session = session.get_or_insert_with(|| self.begin());
        let query = Query {
            identity,
            kind,
            path,
            name,
            begun: Instant::now(),
        };
        let found = self.ask_all(session, &query);
        session.time_left = session.time_left(&query);
        found
    }

    fn folder(&self) -> Option<PathBuf> {
        Some(self.options.cache_dir.as_ref()?.join("debuginfod"))
    }

    fn begin(&self) -> Session {
        let (variables, mut warnings) = (&self.options.variables, Vec::new());
        let servers = servers::servers(&self.options.debuginfod_urls, &mut warnings);
        let settings = Settings::new(variables, &mut warnings);
        for warning in warnings {
            self.warn(&warning, warning.clone());
        }
        let proxies = Proxies::new(|name| variables.get(name).map(String::as_str));
        Session {
            servers,
            misses: Misses::new(self.folder(), settings.miss_lifetime),
            requester: Arc::new(Requester::new(settings, proxies)),
            time_left: self.options.download_time_limit,
        }
    }

    /// Every server is asked before any is asked again.
    fn ask_all(&self, session: &mut Session, query: &Query<'_>) -> Option<ElfFile> {
        let mut round = Vec::from_iter(0..session.servers.len());
        round.retain(|&index| !session.servers[index].is_given_up);
        for retries_left in (0..=session.requester.settings.retries).rev() {
            let (mut failed, mut must_pause) = (Vec::new(), false);
            for index in round {
                let start = Instant::now();
                let result = self.ask(session, index, query);
                let is_late = session.time_left(query).is_zero();
                let server = &mut session.servers[index];
                match result {
                    Ok(elf) => {
                        (server.failures, server.first_failure) = (0, None);
                        return Some(elf);
                    }
                    Err(failure) if failure.is_worth_a_retry() && retries_left > 0 && !is_late => {
                        must_pause |= failure.is_overload();
                        server.first_failure.get_or_insert(failure.to_string());
                        failed.push(index);
                    }
                    Err(failure) => self.blame(server, &failure, start.elapsed(), query),
                }
            }
            if failed.is_empty() {
                break;
            }
            if must_pause {
                std::thread::sleep(RETRY_PAUSE.min(session.time_left(query)));
            }
            round = failed;
        }
        None
    }

    fn ask(&self, session: &mut Session, at: usize, query: &Query<'_>) -> Result<ElfFile, Failure> {
        let place = format!("buildid/{}/{}", query.identity, query.kind);
        let settings = &session.requester.settings;
        let url = match &session.servers[at].source {
            Source::Folder(folder) => return open(folder, &place, settings, query),
            Source::Url(url) => format!("{url}/{place}"),
        };
        // A miss is remembered by URL and headers, since other credentials may get another answer.
        let asker = FxBuildHasher.hash_one((&url, &settings.headers));
        let key = format!("{}.{asker:016x}", query.name);
        if session.misses.has(&key) {
            return Err(Failure::Missing);
        }
        let result = self.download(session, &url, query);
        if let Err(Failure::Missing) = result {
            session.misses.add(&key);
        }
        result
    }

    fn blame(&self, server: &mut Server, failure: &Failure, took: Duration, query: &Query<'_>) {
        match failure {
            Failure::Missing => {
                (server.failures, server.first_failure) = (0, None);
                return;
            }
            Failure::TooLarge | Failure::TooSlow => {
                let text = format!("skipped downloads {failure}, as for {:?}", query.path);
                return self.warn(&failure.to_string(), text);
            }
            Failure::Silent(_) => server.silence += took,
            // Not counted as a failure: an object store answers 403 for each file that it lacks.
            Failure::Status(_) if !failure.is_overload() => {}
            _ => server.failures += 1,
        }
        server.is_given_up = failure.is_final()
            || server.failures >= FAILURE_LIMIT
            || server.silence >= self.options.download_time_limit / 3;
        let (shown, mut cause) = (&server.shown, failure.to_string());
        let first = server.first_failure.get_or_insert(cause.clone());
        if *first != cause {
            cause = format!("{first}; then {cause}");
        }
        let text = match server.is_given_up {
            true => format!("gave up on the debuginfod server {shown}: {cause}"),
            false => format!("the debuginfod server {shown} failed for some files: {cause}"),
        };
        self.warn(shown, text);
    }

    fn download(
        &self,
        session: &Session,
        url: &str,
        query: &Query<'_>,
    ) -> Result<ElfFile, Failure> {
        self.may_go_on(session, query)?;
        let mut progress = Download {
            path: query.path,
            received: 0,
            total: None,
            finished: false,
        };
        self.report(&progress);
        let file = self.receive(session, url, query, &mut progress);
        progress.finished = true;
        self.report(&progress);

        let (file, draft) = file?.into_parts();
        let elf = checked(file, query)?;
        if let Some(folder) = self.folder() {
            cache::keep(draft, &folder.join(&query.name));
        }
        Ok(elf)
    }

    fn receive(
        &self,
        session: &Session,
        url: &str,
        query: &Query<'_>,
        progress: &mut Download<'_>,
    ) -> Result<NamedTempFile, Failure> {
        let (settings, timeout) = (&session.requester.settings, self.timeout(session));
        // The request's timeout is longer than ours, so that the error names our limit and not it.
        let limit = session.time_left(query).saturating_add(TICK * 20);
        let pieces = session.requester.start(url, limit)?;
        let mut file = self.draft()?;
        let begun = Instant::now();
        let (mut lively_at, mut lively_bytes) = (begun, 0);
        loop {
            match pieces.recv_timeout(TICK) {
                Ok(Piece::Length(total)) => progress.total = total,
                Ok(Piece::Bytes(bytes)) => {
                    file.write_all(&bytes)?;
                    progress.received += bytes.len() as u64;
                    self.report(progress);
                }
                Ok(Piece::End(result)) => return result.map(|()| file),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Failure::Stopped),
            }
            if progress.received >= lively_bytes + LEAST_BYTES {
                (lively_at, lively_bytes) = (Instant::now(), progress.received);
            }
            self.may_go_on(session, query)?;
            if progress.received.max(progress.total.unwrap_or(0)) > settings.max_size {
                return Err(Failure::TooLarge);
            } else if begun.elapsed() > settings.max_time {
                return Err(Failure::TooSlow);
            } else if lively_at.elapsed() > timeout {
                return Err(Failure::Silent(timeout));
            }
        }
    }

    /// How long a server may stall. While other servers remain, the default is at most a third of
    /// the time limit, to leave time for them.
    fn timeout(&self, session: &Session) -> Duration {
        let default = match session.servers.iter().filter(|it| !it.is_given_up).count() {
            1 => DEFAULT_TIMEOUT,
            _ => DEFAULT_TIMEOUT.min(self.options.download_time_limit / 3),
        };
        session.requester.settings.timeout.unwrap_or(default)
    }

    fn may_go_on(&self, session: &Session, query: &Query<'_>) -> Result<(), Failure> {
        if self.options.stop_downloads.load(Relaxed) {
            Err(Failure::Stopped)
        } else if session.time_left(query).is_zero() {
            Err(Failure::OutOfTime)
        } else {
            Ok(())
        }
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let Some(folder) = self.folder() else {
            return NamedTempFile::new();
        };
        cache::draft(&folder).or_else(|error| {
            let text = format!("cannot keep downloads in {folder:?}: {}", error.kind());
            self.warn("cache", text);
            NamedTempFile::new()
        })
    }

    fn report(&self, download: &Download<'_>) {
        if let Some(progress) = &self.options.progress {
            progress(download);
        }
    }

    fn warn(&self, subject: &str, text: String) {
        let mut warnings = lock(&self.warnings);
        match warnings.iter_mut().find(|(known, _)| known == subject) {
            Some((_, old)) => *old = text,
            None => warnings.push((subject.into(), text)),
        }
    }
}

/// Opens a file of a `file://` server in place, without copying it to the cache.
fn open(
    folder: &Path,
    place: &str,
    settings: &Settings,
    query: &Query<'_>,
) -> Result<ElfFile, Failure> {
    let file = match RootedPath::ours(folder.join(place)).open() {
        Err(error) if error.kind() == ErrorKind::NotFound && folder.is_dir() => {
            return Err(Failure::Missing);
        }
        file => file?,
    };
    if file.metadata()?.len() > settings.max_size {
        return Err(Failure::TooLarge);
    }
    checked(file, query)
}

fn checked(file: std::fs::File, query: &Query<'_>) -> Result<ElfFile, Failure> {
    let elf = ElfFile::parse(file).ok();
    (elf.filter(|elf| has_identity(elf, query.identity))).ok_or(Failure::WrongFile)
}

/// Section headers come last, so a truncated file has none.
fn is_whole(elf: &ElfFile) -> bool {
    !elf.sections().is_empty()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
