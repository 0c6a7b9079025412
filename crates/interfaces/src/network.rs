//! The Internet's sockets, and the interfaces, addresses and routes behind them.

use crate::sockets::Sockets;
use mortise_service::{Context, Handle, Result, Short, Sink, Source, Token, Wire, interface};

/// The longest name of an interface.
pub const MAX_NAME_BYTES: usize = 15;

/// The most that [`Network::save`] writes.
pub const MAX_SAVED_BYTES: usize = 512 << 10;

/// The name of an interface.
pub type InterfaceName = Short<MAX_NAME_BYTES>;

/// The `ioctl` that starts a DHCP client on the interface which a `struct ifreq` names. Its number
/// is Linux's `SIOCDEVPRIVATE`, which Linux's drivers of virtual devices refuse.
pub const START_DHCP: u32 = 0x89f0;

/// The option of `prctl` with which init picks, by its index, the network stack that it and its
/// next children use. The number spells `MNET`, and Linux has no such option.
pub const CHOOSE_STACK: u32 = 0x4d4e_4554;

/// A file of `/proc` or `/sys` whose text `net` writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
#[allow(missing_docs)]
pub enum Report {
    Neighbours,
    Devices,
    Addresses6,
    Routes,
    Routes6,
    NameServers,
    Counters,
    Tcp,
    Tcp6,
    Udp,
    Udp6,
    Raw,
    Raw6,
    Backlog,
    Ports,
    /// About the interface of this index.
    Interface(u32, Attribute),
}

impl Report {
    /// Those of `/proc`, with their paths.
    pub const ALL: &[(Self, &str)] = &[
        (Self::Neighbours, "net/arp"),
        (Self::Devices, "net/dev"),
        (Self::Addresses6, "net/if_inet6"),
        (Self::Routes6, "net/ipv6_route"),
        (Self::NameServers, "net/pnp"),
        (Self::Raw, "net/raw"),
        (Self::Raw6, "net/raw6"),
        (Self::Routes, "net/route"),
        (Self::Counters, "net/snmp"),
        (Self::Tcp, "net/tcp"),
        (Self::Tcp6, "net/tcp6"),
        (Self::Udp, "net/udp"),
        (Self::Udp6, "net/udp6"),
        (Self::Backlog, "sys/net/core/somaxconn"),
        (Self::Ports, "sys/net/ipv4/ip_local_port_range"),
    ];
}

/// A file of `/sys/class/net/NAME`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
#[allow(missing_docs)]
pub enum Attribute {
    Address,
    AddressLength,
    Broadcast,
    Carrier,
    Flags,
    Index,
    Mtu,
    Operation,
    QueueLength,
    Type,
    /// The number at this place in Linux's `struct rtnl_link_stats`.
    Statistic(u8),
}

impl Attribute {
    /// Each of them, with its path.
    pub const ALL: &[(Self, &str)] = &[
        (Self::AddressLength, "addr_len"),
        (Self::Address, "address"),
        (Self::Broadcast, "broadcast"),
        (Self::Carrier, "carrier"),
        (Self::Flags, "flags"),
        (Self::Index, "ifindex"),
        (Self::Mtu, "mtu"),
        (Self::Operation, "operstate"),
        (Self::Statistic(0), "statistics/rx_packets"),
        (Self::Statistic(1), "statistics/tx_packets"),
        (Self::Statistic(2), "statistics/rx_bytes"),
        (Self::Statistic(3), "statistics/tx_bytes"),
        (Self::Statistic(4), "statistics/rx_errors"),
        (Self::Statistic(5), "statistics/tx_errors"),
        (Self::Statistic(6), "statistics/rx_dropped"),
        (Self::Statistic(7), "statistics/tx_dropped"),
        (Self::QueueLength, "tx_queue_len"),
        (Self::Type, "type"),
    ];
}

/// The [`Sockets`] of the families `AF_INET`, `AF_INET6` and `AF_NETLINK`.
///
/// They carry no tickets and have no nodes. Closing never waits: where `SO_LINGER` has a time, the
/// caller first shuts sending down, and waits on the token until no bytes are queued for the peer.
#[interface]
pub trait Network: Sockets {
    /// Gives the secret from which sequence numbers and ports are drawn, before any socket is made.
    fn seed(&self, cx: &Context, secret: [u8; 32]) -> Result<()>;

    /// Copies as much as fits of the settings that are to outlive this instance, and returns their
    /// whole length. Only [`Network::restore`] understands them.
    fn save(&self, cx: &Context, into: Sink<'_>) -> Result<usize>;

    /// Takes over the settings of an earlier instance, unless `saved` is empty, or fails with
    /// `INVAL` and changes nothing. The token changes whenever there is something new to save.
    fn restore(&self, cx: &Context, saved: Source<'_>) -> Result<Token>;

    /// A Linux `ioctl` on `socket` whose answer is one number, such as `SIOCATMARK` and
    /// `SIOCOUTQNSD`. A request that the socket does not know gives `NOTTY`.
    fn inquire(&self, cx: &Context, socket: Handle, request: u32) -> Result<u32>;

    /// A Linux `ioctl` about interfaces, routes or neighbours, made on a socket of `family`. It
    /// copies as much of the answer as fits, and returns the whole length.
    ///
    /// `argument` is the request's structure. The name that a `struct rtentry` points to follows
    /// it, and `SIOCGIFCONF` has no argument and answers with the array alone.
    fn configure(
        &self,
        cx: &Context,
        family: u16,
        request: u32,
        argument: &[u8],
        into: Sink<'_>,
    ) -> Result<usize>;

    /// The name of an interface, or `NODEV`. Their indices run from 1 with no gap.
    fn interface_name(&self, cx: &Context, index: u32) -> Result<InterfaceName>;

    /// Copies as much of a report's text as fits, and returns its whole length.
    fn report(&self, cx: &Context, report: Report, into: Sink<'_>) -> Result<usize>;
}
