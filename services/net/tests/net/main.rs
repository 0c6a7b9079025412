//! The real service on a model of the kernel, with a model of a cable between two of them.

#![allow(clippy::disallowed_types, clippy::disallowed_methods)]

mod admin;
mod cable;
mod datagrams;
mod dhcp;
mod host;
mod leases;
mod limits;
mod malformed;
mod restarts;
mod router;
mod site;
mod streams;
mod timers;
