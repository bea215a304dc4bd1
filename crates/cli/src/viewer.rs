//! The HTML viewer's options: embedding source in its page, and opening it in a browser.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use rootward::{Format, Profile, SourceTree, User};

use crate::{signals, terminal};

/// A browser that is still running after this long is assumed to have started.
const START_TIME: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(next_help_heading = "Viewer")]
pub struct Viewing {
    /// Open the .html file in your browser; under sudo, as the invoking user
    #[arg(long)]
    open: bool,
    /// Show sampled lines of the source files under DIR in the .html file; BUILT=DIR if they were
    /// compiled at BUILT; repeatable
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    source: Vec<PathBuf>,
}

pub struct Viewer {
    /// The files to write, with a page among them if one is needed.
    pub outputs: Vec<PathBuf>,
    page_to_open: Option<PathBuf>,
    trees: Vec<SourceTree>,
}

impl Viewing {
    /// `--open` adds `default_page` to `outputs` that have no page.
    pub fn prepare(&self, outputs: &[PathBuf], default_page: &str) -> anyhow::Result<Viewer> {
        let mut outputs = outputs.to_vec();
        let is_page = |path: &&PathBuf| matches!(Format::of_path(path), Ok(Format::Html));
        let mut page = outputs.iter().find(is_page).cloned();
        if self.open && page.is_none() {
            outputs.push(page.insert(default_page.into()).clone());
        }
        ensure!(
            page.is_some() || self.source.is_empty(),
            "only the viewer shows source: add --open or -o FILE.html"
        );
        Ok(Viewer {
            outputs,
            page_to_open: page.filter(|_| self.open),
            trees: self
                .source
                .iter()
                .map(|path| tree(path))
                .collect::<Result<_, _>>()?,
        })
    }
}

impl Viewer {
    /// Embeds the sampled source lines in the profile, and returns any warnings.
    pub fn embed_source(&self, profile: &mut Profile) -> Vec<String> {
        self.trees
            .iter()
            .flat_map(|tree| profile.embed_source(tree))
            .collect()
    }

    /// Opens the page if it was written. A failure is only printed, since the profile
    /// is already saved.
    pub fn open(&self, written: &[anyhow::Result<&Path>]) {
        if let Some(page) = &self.page_to_open
            && written.iter().flatten().any(|path| path == page)
            && let Err(error) = browse(page)
        {
            terminal::complain(&error.context(format!("cannot open {}", page.display())));
        }
    }
}

fn tree(argument: &Path) -> Result<SourceTree, rootward::Error> {
    match argument.to_str().and_then(|text| text.split_once('=')) {
        Some((built, here)) if !argument.is_dir() => Ok(SourceTree::open(here)?.built_at(built)),
        _ => SourceTree::open(argument),
    }
}

fn browse(page: &Path) -> anyhow::Result<()> {
    let chosen = env::var("BROWSER").unwrap_or_default();
    let mut words = chosen
        .split(':')
        .next()
        .unwrap_or_default()
        .split_whitespace();
    let browser = words.next();
    let program = browser.unwrap_or("xdg-open");
    let user = User::behind_sudo();
    let mut command = user
        .as_ref()
        .map_or_else(|| Command::new(program), |user| user.command(program));
    let session = user.iter().flat_map(desktop_session).collect::<Vec<_>>();
    let is_display = |name: &str| ["DISPLAY", "WAYLAND_DISPLAY"].contains(&name);
    let has_display = session.iter().any(|(name, _)| is_display(name))
        || env::vars_os()
            .any(|(name, value)| name.to_str().is_some_and(is_display) && !value.is_empty());
    ensure!(
        has_display || browser.is_some(),
        "there is no desktop here; copy the file to one, or set BROWSER"
    );

    // An absolute path cannot be taken for an option or a URL.
    command
        .args(words.filter(|&word| word != "%s"))
        .arg(std::path::absolute(page)?);
    // The browser outlives us, and must neither hold our pipes nor hear the terminal's Ctrl-C.
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    signals::restore_in(command.envs(session).process_group(0));
    let mut child = (command.spawn())
        .with_context(|| format!("cannot run {program}; set BROWSER to your browser"))?;
    let (report, ended) = mpsc::channel();
    std::thread::Builder::new().spawn(move || report.send(child.wait()))?;
    if let Ok(Ok(status)) = ended.recv_timeout(START_TIME) {
        ensure!(
            status.success(),
            "{program} failed ({status}); set BROWSER to your browser"
        );
    }
    Ok(())
}

/// The variables that lead to the user's desktop, where `sudo` has dropped them.
fn desktop_session(user: &User) -> Vec<(&'static str, String)> {
    let folder = format!("/run/user/{}", user.uid());
    let known = [
        ("XDG_RUNTIME_DIR", ".", folder.clone()),
        (
            "DBUS_SESSION_BUS_ADDRESS",
            "bus",
            format!("unix:path={folder}/bus"),
        ),
        ("WAYLAND_DISPLAY", "wayland-0", "wayland-0".into()),
    ];
    let dropped = known.into_iter().filter(|(name, file, _)| {
        env::var_os(name).is_none() && Path::new(&folder).join(file).exists()
    });
    dropped.map(|(name, _, value)| (name, value)).collect()
}
