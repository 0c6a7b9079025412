//! Addresses of the family `AF_UNIX`, and the keys by which bound sockets are found.

use linux_raw_sys::net::{AF_UNIX, sockaddr_un};
use mortise_fallible::Vec;
use mortise_interfaces::sockets::{Kind, NodeKey};
use mortise_service::{Error, Result};

/// How every address starts, and the whole address of a socket that has none.
pub const UNNAMED: [u8; 2] = (AF_UNIX as u16).to_ne_bytes();

#[derive(PartialEq, Eq, Hash)]
pub enum Key {
    Node(NodeKey),
    /// Each kind of socket has abstract names of its own.
    Abstract(Kind, Vec<u8>),
}

impl Key {
    /// What a socket of `kind` looks for when it is given `address`.
    pub fn new(kind: Kind, address: &[u8], node: Option<NodeKey>) -> Result<Self> {
        match address.strip_prefix(&UNNAMED) {
            _ if address.len() > size_of::<sockaddr_un>() => Err(Error::INVAL),
            Some([0, name @ ..]) => Ok(Self::Abstract(kind, Vec::from_slice(name)?)),
            Some([_, ..]) => node.map(Self::Node).ok_or(Error::INVAL),
            _ => Err(Error::INVAL),
        }
    }
}

/// The address of a bound socket.
pub struct Name {
    pub key: Key,
    /// As `getsockname` gives it: a path ends with its NUL.
    pub address: Vec<u8>,
}

impl Name {
    pub fn new(kind: Kind, given: &[u8], node: Option<NodeKey>) -> Result<Self> {
        let key = Key::new(kind, given, node)?;
        let address = match key {
            Key::Abstract(..) => Vec::from_slice(given)?,
            Key::Node(_) => {
                let path = given[UNNAMED.len()..].iter().copied().take_while(|&byte| byte != 0);
                Vec::collect(UNNAMED.into_iter().chain(path).chain([0]))?
            }
        };
        Ok(Self { key, address })
    }
}
