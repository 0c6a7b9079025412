//! A DHCP server for each interface that has a pool (RFC 2131).

use crate::Call;
use crate::datagram::seal_udp;
use crate::ip::{Fragmenting, Header, Inbound};
use crate::link::Hardware;
use crate::topology::{Hints, Prefix};
use core::net::{IpAddr, Ipv4Addr};
use core::time::Duration;
use mortise_fallible::Vec;
use mortise_interfaces::routing::{MAX_POOL, Pool};
use mortise_service::{Error, Instant, Result, Wire};
use smoltcp::wire::{
    DHCP_CLIENT_PORT, DHCP_SERVER_PORT, DhcpMessageType as Kind, DhcpOpCode, DhcpOption,
    DhcpPacket, DhcpRepr, EthernetAddress, IpProtocol, UDP_HEADER_LEN,
};

// Options.
const NAME_SERVERS: u8 = 6;
const REQUESTED_ADDRESS: u8 = 50;
const KIND: u8 = 53;
const SERVER: u8 = 54;

const MAGIC: u32 = 0x6382_5363;
const REPLY_BYTES: usize = 300;

/// How long an address is kept for a station that has only been offered it.
const OFFER_TIME: Duration = Duration::from_secs(30);
/// The holder of an address that a station has found to be in use.
const SQUATTER: Hardware = [0; 6];

/// An address that is or was a station's.
#[derive(Clone, Copy, Wire)]
pub struct Loan {
    pub interface: u32,
    address: Ipv4Addr,
    holder: Hardware,
    expiry: Instant,
}

/// Those of all interfaces, at most [`MAX_POOL`]. One that has expired stays until its address or
/// its room is needed, so that a station which comes back gets what it had.
#[derive(Default)]
pub struct Loans(pub Vec<Loan>);

/// What a station says. smoltcp's parser refuses the identifiers that many clients give.
struct Request {
    kind: Kind,
    transaction: u32,
    station: Hardware,
    is_broadcast: bool,
    /// The address that it uses, or the unspecified one.
    address: Ipv4Addr,
    wanted: Option<Ipv4Addr>,
    server: Option<Ipv4Addr>,
}

impl Request {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let packet = DhcpPacket::new_checked(bytes).ok()?;
        let option = |kind| packet.options().find(|option| option.kind == kind).map(|it| it.data);
        let address = |kind| <[u8; 4]>::try_from(option(kind)?).ok().map(Ipv4Addr::from);
        let station = packet.client_hardware_address();
        let is_sound = (packet.opcode(), packet.magic_number()) == (DhcpOpCode::Request, MAGIC)
            && usize::from(packet.hardware_len()) == SQUATTER.len()
            && (station.is_unicast() && station.0 != SQUATTER)
            && packet.relay_agent_ip().is_unspecified();
        is_sound.then_some(Self {
            kind: Kind::from(*option(KIND)?.first()?),
            transaction: packet.transaction_id(),
            station: station.0,
            is_broadcast: !packet.flags().is_empty(),
            address: packet.client_ip(),
            wanted: address(REQUESTED_ADDRESS),
            server: address(SERVER),
        })
    }
}

/// The server of one interface, at one moment.
struct Desk<'a> {
    loans: &'a mut Vec<Loan>,
    interface: u32,
    pool: Pool,
    own: Ipv4Addr,
    network: Prefix,
    now: Instant,
}

impl Desk<'_> {
    fn loan(&self, is_it: impl Fn(&Loan) -> bool) -> Option<Loan> {
        self.loans.iter().find(|loan| loan.interface == self.interface && is_it(loan)).copied()
    }

    fn is_lendable(&self, address: Ipv4Addr) -> bool {
        (self.pool.first..=self.pool.last).contains(&address)
            && self.network.contains(address.into())
            && ![Some(self.own), self.network.broadcast()].contains(&Some(address))
            && self.network.network().address != address
    }

    fn is_free_for(&self, station: Hardware, address: Ipv4Addr) -> bool {
        let is_others = |loan: &Loan| loan.holder != station && loan.expiry > self.now;
        self.is_lendable(address)
            && self.loan(|it| it.address == address && is_others(it)).is_none()
    }

    /// What the station had, or wants, or the lowest address that nobody has had, or that which has
    /// been free for longest.
    fn choose(&self, request: &Request) -> Option<Ipv4Addr> {
        let had = self.loan(|loan| loan.holder == request.station).map(|loan| loan.address);
        let mut wishes = had.into_iter().chain(request.wanted);
        wishes.find(|&address| self.is_free_for(request.station, address)).or_else(|| {
            let (first, mut ends) = (self.pool.first.to_bits(), [Instant(0); MAX_POOL as usize]);
            for loan in self.loans.iter().filter(|loan| loan.interface == self.interface) {
                let end = ends.get_mut(loan.address.to_bits().wrapping_sub(first) as usize);
                end.into_iter().for_each(|end| *end = loan.expiry);
            }
            let all = (self.pool.first..=self.pool.last).zip(&ends);
            let free = all.filter(|&(address, &end)| end <= self.now && self.is_lendable(address));
            free.min_by_key(|&(_, end)| end).map(|(address, _)| address)
        })
    }

    /// Gives `holder` an address in place of any other that it has.
    fn lend(&mut self, address: Ipv4Addr, holder: Hardware, expiry: Instant) -> Option<()> {
        let (interface, now) = (self.interface, self.now);
        self.loans.retain(|old| {
            old.interface != interface
                || old.address != address && (old.holder != holder || holder == SQUATTER)
        });
        if self.loans.len() == MAX_POOL as usize {
            self.loans.swap_remove(self.loans.iter().position(|old| old.expiry <= now)?);
        }
        self.loans.push(Loan { interface, address, holder, expiry }).ok()
    }

    /// The answer to `request`, if it gets one, and the address that this names.
    fn decide(&mut self, request: &Request) -> Option<(Kind, Ipv4Addr)> {
        let (station, now) = (request.station, self.now);
        let end = now + Duration::from_secs(self.pool.lease_seconds.into());
        let meant = request.wanted.unwrap_or(request.address);
        let held = self.loan(|loan| loan.holder == station);
        let holds_it = held.is_some_and(|loan| loan.address == meant);
        match request.kind {
            _ if request.server.is_some_and(|server| server != self.own) => None,
            Kind::Discover => {
                let address = self.choose(request)?;
                let expiry = held.map_or(now, |loan| loan.expiry).max(now + OFFER_TIME);
                self.lend(address, station, expiry).map(|()| (Kind::Offer, address))
            }
            Kind::Request if self.is_free_for(station, meant) => {
                self.lend(meant, station, end).map(|()| (Kind::Ack, meant))
            }
            Kind::Request => Some((Kind::Nak, Ipv4Addr::UNSPECIFIED)),
            Kind::Inform if self.network.contains(request.address.into()) => {
                Some((Kind::Ack, Ipv4Addr::UNSPECIFIED))
            }
            Kind::Decline if holds_it => self.lend(meant, SQUATTER, end).and(None),
            Kind::Release if holds_it => self.lend(meant, station, now).and(None),
            _ => None,
        }
    }
}

impl Call<'_> {
    /// Answers the `message` in `packet`, which is for the server that lends `pool`.
    #[cold]
    pub(crate) fn serve_dhcp(&self, packet: &Inbound, pool: Pool, message: &[u8]) -> Option<()> {
        let (request, topology) = (Request::parse(message)?, packet.arrival.topology);
        let (interface, now) = (packet.arrival.device.index, self.now());
        let mut networks = topology.addresses_of(interface).map(|own| own.prefix);
        let network = networks.find(|network| network.contains(pool.first.into()))?;
        let (IpAddr::V4(own), IpAddr::V4(mask)) = (network.address, network.mask()) else {
            return None;
        };
        let mut loans = self.net.loans.lock(self.cx);
        let decision =
            Desk { loans: &mut loans.0, interface, pool, own, network, now }.decide(&request);
        drop(loans);
        if request.kind != Kind::Discover {
            self.net.topology.note_change(self.cx);
        }
        let (kind, your_ip) = decision?;

        let (is_granted, nobody) = (kind != Kind::Nak, Ipv4Addr::UNSPECIFIED);
        let client_ip = if kind == Kind::Ack { request.address } else { nobody };
        let servers = self.name_servers(pool).ok()?;
        let servers = [DhcpOption { kind: NAME_SERVERS, data: servers.as_flattened() }];
        let has_servers = is_granted && !servers[0].data.is_empty();
        let is_router = topology.interface(interface).ok()?.mode.forwards;
        let reply = DhcpRepr {
            message_type: kind,
            transaction_id: request.transaction,
            secs: 0,
            client_hardware_address: EthernetAddress(request.station),
            client_ip,
            your_ip,
            server_ip: nobody,
            router: (is_granted && is_router).then_some(own),
            subnet_mask: is_granted.then_some(mask),
            relay_agent_ip: nobody,
            broadcast: request.is_broadcast,
            requested_ip: None,
            client_identifier: None,
            server_identifier: Some(own),
            parameter_request_list: None,
            dns_servers: None,
            max_size: None,
            lease_duration: (your_ip != nobody).then_some(pool.lease_seconds),
            renew_duration: None,
            rebind_duration: None,
            additional_options: &servers[..usize::from(has_servers)],
        };
        // A station that has no address yet cannot answer ARP.
        let target =
            if network.contains(client_ip.into()) { client_ip } else { Ipv4Addr::BROADCAST };
        self.send_reply(packet, own, target, &reply).ok()
    }

    fn name_servers(&self, pool: Pool) -> Result<Vec<[u8; 4]>> {
        let leases = if pool.name_servers == [None; 2] { self.leases()? } else { Vec::new() };
        let learnt = leases.iter().flat_map(|lease| lease.name_servers);
        let all = pool.name_servers.into_iter().chain(learnt).flatten();
        Ok(Vec::collect(all.take(3).map(|server| server.octets()))?)
    }

    fn send_reply(
        &self,
        to: &Inbound,
        own: Ipv4Addr,
        target: Ipv4Addr,
        reply: &DhcpRepr,
    ) -> Result<()> {
        let (topology, interface) = (to.arrival.topology, to.arrival.device.index);
        let hints = Hints { source: Some(own.into()), interface, is_direct: true };
        let path = topology.path(target.into(), hints)?;
        let header = Header::new(path.source, path.target, IpProtocol::Udp);
        let mut message = [0; UDP_HEADER_LEN + REPLY_BYTES];
        let mut packet = DhcpPacket::new_unchecked(&mut message[UDP_HEADER_LEN..]);
        reply.emit(&mut packet).or(Err(Error::MSGSIZE))?;
        seal_udp(Some(&header), DHCP_SERVER_PORT, DHCP_CLIENT_PORT, &mut message);
        self.send_packet(topology, &path, header, &message, Fragmenting::Allowed)
    }
}
