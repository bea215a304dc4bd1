//! Why something could not be done.

use std::fmt::Display;
use std::io;

/// Why something could not be done. Its text names the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    obstacle_to_bpf: Option<&'static str>,
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The process lacks a privilege.
    Permission,
    /// The kernel lacks a feature, or refuses it.
    Unsupported,
    /// The target's command does not exist.
    CommandNotFound,
    /// The target's command exists, and could not be run.
    CommandFailed,
    /// An option, a target or a file is not usable.
    InvalidInput,
    /// A system call failed.
    System,
}

impl Error {
    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        let message = message.to_string();
        Self {
            kind,
            message,
            obstacle_to_bpf: None,
        }
    }

    #[doc(hidden)]
    pub fn input(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    #[doc(hidden)]
    pub fn thread_failed() -> Self {
        Self::new(
            ErrorKind::System,
            "one of rootward's threads failed; please report this",
        )
    }

    /// Why BPF cannot be used at all, in a few words, if that is what this says.
    pub(crate) fn obstacle_to_bpf(&self) -> Option<&'static str> {
        self.obstacle_to_bpf
    }

    pub(crate) fn system(action: &str, cause: impl Into<io::Error>) -> Self {
        Self::new(
            ErrorKind::System,
            format!("cannot {action}: {}", cause.into()),
        )
    }
}

#[doc(hidden)]
impl From<rootward_kernel::Error> for Error {
    fn from(error: rootward_kernel::Error) -> Self {
        use rootward_kernel::Error as Kernel;
        let kind = match &error {
            Kernel::NoPrivilege
            | Kernel::NoCapabilities
            | Kernel::InUserNamespace
            | Kernel::Paranoid { .. }
            | Kernel::NoPerf => ErrorKind::Permission,
            Kernel::KernelFreezes { .. } | Kernel::LockedDown | Kernel::NoMapleTree => {
                ErrorKind::Unsupported
            }
            Kernel::NoBtf
            | Kernel::Refused(_)
            | Kernel::EventRefused { .. }
            | Kernel::NoKernelProbes => ErrorKind::Unsupported,
            Kernel::NoFexit | Kernel::NoBranchRecorder => ErrorKind::Unsupported,
            Kernel::RateTooHigh { .. }
            | Kernel::NoRate { .. }
            | Kernel::BadPeriod { .. }
            | Kernel::EventSpelling { .. }
            | Kernel::Unlinkable(_)
            | Kernel::Locator(_) => ErrorKind::InvalidInput,
            Kernel::Call { source, .. } if source.kind() == io::ErrorKind::PermissionDenied => {
                ErrorKind::Permission
            }
            Kernel::Call { .. } | Kernel::LowMemory { .. } | Kernel::NoLockedMemory => {
                ErrorKind::System
            }
        };
        let obstacle_to_bpf = match &error {
            Kernel::NoPrivilege => Some("BPF needs root"),
            Kernel::KernelFreezes { .. } => Some("BPF can freeze this kernel"),
            Kernel::LockedDown => Some("the kernel is locked down"),
            Kernel::NoMapleTree => Some("BPF needs Linux 6.1"),
            Kernel::NoBtf => Some("the kernel has no BTF"),
            _ => (kind == ErrorKind::Permission).then_some("BPF is not allowed here"),
        };
        Self {
            obstacle_to_bpf,
            ..Self::new(kind, error)
        }
    }
}
