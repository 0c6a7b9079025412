//! The POSIX library of native programs.
//!
//! On a board without the shim, what the shim would keep for a program is kept here, in the
//! program: descriptors, the working directory, poll sets and signal handlers. [`syscall`] has
//! Linux's numbers and structures, so that a C library can stand on it, but it is a function. It
//! calls the services through their own interfaces.
//!
//! Its locks nest in this order: descriptors, places, signal actions, the console, any one file's,
//! the heap. None is held while a thread waits for an event or runs a handler.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod arch;
mod counter;
mod descriptors;
mod epoll;
mod file;
#[cfg(target_os = "none")]
mod heap;
mod io;
mod legacy;
mod link;
mod lock;
mod locks;
mod memory;
mod messages;
mod metadata;
mod mounts;
mod open;
mod paths;
mod poll;
mod process;
mod signals;
mod sockets;
#[cfg(target_os = "none")]
mod start;
mod table;
mod terminal;
mod threads;
mod time;
mod wait;

pub use table::syscall;

/// For libraries beside this one: the services, and what a descriptor stands for there.
pub mod direct {
    pub use crate::descriptors::{install_socket, served};
    pub use crate::file::{Served, Shared};
    pub use crate::link::{CX, RUNNER};
    pub use crate::lock::Lock;
    pub use crate::signals::{Delivery, deliver as deliver_signals};
    pub use crate::threads::spawn;
    pub use crate::time::{machine, now};
}
