//! V8 on x86-64.

/// Generated code starts at a multiple of this, or of twice this.
pub(crate) const CODE_ALIGNMENT: u64 = 32;

/// Whether code starts with `call [r13 + BYTE]`, as the exits do that deoptimised frames return to.
/// They stand for no place in the source.
pub(crate) fn is_deoptimization_exit(code: u64) -> bool {
    code & 0xff_ffff == 0x55_ff41
}
