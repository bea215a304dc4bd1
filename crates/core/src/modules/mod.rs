//! The files that targets run code from: opening them in time, and telling them apart.

mod catalog;
mod copies;
mod linked;
mod opener;
mod stamp;

pub(crate) use catalog::{Catalog, Describe, ModuleFile};
#[cfg(fuzzing)]
pub use linked::fuzz_linking;
pub(crate) use linked::{files_behind_command, files_of_command, preloads_of_command, variable};
pub(crate) use opener::{
    Locate, MappedBy, OpenedFile, Opener, is_shared_memory, root_of, without_deleted,
};
