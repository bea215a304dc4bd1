//! Hands plain HTTP requests to a proxy, with the whole URL in the request line.
//!
//! ureq sends CONNECT whatever the scheme, and proxies such as Squid allow that only to port 443.

use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, DefaultConnector, NextTimeout, Transport,
};
use ureq::{Agent, Error, Proxy};

/// `config` must name no proxy.
pub(crate) fn agent(config: Config, proxy: Proxy) -> Agent {
    Agent::with_parts(config, ToProxy(proxy.clone()), ToProxy(proxy))
}

#[derive(Debug)]
struct ToProxy(Proxy);

impl Resolver for ToProxy {
    fn resolve(
        &self,
        _: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, Error> {
        DefaultResolver::default().resolve(self.0.uri(), config, timeout)
    }
}

impl Connector for ToProxy {
    type Out = Forwarded;

    fn connect(
        &self,
        details: &ConnectionDetails,
        _: Option<()>,
    ) -> Result<Option<Forwarded>, Error> {
        let to_proxy = ConnectionDetails {
            uri: self.0.uri(),
            addrs: details.addrs.clone(),
            current_time: details.current_time.clone(),
            run_connector: details.run_connector.clone(),
            register_shutdown: details.register_shutdown.clone(),
            ..*details
        };
        let authority = details.uri.authority().map_or("", |it| it.as_str());
        let host = authority.rsplit('@').next().unwrap_or_default();
        let login = self.0.username().map(|name| {
            let login = format!("{name}:{}", self.0.password().unwrap_or_default());
            let login = BASE64_STANDARD.encode(login);
            format!("Proxy-Authorization: Basic {login}\r\n")
        });
        let inner = DefaultConnector::new().connect(&to_proxy, None)?;
        Ok(inner.map(|inner| Forwarded {
            inner,
            origin: Some(format!("http://{host}")),
            login: login.unwrap_or_default(),
        }))
    }
}

/// A connection to a proxy, for one request.
struct Forwarded {
    inner: Box<dyn Transport>,
    /// The scheme and host to insert into the request line. `None` once that line has been sent.
    origin: Option<String>,
    login: String,
}

impl std::fmt::Debug for Forwarded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Forwarded").finish_non_exhaustive()
    }
}

impl Transport for Forwarded {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.inner.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        let Some(origin) = self.origin.take() else {
            return self.inner.transmit_output(amount, timeout);
        };
        let output = self.inner.buffers().output();
        let (room, mut head) = (output.len(), output[..amount].to_vec());
        for (mark, addition) in [(b'\n', &self.login), (b' ', &origin)] {
            let at = head.iter().position(|&byte| byte == mark);
            let at = at.ok_or(Error::ConnectionFailed)? + 1;
            head.splice(at..at, addition.bytes());
        }
        for part in head.chunks(room) {
            self.inner.buffers().output()[..part.len()].copy_from_slice(part);
            self.inner.transmit_output(part.len(), timeout)?;
        }
        Ok(())
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.inner.await_input(timeout)
    }

    /// Keeps the connection out of ureq's pool, since only its first request line is rewritten.
    fn is_open(&mut self) -> bool {
        false
    }
}
