//! Chooses a URL's proxy from the variables, in the order of curl(1).

use ureq::config::ConfigBuilder;
use ureq::http::Uri;
use ureq::typestate::AgentScope;
use ureq::{Agent, Proxy};

use crate::exempt::is_exempt;
use crate::forward;

/// A variable whose proxy cannot be used. Its value is not shown, since it may hold a password.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0} must be an HTTP or HTTPS proxy, such as http://proxy:3128: correct it, or list the \
     server in NO_PROXY"
)]
pub struct BadProxy(&'static str);

/// What the proxy variables say. The default is no proxy.
#[derive(Default)]
pub struct Proxies {
    /// Each with the name of its variable.
    http: Option<(&'static str, String)>,
    https: Option<(&'static str, String)>,
    exempt: String,
}

impl Proxies {
    /// An empty variable counts as unset. As in curl, `HTTP_PROXY` is not read.
    pub fn new<'a>(variable: impl Fn(&str) -> Option<&'a str>) -> Self {
        let first = |names: &[&'static str]| {
            names.iter().find_map(|&name| {
                let value = variable(name)?.trim();
                (!value.is_empty()).then(|| (name, value.to_owned()))
            })
        };
        Self {
            http: first(&["http_proxy", "all_proxy", "ALL_PROXY"]),
            https: first(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
            exempt: first(&["no_proxy", "NO_PROXY"]).unwrap_or_default().1,
        }
    }

    /// Also uses `value`, the upper-case `HTTP_PROXY`, unless `http_proxy` is set.
    pub fn with_capitals(mut self, value: Option<&str>) -> Self {
        if let Some(value) = value.filter(|_| !matches!(self.http, Some(("http_proxy", _)))) {
            self.http = Some(("HTTP_PROXY", value.into()));
        }
        self
    }

    /// A client for URLs with the scheme and host of `url`. It follows no redirect, since another
    /// host may have another proxy.
    pub fn client(&self, url: &Uri, config: ConfigBuilder<AgentScope>) -> Result<Agent, BadProxy> {
        let config = config.max_redirects(0);
        Ok(match self.proxy(url)? {
            Some(proxy) if !is_https(url) => forward::agent(config.proxy(None).build(), proxy),
            proxy => config.proxy(proxy).build().into(),
        })
    }

    /// The variable that gives `url` a proxy.
    pub fn variable_for(&self, url: &Uri) -> Option<&'static str> {
        self.setting(url).map(|(name, _)| *name)
    }

    fn setting(&self, url: &Uri) -> Option<&(&'static str, String)> {
        let setting = if is_https(url) {
            &self.https
        } else {
            &self.http
        };
        (setting.as_ref()).filter(|_| !is_exempt(url.host().unwrap_or_default(), &self.exempt))
    }

    fn proxy(&self, url: &Uri) -> Result<Option<Proxy>, BadProxy> {
        let setting = self.setting(url);
        (setting.map(|(name, value)| parse(value).ok_or(BadProxy(name)))).transpose()
    }
}

fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

fn parse(value: &str) -> Option<Proxy> {
    let (scheme, rest) = value.split_once("://").unwrap_or(("http", value));
    let scheme = scheme.to_ascii_lowercase();
    let default_port = match &*scheme {
        "http" => 1080,
        "https" => 443,
        _ => return None,
    };
    let url: Uri = format!("{scheme}://{rest}").parse().ok()?;
    let authority = url.authority().filter(|it| !it.host().is_empty())?;
    let url = match authority.port_u16() {
        Some(_) => format!("{scheme}://{authority}"),
        None if authority.as_str().ends_with(authority.host()) => {
            format!("{scheme}://{authority}:{default_port}")
        }
        None => return None,
    };
    Proxy::new(&url).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mock::{Server, answer};

    /// Parses variables given as `NAME=VALUE;...`.
    fn proxies(set: &str) -> Proxies {
        Proxies::new(|name| {
            (set.split(';')).find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
        })
    }

    #[test]
    fn each_scheme_has_its_own_variables() {
        for (set, expected) in [
            ("HTTPS_PROXY=a:1", ["", "a:1"]),
            ("http_proxy=http://a:1/", ["a:1", ""]),
            ("HTTP_PROXY=a:1", ["", ""]),
            ("HTTPS_PROXY=a:1;https_proxy=b", ["", "b:1080"]),
            ("ALL_PROXY=https://a;http_proxy=b:2", ["b:2", "a:443"]),
            ("all_proxy=a:1;https_proxy=", ["a:1", "a:1"]),
            ("all_proxy=a:1;NO_PROXY=*;no_proxy=x", ["a:1", "a:1"]),
            ("all_proxy=socks5://a;NO_PROXY=x, invalid", ["", ""]),
        ] {
            let chosen = ["http://own.invalid", "https://own.invalid"].map(|url| {
                let proxy = proxies(set).proxy(&url.parse().unwrap()).unwrap();
                proxy.map_or(String::new(), |it| format!("{}:{}", it.host(), it.port()))
            });
            assert_eq!(chosen, expected, "{set}");
        }
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_not_passed_by() {
        for value in ["socks5://me:secret@a", "http://", "a:99999", "a b"] {
            let url = "http://own.invalid".parse().unwrap();
            let error = proxies(&format!("ALL_PROXY={value}")).proxy(&url);
            let error = error.unwrap_err().to_string();
            assert!(error.starts_with("ALL_PROXY must") && !error.contains("secret"));
        }
    }

    #[test]
    fn http_is_forwarded_and_https_is_tunnelled() {
        let (proxy, server) = (
            Server::start(|_| answer(403, "", b"")),
            Server::start(|_| answer(200, "", b"")),
        );
        let proxies = proxies(&format!("all_proxy=me:p%40ss@{}", proxy.address));
        for scheme in ["http", "https"] {
            let url = format!("{scheme}://{}/a?b", server.address);
            let client = proxies.client(&url.parse().unwrap(), Agent::config_builder());
            let client = client.unwrap();
            for _ in 0..2 {
                assert!(client.post(&url).send("body").is_err());
            }
        }
        let seen = proxy.requests();
        let forwarded = format!("POST http://{}/a?b", server.address);
        let tunnelled = format!("CONNECT {}", server.address);
        assert_eq!(
            Vec::from_iter(seen.iter().map(|it| &it.line)),
            [&forwarded, &forwarded, &tunnelled, &tunnelled]
        );
        for request in &seen {
            let login = request.header("proxy-authorization");
            assert_eq!(login, Some("Basic bWU6cEBzcw=="));
        }
        assert_eq!(seen[0].body, b"body");
        assert!(server.requests().is_empty());
    }
}
