//! The `rootward` command.

mod agent;
mod arguments;
mod branches;
mod destination;
mod doctor;
mod following;
mod manual;
mod options;
mod output;
mod record;
mod report;
mod signals;
mod stacks;
mod static_link;
mod summary;
mod terminal;
mod times;
mod top;
mod viewer;

use std::process::ExitCode;

use arguments::{Arguments, Verb};
use clap::Parser;
use rootward::ErrorKind;

fn main() -> ExitCode {
    static_link::prepare();
    signals::prepare();
    let result = match Arguments::parse_from(record::with_probes_marked(std::env::args_os())).verb {
        Verb::Record(options) => record::record(options),
        Verb::Trace(options) => record::trace(options),
        Verb::Top(options) => top::run(&options),
        Verb::Branches(options) => branches::run(&options),
        Verb::Report(options) => report::run(&options),
        Verb::Agent(options) => agent::run(options),
        Verb::Doctor(options) => doctor::run(&options),
        Verb::Completions(options) => manual::completions(&options),
        Verb::Man(options) => manual::man_pages(&options),
    };
    result.unwrap_or_else(|error| {
        terminal::complain(&error);
        // The statuses that shells use for a command that is missing or cannot be run.
        ExitCode::from(match error.downcast_ref().map(rootward::Error::kind) {
            Some(ErrorKind::CommandNotFound) => 127,
            Some(ErrorKind::CommandFailed) => 126,
            _ => 1,
        })
    })
}
