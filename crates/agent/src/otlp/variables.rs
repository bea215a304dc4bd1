//! The standard `OTEL_*` variables, and those that name proxies.

use std::collections::HashMap;

use anyhow::Context;
use percent_encoding::percent_decode_str;

/// An empty variable counts as unset.
pub(crate) struct Variables(HashMap<String, String>);

/// A variable that is set.
pub(super) struct Variable<'a> {
    pub(super) name: &'a str,
    pub(super) value: &'a str,
}

impl Variables {
    pub(crate) fn of_process() -> Self {
        let all = std::env::vars_os();
        let text =
            all.map(|(name, value)| (name.display().to_string(), value.display().to_string()));
        Self(text.collect())
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn of(pairs: &[(&str, &str)]) -> Self {
        Self(
            pairs
                .iter()
                .map(|&(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    pub(super) fn get(&self, name: &str) -> Option<Variable<'_>> {
        let (name, value) = self.0.get_key_value(name)?;
        let value = value.trim();
        (!value.is_empty()).then_some(Variable { name, value })
    }

    /// An exporter option. The variable for profiles overrides the one for all signals.
    pub(super) fn exporter(&self, option: &str) -> Option<Variable<'_>> {
        self.get(&format!("OTEL_EXPORTER_OTLP_PROFILES_{option}"))
            .or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{option}")))
    }
}

impl Variable<'_> {
    /// Reads `KEY=VALUE,...`. An error does not repeat the text, which may hold a secret.
    pub(super) fn pairs(&self) -> anyhow::Result<Vec<(String, String)>> {
        let decode = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into());
        let items = self.value.split(',').filter(|item| !item.trim().is_empty());
        let pairs = items.map(|item| {
            let (key, value) = item
                .split_once('=')
                .filter(|(key, _)| !key.trim().is_empty())?;
            decode(key).zip(decode(value))
        });
        let pairs = pairs.collect::<Option<_>>();
        pairs.with_context(|| format!("{} must read KEY=VALUE,... with %2C for a comma", self.name))
    }

    /// The bytes of the file that it names, without a byte order mark.
    pub(super) fn file(&self) -> anyhow::Result<Vec<u8>> {
        let bytes = std::fs::read(self.value)
            .with_context(|| format!("{}: cannot read {}", self.name, self.value))?;
        Ok(bytes
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&bytes)
            .into())
    }
}
