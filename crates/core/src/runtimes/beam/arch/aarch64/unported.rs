//! BEAM's frames on arm64, whose code keeps return addresses in a register, are not read.

use crate::runtimes::unported::Unported;
use crate::runtimes::{Runtime, Setup};

pub(super) fn new(setup: Setup) -> Box<dyn Runtime> {
    Box::new(Unported {
        setup,
        mark: "enif_get_atom_length",
        refusal: "rootward does not walk Erlang on arm64",
    })
}
