//! Addresses on their way between a program and a service. Only paths mean anything here.

use crate::descriptor::Fd;
use crate::paths::SocketNode;
use crate::task::Task;
use crate::user::UserAddr;
use core::ops::Deref;
use linux_raw_sys::net::{AF_UNIX, sockaddr_un};
use mortise_interfaces::files::{Lookup, Removal};
use mortise_interfaces::sockets::{MAX_ADDRESS_BYTES, NodeKey};
use mortise_service::{Error, Result, Sink};

/// A `struct sockaddr` of any family.
pub struct Address {
    bytes: [u8; MAX_ADDRESS_BYTES],
    length: usize,
}

impl Address {
    /// No address at all.
    pub const NONE: Self = Self { bytes: [0; MAX_ADDRESS_BYTES], length: 0 };

    pub fn read(task: &Task, from: UserAddr, length: u32) -> Result<Self> {
        let mut address = Self { length: length as usize, ..Self::NONE };
        task.read_bytes(from, address.bytes.get_mut(..length as usize).ok_or(Error::INVAL)?)?;
        Ok(address)
    }

    /// Where a service can put an address, whose length then goes to [`Address::set_length`].
    pub fn sink(&mut self) -> Sink<'_> {
        self.bytes.as_mut_slice().into()
    }

    pub fn set_length(&mut self, length: usize) -> Result<()> {
        self.length = crate::io::within(length, MAX_ADDRESS_BYTES)?;
        Ok(())
    }

    /// Writes as much as the `int` at `length` allows, and sets that to the whole length.
    pub fn write(&self, task: &Task, into: UserAddr, length: UserAddr) -> Result<()> {
        let room = usize::try_from(task.read::<i32>(length)?).map_err(|_| Error::INVAL)?;
        task.write_bytes(into, &self[..self.length.min(room)])?;
        task.write(length, &(self.length as u32))
    }

    /// The path in it, if it is a valid address of that sort.
    pub(super) fn path(&self) -> Option<&[u8]> {
        let name = self.strip_prefix(&(AF_UNIX as u16).to_ne_bytes())?;
        let path = name.split(|&byte| byte == 0).next()?;
        (!path.is_empty() && self.length <= size_of::<sockaddr_un>()).then_some(path)
    }

    /// The node that it leads to, if it is a path.
    pub(super) fn find(&self, task: &Task) -> Result<Option<SocketNode>> {
        self.path().map(|path| task.find_socket_node(path)).transpose()
    }
}

impl Deref for Address {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

pub fn key(node: &SocketNode) -> NodeKey {
    NodeKey { device: node.key.device, inode: node.key.inode }
}

/// Removes the node of a `bind` that failed. The program is told of that failure, not of this one.
pub fn unlink(task: &Task, path: &[u8]) {
    let _ = task.at(Fd::CWD, path, Lookup::empty(), |fs, view| {
        fs.remove(&task.cx, view, path, Removal::File)
    });
}
