//! Drivers for the 16550 and PL011 serial ports.

#![no_std]
#![forbid(unsafe_code)]
