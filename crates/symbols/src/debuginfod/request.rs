//! Downloads one URL on a thread of its own, and sends the pieces through a channel.

use std::io::Read;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rootward_http::Proxies;
use rustc_hash::FxHashMap;
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::failure::Failure;
use super::lock;
use super::settings::Settings;
use crate::root::FILE_LIMIT;

/// Unless `DEBUGINFOD_TIMEOUT` is set.
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const REDIRECT_LIMIT: usize = 10;

pub(super) enum Piece {
    Length(Option<u64>),
    Bytes(Vec<u8>),
    End(Result<(), Failure>),
}

pub(super) struct Requester {
    pub settings: Settings,
    proxies: Proxies,
    /// By origin.
    clients: Mutex<FxHashMap<String, Agent>>,
}

impl Requester {
    pub fn new(settings: Settings, proxies: Proxies) -> Self {
        Self {
            settings,
            proxies,
            clients: Mutex::default(),
        }
    }

    /// Starts the download. Its thread ends when the receiver is dropped, or at the
    /// latest after `limit`.
    pub fn start(self: &Arc<Self>, url: &str, limit: Duration) -> Result<Receiver<Piece>, Failure> {
        let url = url.parse().map_err(|_| Failure::Missing)?;
        let (requester, (sender, pieces)) = (self.clone(), mpsc::sync_channel(4));
        std::thread::Builder::new().spawn(move || {
            let _ = sender.send(Piece::End(requester.run(&url, limit, &sender)));
        })?;
        Ok(pieces)
    }

    fn run(&self, url: &Uri, limit: Duration, pieces: &SyncSender<Piece>) -> Result<(), Failure> {
        let send = |piece| pieces.send(piece).map_err(|_| Failure::Stopped);
        let response = self.follow(url, limit)?;
        let stated = || header(&response, "x-debuginfod-size")?.parse().ok();
        send(Piece::Length(
            response.body().content_length().or_else(stated),
        ))?;
        let mut body = response.into_body().into_reader();
        let mut buffer = vec![0; 1 << 17];
        while let size @ 1.. = body.read(&mut buffer)? {
            send(Piece::Bytes(buffer[..size].to_vec()))?;
        }
        Ok(())
    }

    fn follow(&self, first: &Uri, limit: Duration) -> Result<Response<Body>, Failure> {
        let mut url = first.clone();
        for _ in 0..=REDIRECT_LIMIT {
            let mut request = self.client(&url)?.get(&url);
            // The user's headers may hold credentials, so they do not follow a redirect
            // to another origin.
            if origin(&url) == origin(first) {
                for (name, value) in &self.settings.headers {
                    request = request.header(name, value);
                }
            }
            if self.settings.max_size < FILE_LIMIT {
                request = request.header("X-DEBUGINFOD-MAXSIZE", self.settings.max_size);
            }
            let response = request.config().timeout_global(Some(limit)).build().call();
            let response = response.map_err(|error| match self.proxies.variable_for(&url) {
                Some(variable) => Failure::Proxied(error, variable),
                None => error.into(),
            })?;
            match response.status().as_u16() {
                200..=299 => return Ok(response),
                301..=303 | 307 | 308 => {
                    let next = header(&response, "location").and_then(|it| resolve(&url, it));
                    url = next.ok_or(Failure::Redirects)?;
                }
                // Some servers have only debug files, and answer 501 for a program.
                404 | 410 | 501 => return Err(Failure::Missing),
                // elfutils' server answers 406 for a file over X-DEBUGINFOD-MAXSIZE.
                406 | 413 => return Err(Failure::TooLarge),
                status => return Err(Failure::Status(status)),
            }
        }
        Err(Failure::Redirects)
    }

    fn client(&self, url: &Uri) -> Result<Agent, Failure> {
        let mut clients = lock(&self.clients);
        if let Some(client) = clients.get(&origin(url)) {
            return Ok(client.clone());
        }
        #[expect(deprecated, reason = "ring builds in a fraction of the time of aws-lc")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let connect_limit = self.settings.timeout.is_none().then_some(CONNECT_LIMIT);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("rootward/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .timeout_resolve(connect_limit)
            .timeout_connect(connect_limit);
        let client = self.proxies.client(url, config)?;
        clients.insert(origin(url), client.clone());
        Ok(client)
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn authority(url: &Uri) -> &str {
    url.authority().map_or("", |it| it.as_str())
}

fn origin(url: &Uri) -> String {
    let host = authority(url).rsplit('@').next().unwrap_or_default();
    format!("{}://{host}", url.scheme_str().unwrap_or_default())
}

/// Where a `Location` leads from `base`, if that is HTTP or HTTPS.
fn resolve(base: &Uri, location: &str) -> Option<Uri> {
    let (scheme, authority) = (base.scheme_str()?, authority(base));
    let location = location.split('#').next()?;
    let url = if location.starts_with("//") {
        format!("{scheme}:{location}")
    } else if location.split(['/', '?']).next()?.ends_with(':') {
        location.into()
    } else {
        let folder = match location.starts_with('/') {
            true => "",
            false => base.path().rsplit_once('/')?.0,
        };
        let mut steps = Vec::from_iter(folder.split('/').skip(1));
        let mut rest = location.trim_start_matches('/');
        while let Some((step @ ("." | ".."), after)) = rest.split_once('/') {
            steps.truncate(steps.len().saturating_sub(usize::from(step == "..")));
            rest = after;
        }
        steps.push(rest);
        format!("{scheme}://{authority}/{}", steps.join("/"))
    };
    (url.parse().ok()).filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_may_be_relative_but_never_a_file() {
        let base = "https://a.invalid/x/y/z".parse().unwrap();
        for (location, expected) in [
            ("http://b.invalid/f?q#r", "http://b.invalid/f?q"),
            ("//b.invalid/f", "https://b.invalid/f"),
            ("/f?u=http://c", "https://a.invalid/f?u=http://c"),
            ("f", "https://a.invalid/x/y/f"),
            ("./../f", "https://a.invalid/x/f"),
        ] {
            assert_eq!(resolve(&base, location).unwrap().to_string(), expected);
        }
        assert_eq!(resolve(&base, "file://localhost/f"), None);
    }
}
