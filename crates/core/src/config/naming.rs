//! Where names are looked for.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rootward_symbols::{Options, SymbolLoader};
use rootward_unwind::TableCache;

use crate::config::default_cache_dir;

/// Where names are looked for, beyond the files themselves and `/usr/lib/debug`.
#[derive(Clone)]
pub struct Naming(Options);

/// How far a download from a debuginfod server has come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Download<'a> {
    /// The file that needs names.
    pub path: &'a Path,
    /// The bytes received so far.
    pub received: u64,
    /// The bytes in all, if the server said.
    pub total: Option<u64>,
    /// Whether this is the last report of this download, which may have failed.
    pub finished: bool,
}

impl Naming {
    /// Looks in the usual places, and asks no server.
    pub fn new() -> Self {
        Self(Options {
            cache_dir: default_cache_dir(),
            ..Options::default()
        })
    }

    /// Also looks in this directory of debug files or programs, in any layout.
    pub fn debug_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.0.debug_dirs.push(directory.into());
        self
    }

    /// Also asks this debuginfod server. It needs the `debuginfod` feature.
    ///
    /// `url` may be any word of `DEBUGINFOD_URLS`. The other `DEBUGINFOD_*` variables, and those
    /// that name proxies, are read from the environment.
    pub fn debuginfod(mut self, url: impl Into<String>) -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        self.0.variables = variables.collect();
        self.0.debuginfod_urls.push(url.into());
        self
    }

    /// Keeps downloads under this directory, or nowhere. The default is that of
    /// [`Recorder::cache_dir`](../rootward/struct.Recorder.html#method.cache_dir).
    pub fn cache_dir(mut self, directory: Option<PathBuf>) -> Self {
        self.0.cache_dir = directory;
        self
    }

    /// Allows all downloads together this long. The default is 90 seconds.
    pub fn download_time_limit(mut self, limit: Duration) -> Self {
        self.0.download_time_limit = limit;
        self
    }

    /// Gives up downloading, at once and for good, when this flag is set.
    pub fn stop_downloads_when(mut self, flag: Arc<AtomicBool>) -> Self {
        self.0.stop_downloads = flag;
        self
    }

    /// Calls `report` as downloads advance, on another thread.
    pub fn on_download(mut self, report: impl Fn(&Download<'_>) + Send + Sync + 'static) -> Self {
        self.0.progress = Some(Arc::new(move |download| {
            report(&Download {
                path: download.path,
                received: download.received,
                total: download.total,
                finished: download.finished,
            });
        }));
        self
    }

    #[doc(hidden)]
    pub fn loader(&self) -> SymbolLoader {
        let mut options = self.0.clone();
        // As with the table cache, root uses only a directory in which nobody else can plant files.
        if !options.debuginfod_urls.is_empty() && rustix::process::geteuid().is_root() {
            let is_private = |path: &PathBuf| TableCache::new(Some(path.clone())).is_on_disk();
            options.cache_dir = options.cache_dir.filter(is_private);
        }
        SymbolLoader::new(options)
    }

    /// Whether it has debug directories or servers, which the recording may not have searched.
    pub(crate) fn looks_further(&self) -> bool {
        !self.0.debug_dirs.is_empty() || !self.0.debuginfod_urls.is_empty()
    }
}

impl Default for Naming {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Naming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Naming")
            .field("debug_dirs", &self.0.debug_dirs)
            .finish_non_exhaustive()
    }
}
