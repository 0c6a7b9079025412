//! Links a service into a domain or a process.

#![no_std]
