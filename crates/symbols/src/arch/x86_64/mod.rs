//! The shapes of x86-64's stubs.

use rootward_elf::arch::x86_64::ENDBR64;

use super::Callee;

pub(super) fn plt_stub(code: &[u8], address: u64) -> (usize, Option<Callee>) {
    let rest = code.strip_prefix(ENDBR64).unwrap_or(code);
    let rest = match rest {
        // mold: mov $index, %r11d
        [0x41, 0xbb, _, _, _, _, rest @ ..] => rest,
        // The bnd prefix.
        [0xf2, rest @ ..] => rest,
        _ => rest,
    };
    match *rest {
        // jmp *slot(%rip), and then a push if it binds lazily.
        [0xff, 0x25, a, b, c, d, next, ..] => {
            let length = code.len() - rest.len() + 6;
            let distance = i64::from(i32::from_le_bytes([a, b, c, d])) + length as i64;
            let size = if length > 8 || next == 0x68 { 16 } else { 8 };
            (
                size,
                Some(Callee::Slot(address.wrapping_add_signed(distance))),
            )
        }
        [0x68, a, b, c, d, ..] => (
            16,
            Some(Callee::Relocation(u32::from_le_bytes([a, b, c, d]))),
        ),
        _ => (16, None),
    }
}

pub(super) fn lone_jump(code: &[u8]) -> Option<i64> {
    match *code.strip_prefix(ENDBR64).unwrap_or(code) {
        [0xe9, a, b, c, d] => Some(i32::from_le_bytes([a, b, c, d]).into()),
        [0xeb, near] => Some(near.cast_signed().into()),
        _ => None,
    }
}
