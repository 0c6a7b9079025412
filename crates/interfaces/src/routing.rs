//! The settings that make `net` a router. Each is about one interface.

use core::net::{Ipv4Addr, SocketAddrV4};
use mortise_service::Wire;

/// The `ioctl` that gives a [`Rule`] to the interface which a `struct ifreq` names. The encoded rule
/// follows the name. Its number is Linux's `SIOCDEVPRIVATE + 1`.
pub const ADD_RULE: u32 = 0x89f1;

/// The size of an encoded [`Rule`].
pub const RULE_BYTES: usize = 24;

/// The greatest [`Mode::max_flows`].
pub const MAX_FLOWS: u32 = 1 << 20;

/// The most addresses of a [`Pool`].
pub const MAX_POOL: u32 = 1024;

/// What an interface does with IPv4 packets. By default it is a host's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Mode {
    /// Whether packets pass between it and the other interfaces that forward.
    pub forwards: bool,
    /// Whether those that leave by it take its address.
    pub translates: bool,
    /// Whether it lets in only answers, and what a rule admits or redirects.
    pub filters: bool,
    /// How many flows it keeps track of, if it translates or filters.
    pub max_flows: u32,
}

impl Mode {
    /// Whether it keeps track of flows.
    pub fn tracks(self) -> bool {
        self.translates || self.filters
    }
}

/// A protocol whose flows can be told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    /// The echoes of ICMP, whose port is zero.
    Ping = 1,
    /// TCP.
    Tcp = 6,
    /// UDP.
    Udp = 17,
}

impl Protocol {
    /// The one with this number in an IP header.
    pub fn of_number(number: u8) -> Option<Self> {
        [Self::Tcp, Self::Udp, Self::Ping].into_iter().find(|&known| known as u8 == number)
    }
}

/// What a DHCP server lends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    /// The lowest address.
    pub first: Ipv4Addr,
    /// The highest.
    pub last: Ipv4Addr,
    /// For how long.
    pub lease_seconds: u32,
    /// The name servers that it names. With none, it names those of this machine's own leases.
    pub name_servers: [Option<Ipv4Addr>; 2],
}

/// One setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Replaces the interface's mode.
    Mode(Mode),
    /// The filter lets in new flows to here. The unspecified address stands for this machine.
    Admit(Protocol, SocketAddrV4),
    /// New flows to this port of the interface go to another machine.
    Redirect(Protocol, u16, SocketAddrV4),
    /// The interface has a DHCP server. It replaces an earlier pool.
    Lend(Pool),
}

impl Rule {
    /// As [`ADD_RULE`] takes it.
    pub fn encode(self) -> [u8; RULE_BYTES] {
        let words: [u32; 6] = match self {
            Self::Mode(Mode { forwards, translates, filters, max_flows }) => {
                [1, forwards.into(), translates.into(), filters.into(), max_flows, 0]
            }
            Self::Admit(protocol, to) => {
                [2, protocol as u32, 0, to.ip().to_bits(), to.port().into(), 0]
            }
            Self::Redirect(protocol, port, to) => {
                [3, protocol as u32, port.into(), to.ip().to_bits(), to.port().into(), 0]
            }
            Self::Lend(Pool { first, last, lease_seconds, name_servers }) => {
                let [one, other] = name_servers.map(|server| server.map_or(0, Ipv4Addr::to_bits));
                [4, first.to_bits(), last.to_bits(), lease_seconds, one, other]
            }
        };
        zerocopy::transmute!(words)
    }

    /// The reverse, if `bytes` are a rule that makes sense.
    pub fn decode(bytes: [u8; RULE_BYTES]) -> Option<Self> {
        let [kind, a, b, c, d, e]: [u32; 6] = zerocopy::transmute!(bytes);
        let (protocol, to) = (Protocol::of_number(a as u8), SocketAddrV4::new(c.into(), d as u16));
        let rule = match kind {
            1 if d <= MAX_FLOWS => Self::Mode(Mode {
                forwards: a != 0,
                translates: b != 0,
                filters: c != 0,
                max_flows: d,
            }),
            2 => Self::Admit(protocol?, to),
            3 if protocol != Some(Protocol::Ping) => Self::Redirect(protocol?, b as u16, to),
            4 if b.checked_sub(a)? < MAX_POOL && c > 0 => Self::Lend(Pool {
                first: a.into(),
                last: b.into(),
                lease_seconds: c,
                name_servers: [d, e].map(|server| (server != 0).then_some(server.into())),
            }),
            _ => return None,
        };
        (rule.encode() == bytes).then_some(rule)
    }
}

impl Wire for Rule {
    const WORDS: usize = RULE_BYTES / size_of::<u64>();

    fn put(&self, words: &mut [u64]) {
        let encoded: [u64; Self::WORDS] = zerocopy::transmute!(self.encode());
        words[..Self::WORDS].copy_from_slice(&encoded);
    }

    fn take(words: &[u64]) -> Option<Self> {
        Self::decode(zerocopy::transmute!(*words.first_chunk::<{ Self::WORDS }>()?))
    }
}
