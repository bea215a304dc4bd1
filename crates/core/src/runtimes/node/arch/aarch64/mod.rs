//! V8 on arm64.

/// Generated code starts at a multiple of this, or of twice this.
pub(crate) const CODE_ALIGNMENT: u64 = 32;

/// Whether code starts with a `bl`, as the exits do that deoptimised frames return to. They stand
/// for no place in the source.
pub(crate) fn is_deoptimization_exit(code: u64) -> bool {
    code as u32 >> 26 == 0x25
}
