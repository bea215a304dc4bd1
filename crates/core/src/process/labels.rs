//! Each process's program and cgroup, noted while it lives.

use std::path::Path;

use rootward_kernel::{Change, SideBandEvent};
use rootward_profile::{Label, LabelValue};
use rustc_hash::FxHashMap;

use crate::modules::without_deleted;

/// The kernel truncates a thread's name to this many bytes (`TASK_COMM_LEN` - 1).
const NAME_SIZE: usize = 15;
/// How many of a process's programs are remembered, since it may exec any number of times.
const MOST_PROGRAMS: usize = 4;

#[derive(Clone, Default)]
struct Program {
    /// Empty if it is not known.
    path: String,
    /// The main thread's name while it runs this program.
    thread: String,
}

#[derive(Clone, Default)]
struct Entry {
    /// Oldest first.
    programs: Vec<Program>,
    cgroup: Option<String>,
    is_recent: bool,
    /// Whether `/proc` has been read for a profile since the last release.
    is_checked: bool,
}

#[derive(Default)]
pub(crate) struct ProcessLabels(FxHashMap<u32, Entry>);

impl ProcessLabels {
    /// Events must come in order of time.
    pub(crate) fn note(&mut self, event: &SideBandEvent) {
        match &event.change {
            Change::Forked(parent) => {
                let parent = self.entry(*parent);
                let child = Entry {
                    programs: Vec::from_iter(parent.programs.last().cloned()),
                    cgroup: parent.cgroup.clone(),
                    is_recent: true,
                    is_checked: false,
                };
                self.0.insert(event.pid, child);
            }
            Change::Executed => {
                let entry = self.0.entry(event.pid).or_default();
                if entry.programs.is_empty() {
                    // It ran some other program until now.
                    entry.add(Program::default());
                }
                entry.add(Program::default());
                entry.cgroup = cgroup_of(event.pid).or(entry.cgroup.take());
                entry.is_recent = true;
            }
            // The program is the first file that an exec maps.
            Change::Mapped(_, code) => {
                let entry = self.0.get_mut(&event.pid);
                if let Some(program) = entry.and_then(|entry| entry.programs.last_mut())
                    && program.path.is_empty()
                {
                    let name = code.path.file_name().unwrap_or_default().as_encoded_bytes();
                    program.thread = text(&name[..name.len().min(NAME_SIZE)]);
                    program.path = path_text(&code.path);
                }
            }
            _ => {}
        }
    }

    /// Adds to a sample's labels what is known of its process.
    pub(crate) fn label(&mut self, labels: &mut Vec<Label>) {
        let value = |key| Some(&labels.iter().find(|label| label.key == key)?.value);
        let (Some(&LabelValue::Number(pid @ 1..)), Some(LabelValue::Text(thread))) =
            (value(Label::PID), value(Label::THREAD))
        else {
            return;
        };
        let is_first = value(Label::TID) == Some(&LabelValue::Number(pid));
        let entry = self.0.entry(pid as u32).or_default();
        if !std::mem::replace(&mut entry.is_checked, true) {
            entry.read(pid as u32);
        }
        // A sample does not say whether it came before or after an exec, but its thread's name may.
        let program = match &entry.programs[..] {
            [only] => Some(only),
            several => (several.iter().rfind(|program| program.thread == *thread))
                .or(several.last().filter(|_| !is_first)),
        };
        let path = program.map(|it| &it.path).filter(|path| !path.is_empty());
        labels.extend(path.map(|path| Label::text(Label::EXECUTABLE, path)));
        labels.extend(entry.cgroup.iter().map(|it| Label::text(Label::CGROUP, it)));
    }

    /// Forgets the processes that have done nothing since the last call.
    pub(crate) fn release(&mut self) {
        self.0.retain(|_, entry| {
            if !entry.is_checked && !entry.is_recent {
                return false;
            }
            if !entry.is_recent {
                entry
                    .programs
                    .drain(..entry.programs.len().saturating_sub(1));
            }
            (entry.is_recent, entry.is_checked) = (false, false);
            true
        });
    }

    fn entry(&mut self, pid: u32) -> &Entry {
        self.0.entry(pid).or_insert_with(|| {
            let mut entry = Entry::default();
            entry.read(pid);
            entry
        })
    }
}

impl Entry {
    fn add(&mut self, program: Program) {
        if self.programs.len() == MOST_PROGRAMS {
            self.programs.remove(0);
        }
        self.programs.push(program);
    }

    /// Keeps what is known if the process has gone.
    fn read(&mut self, pid: u32) {
        let Ok(path) = std::fs::read_link(format!("/proc/{pid}/exe")) else {
            return;
        };
        self.cgroup = cgroup_of(pid).or(self.cgroup.take());
        let name = std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        let program = Program {
            path: path_text(&path),
            thread: text(name.strip_suffix(b"\n").unwrap_or(&name)),
        };
        self.programs.pop_if(|last| last.path == program.path);
        self.add(program);
    }
}

fn cgroup_of(pid: u32) -> Option<String> {
    let lines = text(&std::fs::read(format!("/proc/{pid}/cgroup")).ok()?);
    let path = lines.lines().find_map(|line| line.strip_prefix("0::"))?;
    Some(path_text(path.as_ref()))
}

fn path_text(path: &Path) -> String {
    without_deleted(path).to_string_lossy().into_owned()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
