//! How libgcc's jump to an exception's landing pad shows in its CFI.

use std::ops::Range;

use gimli::{CfaRule, X86_64};
use rootward_elf::arch::NativeInstruction;
use rootward_elf::flow::{Flow, Instruction as _, Recent};

use crate::cfi::section::Row;

/// `DW_CFA_def_cfa rcx, 8`, which ends a `__builtin_eh_return`.
pub(crate) const MARK: &[u8] = &[0x0c, 2, 8];

/// Whether this row lies in the epilogue that ends with that jump.
pub(crate) fn leads_to_landing(row: &Row<'_>) -> bool {
    let is_in_rcx = matches!(row.columns.cfa(),
        CfaRule::RegisterAndOffset { register, .. } if *register == X86_64::RCX);
    // These functions save rax, which carries the exception. Ordinary ones do not.
    is_in_rcx && row.columns.register(X86_64::RAX).is_some()
}

/// The code of a function from its second to last call, which overwrites the registers, to that
/// jump. It runs straight.
pub(crate) fn handover(code: &[NativeInstruction], epilogue: u64) -> Vec<Range<u64>> {
    let mut calls = [None; 2];
    for instruction in code {
        match instruction.flow(Recent::default()) {
            Flow::Call(Some(_), _) => calls = [calls[1], Some(instruction.ip())],
            Flow::IndirectJump | Flow::Return if instruction.ip() >= epilogue => {
                return Vec::from_iter(calls[0].map(|call| call..instruction.next_ip()));
            }
            _ => {}
        }
    }
    Vec::new()
}
