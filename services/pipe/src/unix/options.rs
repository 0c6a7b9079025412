//! The options of level `SOL_SOCKET`. Unix sockets have no other level.

use super::socket::{Role, Socket};
use linux_raw_sys::net::*;
use mortise_interfaces::sockets::{Kind, MAX_BUFFER_BYTES, Sender};
use mortise_service::{Context, Error, Result, Short};

const DEFAULT_BUFFER_BYTES: usize = MAX_BUFFER_BYTES / 2;
const MIN_SEND_BYTES: usize = 4608;
const MIN_RECEIVE_BYTES: usize = 2304;

/// The options that are on or off. As on Linux, only the first has an effect in this family.
const SWITCHES: [u32; 6] =
    [SO_PASSCRED, SO_REUSEADDR, SO_KEEPALIVE, SO_BROADCAST, SO_DONTROUTE, SO_OOBINLINE];

/// What `SO_PEERCRED` gives without a peer.
const NOBODY: Sender = Sender { process: 0, user: u32::MAX, group: u32::MAX };

/// The value of an option: up to three `int`s.
pub type Value = Short<12>;

pub struct Options {
    /// How full this socket may make the queue that it sends to.
    pub send_bytes: usize,
    /// Only kept, since it is the sender's limit that counts.
    receive_bytes: usize,
    /// `struct linger`. Closing never has anything to wait for.
    linger: [u32; 2],
    /// A bit for each of the [`SWITCHES`], at its number.
    switches: u32,
}

impl Default for Options {
    fn default() -> Self {
        let bytes = DEFAULT_BUFFER_BYTES;
        Self { send_bytes: bytes, receive_bytes: bytes, linger: [0; 2], switches: 0 }
    }
}

impl Options {
    pub fn passes_credentials(&self) -> bool {
        self.switches & 1 << SO_PASSCRED != 0
    }

    /// The options of a connection to a listener that has these.
    pub fn inherited(&self) -> Self {
        Self { switches: self.switches & 1 << SO_PASSCRED, ..Self::default() }
    }

    pub fn set(&mut self, name: u32, value: &[u8]) -> Result<()> {
        let int = |index: usize| {
            value.as_chunks().0.get(index).map(|&int| u32::from_ne_bytes(int)).ok_or(Error::INVAL)
        };
        let first = int(0)?;
        // Linux doubles a size, to allow for its own records.
        let size = |least| (first as usize * 2).clamp(least, MAX_BUFFER_BYTES);
        match name {
            SO_SNDBUF => self.send_bytes = size(MIN_SEND_BYTES),
            SO_RCVBUF => self.receive_bytes = size(MIN_RECEIVE_BYTES),
            SO_LINGER if int(1).map(|_| first == 0)? => self.linger[0] = 0,
            SO_LINGER => self.linger = [1, int(1)?],
            _ if SWITCHES.contains(&name) => {
                self.switches = self.switches & !(1 << name) | u32::from(first != 0) << name;
            }
            _ => return Err(Error::NOPROTOOPT),
        }
        Ok(())
    }
}

impl Socket {
    pub fn option(&self, cx: &Context, name: u32) -> Result<Value> {
        let mut state = self.state.lock(cx);
        let ints: &[u32] = match name {
            SO_TYPE => match self.kind {
                Kind::Stream => &[SOCK_STREAM],
                Kind::Datagram | Kind::Raw => &[SOCK_DGRAM],
                Kind::Sequenced => &[SOCK_SEQPACKET],
            },
            SO_DOMAIN => &[AF_UNIX],
            SO_PROTOCOL => &[0],
            SO_RCVLOWAT | SO_SNDLOWAT => &[1],
            SO_ERROR => {
                let error = self.take_error(cx, &mut state).err();
                &[error.map_or(0, Error::errno).into()]
            }
            SO_ACCEPTCONN => &[matches!(state.role, Role::Listening(_)).into()],
            SO_PEERCRED => {
                let Sender { process, user, group } = state.partner.unwrap_or(NOBODY);
                &[process, user, group]
            }
            SO_SNDBUF => &[state.options.send_bytes as u32],
            SO_RCVBUF => &[state.options.receive_bytes as u32],
            SO_LINGER => &state.options.linger,
            _ if SWITCHES.contains(&name) => &[state.options.switches >> name & 1],
            _ => return Err(Error::NOPROTOOPT),
        };
        let mut value = Value::EMPTY;
        ints.iter().for_each(|int| value.append(&int.to_ne_bytes()));
        Ok(value)
    }
}
