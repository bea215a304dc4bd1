//! The runtimes of one recording, and the files that they have opened.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use rootward_elf::{ElfFile, Source};
use rootward_kernel::RuntimeObject;
use rootward_profile::{Line, Profile};
use rootward_unwind::state::{Descriptor, RUNTIME_FIRST_LOCATOR};
use rootward_unwind::{Ending, FileId, Item, Steps};
use rustc_hash::{FxHashMap, FxHashSet};

use super::built_in::{BUILT_IN, BuiltIn};
use super::warnings::Warnings;
use super::{Runtime, RuntimeFile, RuntimeOptions, Runtimes, Setup, locator};
use crate::lock;
use crate::modules::{Describe, ModuleFile};

struct Member {
    number: u32,
    runtime: Box<dyn Runtime>,
    /// `None` for a locator.
    built_in: Option<&'static BuiltIn>,
    is_allowed: bool,
}

impl Member {
    fn steps(&self) -> Option<(RuntimeObject, Steps)> {
        self.built_in?.steps.filter(|_| self.is_allowed)
    }
}

/// A file, and the number of the runtime that opened it.
pub(super) type Opened = (u32, Arc<dyn RuntimeFile>);

pub(crate) struct RuntimeSet {
    /// Locators come first, so that a user can replace a built-in runtime.
    members: Vec<Member>,
    chosen: Runtimes,
    files: Mutex<FxHashMap<FileId, Option<Opened>>>,
    /// A bit for each runtime that has recognised a file.
    met: AtomicU32,
    /// A bit for each runtime that was loaded at the start.
    expected: AtomicU32,
    on_first_file: OnceLock<Box<dyn Fn(RuntimeObject) + Send + Sync>>,
    warnings: Arc<Warnings>,
}

impl RuntimeSet {
    pub(crate) fn new(options: &RuntimeOptions) -> Self {
        let locators = (RUNTIME_FIRST_LOCATOR..).zip(&options.locators);
        let locators = locators.map(|(number, locator)| Member {
            number,
            runtime: Box::new(locator::Applied::new(number, locator)),
            built_in: None,
            is_allowed: true,
        });
        let (chosen, warnings) = (options.chosen.clone(), Arc::<Warnings>::default());
        let built_in = BUILT_IN.iter().map(|it| Member {
            number: it.number,
            runtime: (it.new)(Setup {
                number: it.number,
                keeps_plumbing: options.is_native || options.native_for == Some(it.name),
                warnings: warnings.clone(),
            }),
            built_in: Some(it),
            is_allowed: it.steps.is_none()
                || !chosen.excludes_others
                || chosen.named.contains(&it.name),
        });
        Self {
            members: locators.chain(built_in).collect(),
            chosen,
            files: Mutex::default(),
            met: AtomicU32::new(0),
            expected: AtomicU32::new(0),
            on_first_file: OnceLock::new(),
            warnings,
        }
    }

    /// Each runtime that is on, with its number.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &dyn Runtime)> {
        let allowed = self.members.iter().filter(|it| it.is_allowed);
        allowed.map(|it| (it.number, &*it.runtime))
    }

    /// The runtime that made an item.
    pub(crate) fn of(&self, item: Item) -> Option<&dyn Runtime> {
        Some(self.iter().find(|it| it.0 == item.runtime())?.1)
    }

    pub(crate) fn steps_of(&self, number: u32) -> Option<Steps> {
        Some(
            self.members
                .iter()
                .find(|it| it.number == number)?
                .steps()?
                .1,
        )
    }

    /// The BPF objects of all runtimes that are on.
    pub(crate) fn objects(&self) -> Vec<RuntimeObject> {
        Vec::from_iter(self.members.iter().filter_map(|it| Some(it.steps()?.0)))
    }

    /// The BPF objects of the runtimes that were named, or that one of these files will probably
    /// start. It adds the files that those will load.
    pub(crate) fn expect(&self, files: &mut Vec<PathBuf>) -> Vec<RuntimeObject> {
        let parse = |path| ElfFile::parse(File::open(path).ok()?).ok();
        let parsed = Vec::from_iter(files.iter().map(|path| (path.clone(), parse(path))));
        let _held = Vec::from_iter(
            parsed
                .iter()
                .flat_map(|it| &it.1)
                .map(ElfFile::dynamic_names),
        );
        let wanted = self.members.iter().filter_map(|member| {
            let (object, runtime) = (member.steps()?.0, &member.runtime);
            let its = Vec::from_iter(parsed.iter().filter(|(path, elf)| {
                runtime.is_run_by(path) || elf.iter().any(|elf| runtime.recognises(path, elf))
            }));
            files.extend(its.iter().flat_map(|(path, _)| runtime.loads(path)));
            (!its.is_empty() || self.chosen.named.contains(&member.built_in?.name))
                .then_some(object)
        });
        let wanted = Vec::from_iter(wanted);
        for object in &wanted {
            self.expected.fetch_or(1 << object.number, Relaxed);
        }
        wanted
    }

    /// Has `load` called with each runtime's object, as the first of its files is met.
    pub(crate) fn on_first_file(&self, load: impl Fn(RuntimeObject) + Send + Sync + 'static) {
        let _ = self.on_first_file.set(Box::new(load));
    }

    /// What the file's runtime, if it has one, knows of it.
    pub(super) fn file(&self, file: &ModuleFile) -> Option<Opened> {
        if let Some(known) = lock(&self.files).get(&file.id) {
            return known.clone();
        }
        let opened = file.intact().and_then(|elf| self.open(&file.path, elf));
        lock(&self.files).insert(file.id, opened.clone());
        opened
    }

    /// Whether the file is a runtime's whose steps need the heap as it was at the sample.
    pub(crate) fn reads_memory_of(&self, file: &ModuleFile) -> bool {
        self.file(file)
            .is_some_and(|it| self.steps_of(it.0).is_some())
    }

    pub(super) fn open(&self, path: &Path, elf: &ElfFile) -> Option<Opened> {
        // Nearly every runtime looks there.
        let _held = elf.dynamic_names();
        let mut recognising = self
            .members
            .iter()
            .filter(|it| it.runtime.recognises(path, elf));
        recognising.find_map(|member| {
            let bit = 1 << member.number;
            let is_first = self.met.fetch_or(bit, Relaxed) & bit == 0;
            if let (true, Some(load), Some((object, _))) =
                (is_first, self.on_first_file.get(), member.steps())
            {
                load(object);
            }
            let opened = member.is_allowed.then(|| member.runtime.open(path, elf))?;
            let opened = opened.map_err(|reason| match member.built_in {
                Some(_) => self.warnings.refuse(path, &reason),
                None => self.warn(reason),
            });
            Some((member.number, opened.ok()??))
        })
    }

    /// Drops what is cached for the `gone` files, after an interval of a recording.
    pub(crate) fn release(&self, gone: &FxHashSet<FileId>) {
        lock(&self.files).retain(|id, _| !gone.contains(id));
        self.iter().for_each(|(_, runtime)| runtime.release(gone));
    }

    /// What the user should know of runtimes' frames in this profile, or of their absence.
    pub(crate) fn warnings(&self, profile: &Profile) -> Vec<String> {
        let mut warnings = self.warnings.texts();
        let is_late = |member: &Member| {
            member.steps().is_some() && self.expected.load(Relaxed) >> member.number & 1 == 0
        };
        for member in &self.members {
            let Some(BuiltIn { name, .. }) = member.built_in else {
                continue;
            };
            let is_met = self.met.load(Relaxed) >> member.number & 1 != 0;
            if !is_met && self.chosen.named.contains(name) {
                warnings.push(format!(
                    "`--runtime {name}` found no such runtime in the target"
                ));
            } else if is_met && !member.is_allowed && !self.chosen.named.is_empty() {
                warnings.push(format!(
                    "the target also runs {name}, which `--runtime` leaves out: add it, or `auto`"
                ));
            } else if is_met && is_late(member) && is_often_unready(profile) {
                warnings.push(format!(
                    "{name} started before rootward was ready for it: add `--runtime auto,{name}`"
                ));
            }
        }
        warnings.extend(
            self.iter()
                .flat_map(|(_, runtime)| runtime.warnings(profile)),
        );
        warnings
    }

    /// Whether the file seems to be a runtime's.
    pub(crate) fn recognises(&self, path: &Path, elf: &ElfFile) -> bool {
        self.members
            .iter()
            .any(|it| it.runtime.recognises(path, elf))
    }

    /// The names of the built-in runtimes that the target has run.
    pub(crate) fn met_languages(&self) -> Vec<String> {
        let met = self
            .members
            .iter()
            .filter(|it| self.met.load(Relaxed) >> it.number & 1 != 0);
        met.filter_map(|it| Some(it.built_in?.name.into()))
            .collect()
    }

    /// Adds a warning that every later summary has.
    pub(crate) fn warn(&self, warning: String) {
        self.warnings.add(warning);
    }

    /// Whether the target runs a language that has no frames, being left out or not understood.
    pub(crate) fn lacks_a_language(&self) -> bool {
        let is_met = |it: &Member| self.met.load(Relaxed) >> it.number & 1 != 0;
        self.warnings.has_refused() || self.members.iter().any(|it| !it.is_allowed && is_met(it))
    }
}

/// Whether over 1% of the events were cut because a runtime was not ready.
fn is_often_unready(profile: &Profile) -> bool {
    let marker = format!(
        "[incomplete: {}]",
        Ending::RuntimeUnready.reason().unwrap_or_default()
    );
    events_under(profile, &marker).saturating_mul(100) > events_under(profile, "")
}

/// How many events have, anywhere in their stack, a function whose name begins with `start`.
fn events_under(profile: &Profile, start: &str) -> i64 {
    let has_name = |it: &Line| {
        profile.functions[it.function as usize]
            .name
            .starts_with(start)
    };
    let locations = profile.locations.iter();
    let is_wanted = Vec::from_iter(locations.map(|it| it.lines.iter().any(has_name)));
    let samples = profile.samples.iter();
    let under = samples.filter(|it| it.stack.iter().any(|&frame| is_wanted[frame as usize]));
    under.map(|sample| sample.values[0]).sum()
}

impl Describe for RuntimeSet {
    fn describe(&self, file: &ModuleFile) -> Option<Descriptor> {
        let (runtime, opened) = self.file(file)?;
        let mut descriptor = opened.descriptor();
        descriptor.runtime = runtime;
        Some(descriptor)
    }

    fn is_generated(&self, file: &Source) -> bool {
        self.iter().any(|(_, runtime)| runtime.has_generated(file))
    }
}
