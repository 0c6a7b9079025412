//! Who is asking, and what that allows.

use crate::node::Attributes;
use mortise_interfaces::files::{Access, FileKind, Timestamp};
use mortise_interfaces::processes::Processes;
use mortise_service::{Context, Error, Result};

/// The caller of the current operation.
#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub cx: &'a Context,
    pub proc: &'a dyn Processes,
}

impl Client<'_> {
    pub fn user(self) -> u32 {
        self.cx.caller.identity.user
    }

    pub fn is_root(self) -> bool {
        self.user() == 0
    }

    /// The date. Reading it is a request to the kernel, so an operation does so once.
    pub fn now(self) -> Timestamp {
        self.cx.date().into()
    }

    /// Whether the caller has the rights of a file's owner.
    pub fn owns(self, file: &Attributes) -> bool {
        self.is_root() || self.user() == file.user
    }

    /// Whether the caller may give files to `group`.
    pub fn speaks_for(self, group: u32) -> bool {
        self.is_root() || self.is_in(group)
    }

    fn is_in(self, group: u32) -> bool {
        self.cx.caller.identity.group == group || self.proc.in_group(self.cx, group) == Ok(true)
    }

    /// Fails with `ACCES` unless the file's mode grants `access`.
    pub fn check(self, file: &Attributes, access: Access) -> Result<()> {
        let grants =
            |shift: u16| Access::from_bits_truncate((file.mode >> shift) as u8).contains(access);
        let allowed = if self.is_root() {
            file.kind == FileKind::Directory
                || !access.contains(Access::EXECUTE)
                || file.mode & 0o111 != 0
        } else if self.user() == file.user {
            grants(6)
        } else if grants(3) != grants(0) && self.is_in(file.group) {
            // Membership costs a call, so it is looked up only where it decides the matter.
            grants(3)
        } else {
            grants(0)
        };
        if allowed { Ok(()) } else { Err(Error::ACCES) }
    }
}
