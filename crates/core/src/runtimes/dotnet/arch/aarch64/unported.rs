//! .NET's unwind data for arm64 is not read.

use crate::runtimes::unported::Unported;
use crate::runtimes::{Runtime, Setup};

pub(super) fn new(setup: Setup) -> Box<dyn Runtime> {
    Box::new(Unported {
        setup,
        mark: "g_dacTable",
        refusal: "rootward does not walk .NET on arm64",
    })
}
