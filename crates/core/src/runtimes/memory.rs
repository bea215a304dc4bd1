//! Reads a runtime's structures from a live process.

#![allow(dead_code, reason = "each runtime uses a part, and any may be removed")]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, RwLock};

use rootward_unwind::state::BLOCK_SIZE;
use zerocopy::{FromBytes, IntoBytes};

use crate::monotonic_ns;
use crate::process::{LINGER_NS, Lifetime};

/// The most bytes of one table or string that are read. A script's source is the largest.
const SIZE_LIMIT: u64 = 256 << 20;
const C_STRING_LIMIT: usize = 256;

pub(super) struct Memory {
    lifetime: Arc<Lifetime>,
    /// `None` once the program has ended.
    file: RwLock<Option<File>>,
}

impl Memory {
    /// Either thread may have ended before the others.
    pub(super) fn open(lifetime: &Arc<Lifetime>, tid: u32) -> Self {
        let open = |tid| File::open(format!("/proc/{}/task/{tid}/mem", lifetime.pid)).ok();
        let file = open(tid).or_else(|| open(lifetime.pid));
        Self {
            file: RwLock::new(file.filter(|_| lifetime.is_running())),
            lifetime: lifetime.clone(),
        }
    }

    pub(super) fn pid(&self) -> u32 {
        self.lifetime.pid
    }

    /// Returns whether the program still runs, and closes its memory if not.
    pub(super) fn is_running(&self) -> bool {
        let is_running = self.lifetime.is_running();
        if let (false, Ok(mut file)) = (is_running, self.file.write()) {
            *file = None;
        }
        is_running
    }

    /// Whether it ended so long ago that no question about it can still be on its way.
    pub(super) fn has_lingered(&self) -> bool {
        !self
            .lifetime
            .lasts_until(monotonic_ns().saturating_sub(LINGER_NS))
    }

    pub(super) fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> Option<T> {
        let mut value = T::new_zeroed();
        self.fill(address, value.as_mut_bytes())?;
        Some(value)
    }

    /// An unsigned number of up to eight bytes.
    pub(super) fn number(&self, address: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        self.fill(address, bytes.get_mut(..size)?)?;
        Some(u64::from_le_bytes(bytes))
    }

    pub(super) fn bytes(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        // A size that is garbage seldom ends in memory that exists, so try the end first.
        if size > BLOCK_SIZE as u64 {
            self.read::<u8>(
                address
                    .checked_add(size - 1)
                    .filter(|_| size <= SIZE_LIMIT)?,
            )?;
        }
        let mut bytes = vec![0; size as usize];
        self.fill(address, &mut bytes)?;
        Some(bytes)
    }

    pub(super) fn c_string(&self, address: u64) -> Option<String> {
        let mut bytes = [0; C_STRING_LIMIT];
        let size = self
            .file
            .read()
            .ok()?
            .as_ref()?
            .read_at(&mut bytes, address);
        let text = std::ffi::CStr::from_bytes_until_nul(&bytes[..size.ok()?]).ok()?;
        Some(text.to_string_lossy().into())
    }

    fn fill(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let file = self.file.read().ok()?;
        file.as_ref()?.read_exact_at(into, address).ok()
    }
}
