//! What `top` shows, and how keys change that.

use ratatui::crossterm::event::KeyCode;
use ratatui::widgets::TableState;
use rootward_profile::{Label, Profile};

use super::rows::{Listing, Row, Scope};

const PAGE: usize = 10;

#[derive(Clone, Default)]
pub enum Table {
    #[default]
    Functions,
    Processes,
    Threads,
    Neighbours(Row),
}

#[derive(Default)]
pub struct State {
    /// `None` until the first second has passed.
    pub window: Option<Profile>,
    /// What has come during a pause.
    held: Option<Profile>,
    pub is_paused: bool,
    pub table: Table,
    pub scope: Scope,
    /// Where Esc leads.
    earlier: Vec<(Table, Scope)>,
    pub is_by_total: bool,
    pub search: String,
    pub is_typing: bool,
    pub listing: Listing,
    pub cursor: TableState,
    /// Once the cursor has been moved, it stays with its row as the order changes.
    is_following: bool,
}

impl State {
    pub fn show(&mut self, window: Profile) {
        if self.is_paused {
            self.held = Some(window);
        } else {
            self.window = Some(window);
            self.list();
        }
    }

    pub fn press(&mut self, key: KeyCode) {
        let at = self.cursor.selected().unwrap_or(0);
        match key {
            KeyCode::Char(letter) if self.is_typing => self.search.push(letter),
            KeyCode::Backspace if self.is_typing => drop(self.search.pop()),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Esc if self.is_typing || !self.search.is_empty() => {
                (self.search, self.is_typing) = Default::default();
            }
            KeyCode::Up | KeyCode::Char('k') => return self.move_to(at.saturating_sub(1)),
            KeyCode::Down | KeyCode::Char('j') => return self.move_to(at + 1),
            KeyCode::PageUp => return self.move_to(at.saturating_sub(PAGE)),
            KeyCode::PageDown => return self.move_to(at + PAGE),
            KeyCode::Home => return self.move_to(0),
            KeyCode::End => return self.move_to(usize::MAX),
            KeyCode::Enter | KeyCode::Right => self.enter(at),
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => {
                let (table, scope) = self.earlier.pop().unwrap_or_default();
                self.go_to(table, scope);
            }
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('o') => self.is_by_total ^= true,
            KeyCode::Char(' ') => {
                self.is_paused ^= true;
                self.window = self.held.take().or(self.window.take());
            }
            KeyCode::Char(letter @ ('f' | 'p' | 't')) => {
                self.earlier.clear();
                let table = match letter {
                    'p' => Table::Processes,
                    't' => Table::Threads,
                    _ => Table::Functions,
                };
                self.go_to(table, Scope::All);
            }
            _ => return,
        }
        self.list();
    }

    fn move_to(&mut self, index: usize) {
        self.cursor
            .select(Some(index.min(self.listing.rows.len().saturating_sub(1))));
        self.is_following = true;
    }

    fn enter(&mut self, at: usize) {
        let Some(row) = self.listing.rows.get(at).cloned() else {
            return;
        };
        self.earlier.push((self.table.clone(), self.scope.clone()));
        let title = format!("{} {}", row.id, row.name);
        match self.table {
            Table::Processes => {
                self.go_to(Table::Functions, Scope::Only(Label::PID, row.id, title))
            }
            Table::Threads => self.go_to(Table::Functions, Scope::Only(Label::TID, row.id, title)),
            _ => self.go_to(Table::Neighbours(row), self.scope.clone()),
        }
    }

    fn go_to(&mut self, table: Table, scope: Scope) {
        (self.table, self.scope) = (table, scope);
        (self.search, self.cursor, self.is_following) = Default::default();
    }

    fn list(&mut self) {
        let Some(window) = &self.window else { return };
        let key = |row: &Row| (row.name.clone(), row.place.clone(), row.relation);
        let at = self.cursor.selected().filter(|_| self.is_following);
        let chosen = at.and_then(|at| self.listing.rows.get(at)).map(key);
        self.listing = match &self.table {
            Table::Functions => Listing::of_functions(window, &self.scope),
            Table::Processes => Listing::of_processes(window),
            Table::Threads => Listing::of_threads(window),
            Table::Neighbours(function) => Listing::of_neighbours(window, &self.scope, function),
        };
        let (rows, search) = (&mut self.listing.rows, self.search.to_lowercase());
        if !search.is_empty() {
            rows.retain(|row| {
                [&row.name, &row.place]
                    .iter()
                    .any(|it| it.to_lowercase().contains(&search))
            });
        }
        if self.is_by_total && matches!(self.table, Table::Functions) {
            rows.sort_by_key(|row| std::cmp::Reverse(row.total));
        }
        let at = chosen.and_then(|chosen| rows.iter().position(|row| key(row) == chosen));
        self.cursor.select(Some(at.unwrap_or(0)));
    }
}
