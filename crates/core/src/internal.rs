//! What `rootward` and `rootward-branches` need beyond the public interface.
//!
//! They also call these hidden methods of public types: `Recording::{start, bpf}`,
//! `StackKeys::new`, `Profile::frames_of`, `Naming::loader` and
//! `Error::{new, input, thread_failed}`.

// For the builder.
pub use crate::api::Options;

// For branch history.
pub use crate::api::{Client, ClientSetup, Stopped};
pub use crate::arch::branches::{direct_target, kind_of, only_goes_on};
pub use crate::arch::probes::is_safe_to_probe;
pub use crate::assemble::Assembler;
pub use crate::config::is_forced;
pub use crate::modes::probe::{
    Function, Language, ProbedFile, copies, no_such_function, sure_instructions,
};
pub use crate::support::{spawn, suggestions};

// For the doctor.
pub use crate::api::own_mapping;
pub use crate::summary::share;

// For `report`.
pub use crate::assemble::perf_data::PerfSurroundings;
