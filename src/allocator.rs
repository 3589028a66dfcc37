//! jemalloc in place of the system's `malloc`, for Rust and for C.
//!
//! librdkafka allocates each record on one thread, and a worker frees it on another. With glibc the
//! two then wait for one lock whenever they run side by side.

#![allow(unsafe_code)]

use std::ffi::c_char;

use tikv_jemalloc_sys as _;

/// By default freed memory is kept for ten seconds, which doubles a busy topology's peak.
// SAFETY: jemalloc declares this symbol weak, for programs to define as a C string, and only reads it.
#[unsafe(export_name = "malloc_conf")]
static OPTIONS: &c_char = unsafe { &*c"dirty_decay_ms:500".as_ptr() };
