//! What runtimes have found that every later summary must say.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::lock;

/// Bounds the list, which is never cleared, however long a recording runs.
const MOST_WARNINGS: usize = 16;

#[derive(Default)]
pub(crate) struct Warnings {
    texts: Mutex<Vec<String>>,
    has_refused: AtomicBool,
}

impl Warnings {
    pub(super) fn add(&self, warning: String) {
        let mut texts = lock(&self.texts);
        if texts.len() < MOST_WARNINGS && !texts.contains(&warning) {
            texts.push(warning);
        }
    }

    /// Says why the frames of the language that a file runs cannot be walked.
    pub(super) fn refuse(&self, path: &Path, reason: &str) {
        self.has_refused.store(true, Relaxed);
        self.add(format!(
            "{} has native frames only: {reason}",
            path.display()
        ));
    }

    pub(super) fn has_refused(&self) -> bool {
        self.has_refused.load(Relaxed)
    }

    pub(super) fn texts(&self) -> Vec<String> {
        lock(&self.texts).clone()
    }
}
