//! Sums waits by the thread and stack that slept, and the thread and stack that woke them.

use super::names::Names;
use crate::{CodeKind, DisplayFrame, IndexMap, IndexSet, Language, Name, Profile, Weight};

/// The waits that have the same sleeper and waker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitWeight<'a> {
    /// Who waited.
    pub sleeper: WaitParty<'a>,
    /// Who woke it, if that was recorded.
    pub waker: Option<WaitParty<'a>>,
    /// What the waits weigh.
    pub weight: Weight,
    /// How many there were, if the profile counts them.
    pub count: Option<i64>,
}

/// One side of a wake-up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitParty<'a> {
    /// The name of its thread.
    pub thread: Option<Name<'a>>,
    /// Leaf first: the library function that the program called, then the program's own functions.
    /// If there are none of its own, this is all user frames, or failing that the kernel frames.
    pub stack: Vec<Name<'a>>,
}

/// Prefixes of the file names of C libraries and language runtimes.
const SYSTEM_FILES: &str = "[vdso] ld-2. ld-linux ld-musl libc- libc. libc++ libgcc_s. libgomp. \
    libHSbase libHSrts libcoreclr. libSystem. libjava. libjli. libjvm. libnet. libnio. libnode. libperl. libruby libuv. libpthread libpython librt. libstd- libstdc++. python2 python3";
/// Prefixes of their function names and source paths, which identify such code when it is inlined
/// or linked statically.
const SYSTEM_FUNCTIONS: &str = "__ alloc:: core:: internal/ net.( os.( pthread_ runtime. runtime/ \
    std:: sync. syscall. time.Sleep";
const SYSTEM_SOURCES: &str = "/rustc/ /usr/include/";
const JAVA_PACKAGES: &str = "java/ jdk/ sun/";

impl DisplayFrame<'_> {
    /// Whether it belongs to a standard library or a runtime, through which every wait passes.
    pub(crate) fn is_system_code(&self) -> bool {
        let opens = |text: &str, starts: &str| starts.split(' ').any(|it| text.starts_with(it));
        match (self.kind, self.language) {
            (_, Some(Language::Python)) => {
                self.file.contains("/lib/python") && !self.file.contains("-packages/")
            }
            (_, Some(Language::Java)) => self.file.is_empty() || opens(self.file, JAVA_PACKAGES),
            (_, Some(Language::JavaScript)) => self.file.is_empty() || opens(self.file, "node:"),
            (_, Some(Language::Php | Language::Ruby | Language::Lua)) => self.file.is_empty(),
            (_, Some(Language::Dotnet)) => opens(&self.name, "System. Interop."),
            (Some(CodeKind::Native), _) => {
                // Folded stacks have no modules. A file shows only in an unsymbolized
                // `FILE+0xOFFSET`.
                let unnamed = self.name.split_once("+0x").map(|(file, _)| file);
                opens(unnamed.unwrap_or(self.module_name()), SYSTEM_FILES)
                    || opens(self.name.trim_start_matches(['<', '&']), SYSTEM_FUNCTIONS)
                    || opens(self.file, SYSTEM_SOURCES)
                    || ["_start", "start_thread"].contains(&&*self.name)
            }
            _ => false,
        }
    }
}

impl Profile {
    /// The functions that a table of waits leaves out.
    pub(crate) fn system_functions(&self) -> IndexSet<Name<'_>> {
        let frames = (0..self.locations.len() as u32).flat_map(|at| self.frames(at));
        let names = frames
            .filter(DisplayFrame::is_system_code)
            .map(|frame| Name {
                module: frame.module_name(),
                text: frame.name,
            });
        names.collect()
    }

    /// The `n` waits of the greatest `size` in the default sample type.
    pub fn waits(&self, size: &dyn Fn(Weight) -> f64, n: usize) -> Vec<WaitWeight<'_>> {
        let names = Names::new(self);
        let is_kernel = |&location: &u32| {
            let module = self.locations[location as usize].module;
            module.is_some_and(|index| self.modules[index as usize].kind == CodeKind::Kernel)
        };
        let system = self.system_functions();
        let is_system = Vec::from_iter(names.all.iter().map(|name| system.contains(name)));
        let is_own = |&name: &u32| !is_system[name as usize];
        // `placeOf` in the viewer's waits.js does the same.
        let place = |leaf_first: &mut dyn Iterator<Item = u32>| {
            let mut locations = Vec::from_iter(leaf_first);
            let has_user_code = !locations.iter().all(is_kernel);
            if has_user_code {
                locations.retain(|location| !is_kernel(location));
            }
            let all = Vec::from_iter(locations.iter().flat_map(|&at| names.at(at)).copied());
            match all.iter().position(is_own).filter(|_| has_user_code) {
                Some(first) => {
                    let called = all[..first].last().copied();
                    let own = all[first..].iter().copied().filter(is_own);
                    Vec::from_iter(called.into_iter().chain(own))
                }
                None => all,
            }
        };
        let is_counted = self.default_sample_type != 0 && self.sample_types[0].unit == "count";
        let weights = self.weights(self.default_sample_type).zip(self.weights(0));

        let mut sums = IndexMap::<_, (Weight, Weight)>::default();
        for (sample, (weight, count)) in self.samples.iter().zip(weights) {
            if weight == Weight::default() {
                continue;
            }
            let (sleeper, waker) = names.sides(sample);
            let (thread, sleeper) = match (names.thread(sample), sleeper.split_last()) {
                // Folded stacks have no labels, and open with the thread's name.
                (None, Some((&root, rest))) if self.locations[root as usize].module.is_none() => {
                    (names.at(root).last().copied(), rest)
                }
                (thread, _) => (thread, sleeper),
            };
            let sleeper = (thread, place(&mut sleeper.iter().copied()));
            let waker = waker.split_first().map(|(&name, root_first)| {
                (
                    names.at(name).last().copied(),
                    place(&mut root_first.iter().rev().copied()),
                )
            });
            let sum = sums.entry((sleeper, waker)).or_default();
            sum.0 += weight;
            sum.1 += count;
        }
        sums.sort_by(|_, (a, _), _, (b, _)| size(*b).total_cmp(&size(*a)));
        let party = |(thread, stack): (Option<u32>, Vec<u32>)| WaitParty {
            thread: thread.map(|number| names.get(number)),
            stack: stack.into_iter().map(|number| names.get(number)).collect(),
        };
        let waits = sums
            .into_iter()
            .take(n)
            .map(|((sleeper, waker), (weight, count))| WaitWeight {
                sleeper: party(sleeper),
                waker: waker.map(party),
                weight,
                count: is_counted.then_some(count.now),
            });
        waits.collect()
    }
}
