//! The Linux ABI shim.

#![no_std]
#![forbid(unsafe_code)]
