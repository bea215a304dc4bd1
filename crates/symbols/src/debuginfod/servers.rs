//! Parses `DEBUGINFOD_URLS`, and tracks each server's failures.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use ureq::http::Uri;

#[derive(Clone, PartialEq)]
pub(super) enum Source {
    /// Without a last slash.
    Url(String),
    Folder(PathBuf),
}

pub(super) struct Server {
    pub source: Source,
    /// Its URL for messages, without any name and password.
    pub shown: String,
    pub is_given_up: bool,
    /// How many files in a row it has failed.
    pub failures: u32,
    /// The total time spent on its requests that stalled.
    pub silence: Duration,
    pub first_failure: Option<String>,
}

/// An `ima:` tag sets the policy of the URLs after it.
pub(super) fn servers(words: &[String], warnings: &mut Vec<String>) -> Vec<Server> {
    let (mut servers, mut policy) = (Vec::<Server>::new(), "ima:ignore");
    for word in words.iter().flat_map(|it| it.split_whitespace()) {
        let is_port = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit());
        if word.strip_prefix("ima:").is_some_and(|it| !is_port(it)) {
            policy = word;
            continue;
        }
        let shown = word.rsplit_once('@').map_or(word, |(_, host)| host);
        let mut skip = |cause: &str| {
            warnings.push(format!(
                "the debuginfod server {shown} is not asked: {cause}"
            ));
        };
        match source(word) {
            None => skip("give an http://, https:// or file:/// URL"),
            Some(_) if policy != "ima:ignore" => skip(&format!(
                "it follows {policy}, and rootward cannot check IMA signatures; put ima:ignore \
                 before it in DEBUGINFOD_URLS to take its files unchecked"
            )),
            Some(source) if servers.iter().any(|it| it.source == source) => {}
            Some(source) => servers.push(Server {
                source,
                shown: shown.into(),
                is_given_up: false,
                failures: 0,
                silence: Duration::ZERO,
                first_failure: None,
            }),
        }
    }
    servers
}

fn source(word: &str) -> Option<Source> {
    let (scheme, rest) = word.split_once("://").unwrap_or(("http", word));
    match &*scheme.to_ascii_lowercase() {
        "file" => {
            let path = rest.strip_prefix("localhost").unwrap_or(rest);
            let path = PathBuf::from(OsString::from_vec(percent_decode_str(path).collect()));
            path.is_absolute().then_some(Source::Folder(path))
        }
        scheme @ ("http" | "https") => {
            let url = format!("{scheme}://{}", rest.trim_end_matches('/'));
            let parsed: Uri = url.parse().ok()?;
            let authority = parsed.authority().filter(|it| !it.host().is_empty())?;
            let has_no_port = authority.as_str().ends_with(authority.host());
            (has_no_port || authority.port_u16().is_some()).then_some(Source::Url(url))
        }
        _ => None,
    }
}
