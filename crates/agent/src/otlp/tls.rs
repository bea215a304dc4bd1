//! The certificates that the variables name.

use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

use super::variables::{Variable, Variables};

pub(super) fn tls(variables: &Variables) -> anyhow::Result<TlsConfig> {
    #[expect(deprecated, reason = "ring builds in a fraction of the time of aws-lc")]
    let provider = rustls::crypto::ring::default_provider();
    let roots = variables
        .exporter("CERTIFICATE")
        .map(certificates)
        .transpose()?;
    let client = match ["CLIENT_CERTIFICATE", "CLIENT_KEY"].map(|it| variables.exporter(it)) {
        [None, None] => None,
        [Some(chain), Some(key)] => {
            let parsed = PrivateKey::from_pem(&key.file()?);
            let parsed =
                parsed.map_err(|_| anyhow!("{}: {} holds no PEM key", key.name, key.value))?;
            let chain = certificates(chain)?;
            // Check the key now: ureq would panic on a bad one at the first request.
            let check = || {
                let chain = Vec::from_iter(chain.iter().map(|it| it.der().to_vec().into()));
                let key = parsed
                    .der()
                    .to_vec()
                    .try_into()
                    .map_err(anyhow::Error::msg)?;
                anyhow::Ok(CertifiedKey::from_der(chain, key, &provider)?)
            };
            check().with_context(|| {
                format!(
                    "{}: {} is no usable key for the client certificate",
                    key.name, key.value
                )
            })?;
            Some(ClientCert::new_with_certs(&chain, parsed))
        }
        _ => bail!(
            "set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY"
        ),
    };
    let config = TlsConfig::builder()
        .root_certs(roots.map_or(RootCerts::PlatformVerifier, |it| {
            RootCerts::new_with_certs(&it)
        }))
        .client_cert(client)
        .unversioned_rustls_crypto_provider(Arc::new(provider));
    Ok(config.build())
}

fn certificates(variable: Variable<'_>) -> anyhow::Result<Vec<Certificate<'static>>> {
    let text = variable.file()?;
    let found = Vec::from_iter(parse_pem(&text).map_while(Result::ok).filter_map(
        |item| match item {
            PemItem::Certificate(certificate) => Some(certificate),
            _ => None,
        },
    ));
    ensure!(
        !found.is_empty(),
        "{}: {} holds no PEM certificate",
        variable.name,
        variable.value
    );
    Ok(found)
}
