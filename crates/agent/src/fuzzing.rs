//! Entry points for the targets in `fuzz/`. None of them sends anything.

use std::path::Path;
use std::time::UNIX_EPOCH;

use crate::Storage;
use crate::otlp::{self, Origin, Variables};
use crate::spool::{LEDGER, Outcome, Spool};

/// Opens a spool that has this ledger, and passes a request through it.
pub fn spool(folder: &Path, ledger: &[u8]) -> Option<()> {
    std::fs::write(folder.join(LEDGER), ledger).unwrap();
    let (path, limit) = (folder.into(), 1);
    let mut spool = Spool::open(&Storage { path, limit }).ok()?;
    spool.add(UNIX_EPOCH, ledger).unwrap();
    assert_eq!(spool.take(|_| false)?.body.unwrap(), ledger);
    spool.give_back(Some(Outcome::Delivered)).ok()
}

/// Reads lines as an endpoint, a list of pairs and a `Retry-After`, and the rest as an answer.
pub fn export(bytes: &[u8]) {
    let mut parts = bytes.splitn(4, |&byte| byte == b'\n');
    let mut line = || String::from_utf8_lossy(parts.next().unwrap_or_default());
    let (url, pairs, wait) = (line(), line(), line());
    let variables = Variables::of(&[
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &url),
        ("OTEL_EXPORTER_OTLP_HEADERS", &pairs),
        ("OTEL_RESOURCE_ATTRIBUTES", &pairs),
    ]);
    let _ = Origin::new(&variables);
    otlp::fuzz(&variables, &wait, parts.next().unwrap_or_default());
}
