//! A model of the kernel for testing services on the host.

#![no_std]
