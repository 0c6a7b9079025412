//! The console and its line discipline.

#![no_std]
#![forbid(unsafe_code)]
