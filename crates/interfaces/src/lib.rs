//! The traits through which services call each other.

#![no_std]
#![forbid(unsafe_code)]
