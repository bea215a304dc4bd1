//! What users of the library call. It hands each inner layer only its own settings.

mod interval;
mod keys;
mod profile;
mod recorder;
mod recording;
mod source_tree;

pub use keys::StackKeys;
pub use profile::{Format, Frame, FrameKind, Named, Profile, Stack};
pub use recorder::{Interpreter, Mode, Recorder};
pub use recording::Recording;
pub use source_tree::SourceTree;

/// Makes text from a target safe for a terminal, by spelling out control characters as `\n` or
/// `\u{1b}`.
pub fn printable(text: &str) -> std::borrow::Cow<'_, str> {
    rootward_profile::printable(text)
}
