//! The text of `/proc/net`, `/proc/sys/net` and `/sys/class/net`, in Linux's layouts.

use super::interfaces::{self, ETHERNET, Operation, QUEUE_PACKETS, Scope, Status};
use super::ioctl::{ROUTE_GATEWAY, ROUTE_HOST, ROUTE_UP, neighbour_flags};
use crate::Call;
use crate::counters::Counter::{self, *};
use crate::link::Hardware;
use crate::socket::{Endpoint, Family, Listing, Summary, mapped};
use crate::topology::{Interface, Route, Topology};
use core::fmt::{self, Display, Write};
use core::net::IpAddr;
use mortise_fallible::Vec;
use mortise_interfaces::network::{Attribute, Report};
use mortise_service::{Error, Result};

type Text = Vec<u8>;

/// Linux's state of an established connection.
const ESTABLISHED: u8 = 1;

/// The columns of `/proc/net/snmp`. Programs know them by their places, so all are there.
const COLUMNS: [(&str, &str); 4] = [
    (
        "Ip",
        "Forwarding DefaultTTL InReceives InHdrErrors InAddrErrors ForwDatagrams InUnknownProtos \
        OutRequests ReasmOKs ReasmFails FragCreates InDiscards OutDiscards",
    ),
    ("Icmp", "InMsgs InErrors OutMsgs"),
    (
        "Tcp",
        "RtoAlgorithm RtoMin RtoMax MaxConn ActiveOpens PassiveOpens AttemptFails EstabResets \
        CurrEstab InSegs OutSegs RetransSegs InErrs OutRsts",
    ),
    ("Udp", "InDatagrams NoPorts InErrors OutDatagrams RcvbufErrors"),
];

fn hardware(address: Hardware) -> impl Display {
    let [a, b, c, d, e, f] = address;
    fmt::from_fn(move |out| write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}"))
}

/// An address as words in the machine's own order.
fn words(address: IpAddr, family: Family) -> impl Display {
    let bytes = mapped(address).octets();
    let first = if family == Family::V4 { 3 } else { 0 };
    fmt::from_fn(move |out| {
        bytes.as_chunks().0[first..]
            .iter()
            .try_for_each(|&word| write!(out, "{:08X}", u32::from_ne_bytes(word)))
    })
}

fn route_flags(route: &Route) -> u32 {
    let is_host = route.destination.is_host() && route.destination.address.is_ipv4();
    ROUTE_UP | route.gateway.map_or(0, |_| ROUTE_GATEWAY) | if is_host { ROUTE_HOST } else { 0 }
}

impl Call<'_> {
    pub(crate) fn report(&self, report: Report) -> Result<Text> {
        let (topology, mut text) = (&self.topology(), Text::new());
        let out = &mut text;
        match report {
            Report::Neighbours => self.list_neighbours(topology, out),
            Report::Devices => list_devices(topology, out),
            Report::Addresses6 => list_addresses6(topology, out),
            Report::Routes => list_routes(topology, out),
            Report::Routes6 => list_routes6(topology, out),
            Report::NameServers => self.list_name_servers(out),
            Report::Counters => self.list_counters(out),
            Report::Tcp => self.list_sockets(Listing::Tcp, Family::V4, out),
            Report::Tcp6 => self.list_sockets(Listing::Tcp, Family::V6, out),
            Report::Udp => self.list_sockets(Listing::Udp, Family::V4, out),
            Report::Udp6 => self.list_sockets(Listing::Udp, Family::V6, out),
            Report::Raw => self.list_sockets(Listing::Raw, Family::V4, out),
            Report::Raw6 => self.list_sockets(Listing::Raw, Family::V6, out),
            Report::Backlog => Ok(writeln!(out, "{}", crate::tcp::MAX_BACKLOG)?),
            Report::Ports => {
                let ports = crate::ports::EPHEMERAL;
                Ok(writeln!(out, "{}\t{}", ports.start(), ports.end())?)
            }
            Report::Interface(index, attribute) => {
                self.show(topology.interface(index)?, attribute, out)
            }
        }
        .map(|()| text)
    }

    fn show(&self, interface: &Interface, attribute: Attribute, out: &mut Text) -> Result<()> {
        let (device, status) = (&interface.device, Status::of(self, interface));
        let value: &dyn Display = match attribute {
            Attribute::Address => &hardware(device.hardware),
            Attribute::AddressLength => &device.hardware.len(),
            Attribute::Broadcast => &hardware(status.broadcast),
            Attribute::Carrier if !interface.is_up => return Err(Error::INVAL),
            Attribute::Carrier => &u8::from(status.has_carrier),
            Attribute::Flags => &format_args!("{:#x}", interfaces::settled_flags(interface)),
            Attribute::Index => &device.index,
            Attribute::Mtu => &interface.mtu,
            Attribute::Operation => match status.operation {
                Operation::Unknown => &"unknown",
                Operation::Down => &"down",
                Operation::Up => &"up",
            },
            Attribute::QueueLength => &QUEUE_PACKETS,
            Attribute::Type => &status.hardware_type,
            Attribute::Statistic(place) => {
                &{ *interfaces::statistics(device).get(usize::from(place)).ok_or(Error::NOENT)? }
            }
        };
        Ok(writeln!(out, "{value}")?)
    }

    fn list_neighbours(&self, topology: &Topology, out: &mut Text) -> Result<()> {
        writeln!(
            out,
            "IP address       HW type     Flags       HW address            Mask     Device"
        )?;
        for Interface { name, device, .. } in topology.interfaces() {
            for neighbour in device.neighbours(self)?.iter().filter(|known| known.address.is_ipv4())
            {
                let (address, flags) = (neighbour.address, neighbour_flags(neighbour));
                let station = hardware(neighbour.hardware.unwrap_or_default());
                writeln!(
                    out,
                    "{address:<16} {ETHERNET:<#12x}{flags:<#12x}{station}     *        {name}"
                )?;
            }
        }
        Ok(())
    }

    /// Linux's own DHCP client leaves this, in the form of `/etc/resolv.conf`.
    fn list_name_servers(&self, out: &mut Text) -> Result<()> {
        let leases = self.leases()?;
        writeln!(out, "{}", if leases.is_empty() { "#MANUAL" } else { "#PROTO: DHCP" })?;
        if let Some(lease) = leases.iter().find(|lease| !lease.domain.is_empty()) {
            writeln!(out, "domain {}", lease.domain)?;
        }
        for server in leases.iter().flat_map(|lease| lease.name_servers).flatten() {
            writeln!(out, "nameserver {server}")?;
        }
        Ok(())
    }

    fn list_counters(&self, out: &mut Text) -> Result<()> {
        let count = |counter: Counter| self.net.counters.get(counter).cast_signed();
        let sockets = self.summaries(Listing::Tcp)?;
        let established =
            sockets.iter().filter(|socket| socket.state == ESTABLISHED).count() as i64;
        let forwards = self.topology().interfaces().iter().any(|it| it.mode.forwards);
        let ip = [if forwards { 1 } else { 2 }, 64];
        let tcp = [1, 200, 120_000, -1];
        let rows: [&[&[i64]]; 4] = [
            &[
                &ip,
                &[IpInReceives, IpInHdrErrors, IpInAddrErrors, IpForwDatagrams].map(count),
                &[IpInUnknownProtos, IpOutRequests, IpReasmOks, IpReasmFails, IpFragCreates]
                    .map(count),
                &[IpInDiscards, IpOutDiscards].map(count),
            ],
            &[&[IcmpInMsgs, IcmpInErrors, IcmpOutMsgs].map(count)],
            &[
                &tcp,
                &[TcpActiveOpens, TcpPassiveOpens, TcpAttemptFails, TcpEstabResets].map(count),
                &[established],
                &[TcpInSegs, TcpOutSegs, TcpRetransSegs, TcpInErrs, TcpOutRsts].map(count),
            ],
            &[&[UdpInDatagrams, UdpNoPorts, UdpInErrors, UdpOutDatagrams, UdpRcvbufErrors]
                .map(count)],
        ];
        for ((protocol, names), parts) in COLUMNS.iter().zip(rows) {
            write!(out, "{protocol}: {names}\n{protocol}:")?;
            parts.iter().copied().flatten().try_for_each(|value| write!(out, " {value}"))?;
            writeln!(out)?;
        }
        Ok(())
    }

    fn list_sockets(&self, listing: Listing, family: Family, out: &mut Text) -> Result<()> {
        let addresses = match family {
            Family::V4 => "local_address rem_address  ",
            Family::V6 => {
                "local_address                         remote_address                       "
            }
        };
        writeln!(
            out,
            "  sl  {addresses} st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode"
        )?;
        let end = |Endpoint { address, port }| {
            fmt::from_fn(move |out| write!(out, "{}:{port:04X}", words(address, family)))
        };
        let sockets = self.summaries(listing)?;
        for (slot, socket) in sockets.iter().filter(|socket| socket.family == family).enumerate() {
            let Summary { state, sending_bytes, receiving_bytes, user, inode, .. } = socket;
            write!(out, "{slot:4}: {} {} {state:02X} ", end(socket.local), end(socket.remote))?;
            write!(out, "{sending_bytes:08X}:{receiving_bytes:08X} 00:00000000 00000000 ")?;
            writeln!(out, "{user:5}        0 {inode} 1 0000000000000000")?;
        }
        Ok(())
    }
}

fn list_devices(topology: &Topology, out: &mut Text) -> Result<()> {
    writeln!(out, "Inter-|   Receive                                                |  Transmit")?;
    write!(out, " face |bytes    packets errs drop fifo frame compressed multicast|")?;
    writeln!(out, "bytes    packets errs drop fifo colls carrier compressed")?;
    for Interface { name, device, .. } in topology.interfaces() {
        let [packets, sent_packets, bytes, sent_bytes, errors, sent_errors, drops, sent_drops] =
            interfaces::statistics(device);
        write!(
            out,
            "{name:>6}: {bytes:7} {packets:7} {errors:4} {drops:4}    0     0          0         0 "
        )?;
        writeln!(
            out,
            "{sent_bytes:8} {sent_packets:7} {sent_errors:4} {sent_drops:4}    0     0       0          0"
        )?;
    }
    Ok(())
}

fn list_addresses6(topology: &Topology, out: &mut Text) -> Result<()> {
    for own in topology.addresses() {
        let IpAddr::V6(address) = own.prefix.address else { continue };
        let scope = match Scope::of(address.into()) {
            Scope::Global => 0,
            Scope::Host => 0x10,
            Scope::Link => 0x20,
        };
        let (index, length, name) =
            (own.interface, own.prefix.length, topology.interface(own.interface)?.name);
        writeln!(
            out,
            "{:032x} {index:02x} {length:02x} {scope:02x} 80 {name:>8}",
            address.to_bits()
        )?;
    }
    Ok(())
}

fn list_routes(topology: &Topology, out: &mut Text) -> Result<()> {
    writeln!(
        out,
        "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT"
    )?;
    for route in interfaces::sorted_routes(topology)?
        .iter()
        .filter(|route| route.destination.address.is_ipv4())
    {
        let gateway = route.gateway.unwrap_or(Family::V4.nowhere().address);
        let [target, gateway, mask] =
            [route.destination.address, gateway, route.destination.mask()]
                .map(|address| words(address, Family::V4));
        let (name, flags, metric) =
            (topology.interface(route.interface)?.name, route_flags(route), route.metric);
        writeln!(out, "{name}\t{target}\t{gateway}\t{flags:04X}\t0\t0\t{metric}\t{mask}\t0\t0\t0")?;
    }
    Ok(())
}

fn list_routes6(topology: &Topology, out: &mut Text) -> Result<()> {
    for route in &interfaces::sorted_routes(topology)? {
        let IpAddr::V6(target) = route.destination.address else { continue };
        let gateway = route.gateway.map_or(0, |gateway| mapped(gateway).to_bits());
        let (name, flags, metric) =
            (topology.interface(route.interface)?.name, route_flags(route), route.metric);
        write!(out, "{:032x} {:02x} {:032x} 00 ", target.to_bits(), route.destination.length, 0)?;
        writeln!(out, "{gateway:032x} {metric:08x} 00000001 00000000 {flags:08x} {name:>8}")?;
    }
    Ok(())
}
