//! Haskell, as GHC compiles it. Its steps in BPF are in `runtimes/ghc.h`.

mod bindings;
mod place;
mod recognize;
mod stored;
mod symbol;

use std::path::Path;
use std::sync::{Arc, Mutex};

use rootward_elf::ElfFile;
use rootward_elf::flow::stg::InfoTable;
use rootward_profile::Language;
use rootward_unwind::Frame;
use rootward_unwind::state::{Descriptor, RUNTIME_GHC};

use super::{PresentContext, PresentedFrame, Runtime};
use crate::lock;
use place::{Place, Places};
pub(crate) use stored::StoredHaskell;

/// The next frame is the code that is running, or that has called C. The value after that has a
/// bit for each word above the stack pointer at which one of the next frames starts.
const TAG_RUNNING: u8 = 0;
const TAG_THREAD_ID: u8 = 2;
const TAG_THREAD_LABEL: u8 = 3;

pub(super) struct Ghc {
    shows_runtime: bool,
    places: Mutex<Places>,
}

impl Ghc {
    pub(super) fn new(shows_runtime: bool) -> Self {
        Self {
            shows_runtime,
            places: Mutex::default(),
        }
    }
}

impl Runtime for Ghc {
    fn number(&self) -> u32 {
        RUNTIME_GHC
    }

    fn describe(&self, _path: &Path, elf: &ElfFile) -> Option<Descriptor> {
        recognize::is_haskell(elf).then(|| Descriptor {
            claims_without_cfi: 1,
            ..Descriptor::new(RUNTIME_GHC, elf)
        })
    }

    fn label_key(&self, tag: u8) -> Option<&str> {
        match tag {
            TAG_THREAD_ID => Some("haskell_thread"),
            TAG_THREAD_LABEL => Some("haskell_label"),
            _ => None,
        }
    }

    fn release(&self, gone: &rustc_hash::FxHashSet<rootward_unwind::FileId>) {
        lock(&self.places).release(gone);
    }

    fn present(&self, stack: &mut Vec<PresentedFrame>, context: &mut PresentContext<'_>) {
        let places = &mut *lock(&self.places);
        let (mut thread, mut starts_thread) = (None::<Thread>, false);
        let last = stack.len().saturating_sub(1);
        for (index, item) in std::mem::take(stack).into_iter().enumerate() {
            let place = match item {
                PresentedFrame::Value {
                    runtime: RUNTIME_GHC,
                    tag,
                    value,
                } => {
                    starts_thread = tag == TAG_RUNNING;
                    thread.iter_mut().for_each(|thread| thread.slots = value);
                    continue;
                }
                PresentedFrame::Native(Frame::File(id, offset)) => {
                    let place = places.get(context.symbolizer, id, offset, starts_thread);
                    place.or_else(|| {
                        let place = (index == last)
                            .then(|| places.get_last(context.symbolizer, id, offset))??;
                        starts_thread = true;
                        Some(place)
                    })
                }
                _ => None,
            };
            let is_running = std::mem::take(&mut starts_thread);
            let Some(place) = place else {
                // Hidden frames may have stood between two runs of repeats.
                let is_fold = |item: &PresentedFrame| {
                    matches!(item, PresentedFrame::Native(Frame::Recursion))
                };
                if !(is_fold(&item) && stack.last().is_some_and(is_fold)) {
                    stack.push(item);
                }
                thread = thread.filter(|_| !is_running);
                continue;
            };
            if is_running {
                thread = Some(Thread::new(&place));
            } else if thread.as_mut().is_some_and(|thread| !thread.has(&place)) {
                continue;
            }
            // Time in the runtime's code is its own, so that it stays when it is the one running.
            if is_running || self.shows_runtime || !place.is_runtime {
                let names = place.names.clone();
                let language = (!place.is_runtime).then_some(Language::Haskell);
                stack.push(PresentedFrame::Renamed(
                    place.file,
                    place.offset,
                    names,
                    language,
                ));
            }
        }
    }
}

/// Sorts the frames that BPF found on one thread's stack, from the leaf on.
struct Thread {
    running: Arc<Place>,
    /// The slots of the frames to come, as far as they are known.
    slots: u64,
    /// The last frame in a program's code, unless a thunk has come since.
    callee: Option<Arc<Place>>,
    was_stale: bool,
}

impl Thread {
    fn new(running: &Arc<Place>) -> Self {
        Self {
            running: running.clone(),
            slots: 0,
            callee: Some(running.clone()),
            was_stale: false,
        }
    }

    /// Whether the next frame is a caller that the stack does not show yet.
    fn has(&mut self, place: &Arc<Place>) -> bool {
        // It follows its update frame. Until it makes a tail call, its own code stands for it.
        if place.table == Some(InfoTable::Thunk) {
            return !self.was_stale && self.callee.take().is_none_or(|code| !code.is_with(place));
        }
        let slot = self.slots.trailing_zeros().into();
        self.was_stale = self.slots != 0 && self.running.owns(slot, place);
        self.slots &= self.slots.wrapping_sub(1);
        if self.was_stale || place.is_runtime {
            return !self.was_stale;
        }
        let callee = self.callee.replace(place.clone());
        callee.is_none_or(|callee| !callee.works_for(place))
    }
}

/// Reads a text as a symbol, and as the stand-in for one.
#[cfg(fuzzing)]
pub fn fuzz_symbol(text: &str) {
    symbol::Symbol::parse(text);
    bindings::Start::of_stand_in(text);
}

/// Finds the procedure around each of these places, and names it.
#[cfg(fuzzing)]
pub fn fuzz_places(
    elf: &ElfFile,
    names: &mut rootward_symbols::FileNames,
    places: &[rootward_elf::FileOffset],
) {
    let is_runtime = recognize::runtime_start(elf).is_some();
    let mut code = rootward_elf::flow::stg::StgCode::new(elf);
    let mut bindings = bindings::Bindings::default();
    for &place in places {
        let start = elf.address_of(place).and_then(|address| {
            code.position(address, is_runtime);
            let procedure = code.owner(address)?;
            Some(bindings::Start {
                entry: elf.offset_of(procedure.entry)?,
                is_thunk: procedure.table == Some(InfoTable::Thunk),
            })
        });
        bindings.name(names, place, start);
    }
}
