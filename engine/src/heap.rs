//! Keeping glibc's heap as small as what is in use. Other allocators need no help.

use std::sync::atomic::{AtomicBool, Ordering};

/// An embedded agent leaves the heap alone, since trimming it makes its host's threads wait.
static IS_THE_AGENTS: AtomicBool = AtomicBool::new(false);

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "these calls take no pointer, and any value is sound")]
unsafe extern "C" {
    safe fn mallopt(parameter: std::ffi::c_int, value: std::ffi::c_int) -> std::ffi::c_int;
    safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
}

/// Tasks move between threads, so each thread's own arena would grow to the peak of them all.
/// It must be called before any thread starts.
pub(crate) fn share_among_threads() {
    IS_THE_AGENTS.store(true, Ordering::Relaxed);
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        const M_ARENA_MAX: std::ffi::c_int = -8;
        mallopt(M_ARENA_MAX, 1);
    }
}

/// Gives the system back the pages that a burst has left free.
pub(crate) fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if IS_THE_AGENTS.load(Ordering::Relaxed) {
        malloc_trim(0);
    }
}
