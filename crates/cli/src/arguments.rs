//! The commands, with their examples.

use clap::{Parser, Subcommand};

use crate::{agent, branches, doctor, manual, record, report, top};

/// Whole stacks, rightly named, for any program: no rebuild, no frame pointers, no restart.
#[derive(Parser)]
#[command(name = "rootward", version, max_term_width = 100)]
#[command(after_help = "Examples:
  sudo rootward record -- xz -6 -k some-file
  rootward report rootward.pb.gz --tree
  rootward record --help")]
pub struct Arguments {
    #[command(subcommand)]
    pub verb: Verb,
}

#[derive(Subcommand)]
pub enum Verb {
    /// Record where time or memory goes
    #[command(after_help = "Examples:
  sudo rootward record -o xz.html -- xz -6 -k some-file
  sudo rootward record -p 1234 -d 30s
  sudo rootward record -e page-faults -c 1 -- ./server
  sudo rootward record --off-cpu --wakers -p 1234 -d 10s
  sudo rootward record --heap -- ./server
  sudo rootward record --cgroup /sys/fs/cgroup/system.slice/nginx.service")]
    Record(record::Record),
    /// Watch where time goes, live in the terminal
    #[command(after_help = "Examples:
  sudo rootward top -p 1234
  sudo rootward top --all
  sudo rootward top --off-cpu --cgroup /sys/fs/cgroup/system.slice/nginx.service")]
    Top(top::Options),
    /// Count, weigh or time the stacks that reach a probe
    #[command(after_help = "Examples:
  sudo rootward trace uprobe:libc:malloc -- ./server
  sudo rootward trace usdt:/usr/lib/postgresql/15/bin/postgres:postgresql:query__start -p 1234
  sudo rootward trace tracepoint:syscalls:sys_enter_fsync -a -d 10s
  sudo rootward trace kprobe:vfs_write -p 1234
  sudo rootward trace 'uprobe:./server:parse_*' --where 'retval < 0' --by retval -p 1234
  sudo rootward trace tracepoint:syscalls:sys_enter_write --weight args.count -- ./server
  sudo rootward trace uprobe:libc:fsync uprobe:libc:fdatasync --slower 5ms -p 1234")]
    Trace(record::Trace),
    /// Show the paths that calls of a function took to their returns
    #[command(after_help = "Examples:
  sudo rootward branches ./server:parse_header --returns error -- ./server
  sudo rootward branches libsqlite3:sqlite3_open_v2 --returns nonzero --depth 2 -p 1234
  sudo rootward branches array_map_alloc_check --returns EINVAL -- ./loader")]
    Branches(branches::Options),
    /// Read, name, merge, compare and convert profiles; needs no privilege
    #[command(after_help = "Examples:
  rootward report rootward.pb.gz
  rootward report rootward.pb.gz --source . --open
  rootward report perf.data --tree --focus parse
  rootward report after.pb.gz --diff before.pb.gz -o change.html
  rootward report after/ --diff before/ --fail-above 5% --json
  rootward report rootward.pb.gz --from 2.5s --to 4s --processes
  rootward report profiles/ --since 2h --until 1h -o hour.html
  rootward report raw.pb.gz --debug-dir build/ -o named.pb.gz")]
    Report(report::Options),
    /// Profile without end, into a folder or to an OpenTelemetry receiver
    #[command(after_help = "Examples:
  sudo rootward agent --all --dir profiles
  sudo rootward agent --all --otlp http://127.0.0.1:4318 --metrics 9464
  sudo rootward agent --cgroup /sys/fs/cgroup/system.slice --wall --interval 5m")]
    Agent(agent::Options),
    /// Show what works on this machine, and how to get the rest
    #[command(after_help = "Examples:
  sudo rootward doctor")]
    Doctor(doctor::Options),
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Write the man pages
    Man(manual::ManPages),
}
