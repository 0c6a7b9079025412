//! A service that answers at once, for measuring calls.

#![no_std]
#![forbid(unsafe_code)]
