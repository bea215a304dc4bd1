//! Tests of the crate through its public interface.

mod bad_input;
mod branches;
mod browser;
mod combining;
mod folded_input;
mod go_pprof;
mod profiles;
mod round_trip;
mod swelling;
mod text_formats;
mod times;
mod viewer;
mod viewer_comparison;
mod viewer_controls;
mod viewer_tables;
mod viewer_times;
mod viewer_waits;
