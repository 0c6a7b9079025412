//! Safe calls into the Linux of a driver container, and out of it. It is the other side of
//! `linux-arch/include/asm/host.h`, and has all of the container's `unsafe`.
//!
//! Linux runs on one thread at a time, and is entered in two ways. A [`Visit`] borrows the
//! processor from the idle task, switches no thread, and may not sleep. A [`Task`] is scheduled by
//! Linux like any other. Their methods are the functions that may be called from each.

#![no_std]

mod characters;
mod disks;
mod files;
mod host;
mod links;
mod processor;
mod volumes;

pub use characters::{File, Node};
pub use disks::{Disk, Operation};
pub use files::{Dentry, Description, Name};
pub use host::Host;
pub use links::LinkProperties;
pub use processor::{Linux, Machine, Task, Visit};
pub use volumes::Mount;

use core::ffi::c_long;
use mortise_service::{Error, Result};

/// What a function of Linux's returned, unless that is an errno.
fn checked(result: impl Into<c_long>) -> Result<usize> {
    let result = result.into();
    usize::try_from(result).map_err(|_| match result.unsigned_abs() {
        // From 512 on they are Linux's own, and mean nothing outside it.
        errno @ ..512 => Error::new(errno as u16),
        _ => Error::IO,
    })
}

/// The text in a field that ends in a NUL, unless it is full.
fn text(field: &[u8]) -> &[u8] {
    field.split(|&byte| byte == 0).next().unwrap_or(field)
}
