//! `StgRun`, from GHC's rts/StgCRun.c.

/// The instructions with which `StgRun`, C's way into Haskell code, reserves 16 KiB of stack.
pub(crate) const STG_RUN: &[u8] = b"\x48\x83\xec\x30\x48\x89\xe0\x48\x81\xec\x00\x40\x00\x00";
/// A section, and what it has in the few files that are worth searching for that: the CFI rule
/// that the caller's rsp is rsp + 16,440.
pub(crate) const RUNTIME_SIGNS: &[(&str, &[u8])] =
    &[(".eh_frame", b"\x16\x07\x04\x77\xb8\x80\x01")];
