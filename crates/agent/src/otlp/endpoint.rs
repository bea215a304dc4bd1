//! Where requests go.

use std::net::IpAddr;

use anyhow::{Context, ensure};
use ureq::http::Uri;

use super::variables::{Variable, Variables};

const PATH: &str = "/v1development/profiles";

/// The receiver's URL. There is no default, so that profiles go only where the user has said.
pub(super) fn endpoint(given: Option<&str>, variables: &Variables) -> anyhow::Result<Uri> {
    let found = given.map(|value| Variable {
        name: "--otlp",
        value,
    });
    let Variable { name, value } = (found.or_else(|| variables.exporter("ENDPOINT")))
        .context("give --otlp a URL, or set OTEL_EXPORTER_OTLP_ENDPOINT")?;
    let (base, query) = value.split_at(value.find('?').unwrap_or(value.len()));
    let base = base.trim_end_matches('/');
    let path = if base.ends_with("/profiles") {
        ""
    } else {
        PATH
    };
    let url = match name.contains("PROFILES") {
        true => value.parse::<Uri>(),
        false => format!("{base}{path}{query}").parse(),
    };
    let is_http = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|it| !it.is_empty())
    };
    let url = (url.ok()).filter(|url| is_http(url) && has_valid_port(url) && !value.contains('#'));
    let url = url.with_context(|| format!("{name} must be a URL such as http://127.0.0.1:4318"))?;
    // The credentials would be sent without their %-escapes being decoded.
    ensure!(
        url.authority().is_none_or(|it| !it.as_str().contains('%')),
        "{name} has a %-escaped name or password: give an authorization header in \
         OTEL_EXPORTER_OTLP_HEADERS instead"
    );
    Ok(url)
}

pub(super) fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Without this check, a mistyped port or a slash in a password would send profiles to
/// the scheme's default port.
fn has_valid_port(url: &Uri) -> bool {
    let ends_with_host = (url.authority()).is_some_and(|it| it.as_str().ends_with(it.host()));
    ends_with_host || url.port_u16().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_outranks_the_variables_and_only_a_base_gains_the_path() {
        let all = ("OTEL_EXPORTER_OTLP_ENDPOINT", "https://all.invalid/otlp/");
        let own = (
            "OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT",
            "http://own.invalid/in",
        );
        for (flag, set, expected) in [
            (
                Some("http://[::1]:1"),
                &[all, own][..],
                "http://[::1]:1/v1development/profiles",
            ),
            (
                Some("http://[::1]:1/v1/profiles/"),
                &[],
                "http://[::1]:1/v1/profiles",
            ),
            (None, &[all, own], "http://own.invalid/in"),
            (
                None,
                &[all, (own.0, "")],
                "https://all.invalid/otlp/v1development/profiles",
            ),
        ] {
            assert_eq!(endpoint(flag, &Variables::of(set)).unwrap(), expected);
        }
        for flag in [
            None,
            Some("own.invalid:4318"),
            Some("grpc://own.invalid"),
            Some("http://"),
            Some("http://own.invalid:431800"),
            Some("http://own.invalid:4318#here"),
            Some("http://me:a/b@own.invalid"),
            Some("http://me:a%2Fb@own.invalid"),
        ] {
            assert!(endpoint(flag, &Variables::of(&[])).is_err(), "{flag:?}");
        }
    }
}
