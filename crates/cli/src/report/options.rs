//! The command line of `report`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use rootward_profile::FoldedWeights;

use super::filters::{Choice, Shape};
use crate::options::{Names, row_limit};
use crate::viewer::Viewing;

#[derive(Args)]
pub struct Options {
    /// pprof, folded stacks, perf.data or the output of perf script; a folder of .pb.gz files;
    /// or - for standard input. Several are merged
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Write a .pb.gz, .html, .svg, .folded, .json.gz (Firefox Profiler), .pftrace (Perfetto) or
    /// .speedscope.json file, or with - folded stacks to standard output; repeatable. Tables are then printed only if they are asked for
    #[arg(short, long, value_name = "FILE")]
    pub output: Vec<PathBuf>,
    /// Show what has changed since this profile, or folder of profiles
    #[arg(long, value_name = "BASE")]
    pub diff: Option<PathBuf>,
    /// Compare weights as they are, and do not scale BASE to the same total. Each file is one
    /// run, and several count as their mean
    #[arg(long, requires = "diff")]
    pub absolute: bool,
    /// Exit with 3 if a function's total grew by more than this share of the whole, and by more
    /// than noise
    #[arg(long, value_name = "PERCENT", requires = "diff", value_parser = share)]
    pub fail_above: Option<f64>,
    /// Weigh stacks by this, such as cpu, blocked or alloc_space [default: the file's own choice]
    #[arg(long, value_name = "NAME")]
    pub sample_type: Option<String>,
    /// How many weights end a folded line: 1 if names end in numbers, 2 for a comparison
    /// [default: as the first lines suggest]
    #[arg(long, value_name = "1|2", value_parser = folded_weights)]
    pub folded_weights: Option<FoldedWeights>,
    #[command(flatten)]
    pub tables: Tables,
    #[command(flatten)]
    pub choice: Choice,
    #[command(flatten)]
    pub shape: Shape,
    #[command(flatten)]
    pub viewing: Viewing,
    #[command(flatten)]
    pub names: Names,
}

#[derive(Args)]
#[command(next_help_heading = "Tables")]
pub struct Tables {
    /// Print the heaviest functions; the default
    #[arg(long)]
    pub top: bool,
    /// Print the call tree
    #[arg(long)]
    pub tree: bool,
    /// Print the tree from its leaves: each function, and under it its callers
    #[arg(long)]
    pub callers: bool,
    /// Print who waited where, and who woke them
    #[arg(long, conflicts_with = "branches")]
    pub waits: bool,
    /// Print the hottest and the most mispredicted branches
    #[arg(long, conflicts_with = "diff")]
    pub branches: bool,
    /// Print each process, with its command line, parent, lifetime and CPU time
    #[arg(long, conflicts_with = "diff")]
    pub processes: bool,
    /// Print the heaviest whole stacks, with a histogram for each if they are timed calls
    #[arg(long, conflicts_with = "diff")]
    pub stacks: bool,
    /// Print the weight of each value of this label, such as probe or retval
    #[arg(long, value_name = "KEY", conflicts_with = "diff")]
    pub by: Option<String>,
    /// Print the tables as JSON
    #[arg(long)]
    pub json: bool,
    /// How many rows of a table to print; 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value = "20", value_parser = row_limit)]
    pub limit: usize,
    /// What to rank functions by
    #[arg(long, value_name = "WEIGHT", default_value = "self")]
    pub sort: Sort,
    /// Leave out the parts of a tree that are lighter than this
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = share)]
    pub min_share: f64,
}

impl Tables {
    /// Whether any one table was asked for.
    pub fn is_chosen(&self) -> bool {
        self.top
            || self.tree
            || self.callers
            || self.waits
            || self.branches
            || self.processes
            || self.stacks
            || self.by.is_some()
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Sort {
    #[value(name = "self")]
    Own,
    Total,
}

fn folded_weights(text: &str) -> Result<FoldedWeights, &'static str> {
    match text {
        "1" => Ok(FoldedWeights::One),
        "2" => Ok(FoldedWeights::Two),
        _ => Err("give 1, or 2 for a comparison"),
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    let percent = percent.filter(|percent: &f64| (0.0..=100.0).contains(percent));
    Ok(percent.ok_or("give a percentage, such as 0.5%")? / 100.0)
}
