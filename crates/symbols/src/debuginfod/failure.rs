//! Why a server gave no file.

use std::io;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("it does not have the file")]
    Missing,
    #[error("it answered {0}{advice}", advice = advice(*.0))]
    Status(u16),
    #[error("{0}")]
    Request(#[from] ureq::Error),
    #[error("{0}, by way of the proxy in {1}")]
    Proxied(ureq::Error, &'static str),
    #[error("{0}")]
    BadProxy(#[from] rootward_http::BadProxy),
    #[error("the download failed: {0}")]
    Transfer(#[from] io::Error),
    #[error("it sent a file with another build ID")]
    WrongFile,
    #[error("its redirects lead nowhere")]
    Redirects,
    #[error("timeout: it sent under 100 KiB in {0:.0?}; DEBUGINFOD_TIMEOUT sets the wait")]
    Silent(std::time::Duration),
    #[error("larger than DEBUGINFOD_MAXSIZE or the server allows")]
    TooLarge,
    #[error("slower than DEBUGINFOD_MAXTIME allows")]
    TooSlow,
    #[error("timeout: the time for downloads ran out; run again, or raise --download-time-limit")]
    OutOfTime,
    #[error("the download was interrupted")]
    Stopped,
}

impl Failure {
    /// Whether the server reports overload or an internal error, so that a retry should wait.
    pub fn is_overload(&self) -> bool {
        matches!(self, Self::Status(429 | 500..))
    }

    pub fn is_worth_a_retry(&self) -> bool {
        match self {
            Self::Request(error) | Self::Proxied(error, _) => {
                !matches!(error, ureq::Error::Timeout(_))
            }
            _ => matches!(self, Self::Status(_) | Self::Transfer(_)),
        }
    }

    /// Whether the failure would recur for every file, so that the server is not worth
    /// asking again.
    pub fn is_final(&self) -> bool {
        match self {
            Self::Request(error) | Self::Proxied(error, _) => match error {
                ureq::Error::Io(error) => !matches!(
                    error.kind(),
                    io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset
                ),
                _ => true,
            },
            _ => matches!(self, Self::BadProxy(_) | Self::OutOfTime | Self::Stopped),
        }
    }
}

fn advice(status: u16) -> &'static str {
    match status {
        401 | 403 => "; DEBUGINFOD_HEADERS_FILE can give it credentials",
        407 => "; give the proxy's URL a name and a password",
        _ => "",
    }
}
