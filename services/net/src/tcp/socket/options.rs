//! The options and inquiries that a TCP socket answers from its connection.

use super::{Inner, Role, TcpSocket};
use crate::Call;
use crate::socket::{self, Number};
use crate::tcp::info::Info;
use crate::tcp::machine::{Machine, State};
use linux_raw_sys::ioctl::SIOCATMARK;
use linux_raw_sys::net::*;
use mortise_service::{Error, Result, Sink};

const SIOCOUTQNSD: u32 = 0x894b;

/// The only congestion control, as `TCP_CONGESTION` gives its name.
const CONGESTION: &[u8; 16] = b"reno\0\0\0\0\0\0\0\0\0\0\0\0";

/// Linux's sizes for a socket that is not connected.
const IDLE_SEND_BYTES: usize = 16 << 10;
const IDLE_RECEIVE_BYTES: usize = 128 << 10;

impl Inner {
    /// What `read` makes of the machine, if there is one.
    fn read<T>(&self, call: &Call, read: impl FnOnce(&Machine) -> T) -> Option<T> {
        self.grip().and_then(|grip| grip.look(call, |end| Ok(read(&end.machine)))).ok()
    }
}

impl TcpSocket {
    /// A count of bytes, which is zero without a connection. A listener has none.
    pub(super) fn measure(
        &self,
        call: &Call,
        read: impl FnOnce(&Machine) -> usize,
    ) -> Result<usize> {
        let inner = self.inner.lock(call.cx);
        match inner.role {
            Role::Listening(_) => Err(Error::INVAL),
            _ => Ok(inner.read(call, read).unwrap_or(0)),
        }
    }

    pub(super) fn answer_inquiry(&self, call: &Call, request: u32) -> Result<u32> {
        match request {
            SIOCATMARK => {
                Ok((self.inner.lock(call.cx).read(call, Machine::is_at_mark) == Some(true)).into())
            }
            SIOCOUTQNSD => Ok(self.measure(call, |machine| machine.sender.unsent())? as u32),
            _ => Err(Error::NOTTY),
        }
    }

    pub(super) fn read_option(
        &self,
        call: &Call,
        level: u32,
        name: u32,
        into: Sink<'_>,
    ) -> Result<usize> {
        let inner = self.inner.lock(call.cx);
        let (options, listens) = (&inner.options, matches!(inner.role, Role::Listening(_)));
        let number = match (level, name) {
            (SOL_SOCKET, SO_TYPE) => SOCK_STREAM as usize,
            (SOL_SOCKET, SO_PROTOCOL) => SOL_TCP as usize,
            (SOL_SOCKET, SO_ACCEPTCONN) => listens.into(),
            (SOL_SOCKET, SO_ERROR) => {
                let take = |machine: &mut Machine| {
                    machine.error.take().or_else(|| machine.suspicion.take())
                };
                let error =
                    inner.grip().and_then(|grip| grip.act(call, |end| Ok(take(&mut end.machine))));
                error.ok().flatten().map_or(0, Error::errno).into()
            }
            (SOL_SOCKET, SO_SNDBUF) => inner
                .read(call, Machine::send_capacity)
                .or(options.send_bytes())
                .unwrap_or(IDLE_SEND_BYTES),
            (SOL_SOCKET, SO_RCVBUF) => {
                let capacity = inner.read(call, |machine| machine.receiver.capacity);
                capacity.or(options.receive_bytes()).unwrap_or(IDLE_RECEIVE_BYTES)
            }
            (SOL_IP, IP_MTU) | (SOL_IPV6, IPV6_MTU) => {
                inner.grip()?.look(call, |end| Ok(end.path.mtu.min(u16::MAX.into())))?
            }
            (SOL_TCP, TCP_MAXSEG) => match options[Number::MaxSegment] {
                _ if let Some(bytes) = inner.read(call, |machine| machine.sender.max_segment) => {
                    bytes
                }
                0 => TCP_MSS_DEFAULT as usize,
                bytes => bytes as usize,
            },
            (SOL_TCP, TCP_QUICKACK) => {
                (inner.read(call, |machine| machine.receiver.is_interactive) != Some(true)).into()
            }
            (SOL_TCP, TCP_CONGESTION) => return socket::give(call, CONGESTION, into),
            (SOL_TCP, TCP_INFO) => {
                let info =
                    inner.grip().and_then(|grip| grip.look(call, |end| Ok(Info::of_end(end))));
                let state = if listens { State::Listen } else { State::Closed };
                return socket::give(call, &info.unwrap_or_else(|_| Info::of_state(state)).0, into);
            }
            _ => return options.get(call, self.identity.family, level, name, into),
        };
        socket::give(call, &(number as u32).to_ne_bytes(), into)
    }

    pub(super) fn write_option(
        &self,
        call: &Call,
        level: u32,
        name: u32,
        value: &[u8],
    ) -> Result<()> {
        let inner = &mut *self.inner.lock(call.cx);
        let mut quick = None;
        match (level, name) {
            (SOL_TCP, TCP_CONGESTION) => {
                let is_reno = value.split(|&byte| byte == 0).next() == Some(b"reno");
                return is_reno.then_some(()).ok_or(if value.is_empty() {
                    Error::INVAL
                } else {
                    Error::NOENT
                });
            }
            (SOL_TCP, TCP_QUICKACK) => quick = Some(socket::integer(value)? != 0),
            (SOL_IPV6, IPV6_V6ONLY) if inner.binding.is_some() || inner.grip().is_ok() => {
                return Err(Error::INVAL);
            }
            _ => inner.options.set(call, self.identity.family, level, name, value)?,
        }
        if let Some(binding) = &inner.binding {
            call.net.tcp.ports.amend(call, binding, |claim| inner.options.revise(&mut claim.terms));
        }
        match &inner.role {
            Role::Idle => Ok(()),
            Role::Listening(listener) => {
                listener.configure(call, inner.options);
                Ok(())
            }
            Role::Connecting(grip) | Role::Connected(grip) => grip.act(call, |end| {
                end.machine.configure(inner.options);
                quick.into_iter().for_each(|is_quick| end.machine.set_quick(is_quick));
                Ok(())
            }),
        }
    }
}
