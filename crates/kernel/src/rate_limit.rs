//! Restores `kernel.perf_event_max_sample_rate`. When a PMU's interrupts take too long, the kernel
//! lowers it system-wide and never raises it again: see perf_sample_event_took().

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::guardian::Guardian;

pub(crate) const RATE_LIMIT: &str = "/proc/sys/kernel/perf_event_max_sample_rate";

/// Restores the limit when dropped, if it has fallen.
pub(crate) struct RateLimitKeeper {
    path: PathBuf,
    first: u32,
    guardian: Option<Guardian>,
}

impl RateLimitKeeper {
    /// `None` if the limit cannot be written, as in a container.
    pub(crate) fn new(path: &Path) -> Option<Self> {
        let (first, file) = (read(path)?, File::options().write(true).open(path).ok()?);
        Some(Self {
            path: path.into(),
            first,
            guardian: Some(Guardian::new(&file, format!("{first}\n")).ok()?),
        })
    }
}

impl Drop for RateLimitKeeper {
    fn drop(&mut self) {
        let has_fallen = read(&self.path).is_some_and(|now| now < self.first);
        if let Some(guardian) = self.guardian.take_if(|_| !has_fallen) {
            guardian.dismiss();
        }
    }
}

pub(crate) fn read(path: &Path) -> Option<u32> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_that_fell_is_put_back_and_one_that_was_raised_stays() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (meanwhile, afterwards) in [(2000, 50_000), (50_000, 50_000), (70_000, 70_000)] {
            fs::write(&file, "50000\n").unwrap();
            let keeper = RateLimitKeeper::new(file.path()).unwrap();
            fs::write(&file, format!("{meanwhile}\n")).unwrap();
            drop(keeper);
            assert_eq!(read(file.path()), Some(afterwards));
        }
    }
}
