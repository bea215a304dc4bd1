//! Start-up work for builds that link glibc statically.

/// Keeps glibc from loading the machine's name service modules, which expect another glibc.
#[expect(unsafe_code, reason = "only glibc's own call can set this")]
pub fn prepare() {
    #[cfg(target_env = "gnu")]
    if cfg!(target_feature = "crt-static") {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        for (database, sources) in [
            (c"passwd", c"files"),
            (c"group", c"files"),
            (c"initgroups", c"files"),
            (c"hosts", c"files dns"),
        ] {
            // SAFETY: both strings end in a zero and live for ever, and no other thread runs yet.
            unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
        }
    }
}
