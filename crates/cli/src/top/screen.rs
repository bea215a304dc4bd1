//! The terminal, which a thread of its own draws on, so that keys never wait for a flush.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{self, Cell};
use ratatui::{DefaultTerminal, Frame};
use rootward::printable;
use rootward_profile::Profile;
use rustix::process::{Signal, kill_current_process_group};
use signal_hook::consts::{SIGALRM, SIGQUIT, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU};

use super::history::{self, History};
use super::rows::{self, Scope};
use super::state::{State, Table};

/// How soon a new window is drawn.
const POLL: Duration = Duration::from_millis(100);
const KEYS: &str = "q quit  Enter open  Esc back  / search  Space pause  s save  f functions  p processes  t threads  o order";

/// Dropping it restores the terminal. So does a panic, through ratatui's hook.
pub struct Screen {
    windows: Option<Sender<Profile>>,
    drawing: Option<JoinHandle<()>>,
}

impl Screen {
    pub fn open(history: Arc<Mutex<History>>, outputs: Vec<PathBuf>) -> io::Result<Self> {
        // SIGINT, SIGTERM and SIGHUP are caught already. These would leave the terminal raw.
        let is_told_to_quit = Arc::<AtomicBool>::default();
        for signal in [SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGXCPU] {
            signal_hook::flag::register(signal, is_told_to_quit.clone())?;
        }
        let (windows, shown) = mpsc::channel();
        let mut screen = Self {
            windows: Some(windows),
            drawing: None,
        };
        let mut terminal = ratatui::try_init()?;
        let draw = move || {
            let _ = serve(&mut terminal, &shown, &history, &outputs, &is_told_to_quit);
            // Its `Drop` prints, and so panics, if the terminal has gone.
            let _ = terminal.show_cursor();
            std::mem::forget(terminal);
        };
        screen.drawing = Some(
            std::thread::Builder::new()
                .name("rw-screen".into())
                .spawn(draw)?,
        );
        Ok(screen)
    }

    pub fn show(&self, window: Profile) {
        if let Some(windows) = &self.windows {
            let _ = windows.send(window);
        }
    }

    /// Whether the user has quit, or the terminal has gone. crossterm's poll never returns once
    /// that has hung up, so the thread cannot be joined.
    pub fn is_closed(&self) -> bool {
        self.drawing.as_ref().is_none_or(JoinHandle::is_finished)
            || !rustix::termios::isatty(io::stdin())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.windows = None;
        while !self.is_closed() {
            std::thread::sleep(POLL / 10);
        }
        let _ = ratatui::try_restore();
    }
}

fn serve(
    terminal: &mut DefaultTerminal,
    windows: &Receiver<Profile>,
    history: &Mutex<History>,
    outputs: &[PathBuf],
    is_told_to_quit: &AtomicBool,
) -> io::Result<()> {
    let (mut state, mut message, mut has_changed) = (State::default(), None, true);
    while !is_told_to_quit.load(Relaxed) {
        match windows.try_recv() {
            Ok(window) => {
                state.show(window);
                has_changed = true;
            }
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => break,
        }
        if std::mem::take(&mut has_changed) {
            let warning = history::lock(history)
                .warnings
                .last()
                .map(|it| format!("Warning: {it}"));
            terminal
                .draw(|frame| draw(frame, &mut state, message.as_ref().or(warning.as_ref())))?;
        }
        if !event::poll(POLL)? {
            continue;
        }
        has_changed = true;
        let Event::Key(key) = event::read()? else {
            continue;
        };
        message = None;
        match key.code {
            // A raw terminal sends no signal, so this does what it would have done.
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => {
                kill_current_process_group(Signal::INT)?;
            }
            _ if key.modifiers.contains(KeyModifiers::CONTROL) => terminal.clear()?,
            KeyCode::Char('q') if !state.is_typing => break,
            KeyCode::Char('s') if !state.is_typing => message = Some(super::save(history, outputs)),
            code => state.press(code),
        }
    }
    Ok(())
}

fn draw(frame: &mut Frame, state: &mut State, message: Option<&String>) {
    let [one, rest] = [Constraint::Length(1), Constraint::Fill(1)];
    let [top, title, body, notice, bottom] =
        Layout::vertical([one, one, rest, one, one]).areas(frame.area());
    let heading = state
        .window
        .as_ref()
        .map_or("starting".into(), rows::heading);
    let paused = if state.is_paused { " (paused)" } else { "" };
    frame.render_widget(
        Line::from(format!("rootward top: {heading}{paused}")).bold(),
        top,
    );
    let (what, titles) = match &state.table {
        Table::Functions if state.is_by_total => (
            "Functions by total".into(),
            ["Self", "Total", "Function", "In"],
        ),
        Table::Functions => (
            "Functions by self".into(),
            ["Self", "Total", "Function", "In"],
        ),
        Table::Processes => ("Processes".into(), ["", "Total", "Command", "PID"]),
        Table::Threads => ("Threads".into(), ["", "Total", "Thread", "PID/TID"]),
        Table::Neighbours(it) => (
            format!("Callers and callees of {}", it.name),
            ["", "Total", "Function", "In"],
        ),
    };
    let scope = match &state.scope {
        Scope::All => String::new(),
        Scope::Only(_, _, name) => format!(", in {name}"),
    };
    frame.render_widget(Line::from(printable(&(what + &scope))), title);

    let right = |text: String| Cell::new(Line::from(text).right_aligned());
    let listing = &state.listing;
    // Rows far below the screen need no text.
    let needed = state.cursor.selected().unwrap_or(0) + 2 * usize::from(body.height);
    let rows = listing.rows.iter().take(needed).map(|row| {
        let first = if titles[0].is_empty() {
            row.relation.into()
        } else {
            listing.share(row.own)
        };
        let [name, place] = [&row.name, &row.place].map(|it| Cell::new(printable(it)));
        widgets::Row::new([
            right(first),
            right(listing.share(row.total)),
            name,
            place.dim(),
        ])
    });
    let place = Constraint::Length((body.width / 5).min(24));
    let [own, total, name, module] = titles;
    let table = widgets::Table::new(
        rows,
        [Constraint::Length(9), Constraint::Length(7), rest, place],
    )
    .header(
        widgets::Row::new([
            right(own.into()),
            right(total.into()),
            name.into(),
            module.into(),
        ])
        .underlined(),
    )
    .column_spacing(2)
    .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, body, &mut state.cursor);

    frame.render_widget(Line::from(printable(message.map_or("", |it| it))), notice);
    let keys = match state.is_typing || !state.search.is_empty() {
        true => Line::from(format!("/{}", printable(&state.search))),
        false => Line::from(KEYS).dim(),
    };
    frame.render_widget(keys, bottom);
}
