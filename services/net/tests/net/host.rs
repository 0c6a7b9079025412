//! One machine, with a link whose driver is a pair of queues.

use mortise_interfaces::links::*;
use mortise_interfaces::network::{MAX_SAVED_BYTES, Network};
use mortise_interfaces::processes::Processes;
use mortise_interfaces::sockets::*;
use mortise_net::counters::Counter;
use mortise_net::topology::{Address, Prefix};
use mortise_net::{Call, Peers, Server};
use mortise_service::system::UnitId;
use mortise_service::{Context, Error, Identity, Readiness, Result, Service, Sink, Source};
use mortise_testkit::Machine;
use smoltcp::wire::checksum;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use zerocopy::{FromBytes, IntoBytes};

/// The index of `eth0`.
pub const ETH0: u32 = 2;
const MTU: usize = 1500;
/// How many frames the driver takes before the cable has carried them off.
const RING: usize = 48;

pub struct Driver {
    properties: Properties,
    pub outgoing: Mutex<VecDeque<Vec<u8>>>,
    pub incoming: Mutex<VecDeque<Vec<u8>>>,
    /// While it is set, `transmit` fails with it.
    pub failure: Mutex<Option<Error>>,
}

impl Driver {
    /// That of station `number`.
    pub fn new(number: u8, offloads: Offloads) -> &'static Self {
        let address = [2, 0, 0, 0, 0, number];
        Box::leak(Box::new(Self {
            properties: Properties { address, mtu: MTU as u16, offloads, carrier: true },
            outgoing: Mutex::default(),
            incoming: Mutex::default(),
            failure: Mutex::default(),
        }))
    }
}

/// Does to a frame what a device with offloads does. It knows IPv4 only.
fn finish(frame: &[u8], work: Packet) -> Vec<Vec<u8>> {
    use smoltcp::wire::{Ipv4Packet, TcpPacket};
    let (start, step) = (usize::from(work.checksum_start), usize::from(work.segment_bytes));
    let mut frame = frame.to_vec();
    if start != 0 {
        let sum = !checksum::data(&frame[start..]);
        frame[start + usize::from(work.checksum_offset)..][..2].copy_from_slice(&sum.to_be_bytes());
    }
    if step == 0 {
        return vec![frame];
    }
    let (headers, data) = frame.split_at(start + 20);
    let cut = |(index, part): (usize, &[u8])| {
        let mut frame = [headers, part].concat();
        let mut ip = Ipv4Packet::new_unchecked(&mut frame[HEADER_BYTES..]);
        ip.set_total_len(40 + part.len() as u16);
        ip.fill_checksum();
        let (source, target) = (ip.src_addr().into(), ip.dst_addr().into());
        let mut tcp = TcpPacket::new_unchecked(ip.payload_mut());
        tcp.set_seq_number(tcp.seq_number() + index * step);
        tcp.set_fin(tcp.fin() && (index + 1) * step >= data.len());
        tcp.fill_checksum(&source, &target);
        frame
    };
    data.chunks(step).enumerate().map(cut).collect()
}

impl Links for Driver {
    fn attach(&self, cx: &Context, _: UnitId) -> Result<Attachment> {
        Ok(Attachment { events: cx.notification_new()?, links: 1 })
    }

    fn properties(&self, _: &Context, _: Link) -> Result<Properties> {
        Ok(self.properties)
    }

    fn transmit(
        &self,
        cx: &Context,
        _: Link,
        packets: &[u8],
        mut from: Source<'_>,
    ) -> Result<usize> {
        self.failure.lock().unwrap().map_or(Ok(()), Err)?;
        let (mut outgoing, mut count) = (self.outgoing.lock().unwrap(), 0);
        assert!(packets.len() <= MAX_BATCH * size_of::<Packet>());
        for packet in packets.chunks(size_of::<Packet>()) {
            if outgoing.len() >= RING {
                break;
            }
            let packet = Packet::read_from_bytes(packet).unwrap();
            let mut frame = vec![0; packet.bytes as usize];
            assert_eq!(cx.copy(&mut frame[..], from), frame.len());
            from = from.skip(frame.len());
            outgoing.extend(finish(&frame, packet));
            assert!(outgoing.iter().all(|frame| frame.len() <= HEADER_BYTES + MTU));
            count += 1;
        }
        Ok(count)
    }

    fn receive(
        &self,
        cx: &Context,
        _: Link,
        packets: Sink<'_>,
        into: Sink<'_>,
    ) -> Result<Arrivals> {
        let mut incoming = self.incoming.lock().unwrap();
        let count = incoming.len().min(16);
        let frames: Vec<_> = incoming.drain(..count).collect();
        let table: Vec<_> = frames.iter().map(|frame| Packet::plain(frame.len() as u32)).collect();
        cx.copy_all(packets, table.as_bytes())?;
        cx.copy_all(into, &frames.concat()[..])?;
        Ok(Arrivals { count, dropped: 0, more: !incoming.is_empty() })
    }
}

pub fn encode(address: SocketAddr) -> Vec<u8> {
    let port = address.port().to_be_bytes();
    match address {
        SocketAddr::V4(v4) => [&[2, 0][..], &port, &v4.ip().octets(), &[0; 8]].concat(),
        SocketAddr::V6(v6) => {
            [&[10, 0][..], &port, &[0; 4], &v6.ip().octets(), v6.scope_id().as_bytes()].concat()
        }
    }
}

pub fn at(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

pub struct Host {
    pub machine: &'static Machine,
    pub cx: Context,
    pub server: &'static Server,
    pub driver: &'static Driver,
    proc: &'static dyn Processes,
}

impl Host {
    /// Station `number`, whose link is up but has only its link-local address.
    pub fn bare(number: u8, offloads: Offloads) -> Self {
        let machine = Machine::new();
        let system = machine.context(Identity::default());
        let proc = Box::leak(Box::new(
            mortise_proc::Server::start(&system, mortise_proc::Peers {}).unwrap(),
        ));
        let cx = machine
            .context(Identity { client: proc.fork(&system).unwrap().0, ..Identity::default() });
        let driver = Driver::new(number, offloads);
        let links = vec![driver as &dyn Links].leak();
        let server = Box::leak(Box::new(Server::start(&cx, Peers { proc, links }).unwrap()));
        server.seed(&cx, std::array::from_fn(|index| number * index as u8)).unwrap();
        server.call(&cx).reconfigure(|topology| topology.bring_up(ETH0)).unwrap();
        Self { machine, cx, server, driver, proc }
    }

    /// The same at 10.0.0.`number` and fd00::`number`.
    pub fn new(number: u8, offloads: Offloads) -> Self {
        let host = Self::bare(number, offloads);
        for (address, length) in [(format!("10.0.0.{number}"), 24), (format!("fd00::{number}"), 64)]
        {
            let prefix = Prefix::new(address.parse::<IpAddr>().unwrap(), length).unwrap();
            let address = Address { interface: ETH0, prefix, broadcast: None };
            host.call().reconfigure(|topology| topology.add_address(address)).unwrap();
        }
        host
    }

    /// A new instance of the service on the same machine, with `driver`.
    pub fn restarted(&self, driver: &'static dyn Links) -> Result<Self> {
        self.restarted_with(vec![driver])
    }

    pub fn restarted_with(&self, drivers: Vec<&'static dyn Links>) -> Result<Self> {
        let server = Server::start(&self.cx, Peers { proc: self.proc, links: drivers.leak() })?;
        Ok(Self { server: Box::leak(Box::new(server)), ..*self })
    }

    /// The settings that outlive it.
    pub fn saved(&self) -> Vec<u8> {
        let mut bytes = vec![0; MAX_SAVED_BYTES];
        let length = self.server.save(&self.cx, bytes[..].as_mut().into()).unwrap();
        bytes[..length].to_vec()
    }

    /// The same machine, as another user or thread sees it.
    pub fn as_user(&self, user: u32) -> Self {
        Self { cx: self.machine.context(Identity { user, ..self.cx.caller.identity }), ..*self }
    }

    /// `open` as this thread sees it.
    pub fn borrow(&self, open: &Open<'_>) -> ManuallyDrop<Open<'_>> {
        ManuallyDrop::new(Open { host: self, socket: open.socket })
    }

    pub fn call(&self) -> Call<'_> {
        self.server.call(&self.cx)
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.server.counters.get(counter)
    }

    /// A socket of the family of `address`.
    pub fn open(&self, address: SocketAddr, kind: Kind, protocol: u32) -> Result<Open<'_>> {
        let family = if address.is_ipv4() { 2 } else { 10 };
        Ok(Open { host: self, socket: self.server.socket(&self.cx, family, kind, protocol)? })
    }

    pub fn bound(&self, address: SocketAddr, kind: Kind) -> Open<'_> {
        let open = self.open(address, kind, 0).unwrap();
        open.bind(address);
        open
    }

    pub fn listen(&self, address: SocketAddr, backlog: u32) -> Open<'_> {
        let open = self.bound(address, Kind::Stream);
        self.server.listen(&self.cx, open.socket.handle, backlog).unwrap();
        open
    }

    /// A socket that has begun to connect.
    pub fn dial(&self, address: SocketAddr) -> Open<'_> {
        let open = self.open(address, Kind::Stream, 0).unwrap();
        assert_eq!(open.connect(address), Err(Error::INPROGRESS));
        open
    }
}

/// A socket, which is closed when it is dropped.
pub struct Open<'a> {
    pub host: &'a Host,
    pub socket: Socket,
}

impl<'a> Open<'a> {
    pub fn bind(&self, address: SocketAddr) {
        self.host.server.bind(&self.host.cx, self.socket.handle, &encode(address), None).unwrap();
    }

    pub fn connect(&self, address: SocketAddr) -> Result<()> {
        self.host.server.connect(&self.host.cx, self.socket.handle, &encode(address), None)
    }

    pub fn accept(&self) -> Result<Open<'a>> {
        let (socket, _) =
            self.host.server.accept(&self.host.cx, self.socket.handle, [].as_mut_slice().into())?;
        Ok(Open { host: self.host, socket })
    }

    pub fn send_with(&self, flags: SendFlags, address: &[u8], bytes: &[u8]) -> Result<usize> {
        let sender = Sender { process: 1, user: 0, group: 0 };
        let envelope = Envelope { sender, ticket: None, node: None, flags };
        self.host.server.send(
            &self.host.cx,
            self.socket.handle,
            envelope,
            address,
            &[],
            bytes.into(),
        )
    }

    pub fn send(&self, bytes: &[u8]) -> Result<usize> {
        self.send_with(SendFlags::empty(), &[], bytes)
    }

    pub fn send_to(&self, address: SocketAddr, bytes: &[u8]) -> Result<usize> {
        self.send_with(SendFlags::empty(), &encode(address), bytes)
    }

    pub fn receive(&self, most: usize) -> Result<Vec<u8>> {
        let (Host { server, cx, .. }, mut bytes) = (self.host, vec![0; most]);
        let [address, control] = [(); 2].map(|()| Sink::from([].as_mut_slice()));
        let received = server.receive(
            cx,
            self.socket.handle,
            Wish::DATA,
            address,
            control,
            bytes[..].as_mut().into(),
        )?;
        bytes.truncate(received.copied_bytes);
        Ok(bytes)
    }

    pub fn finish(&self) {
        self.host.server.shut_down(&self.host.cx, self.socket.handle, Shutdown::SEND).unwrap();
    }

    pub fn set(&self, level: u32, name: u32, value: i32) {
        self.host
            .server
            .set_option(&self.host.cx, self.socket.handle, level, name, value.as_bytes())
            .unwrap();
    }

    pub fn is(&self, readiness: Readiness) -> bool {
        self.host.machine.sequence(self.socket.token).readiness().contains(readiness)
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.host.server.release(&self.host.cx, self.socket.handle).unwrap();
    }
}
