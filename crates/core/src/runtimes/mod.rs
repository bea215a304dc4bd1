//! Language runtimes, whose frames are not all on the native stack or not all in files. Each is a
//! folder, with steps in C that walk its frames and Rust that finds its files and names the frames.
//! Steps record what they find as `Item`s: tagged values stored among the native frames.

// The built-in runtimes. The build finds them here, and a file belongs to the first that opens it.
mod python;

mod haskell;

mod go;

mod java;

mod node;

mod perl;

mod php;

mod ruby;

#[cfg_attr(target_arch = "aarch64", path = "beam/arch/aarch64/unported.rs")]
mod beam;

#[cfg_attr(target_arch = "aarch64", path = "dotnet/arch/aarch64/unported.rs")]
mod dotnet;

mod luajit;

mod jit;

mod built_in;
mod choice;
mod contract;
#[allow(dead_code, reason = "any runtime may be removed")]
mod functions;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
pub(crate) mod locator;
mod map_line;
mod memory;
#[cfg(any(test, fuzzing))]
mod noise;
mod programs;
mod set;
mod sightings;
mod sources;
mod symbols;
mod thread_names;
#[cfg(target_arch = "aarch64")]
mod unported;
mod warnings;

pub(crate) use self::choice::RuntimeOptions;
pub use self::choice::Runtimes;
pub(crate) use self::contract::*;
pub use self::locator::Locator;
pub(crate) use self::map_line::parse_line as parse_map_line;
pub(crate) use self::programs::{Program, Programs, Question};
pub(crate) use self::set::RuntimeSet;
pub(crate) use self::symbols::{Symbols, mentions};
