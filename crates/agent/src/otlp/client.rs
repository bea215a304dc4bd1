//! Sends a request.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use flate2::read::GzDecoder;
use rootward_http::Proxies;
use ureq::SendBody;
use ureq::http::{HeaderName, HeaderValue, Uri};

use super::answer::{Answer, Delay, judge, judge_each};
use super::endpoint::{endpoint, is_loopback};
use super::tls::tls;
use super::variables::{Variable, Variables};

const DEFAULT_TIMEOUT_MS: u32 = 10_000;
/// How many times the timeout may double.
const DOUBLINGS: u32 = 3;
const ANSWER_LIMIT: u64 = 4 << 20;
/// Shorter words, such as `Bearer`, are not redacted: that would only garble the
/// receiver's messages.
const SHORTEST_SECRET: usize = 8;
const GRPC_PORT: u16 = 4317;

pub(crate) struct Client {
    agent: ureq::Agent,
    url: Uri,
    headers: Vec<(HeaderName, HeaderValue)>,
    secrets: Vec<String>,
    compresses: bool,
    proxy_variable: Option<&'static str>,
    timeout: Option<Duration>,
    /// How many requests timed out after being sent in full. Each doubles the timeout.
    lapses: u32,
}

impl Client {
    pub(crate) fn new(url: Option<&str>, variables: &Variables) -> anyhow::Result<Self> {
        let url = endpoint(url, variables)?;
        if let Some(Variable { name, value }) = variables.exporter("PROTOCOL") {
            let is_ours = value.eq_ignore_ascii_case("http/protobuf");
            ensure!(
                is_ours,
                "{name} is {value}, but only http/protobuf is spoken: set it to that"
            );
        }
        let compresses = match variables.exporter("COMPRESSION") {
            Some(it) if it.value.eq_ignore_ascii_case("none") => false,
            Some(it) if !it.value.eq_ignore_ascii_case("gzip") => {
                bail!("{} must be gzip or none", it.name)
            }
            _ => true,
        };
        let timeout_ms = variables
            .exporter("TIMEOUT")
            .map_or(Ok(DEFAULT_TIMEOUT_MS), |it| {
                it.value
                    .parse()
                    .with_context(|| format!("{} must be a number of milliseconds", it.name))
            })?;
        let config = ureq::Agent::config_builder()
            .tls_config(tls(variables)?)
            .user_agent(concat!("rootward/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false);
        let value = |name: &str| variables.get(name).map(|it| it.value);
        let proxies = match is_loopback(&url) {
            true => Proxies::default(),
            false => Proxies::new(value).with_capitals(value("HTTP_PROXY")),
        };
        let headers = variables
            .exporter("HEADERS")
            .map_or(Ok(Vec::new()), headers)?;
        Ok(Self {
            agent: proxies.client(&url, config)?,
            proxy_variable: proxies.variable_for(&url),
            timeout: (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms.into())),
            lapses: 0,
            secrets: secrets(&url, &headers),
            headers,
            url,
            compresses,
        })
    }

    /// The URL for logs: without credentials or query, and with the name of any proxy variable.
    pub(crate) fn shown_url(&self) -> String {
        let authority = self.url.authority().map_or("", |it| it.as_str());
        let host = authority.rsplit('@').next().unwrap_or_default();
        let proxy = (self.proxy_variable).map(|name| format!(" by way of the proxy in {name}"));
        format!(
            "{}://{host}{}{}",
            self.url.scheme_str().unwrap_or_default(),
            self.url.path(),
            proxy.unwrap_or_default()
        )
    }

    /// `profiles` is how many the request holds.
    pub(crate) fn send(&mut self, gzipped: &[u8], profiles: usize) -> Answer {
        let timeout = self.timeout.map(|it| it * (1 << self.lapses));
        let request = self.agent.post(&self.url).config().timeout_global(timeout);
        let mut request = request.build().content_type("application/x-protobuf");
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let (mut plain, mut body) = (Vec::new(), gzipped);
        if self.compresses {
            request = request.header("Content-Encoding", "gzip");
        } else if GzDecoder::new(gzipped).read_to_end(&mut plain).is_ok() {
            body = &plain;
        } else {
            return Answer::Refused("its file in the spool is damaged".into());
        }
        let mut unsent = body;
        let request = request.header("Content-Length", body.len());
        let (head, reply) = match request.send(SendBody::from_reader(&mut unsent)) {
            Ok(response) => response.into_parts(),
            Err(error) => {
                let delay = match error {
                    _ if unsent.len() == body.len() => Delay::Unreached,
                    ureq::Error::Timeout(_) if unsent.is_empty() => Delay::Late,
                    _ => Delay::Failed,
                };
                return self.unanswered(&error, delay);
            }
        };
        // The status code decides, even if the body cannot be read.
        let mut bytes = Vec::new();
        let read = (reply.into_reader().take(ANSWER_LIMIT)).read_to_end(&mut bytes);
        let answer = judge(head.status, &head.headers, &bytes, &self.secrets);
        match read {
            Ok(size) if (size as u64) < ANSWER_LIMIT => judge_each(answer, &bytes, profiles),
            _ => answer,
        }
    }

    fn unanswered(&mut self, error: &ureq::Error, delay: Delay) -> Answer {
        let mut cause = format!("no answer from {}: {error}", self.shown_url());
        if self.url.port_u16() == Some(GRPC_PORT) {
            cause += "; that port is usually gRPC's, and 4318 is HTTP's";
        }
        if delay == Delay::Late {
            // Lengthen the timeout, or a slow receiver would get and store this request forever.
            self.lapses = DOUBLINGS.min(self.lapses + 1);
            cause += "; if the receiver is slow, raise OTEL_EXPORTER_OTLP_TIMEOUT";
        }
        Answer::Later {
            cause,
            after: None,
            delay,
        }
    }
}

/// The words of a request that must stay out of the log, should the receiver quote them.
fn secrets(url: &Uri, headers: &[(HeaderName, HeaderValue)]) -> Vec<String> {
    let values = headers.iter().filter_map(|(_, value)| value.to_str().ok());
    let login = url
        .authority()
        .and_then(|it| Some(it.as_str().rsplit_once('@')?.0));
    let texts = values.chain(login).chain(url.query());
    let words = texts.flat_map(|text| text.split([' ', '&', '=', ':']));
    Vec::from_iter(
        words
            .filter(|it| it.len() >= SHORTEST_SECRET)
            .map(String::from),
    )
}

fn headers(variable: Variable<'_>) -> anyhow::Result<Vec<(HeaderName, HeaderValue)>> {
    let parsed = variable.pairs()?.into_iter().map(|(name, value)| {
        let header = name.parse().ok().zip(value.parse().ok());
        header.with_context(|| {
            format!(
                "{} holds a character that no header may; write KEY=VALUE,...",
                variable.name
            )
        })
    });
    parsed.collect()
}

#[cfg(fuzzing)]
pub(crate) fn fuzz(variables: &Variables, wait: &str, answer: &[u8]) {
    use ureq::http::{HeaderMap, StatusCode};

    let sent = variables
        .exporter("HEADERS")
        .and_then(|it| headers(it).ok());
    let hidden = endpoint(None, variables).map_or(Vec::new(), |url| {
        is_loopback(&url);
        secrets(&url, &sent.unwrap_or_default())
    });
    super::answer::wait_of(wait);
    for status in [StatusCode::OK, StatusCode::SERVICE_UNAVAILABLE] {
        judge_each(judge(status, &HeaderMap::new(), answer, &hidden), answer, 3);
    }
}

#[cfg(test)]
mod tests {
    use rootward_http::mock::{Server, answer};
    use ureq::http::{HeaderMap, StatusCode};

    use super::*;

    #[test]
    fn secrets_that_a_receiver_quotes_are_hidden() {
        let set = [(
            "OTEL_EXPORTER_OTLP_HEADERS",
            "authorization=Bearer%20secret-1",
        )];
        let url = "http://me:secret-2@own.invalid?key=secret-3";
        let client = Client::new(Some(url), &Variables::of(&set)).unwrap();
        let body = b"Bearer secret-1, me:secret-2, /?key=secret-3";
        assert_eq!(
            judge(StatusCode::GONE, &HeaderMap::new(), body, &client.secrets),
            Answer::Refused(
                "the receiver answered 410 Gone (Bearer ***, me:***, /?key=***)".into()
            )
        );
    }

    #[test]
    fn only_the_proxy_for_the_scheme_is_used_and_no_proxy_is_heeded() {
        let (proxy, receiver) = (
            Server::start(|_| answer(200, "", b"")),
            Server::start(|_| answer(200, "", b"")),
        );
        let plain = ("http_proxy", &*proxy.url);
        let client = |url: &str, set: &[(&str, &str)]| Client::new(Some(url), &Variables::of(set));
        let url = "http://otel.svc.invalid:4318";
        for (set, expected) in [
            (&[("HTTPS_PROXY", &*proxy.url)][..], None),
            (&[plain, ("NO_PROXY", "localhost, svc.invalid")], None),
            (&[("HTTP_PROXY", &*proxy.url)], Some("HTTP_PROXY")),
            (&[plain, ("HTTP_PROXY", "socks5://a")], Some("http_proxy")),
        ] {
            assert_eq!(client(url, set).unwrap().proxy_variable, expected);
        }
        assert!(client(url, &[("ALL_PROXY", "socks5://a")]).is_err());

        for url in [url, &receiver.url] {
            let answer = client(url, &[plain]).unwrap().send(b"body", 1);
            assert!(matches!(answer, Answer::Taken { .. }), "{answer:?}");
        }
        let [forwarded] = &proxy.requests()[..] else {
            panic!("loopback went by proxy");
        };
        assert_eq!(forwarded.line, format!("POST {url}/v1development/profiles"));
        assert_eq!(forwarded.body, b"body");
    }
}
