//! Records real programs with real BPF. It needs root.

#[path = "../harness/mod.rs"]
mod harness;

#[allow(dead_code, reason = "the viewer's own tests use the rest")]
#[path = "../../../profile/tests/suite/browser/mod.rs"]
mod browser;
mod programs;

mod absent_pages;
mod agent;
mod branch_oracle;
mod branches;
mod burst;
mod bystanders;
mod chains;
mod command;
mod counts;
mod doctor;
mod events;
mod exports;
mod gate;
mod heap;
mod identity;
mod languages;
mod layouts;
mod library;
mod locators;
mod naming;
mod outputs;
mod overhead;
mod own_programs;
mod perf_source;
mod postgres;
mod probes;
mod processes;
mod queries;
mod real_programs;
mod refusals;
mod remapped;
mod reports;
mod roots;
mod setting_up;
mod skid;
mod targets;
mod times;
mod top;
mod viewer;
mod waits;

// The tests in each runtime's folder, as a module of its name.
include!(concat!(env!("OUT_DIR"), "/live.rs"));
