//! Address-space layout and paging.

#![no_std]
#![forbid(unsafe_code)]
