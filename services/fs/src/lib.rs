//! Mounts, path walk, open files and the page cache.

#![no_std]
#![forbid(unsafe_code)]
