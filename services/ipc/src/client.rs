//! Who is asking, and what that allows.

use crate::Server;
use mortise_interfaces::files::Access;
use mortise_interfaces::ipc::Ownership;
use mortise_interfaces::processes::{Credentials, Description, Pid, Privileges, Processes};
use mortise_service::{Context, Error, Result};

/// The caller of the current operation.
pub struct Client<'a> {
    pub cx: &'a Context,
    pub pid: Pid,
    pub credentials: Credentials,
    proc: &'a dyn Processes,
}

impl Server {
    pub(crate) fn client<'a>(&self, cx: &'a Context) -> Result<Client<'a>> {
        let proc = self.peers.proc;
        let Description { pid, credentials, .. } = proc.describe(cx, Pid::of_caller(cx))?;
        Ok(Client { cx, pid, credentials, proc })
    }
}

impl Client<'_> {
    pub fn user(&self) -> u32 {
        self.credentials.user.effective
    }

    pub fn group(&self) -> u32 {
        self.credentials.group.effective
    }

    fn is_in(&self, group: u32) -> bool {
        self.group() == group || self.proc.in_group(self.cx, group) == Ok(true)
    }

    /// Whether the mode grants `access`. The user and the group of the `creator` count as owners.
    pub fn is_granted(&self, ownership: Ownership, creator: (u32, u32), access: Access) -> bool {
        let shift = if [ownership.user, creator.0].contains(&self.user()) {
            6
        } else if self.is_in(ownership.group) || self.is_in(creator.1) {
            3
        } else {
            0
        };
        Access::from_bits_truncate((ownership.mode >> shift) as u8).contains(access)
    }

    /// Fails with `refusal` unless the caller is `entitled`, or else has `privilege`.
    pub fn require(&self, entitled: bool, privilege: Privileges, refusal: Error) -> Result<()> {
        if entitled || self.credentials.has(privilege) { Ok(()) } else { Err(refusal) }
    }
}
