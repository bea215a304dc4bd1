//! `StgRun`, from GHC's rts/StgCRun.c.

/// The instructions with which `StgRun`, C's way into Haskell code, reserves 16 KiB of stack and
/// jumps: `sub sp, sp, #0x4000; mov x19, x1; br x0`.
pub(crate) const STG_RUN: &[u8] = b"\xff\x13\x40\xd1\xf3\x03\x01\xaa\x00\x00\x1f\xd6";
/// A section, and what it has in the few files that are worth searching for that. The runtime
/// makes its callbacks with libffi.
pub(crate) const RUNTIME_SIGNS: &[(&str, &[u8])] = &[
    (".dynstr", b"ffi_prep_closure"),
    (".debug-ghc-link-info", b"GHC link info"),
];
