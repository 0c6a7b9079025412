//! A DHCP client for each interface that wants one (RFC 2131).

use crate::Call;
use crate::datagram::seal_udp;
use crate::ip::{Fragmenting, Header, Inbound};
use crate::topology::{Address, Hints, LOOPBACK, Origin, Prefix, Route, Topology};
use core::net::{IpAddr, Ipv4Addr};
use core::time::Duration;
use mortise_fallible::Vec;
use mortise_service::{Error, Instant, Result, Short, Wire};
use smoltcp::wire::{
    DHCP_CLIENT_PORT, DHCP_MAX_DNS_SERVER_COUNT, DHCP_SERVER_PORT, DhcpMessageType, DhcpPacket,
    DhcpRepr, EthernetAddress, IpProtocol, Ipv4Cidr, UDP_HEADER_LEN, UdpPacket,
};

/// The options to ask for: netmask, router, name servers and domain.
const WANTED: [u8; 4] = [1, 3, 6, DOMAIN];
const DOMAIN: u8 = 15;

/// The size of a request. Some relays drop one that is shorter.
const REQUEST_BYTES: usize = 300;
/// How often an offer is asked for before starting over.
const REQUESTS: u32 = 4;
/// The least time between requests to renew, and the shortest lease that is believed.
const MIN_RENEWAL: Duration = Duration::from_secs(10);

/// What a server has granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// The address, on its interface.
    pub address: Address,
    /// The default gateway.
    pub router: Option<Ipv4Addr>,
    /// The name servers, in order of preference.
    pub name_servers: [Option<Ipv4Addr>; DHCP_MAX_DNS_SERVER_COUNT],
    /// The domain, which has only the characters of a host's name and may be empty.
    pub domain: Short<128>,
    /// Who granted it.
    pub server: Ipv4Addr,
}

#[derive(Default)]
pub(crate) struct Clients(Vec<Client>);

struct Client {
    interface: u32,
    transaction: u32,
    phase: Phase,
    /// How many messages it has sent in this phase, and when it sends the next.
    attempts: u32,
    deadline: Instant,
}

#[derive(Clone, Copy)]
enum Phase {
    Discovering,
    Requesting { address: Ipv4Addr, server: Ipv4Addr },
    Bound { lease: Lease, expiry: Instant },
}

/// What outlives the service of a client: its lease, and when that ends.
#[derive(Wire)]
pub(crate) struct SavedClient {
    pub interface: u32,
    lease: Option<(Lease, Instant)>,
}

/// A lease, in parts that are [`Wire`].
type LeaseParts = ((Address, Option<Ipv4Addr>), (NameServers, (Short<128>, Ipv4Addr)));
type NameServers = (Option<Ipv4Addr>, (Option<Ipv4Addr>, Option<Ipv4Addr>));

impl Wire for Lease {
    const WORDS: usize = LeaseParts::WORDS;

    fn put(&self, words: &mut [u64]) {
        let Self { address, router, name_servers: [first, second, third], domain, server } = *self;
        ((address, router), ((first, (second, third)), (domain, server))).put(words);
    }

    fn take(words: &[u64]) -> Option<Self> {
        let ((address, router), ((first, (second, third)), (domain, server))) =
            LeaseParts::take(words)?;
        Some(Self { address, router, name_servers: [first, second, third], domain, server })
    }
}

impl Lease {
    fn read(interface: u32, reply: &DhcpRepr, packet: &DhcpPacket<&[u8]>) -> Option<Self> {
        let network = Ipv4Cidr::from_netmask(reply.your_ip, reply.subnet_mask?).ok()?;
        let prefix = Prefix::new(reply.your_ip.into(), network.prefix_len()).ok()?;
        let is_name = |name: &&[u8]| {
            name.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(byte))
        };
        let domain =
            packet.options().find(|option| option.kind == DOMAIN).map(|option| option.data);
        let domain = domain.and_then(|name| name.split(|&byte| byte == 0).next()).filter(is_name);
        let servers = reply.dns_servers.as_deref().unwrap_or_default();
        (!reply.your_ip.is_loopback() && !reply.your_ip.is_broadcast()).then_some(Self {
            address: Address { interface, prefix, broadcast: prefix.broadcast() },
            router: reply.router,
            name_servers: core::array::from_fn(|index| servers.get(index).copied()),
            domain: Short::new(domain.unwrap_or_default()),
            server: reply.server_identifier?,
        })
    }

    fn install(&self, topology: &mut Topology) -> Result<()> {
        match topology.add_address(self.address) {
            Ok(()) | Err(Error::EXIST) => {}
            Err(error) => return Err(error),
        }
        let (gateway, interface) = (self.router.map(IpAddr::V4), self.address.interface);
        let destination = Prefix::new(Ipv4Addr::UNSPECIFIED.into(), 0)?;
        if gateway.is_some() {
            // The address is of use even if the router is not.
            let _ = topology.add_route(Route {
                destination,
                gateway,
                interface,
                source: None,
                metric: 0,
                origin: Origin::Dhcp,
            });
        }
        Ok(())
    }

    fn withdraw(&self, call: &Call) {
        let Address { interface, prefix, .. } = self.address;
        // A program may have removed it already.
        let _ = call.reconfigure(|topology| topology.remove_address(interface, prefix.address));
    }
}

impl Client {
    fn enter(&mut self, call: &Call, phase: Phase, deadline: Instant) {
        if !matches!(phase, Phase::Requesting { .. }) {
            self.transaction = call.net.secret.draw() as u32;
        }
        (self.phase, self.attempts, self.deadline) = (phase, 0, deadline);
        call.net.alarm.set(call, deadline);
    }

    /// Sends the message that is due.
    fn expire(&mut self, call: &Call) {
        let now = call.now();
        match self.phase {
            Phase::Bound { lease, expiry } if now >= expiry => {
                lease.withdraw(call);
                self.enter(call, Phase::Discovering, now);
            }
            Phase::Requesting { .. } if self.attempts == REQUESTS => {
                self.enter(call, Phase::Discovering, now)
            }
            _ => {}
        }
        // If the interface is down, that is one more message without an answer.
        let _ = self.send(call);
        self.deadline = match self.phase {
            Phase::Bound { expiry, .. } => {
                expiry.min(now + (expiry.since(now) / 2).max(MIN_RENEWAL))
            }
            _ => now + Duration::from_secs(1 << self.attempts.min(6)),
        };
        self.attempts += 1;
    }

    fn send(&self, call: &Call) -> Result<()> {
        let (topology, nobody) = (call.topology(), Ipv4Addr::UNSPECIFIED);
        let hardware = EthernetAddress(topology.interface(self.interface)?.device.hardware);
        let mut request = DhcpRepr {
            message_type: DhcpMessageType::Request,
            transaction_id: self.transaction,
            secs: 0,
            client_hardware_address: hardware,
            client_ip: nobody,
            your_ip: nobody,
            server_ip: nobody,
            router: None,
            subnet_mask: None,
            relay_agent_ip: nobody,
            broadcast: false,
            requested_ip: None,
            client_identifier: Some(hardware),
            server_identifier: None,
            parameter_request_list: Some(&WANTED),
            dns_servers: None,
            max_size: None,
            lease_duration: None,
            renew_duration: None,
            rebind_duration: None,
            additional_options: &[],
        };
        let mut target = Ipv4Addr::BROADCAST;
        match self.phase {
            Phase::Discovering => request.message_type = DhcpMessageType::Discover,
            Phase::Requesting { address, server } => {
                (request.requested_ip, request.server_identifier) = (Some(address), Some(server))
            }
            Phase::Bound { lease, .. } => {
                if let IpAddr::V4(address) = lease.address.prefix.address {
                    request.client_ip = address;
                }
                // After two tries an eighth of the lease is left, and any server will do.
                if self.attempts < 2 {
                    target = lease.server;
                }
            }
        }
        let hints = Hints {
            source: Some(request.client_ip.into()),
            interface: self.interface,
            is_direct: false,
        };
        let path = Some(topology.path(target.into(), hints)?)
            .filter(|path| !path.is_local())
            .ok_or(Error::NETUNREACH)?;
        let (header, mut message) = (
            Header::new(path.source, path.target, IpProtocol::Udp),
            [0; UDP_HEADER_LEN + REQUEST_BYTES],
        );
        request
            .emit(&mut DhcpPacket::new_unchecked(&mut message[UDP_HEADER_LEN..]))
            .or(Err(Error::MSGSIZE))?;
        seal_udp(Some(&header), DHCP_CLIENT_PORT, DHCP_SERVER_PORT, &mut message);
        call.send_packet(&topology, &path, header, &message, Fragmenting::Allowed)
    }

    fn receive(&mut self, call: &Call, packet: &DhcpPacket<&[u8]>) -> Option<()> {
        let reply = DhcpRepr::parse(packet)
            .ok()
            .filter(|reply| reply.transaction_id == self.transaction)?;
        let old = if let Phase::Bound { lease, .. } = self.phase { Some(lease) } else { None };
        match (self.phase, reply.message_type) {
            (Phase::Discovering, DhcpMessageType::Offer) => {
                let phase =
                    Phase::Requesting { address: reply.your_ip, server: reply.server_identifier? };
                self.enter(call, phase, call.now());
            }
            (Phase::Discovering, _) => {}
            (_, DhcpMessageType::Ack) => {
                let lease = Lease::read(self.interface, &reply, packet)?;
                old.filter(|old| (old.address, old.router) != (lease.address, lease.router))
                    .inspect(|old| old.withdraw(call));
                call.reconfigure(|topology| lease.install(topology)).ok()?;
                let time = Duration::from_secs(reply.lease_duration?.into()).max(MIN_RENEWAL);
                self.enter(
                    call,
                    Phase::Bound { lease, expiry: call.now() + time },
                    call.now() + time / 2,
                );
            }
            (_, DhcpMessageType::Nak) => {
                old.inspect(|old| old.withdraw(call));
                self.enter(call, Phase::Discovering, call.now() + Duration::from_secs(1));
            }
            _ => {}
        }
        Some(())
    }
}

impl Call<'_> {
    /// Starts a client on a link, unless it has one.
    pub fn start_dhcp(&self, interface: u32) -> Result<()> {
        self.add_client(interface, Phase::Discovering)
    }

    /// Its first message is due at once.
    fn add_client(&self, interface: u32, phase: Phase) -> Result<()> {
        if self.topology().interface(interface)?.device.index == LOOPBACK {
            return Err(Error::OPNOTSUPP);
        }
        let clients = &mut self.net.dhcp.lock(self.cx).0;
        if clients.iter().all(|client| client.interface != interface) {
            let (transaction, deadline) = (self.net.secret.draw() as u32, self.now());
            clients.push(Client { interface, transaction, phase, attempts: 0, deadline })?;
            self.net.alarm.set(self, deadline);
            self.net.topology.note_change(self.cx);
        }
        Ok(())
    }

    pub(crate) fn save_dhcp(&self) -> Result<Vec<SavedClient>> {
        let save = |client: &Client| SavedClient {
            interface: client.interface,
            lease: match client.phase {
                Phase::Bound { lease, expiry } => Some((lease, expiry)),
                _ => None,
            },
        };
        Ok(Vec::collect(self.net.dhcp.lock(self.cx).0.iter().map(save))?)
    }

    pub(crate) fn restore_dhcp(&self, clients: &[SavedClient]) -> Result<()> {
        for &SavedClient { interface, lease } in clients {
            let bound = lease.map(|(mut lease, expiry)| {
                lease.address.interface = interface;
                Phase::Bound { lease, expiry }
            });
            match self.add_client(interface, bound.unwrap_or(Phase::Discovering)) {
                Ok(()) | Err(Error::NODEV | Error::OPNOTSUPP) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The leases that are in force.
    pub fn leases(&self) -> Result<Vec<Lease>> {
        Ok(Vec::collect(self.net.dhcp.lock(self.cx).0.iter().filter_map(
            |client| match client.phase {
                Phase::Bound { lease, .. } => Some(lease),
                _ => None,
            },
        ))?)
    }

    /// Takes `packet` if it is for the client of the interface where it came in.
    pub(crate) fn receive_dhcp(&self, packet: &Inbound) -> bool {
        let is_udp = packet.header.protocol == IpProtocol::Udp && packet.header.target.is_ipv4();
        let Some(udp) = UdpPacket::new_checked(packet.payload).ok().filter(|udp| {
            is_udp && (udp.dst_port(), udp.src_port()) == (DHCP_CLIENT_PORT, DHCP_SERVER_PORT)
        }) else {
            return false;
        };
        let clients = &mut self.net.dhcp.lock(self.cx).0;
        let client =
            clients.iter_mut().find(|client| client.interface == packet.arrival.device.index);
        client
            .map(|client| client.receive(self, &DhcpPacket::new_unchecked(udp.payload())))
            .is_some()
    }

    pub(crate) fn expire_leases(&self) {
        for client in self.net.dhcp.lock(self.cx).0.iter_mut() {
            if client.deadline <= self.now() {
                client.expire(self);
            }
            self.net.alarm.keep(client.deadline);
        }
    }
}
