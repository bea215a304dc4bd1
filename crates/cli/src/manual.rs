//! Shell completions and man pages, made from the definition of the command line.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::arguments::Arguments;
use crate::terminal;

#[derive(Args)]
#[command(after_help = "Examples:
  rootward completions bash > ~/.local/share/bash-completion/completions/rootward
  rootward completions zsh > ~/.zfunc/_rootward
  rootward completions fish > ~/.config/fish/completions/rootward.fish")]
pub struct Completions {
    /// The shell to write for
    shell: Shell,
}

#[derive(Args)]
#[command(after_help = "Examples:
  rootward man ~/.local/share/man/man1")]
pub struct ManPages {
    /// Where to write rootward.1 and a page for each command; it is made if need be
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn completions(options: &Completions) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(
        options.shell,
        &mut Arguments::command(),
        "rootward",
        &mut script,
    );
    terminal::print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}

pub fn man_pages(ManPages { folder }: &ManPages) -> anyhow::Result<ExitCode> {
    let mut root = Arguments::command().disable_help_subcommand(true);
    root.build();
    let verbs = root.get_subcommands().filter(|verb| !verb.is_hide_set());
    for command in verbs.chain([&root]) {
        let (name, page) = page(command)?;
        let written = fs::create_dir_all(folder).and_then(|()| fs::write(folder.join(&name), page));
        written.with_context(|| format!("cannot write {name} in {}", folder.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A page's file name and text. Examples are added here, since clap_mangen would join their lines.
fn page(command: &Command) -> anyhow::Result<(String, Vec<u8>)> {
    let after = command
        .get_after_help()
        .map(ToString::to_string)
        .unwrap_or_default();
    let man = Man::new(command.clone().after_help(None::<&str>));
    let man = man.source(concat!("rootward ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page)?;

    let mut roff = Roff::new();
    if !after.is_empty() {
        roff.control("SH", ["EXAMPLES"]).control("nf", []);
        for line in after.trim_start_matches("Examples:\n").lines() {
            roff.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
        }
        roff.control("fi", []);
    }
    roff.to_writer(&mut page)?;
    Ok((man.get_filename(), page))
}
