//! Symbolizes kernel frames. kallsyms gives no sizes, so by itself it would attribute an address in
//! an unloaded BPF program to the symbol before it.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use rootward_kernel::Bpf;
use rootward_symbols::{KernelFrame, KernelNames};
use rustc_hash::{FxHashMap, FxHashSet};

const BPF: &str = "[bpf]";

/// The size assumed for a function whose size the kernel does not give, such as a trampoline.
fn assumed_size() -> u64 {
    rustix::param::page_size() as u64
}

pub(super) struct Kernel {
    names: KernelNames,
    /// BPF functions' sizes, by start address and name, since addresses are reused.
    bpf_sizes: FxHashMap<(u64, Option<String>), u64>,
    /// The program that was at each address when it was first met.
    occupants: FxHashMap<u64, Option<u32>>,
    /// Addresses that have held two different programs, so that a sample there may be of either.
    reused: FxHashSet<u64>,
}

/// Each BPF function's size, program and load time, by its start.
struct Programs(BTreeMap<u64, (u64, u32, u64)>);

impl Programs {
    fn list() -> Self {
        let all = Bpf::loaded_functions().into_iter();
        Self(
            all.map(|(start, size, id, time)| (start, (size, id, time)))
                .collect(),
        )
    }

    /// The size of the function that starts here. It is 0 if we may not list programs, since an
    /// address in an unloaded one would then get the name of the one before it.
    fn size_at(&self, start: u64) -> u64 {
        match self.0.get(&start) {
            Some(&(size, ..)) => size,
            None if self.0.is_empty() => 0,
            None => assumed_size(),
        }
    }

    /// The program at an address, and when it was loaded.
    fn at(&self, address: u64) -> Option<(u32, u64)> {
        let (start, &(size, id, loaded_ns)) = self.0.range(..=address).next_back()?;
        (address - start < size).then_some((id, loaded_ns))
    }
}

impl Kernel {
    pub(super) fn load() -> Self {
        Self {
            names: KernelNames::load(),
            bpf_sizes: FxHashMap::default(),
            occupants: FxHashMap::default(),
            reused: FxHashSet::default(),
        }
    }

    /// Learns of the code at these addresses while it may still be loaded. Each comes with when it
    /// was seen, by `CLOCK_BOOTTIME`.
    pub(super) fn learn(&mut self, mut addresses: Vec<(u64, u64)>) {
        addresses.sort_unstable();
        addresses.dedup_by_key(|(address, _)| *address);
        self.names
            .refresh(addresses.iter().map(|(address, _)| *address));
        let programs = LazyCell::new(Programs::list);
        for (address, seen_ns) in addresses {
            let frame = self.names.name(address);
            if frame.module == BPF {
                let start = address - frame.offset;
                let size = || programs.size_at(start);
                self.occupants.entry(address).or_insert_with(|| {
                    // The program that ran there may have been replaced already.
                    let (id, loaded_ns) = programs.at(address)?;
                    self.reused.extend((loaded_ns > seen_ns).then_some(address));
                    Some(id)
                });
                self.bpf_sizes
                    .entry((start, frame.name))
                    .or_insert_with(size);
            }
        }
    }

    /// Finds the addresses that another program has taken since they were met.
    pub(super) fn check_for_reuse(&mut self) {
        let programs = LazyCell::new(Programs::list);
        let is_taken = |(address, first): &(&u64, &Option<u32>)| {
            programs
                .at(**address)
                .is_some_and(|(now, _)| Some(now) != **first)
        };
        let taken = self.occupants.iter().filter(is_taken);
        self.reused.extend(taken.map(|(address, _)| address));
    }

    pub(super) fn frame(&self, address: u64) -> KernelFrame {
        let frame = self.names.name(address);
        let size = self
            .bpf_sizes
            .get(&(address - frame.offset, frame.name.clone()));
        // An address that was met has its program's size. If that is missing, a later program has
        // taken the name, though it may end short of the address.
        let unmet = || (!self.occupants.contains_key(&address)).then(assumed_size);
        let is_inside = size
            .copied()
            .or_else(unmet)
            .is_some_and(|size| frame.offset < size);
        if frame.module != BPF || is_inside && !self.reused.contains(&address) {
            return frame;
        }
        KernelFrame {
            identity: None,
            offset: 0,
            name: None,
            ..frame
        }
    }

    /// Whether starting afresh would save memory or give more names.
    pub(super) fn is_worn(&self) -> bool {
        self.bpf_sizes.len() > 256 || !self.reused.is_empty()
    }

    pub(super) fn advice(&self) -> Option<String> {
        self.names.advice()
    }
}
