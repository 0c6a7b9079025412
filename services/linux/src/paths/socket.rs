//! The nodes by which Unix sockets are found.

use crate::descriptor::{Fd, FileRef};
use crate::task::Task;
use mortise_interfaces::files::{Access, DeviceNumber, FileKind, Lookup, OpenFlags};
use mortise_interfaces::pipes::FifoKey;
use mortise_service::{Error, Result};

/// The node of a socket. No other file gets its key while `file` is open.
pub struct SocketNode {
    pub key: FifoKey,
    pub file: FileRef,
}

impl Task {
    /// Makes the node for `bind`, or fails with `ADDRINUSE`.
    pub fn make_socket_node(&self, path: &[u8]) -> Result<SocketNode> {
        let mode = 0o777 & !self.paths.umask();
        let made = self.at(Fd::CWD, path, Lookup::empty(), |fs, view| {
            fs.make(&self.cx, view, path, FileKind::Socket, mode, DeviceNumber::default())
        });
        match made.and_then(|made| made.or(Error::EXIST)) {
            Err(Error::EXIST) => Err(Error::ADDRINUSE),
            made => made.and_then(|()| self.open_socket_node(path, Lookup::empty())),
        }
    }

    /// Finds the node for `connect` or `sendto`, which the task must be allowed to write. Another
    /// kind of file gives `CONNREFUSED`.
    pub fn find_socket_node(&self, path: &[u8]) -> Result<SocketNode> {
        self.at(Fd::CWD, path, Lookup::FOLLOW, |fs, view| {
            fs.access(&self.cx, view, path, Lookup::FOLLOW, Access::WRITE)
        })?
        .or(Error::CONNREFUSED)?;
        self.open_socket_node(path, Lookup::FOLLOW)
    }

    fn open_socket_node(&self, path: &[u8], lookup: Lookup) -> Result<SocketNode> {
        let file = self.open_in_fs(Fd::CWD, path, lookup, OpenFlags::empty())?;
        let node = self.shim.peers.fs.describe(&self.cx, file.node().ok_or(Error::CONNREFUSED)?)?;
        if node.kind != FileKind::Socket {
            return Err(Error::CONNREFUSED);
        }
        let key = FifoKey { device: node.volume.encode().into(), inode: node.inode };
        Ok(SocketNode { key, file })
    }
}
