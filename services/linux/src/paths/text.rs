//! Reading paths from a program. Nearly all are short, and a thread's stack is small.

use crate::task::Task;
use crate::user::{PATH_MAX, UserAddr};
use mortise_fallible::Vec;
use mortise_service::{Error, Result};

const SHORT_BYTES: usize = 128;

/// Room for one path: on the stack if it is short, and otherwise on the heap.
pub struct PathBuffer {
    short: [u8; SHORT_BYTES],
    long: Vec<u8>,
}

impl PathBuffer {
    pub fn new() -> Self {
        Self { short: [0; SHORT_BYTES], long: Vec::new() }
    }

    /// The path at `address`, without its NUL.
    #[inline]
    pub fn read(&mut self, task: &Task, address: UserAddr) -> Result<&[u8]> {
        match task.read_path(address, &mut self.short) {
            Err(Error::NAMETOOLONG) => {
                self.long.resize_with(PATH_MAX, || 0)?;
                task.read_path(address, &mut self.long)
            }
            result => result,
        }
    }

    /// The same, but a null pointer stands for no text.
    pub fn read_optional(&mut self, task: &Task, address: UserAddr) -> Result<&[u8]> {
        if address.is_null() { Ok(&[]) } else { self.read(task, address) }
    }
}
