//! The BPF programs and maps that one process holds. A link keeps its program, so it shows too.

use std::fs;

use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType, Program};

use super::wait_until;

pub struct KernelObjects {
    programs: Vec<u32>,
    maps: Vec<u32>,
}

impl KernelObjects {
    pub fn held_by(pid: u32) -> Self {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
        let text = String::from_iter(descriptors.flat_map(|it| fs::read_to_string(it?.path())));
        let ids = |key| {
            let values = text.lines().filter_map(|line| line.strip_prefix(key));
            Vec::from_iter(values.map(|id| id.trim().parse().unwrap()))
        };
        let (programs, mut maps) = (ids("prog_id:"), ids("map_id:"));
        maps.extend(Vec::from_iter(maps.iter().filter_map(first_inner_map)));
        let held = Self { programs, maps };
        assert_eq!(held.remaining(), held.programs.len() + held.maps.len());
        assert!(!held.programs.is_empty() && !held.maps.is_empty());
        held
    }

    #[track_caller]
    pub fn assert_gone(&self) {
        wait_until("the BPF objects to go", || self.remaining() == 0);
    }

    fn remaining(&self) -> usize {
        let programs = self.programs.iter().flat_map(|&id| Program::fd_from_id(id));
        let maps = self.maps.iter().filter(|&&id| has_map(id));
        programs.count() + maps.count()
    }
}

/// It opens no map. Each last close of a program array takes a reference for the work that clears
/// it, which is never dropped if that work is pending already: see prog_array_map_clear().
#[expect(unsafe_code, reason = "libbpf-rs opens each map that it lists")]
fn has_map(id: u32) -> bool {
    let mut next = 0;
    // SAFETY: it only writes to `next`.
    unsafe { libbpf_rs::libbpf_sys::bpf_map_get_next_id(id - 1, &mut next) == 0 && next == id }
}

/// No descriptor holds the chunks of the unwind tables.
fn first_inner_map(&id: &u32) -> Option<u32> {
    let map = MapHandle::from_map_id(id).unwrap();
    let outer = Some(map).filter(|map| map.map_type() == MapType::ArrayOfMaps)?;
    let inner = outer.lookup(&[0; 4], MapFlags::ANY).unwrap()?;
    Some(u32::from_ne_bytes(inner.try_into().unwrap()))
}
