//! All that this crate knows of the CPU that it runs on.

/// Its name in OpenTelemetry's semantic conventions.
#[cfg(target_arch = "x86_64")]
pub(crate) const HOST_ARCH: &str = "amd64";
/// Its name in OpenTelemetry's semantic conventions.
#[cfg(target_arch = "aarch64")]
pub(crate) const HOST_ARCH: &str = "arm64";
