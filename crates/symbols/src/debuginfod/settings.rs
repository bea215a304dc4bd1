//! The variables and the control file of debuginfod-client-config(7).

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ureq::http::{HeaderName, HeaderValue};

use crate::root::{FILE_LIMIT, RootedPath};

const DEFAULT_RETRIES: u64 = 2;
const DEFAULT_MISS_SECONDS: u64 = 600;
const TEXT_LIMIT: u64 = 64 << 10;

pub(super) struct Settings {
    pub retries: u64,
    /// `DEBUGINFOD_TIMEOUT`, if it is set.
    pub timeout: Option<Duration>,
    pub max_time: Duration,
    pub max_size: u64,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub miss_lifetime: Duration,
}

impl Settings {
    /// A variable that cannot be parsed gets its default, and adds a warning.
    pub fn new(variables: &HashMap<String, String>, warnings: &mut Vec<String>) -> Self {
        let get =
            |name: &str| (variables.get(name).map(|it| it.trim())).filter(|it| !it.is_empty());
        let mut number = |name: &str, unit: &str| {
            let parsed = get(name)?.parse::<i64>().ok();
            if parsed.is_none() {
                warnings.push(format!("{name} is ignored: give a whole number of {unit}"));
            }
            parsed.map(|number| number.max(0).unsigned_abs())
        };
        let seconds = |number| match number {
            0 => Duration::MAX,
            _ => Duration::from_secs(number),
        };
        let elfutils_cache = get("DEBUGINFOD_CACHE_PATH").map(PathBuf::from).or_else(|| {
            let under = |name, folder| Some(Path::new(get(name)?).join(folder));
            (under("HOME", ".debuginfod_client_cache").filter(|it| it.exists()))
                .or_else(|| under("XDG_CACHE_HOME", "debuginfod_client"))
                .or_else(|| under("HOME", ".cache/debuginfod_client"))
        });
        let miss_seconds = elfutils_cache
            .and_then(|folder| text(&folder.join("cache_miss_s")).ok()?.trim().parse().ok());
        Self {
            retries: number("DEBUGINFOD_RETRY_LIMIT", "tries").unwrap_or(DEFAULT_RETRIES),
            timeout: number("DEBUGINFOD_TIMEOUT", "seconds").map(seconds),
            max_time: seconds(number("DEBUGINFOD_MAXTIME", "seconds").unwrap_or(0)),
            max_size: number("DEBUGINFOD_MAXSIZE", "bytes")
                .filter(|size| (1..FILE_LIMIT).contains(size))
                .unwrap_or(FILE_LIMIT),
            headers: get("DEBUGINFOD_HEADERS_FILE")
                .map_or(Vec::new(), |path| headers(path, warnings)),
            miss_lifetime: Duration::from_secs(miss_seconds.unwrap_or(DEFAULT_MISS_SECONDS)),
        }
    }
}

/// Reads a file of HTTP headers. Warnings never quote a line, since it may hold a secret.
fn headers(path: &str, warnings: &mut Vec<String>) -> Vec<(HeaderName, HeaderValue)> {
    let text = text(Path::new(path)).unwrap_or_else(|error| {
        warnings.push(format!(
            "DEBUGINFOD_HEADERS_FILE: cannot read {path:?}: {error}"
        ));
        String::new()
    });
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
    let lines = lines.filter(|(_, line)| !line.trim().is_empty());
    Vec::from_iter(lines.filter_map(|(number, line)| {
        let header = (line.split_once(':'))
            .and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()));
        if header.is_none() {
            warnings.push(format!(
                "DEBUGINFOD_HEADERS_FILE: line {number} is ignored: write NAME: VALUE"
            ));
        }
        header
    }))
}

fn text(path: &Path) -> io::Result<String> {
    let file = RootedPath::ours(path).open()?;
    if file.metadata()?.len() > TEXT_LIMIT {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    io::read_to_string(file.take(TEXT_LIMIT))
}
