//! The entry point, and its options.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::locate::Finder;
use crate::{FileNames, Subject};

/// Where to look for names, beyond the files themselves and `/usr/lib/debug`.
#[derive(Clone)]
pub struct Options {
    /// Directories that hold debug files or programs, in any layout.
    pub debug_dirs: Vec<PathBuf>,
    /// Servers to ask for what is not found here. They need the `debuginfod` feature.
    pub debuginfod_urls: Vec<String>,
    /// The environment, for the variables of debuginfod-client-config(7) and of proxies.
    pub variables: HashMap<String, String>,
    /// Downloads are kept in `debuginfod/` under this directory. Without it, they are not kept.
    pub cache_dir: Option<PathBuf>,
    /// The most time that all downloads together may take, in one [`SymbolLoader`].
    pub download_time_limit: Duration,
    /// Once this is set, downloads are given up.
    pub stop_downloads: Arc<AtomicBool>,
    /// Called as downloads advance, on the thread that called [`SymbolLoader::load`].
    pub progress: Option<Progress>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            debug_dirs: Vec::new(),
            debuginfod_urls: Vec::new(),
            variables: HashMap::new(),
            cache_dir: None,
            download_time_limit: Duration::from_secs(90),
            stop_downloads: Arc::default(),
            progress: None,
        }
    }
}

/// A callback that follows downloads.
pub type Progress = Arc<dyn Fn(&Download<'_>) + Send + Sync>;

/// How far a download has come.
#[derive(Clone, Copy, Debug)]
pub struct Download<'a> {
    /// The path of the file that is being symbolized.
    pub path: &'a std::path::Path,
    /// The bytes received so far.
    pub received: u64,
    /// The bytes in all, if the server said.
    pub total: Option<u64>,
    /// Whether this is the last call for this download, which may have failed.
    pub finished: bool,
}

/// Finds the files that hold names. Threads may share it.
pub struct SymbolLoader {
    finder: Finder,
}

impl SymbolLoader {
    /// Reads nothing yet.
    pub fn new(options: Options) -> Self {
        Self {
            finder: Finder::new(options),
        }
    }

    /// Finds and opens every source of names for one file. It may wait for a download.
    pub fn load(&self, subject: &Subject) -> FileNames {
        FileNames::new(subject, self.finder.locate(subject))
    }

    /// Warnings so far that are not about a single file, such as a server that is down.
    pub fn warnings(&self) -> Vec<String> {
        self.finder.warnings()
    }
}
