//! The entry points for `fuzz/`.

use rootward_elf::ElfFile;
use rootward_elf::flow::stg::InfoTable;

use super::{bindings, recognize, symbol};

/// Parses `text` both as a symbol and as a placeholder name.
pub(super) fn fuzz_symbol(text: &str) {
    symbol::Symbol::parse(text);
    bindings::Start::of_stand_in(text);
}

/// Finds the procedure around each of these places, and names it.
pub(super) fn fuzz_places(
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
