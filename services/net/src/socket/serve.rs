//! The service's interface, which finds a socket and passes the call on.

use super::{Family, Protocol, Sinks, give};
use crate::admin::NetlinkSocket;
use crate::datagram::{DatagramSocket, Transport, UDP_LITE};
use crate::tcp::TcpSocket;
use crate::{Call, Server};
use linux_raw_sys::net::AF_NETLINK;
use mortise_fallible::Vec;
use mortise_interfaces::network::{InterfaceName, MAX_SAVED_BYTES, Network, Report};
use mortise_interfaces::processes::Privileges;
use mortise_interfaces::sockets::{
    Envelope, Kind, NodeKey, Received, Shutdown, Side, Socket, Sockets, Ticket, Wish,
};
use mortise_service::{Context, Error, Handle, Result, Sink, Source, Token};
use smoltcp::wire::IpProtocol;
use zerocopy::IntoBytes;

impl Server {
    #[inline]
    fn with_socket<T>(
        &self,
        cx: &Context,
        socket: Handle,
        act: impl FnOnce(&dyn Protocol, &Call) -> Result<T>,
    ) -> Result<T> {
        let slot = self.sockets.handles.get(cx, socket)?;
        act(&**slot.get().ok_or(Error::BADF)?, &self.call(cx))
    }
}

impl Sockets for Server {
    fn socket(&self, cx: &Context, family: u16, kind: Kind, protocol: u32) -> Result<Socket> {
        if u32::from(family) == AF_NETLINK {
            return NetlinkSocket::open(&self.call(cx), kind, protocol);
        }
        let (call, family) = (self.call(cx), Family::of_number(family)?);
        let protocol = IpProtocol::from(u8::try_from(protocol).map_err(|_| match protocol {
            ..=262 => Error::PROTONOSUPPORT,
            _ => Error::INVAL,
        })?);
        let is_usual = u8::from(protocol) == 0;
        let transport = match kind {
            Kind::Stream if is_usual || protocol == IpProtocol::Tcp => {
                return call.open_socket(family, |identity| TcpSocket::open(&call, identity));
            }
            Kind::Datagram if is_usual || protocol == IpProtocol::Udp => {
                Transport::Udp(IpProtocol::Udp)
            }
            Kind::Datagram if protocol == UDP_LITE => Transport::Udp(UDP_LITE),
            Kind::Datagram if protocol == family.icmp() => Transport::Echo,
            Kind::Raw if !is_usual => {
                call.require(Privileges::NET_RAW).map(|()| Transport::Raw(protocol))?
            }
            Kind::Sequenced => return Err(Error::SOCKTNOSUPPORT),
            _ => return Err(Error::PROTONOSUPPORT),
        };
        call.open_socket(family, |identity| DatagramSocket::open(&call, identity, transport))
    }

    fn socket_pair(
        &self,
        cx: &Context,
        family: u16,
        kind: Kind,
        protocol: u32,
    ) -> Result<(Socket, Socket)> {
        self.release(cx, self.socket(cx, family, kind, protocol)?.handle).and(Err(Error::OPNOTSUPP))
    }

    fn bind(&self, cx: &Context, socket: Handle, address: &[u8], _: Option<NodeKey>) -> Result<()> {
        self.with_socket(cx, socket, |socket, call| socket.bind(call, address))
    }

    fn listen(&self, cx: &Context, socket: Handle, backlog: u32) -> Result<()> {
        self.with_socket(cx, socket, |socket, call| socket.listen(call, backlog))
    }

    fn accept(&self, cx: &Context, socket: Handle, peer: Sink<'_>) -> Result<(Socket, usize)> {
        self.with_socket(cx, socket, |socket, call| socket.accept(call, peer))
    }

    fn connect(
        &self,
        cx: &Context,
        socket: Handle,
        address: &[u8],
        _: Option<NodeKey>,
    ) -> Result<()> {
        self.with_socket(cx, socket, |socket, call| socket.connect(call, address))
    }

    fn shut_down(&self, cx: &Context, socket: Handle, directions: Shutdown) -> Result<()> {
        self.with_socket(cx, socket, |socket, call| socket.shut_down(call, directions))
    }

    fn address(&self, cx: &Context, socket: Handle, side: Side, into: Sink<'_>) -> Result<usize> {
        self.with_socket(cx, socket, |socket, call| socket.address(call, side, into))
    }

    fn send(
        &self,
        cx: &Context,
        socket: Handle,
        envelope: Envelope,
        address: &[u8],
        control: &[u8],
        from: Source<'_>,
    ) -> Result<usize> {
        if envelope.ticket.is_some() {
            return Err(Error::INVAL);
        }
        self.with_socket(cx, socket, |socket, call| {
            socket.send(call, envelope.flags, address, control, from)
        })
    }

    fn receive(
        &self,
        cx: &Context,
        socket: Handle,
        wish: Wish,
        address: Sink<'_>,
        control: Sink<'_>,
        into: Sink<'_>,
    ) -> Result<Received> {
        let into = Sinks { address, control, data: into };
        self.with_socket(cx, socket, |socket, call| socket.receive(call, wish, into))
    }

    fn queued_bytes(&self, cx: &Context, socket: Handle, side: Side) -> Result<usize> {
        self.with_socket(cx, socket, |socket, call| socket.queued_bytes(call, side))
    }

    fn option(
        &self,
        cx: &Context,
        socket: Handle,
        level: u32,
        name: u32,
        into: Sink<'_>,
    ) -> Result<usize> {
        self.with_socket(cx, socket, |socket, call| socket.option(call, level, name, into))
    }

    fn set_option(
        &self,
        cx: &Context,
        socket: Handle,
        level: u32,
        name: u32,
        value: &[u8],
    ) -> Result<()> {
        self.with_socket(cx, socket, |socket, call| socket.set_option(call, level, name, value))
    }

    fn tickets(&self, _: &Context, _: Handle, _: Sink<'_>) -> Result<usize> {
        Ok(0)
    }

    fn release(&self, cx: &Context, socket: Handle) -> Result<Option<Ticket>> {
        if let Some(socket) = self.sockets.handles.remove(cx, socket)?.get() {
            socket.close(&self.call(cx));
            cx.token_free(socket.token());
        }
        Ok(None)
    }
}

impl Network for Server {
    fn seed(&self, _: &Context, secret: [u8; 32]) -> Result<()> {
        self.secret.seed(secret);
        Ok(())
    }

    fn save(&self, cx: &Context, into: Sink<'_>) -> Result<usize> {
        let call = self.call(cx);
        let words = call.save()?;
        give(&call, words.as_bytes(), into).map(|_| words.as_bytes().len())
    }

    fn restore(&self, cx: &Context, saved: Source<'_>) -> Result<Token> {
        if !saved.is_empty() {
            let mut words = Vec::new();
            words.resize_with(saved.len().min(MAX_SAVED_BYTES) / size_of::<u64>(), || 0u64)?;
            let bytes = words.as_bytes().len();
            cx.copy_all(words.as_mut_bytes(), saved.take(bytes))?;
            self.call(cx).restore(&words)?;
        }
        Ok(self.topology.changes)
    }

    fn inquire(&self, cx: &Context, socket: Handle, request: u32) -> Result<u32> {
        self.with_socket(cx, socket, |socket, call| socket.inquire(call, request))
    }

    fn configure(
        &self,
        cx: &Context,
        family: u16,
        request: u32,
        argument: &[u8],
        into: Sink<'_>,
    ) -> Result<usize> {
        let call = self.call(cx);
        let answer = call.configure(family, request, argument)?;
        give(&call, &answer, into).map(|_| answer.len())
    }

    fn interface_name(&self, cx: &Context, index: u32) -> Result<InterfaceName> {
        Ok(self.call(cx).topology().interface(index)?.name)
    }

    fn report(&self, cx: &Context, report: Report, into: Sink<'_>) -> Result<usize> {
        let call = self.call(cx);
        let text = call.report(report)?;
        give(&call, &text, into).map(|_| text.len())
    }
}
