//! Haskell, as GHC compiles it.

mod arch;
mod bindings;
#[cfg(fuzzing)]
mod fuzzing;
mod place;
mod recognize;
mod stored;
mod symbol;

use std::path::Path;
use std::sync::{Arc, Mutex};

use rootward_elf::ElfFile;
use rootward_elf::flow::stg::InfoTable;
use rootward_profile::Language;
use rootward_unwind::state::Descriptor;
use rootward_unwind::{Frame, Item};

use super::{ItemRole, OpenResult, PresentContext, PresentedFrame, Runtime, Setup, StoredFrames};
use crate::lock;
use place::{Place, Places};
use stored::StoredHaskell;

/// Marks the start of a Haskell thread's stack, with 1 if it is in a safe foreign call. The next
/// frame is the code that is running, or that has called C. Then comes a bitmap: bit N is set if one
/// of the first few frames starts N words above the Haskell stack pointer.
const TAG_RUNNING: u8 = 0;
const TAG_THREAD_ID: u8 = 2;
const TAG_THREAD_LABEL: u8 = 3;

struct Ghc {
    setup: Setup,
    places: Mutex<Places>,
}

pub(super) fn new(setup: Setup) -> Box<dyn Runtime> {
    Box::new(Ghc {
        places: Mutex::new(Places::new(setup.number)),
        setup,
    })
}

impl Runtime for Ghc {
    fn recognises(&self, _path: &Path, elf: &ElfFile) -> bool {
        recognize::is_haskell(elf)
    }

    fn open(&self, _path: &Path, elf: &ElfFile) -> OpenResult {
        Ok(Some(Arc::new(Descriptor {
            claims_without_cfi: 1,
            captures: 1,
            ..Descriptor::of_file(elf)
        })))
    }

    fn label_key(&self, tag: u8) -> Option<&str> {
        match tag {
            TAG_THREAD_ID => Some("haskell_thread"),
            TAG_THREAD_LABEL => Some("haskell_label"),
            _ => None,
        }
    }

    fn role_of(&self, _item: Item) -> ItemRole {
        ItemRole::OwnStack
    }

    fn stored_frames(&self) -> Option<Box<dyn StoredFrames>> {
        Some(Box::<StoredHaskell>::default())
    }

    fn release(&self, gone: &rustc_hash::FxHashSet<rootward_unwind::FileId>) {
        lock(&self.places).release(gone);
    }

    #[cfg(fuzzing)]
    fn fuzz(&self, kind: u8, _path: &Path, bytes: &[u8]) {
        if kind == b'g' {
            fuzzing::fuzz_symbol(&String::from_utf8_lossy(bytes));
        }
    }

    #[cfg(fuzzing)]
    fn fuzz_file(
        &self,
        elf: &ElfFile,
        names: &mut rootward_symbols::FileNames,
        places: &[rootward_elf::FileOffset],
    ) {
        fuzzing::fuzz_places(elf, names, places);
    }

    fn present(&self, stack: &mut Vec<PresentedFrame>, context: &mut PresentContext<'_>) {
        let places = &mut *lock(&self.places);
        let (mut thread, mut starts_thread) = (None::<Thread>, false);
        let mut is_suspended = false;
        let last = stack.len().saturating_sub(1);
        for (index, item) in std::mem::take(stack).into_iter().enumerate() {
            let place = match item {
                PresentedFrame::Value {
                    runtime,
                    tag,
                    value,
                } if runtime == self.setup.number => {
                    starts_thread = tag == TAG_RUNNING;
                    is_suspended = starts_thread && value != 0;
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
                // Dropping frames can leave two recursion markers side by side. Keep only one.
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
                thread = Some(Thread::new(&place, is_suspended));
            } else if thread.as_mut().is_some_and(|thread| !thread.has(&place)) {
                continue;
            }
            // Frames of GHC's runtime are hidden by default, but the running one always stays, so
            // that its time is not charged to its caller.
            if is_running || self.setup.keeps_plumbing || !place.is_runtime {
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

/// Decides which of the frames that BPF found on a Haskell thread's stack to show, leaf first.
struct Thread {
    running: Arc<Place>,
    /// The bitmap described at `TAG_RUNNING`. Each frame but a thunk uses up the lowest set bit.
    slots: u64,
    /// The running code, or the latest frame seen since in the program's code. A thunk clears it.
    callee: Option<Arc<Place>>,
    was_stale: bool,
    /// A safe call pushes a frame, which its code need not show by moving the stack pointer.
    is_suspended: bool,
}

impl Thread {
    fn new(running: &Arc<Place>, is_suspended: bool) -> Self {
        Self {
            is_suspended,
            running: running.clone(),
            slots: 0,
            callee: Some(running.clone()),
            was_stale: false,
        }
    }

    /// Whether to show the next frame: it must be a real caller, and not repeat its callee.
    fn has(&mut self, place: &Arc<Place>) -> bool {
        // BPF records a thunk right after its update frame, so it is stale if that frame was. Until
        // the thunk makes a tail call, its own code is the callee, and already shows it.
        if place.table == Some(InfoTable::Thunk) {
            return !self.was_stale && self.callee.take().is_none_or(|code| !code.is_with(place));
        }
        let slot = self.slots.trailing_zeros().into();
        let is_pushed = self.is_suspended && slot == 0 && self.running.is_with(place);
        self.was_stale = self.slots != 0 && (is_pushed || self.running.owns(slot, place));
        self.slots &= self.slots.wrapping_sub(1);
        if self.was_stale || place.is_runtime {
            return !self.was_stale;
        }
        let callee = self.callee.replace(place.clone());
        callee.is_none_or(|callee| !callee.works_for(place))
    }
}
