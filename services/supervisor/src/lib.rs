//! Starts services, restarts them and reports on them.

#![no_std]
#![forbid(unsafe_code)]
