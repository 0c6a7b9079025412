//! The core kernel.

#![no_std]
