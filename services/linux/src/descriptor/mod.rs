//! Descriptors, and the open files that they name.
//!
//! An [`OpenFile`] is shared by `dup` and `fork`. Closing it takes a call to its service, which
//! `Drop` has no context for. So only a [`FileRef`], which carries a context, ever gives up a
//! reference to one.
//!
//! To add a kind of file, implement [`Kind`] and hand a value to [`Task::install_new`], or to
//! [`Object::other`] where it is opened through a node.

mod character;
mod file;
mod kind;
mod object;
mod open;
mod table;
mod void;

pub use file::{FileRef, OpenFile, OpenFlags, WeakFile};
pub use kind::{Kind, Label, Polling, Served};
pub use object::{Object, PipeEnd};
pub use open::{open_device, open_fifo, open_pipe, reopen_pipe};
pub use table::{Entry, FdTable, OnExec};
pub use void::Void;

use crate::syscalls::{Argument, Reply};
use crate::task::Task;
use mortise_interfaces::processes::Resource;
use mortise_service::{Error, Result};

/// A descriptor, as a program gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fd(pub i32);

impl Fd {
    /// Stands for the working directory in the `at` family of syscalls.
    pub const CWD: Self = Self(linux_raw_sys::general::AT_FDCWD);
}

impl Argument for Fd {
    fn decode(word: u64) -> Self {
        Self(word as i32)
    }
}

impl Reply for Fd {
    fn encode(self) -> u64 {
        self.0 as u64
    }
}

impl Task {
    /// The file that `fd` names. One that was opened with `O_PATH` gives `BADF`.
    #[inline]
    pub fn file(&self, fd: Fd) -> Result<FileRef> {
        let file = self.files.get(&self.cx, fd)?;
        if file.flags().contains(OpenFlags::PATH) { Err(Error::BADF) } else { Ok(file) }
    }

    /// Gives `file` the lowest free descriptor.
    pub fn install(&self, file: &FileRef, on_exec: OnExec) -> Result<Fd> {
        self.install_at(file, Entry::From(0), on_exec)
    }

    /// Makes a file that has no node, and gives it the lowest free descriptor. `flags` are its
    /// access mode, its status flags and `O_CLOEXEC`.
    pub fn install_new(&self, kind: impl Kind, flags: OpenFlags) -> Result<Fd> {
        let file = FileRef::new(self.shim, &self.cx, Object::other(self, kind)?, None, flags)?;
        self.install(&file, flags.into())
    }

    /// Gives `file` a descriptor, within `RLIMIT_NOFILE`.
    pub fn install_at(&self, file: &FileRef, entry: Entry, on_exec: OnExec) -> Result<Fd> {
        self.files.insert(&self.cx, file, entry, on_exec, self.process.limit(Resource::OPEN_FILES))
    }
}
