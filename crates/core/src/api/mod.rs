//! What users of the library call. It hands each inner layer only its own settings.

mod backend;
mod client;
mod interval;
mod keys;
mod options;
mod profile;
mod recording;
mod source_tree;

pub use client::{Client, ClientSetup, Stopped, own_mapping};
pub use keys::StackKeys;
pub use options::{Mode, Options};
pub use profile::{Format, Frame, FrameKind, Named, Profile, Stack};
pub use recording::Recording;
pub use source_tree::SourceTree;

/// Makes text from a target safe for a terminal, by spelling out control characters as `\n` or
/// `\u{1b}`.
pub fn printable(text: &str) -> std::borrow::Cow<'_, str> {
    rootward_profile::printable(text)
}
