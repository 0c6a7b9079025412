//! Who is asking, and what that allows.

use crate::node::{Attributes, SET_GROUP, SET_USER};
use mortise_interfaces::files::{Access, FileKind, Timestamp};
use mortise_interfaces::processes::{Pid, Privileges, Processes};
use mortise_interfaces::volumes::InodeFlags;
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

    /// Whether the caller has one of `privileges`. It costs a call, so it is asked last.
    pub fn may(self, privileges: Privileges) -> bool {
        let process = self.proc.describe(self.cx, Pid::of_caller(self.cx));
        let held = match process.map(|process| process.credentials) {
            Ok(own) if own.file_user == self.user() => own.privileges.effective,
            // `access` asks on behalf of the real user.
            Ok(own) if self.user() == 0 => own.privileges.permitted,
            Err(_) if self.user() == 0 => Privileges::all(),
            _ => Privileges::empty(),
        };
        held.intersects(privileges)
    }

    /// Fails with `PERM` unless the caller has `privilege`.
    pub fn require(self, privilege: Privileges) -> Result<()> {
        if self.may(privilege) { Ok(()) } else { Err(Error::PERM) }
    }

    /// The date. Reading it is a request to the kernel, so an operation does so once.
    pub fn now(self) -> Timestamp {
        self.cx.date().into()
    }

    /// Whether the caller has the rights of a file's owner.
    pub fn owns(self, file: &Attributes) -> bool {
        self.user() == file.user || self.may(Privileges::FOWNER)
    }

    /// Whether a file of `group` keeps its set-group bit when the caller changes it.
    pub fn speaks_for(self, group: u32) -> bool {
        self.is_in(group) || self.may(Privileges::FSETID)
    }

    /// The mode of `file` without the bits that lend a program its owner's rights.
    pub fn unprivileged_mode(self, file: &Attributes) -> u16 {
        let keeps_group =
            file.mode & SET_GROUP == 0 || file.mode & 0o010 == 0 && self.speaks_for(file.group);
        file.mode & !(SET_USER | if keeps_group { 0 } else { SET_GROUP })
    }

    pub fn is_in(self, group: u32) -> bool {
        self.cx.caller.identity.group == group || self.proc.in_group(self.cx, group) == Ok(true)
    }

    /// Fails with `ACCES` unless the file's mode grants `access`.
    pub fn check(self, file: &Attributes, access: Access) -> Result<()> {
        let grants =
            |shift: u16| Access::from_bits_truncate((file.mode >> shift) as u8).contains(access);
        if access.contains(Access::WRITE) && file.flags.contains(InodeFlags::IMMUTABLE) {
            return Err(Error::PERM);
        }
        let allowed = if self.user() == file.user {
            grants(6)
        } else if grants(3) != grants(0) && self.is_in(file.group) {
            // Membership costs a call, so it is looked up only where it decides the matter.
            grants(3)
        } else {
            grants(0)
        };
        if allowed || self.overrides(file, access) { Ok(()) } else { Err(Error::ACCES) }
    }

    #[cold]
    fn overrides(self, file: &Attributes, access: Access) -> bool {
        let directory = file.kind == FileKind::Directory;
        if access == Access::READ || directory && !access.contains(Access::WRITE) {
            return self.may(Privileges::DAC_OVERRIDE | Privileges::DAC_READ_SEARCH);
        }
        let possible = directory || !access.contains(Access::EXECUTE) || file.mode & 0o111 != 0;
        possible && self.may(Privileges::DAC_OVERRIDE)
    }
}
