//! The options that are a switch or a number, with Linux's names, ranges and defaults.

use core::ops::RangeInclusive;
use linux_raw_sys::net::*;

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Switches: u32 {
        const REUSE_ADDRESS = 1 << 0;
        const REUSE_PORT = 1 << 1;
        const KEEP_ALIVE = 1 << 2;
        const BROADCAST = 1 << 3;
        const DONT_ROUTE = 1 << 4;
        const URGENT_INLINE = 1 << 5;
        const NO_CHECKSUM = 1 << 6;
        const TIMESTAMP = 1 << 7;
        const TIMESTAMP_NANOSECONDS = 1 << 8;
        const LINGER = 1 << 9;
        const HEADER_INCLUDED = 1 << 10;
        const FREE_BIND = 1 << 11;
        const BIND_WITHOUT_PORT = 1 << 12;
        const V6_ONLY = 1 << 13;
        const DONT_FRAGMENT_V6 = 1 << 14;
        const NO_DELAY = 1 << 15;
        const CORK = 1 << 16;
        const LOOP_V4 = 1 << 17;
        const LOOP_V6 = 1 << 18;
        const ERRORS_V4 = 1 << 19;
        const ERRORS_V6 = 1 << 20;
        const PACKET_INFO_V4 = 1 << 21;
        const PACKET_INFO_V6 = 1 << 22;
        const HOP_LIMIT_V4 = 1 << 23;
        const HOP_LIMIT_V6 = 1 << 24;
        const CLASS_V4 = 1 << 25;
        const CLASS_V6 = 1 << 26;
    }
}

const UDP_CORK: u32 = 1;

pub fn switch(level: u32, name: u32) -> Option<Switches> {
    Some(match (level, name) {
        (SOL_SOCKET, SO_REUSEADDR) => Switches::REUSE_ADDRESS,
        (SOL_SOCKET, SO_REUSEPORT) => Switches::REUSE_PORT,
        (SOL_SOCKET, SO_KEEPALIVE) => Switches::KEEP_ALIVE,
        (SOL_SOCKET, SO_BROADCAST) => Switches::BROADCAST,
        (SOL_SOCKET, SO_DONTROUTE) => Switches::DONT_ROUTE,
        (SOL_SOCKET, SO_OOBINLINE) => Switches::URGENT_INLINE,
        (SOL_SOCKET, SO_NO_CHECK) => Switches::NO_CHECKSUM,
        (SOL_SOCKET, SO_TIMESTAMP_OLD) => Switches::TIMESTAMP,
        (SOL_SOCKET, SO_TIMESTAMPNS_OLD) => Switches::TIMESTAMP_NANOSECONDS,
        (SOL_IP, IP_HDRINCL) => Switches::HEADER_INCLUDED,
        (SOL_IP, IP_FREEBIND) | (SOL_IPV6, IPV6_FREEBIND) => Switches::FREE_BIND,
        (SOL_IP, IP_BIND_ADDRESS_NO_PORT) => Switches::BIND_WITHOUT_PORT,
        (SOL_IP, IP_MULTICAST_LOOP) => Switches::LOOP_V4,
        (SOL_IP, IP_RECVERR) => Switches::ERRORS_V4,
        (SOL_IP, IP_PKTINFO) => Switches::PACKET_INFO_V4,
        (SOL_IP, IP_RECVTTL) => Switches::HOP_LIMIT_V4,
        (SOL_IP, IP_RECVTOS) => Switches::CLASS_V4,
        (SOL_IPV6, IPV6_V6ONLY) => Switches::V6_ONLY,
        (SOL_IPV6, IPV6_DONTFRAG) => Switches::DONT_FRAGMENT_V6,
        (SOL_IPV6, IPV6_MULTICAST_LOOP) => Switches::LOOP_V6,
        (SOL_IPV6, IPV6_RECVERR) => Switches::ERRORS_V6,
        (SOL_IPV6, IPV6_RECVPKTINFO) => Switches::PACKET_INFO_V6,
        (SOL_IPV6, IPV6_RECVHOPLIMIT) => Switches::HOP_LIMIT_V6,
        (SOL_IPV6, IPV6_RECVTCLASS) => Switches::CLASS_V6,
        (SOL_TCP, TCP_NODELAY) => Switches::NO_DELAY,
        (SOL_TCP, TCP_CORK) | (SOL_UDP, UDP_CORK) => Switches::CORK,
        _ => return None,
    })
}

/// An option that is a number.
pub struct Row {
    pub number: Number,
    pub level: u32,
    pub name: u32,
    pub default: i32,
    /// What it may be set to. -1 stands for the default.
    pub range: RangeInclusive<i32>,
}

macro_rules! numbers {
    ($($number:ident: $level:ident $name:ident = $default:expr, $range:expr;)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Number { $($number,)* }

        pub const NUMBERS: &[Row] = &[
            $(Row { number: Number::$number, level: $level, name: $name, default: $default, range: $range },)*
        ];
    };
}

const MAX: i32 = i32::MAX;
const ANY: RangeInclusive<i32> = i32::MIN..=MAX;

numbers! {
    SendBuffer: SOL_SOCKET SO_SNDBUF = 0, ANY;
    ReceiveBuffer: SOL_SOCKET SO_RCVBUF = 0, ANY;
    ReceiveLowWater: SOL_SOCKET SO_RCVLOWAT = 1, ANY;
    Priority: SOL_SOCKET SO_PRIORITY = 0, ANY;
    Interface: SOL_SOCKET SO_BINDTOIFINDEX = 0, 0..=MAX;
    Linger: SOL_SOCKET SO_LINGER = 0, ANY;
    HopsV4: SOL_IP IP_TTL = 64, -1..=255;
    ClassV4: SOL_IP IP_TOS = 0, ANY;
    MulticastHopsV4: SOL_IP IP_MULTICAST_TTL = 1, -1..=255;
    DiscoveryV4: SOL_IP IP_MTU_DISCOVER = 1, 0..=5;
    HopsV6: SOL_IPV6 IPV6_UNICAST_HOPS = 64, -1..=255;
    ClassV6: SOL_IPV6 IPV6_TCLASS = 0, -1..=255;
    MulticastHopsV6: SOL_IPV6 IPV6_MULTICAST_HOPS = 1, -1..=255;
    DiscoveryV6: SOL_IPV6 IPV6_MTU_DISCOVER = 1, 0..=5;
    MulticastInterface: SOL_IPV6 IPV6_MULTICAST_IF = 0, 0..=MAX;
    MaxSegment: SOL_TCP TCP_MAXSEG = 0, 0..=32767;
    KeepIdle: SOL_TCP TCP_KEEPIDLE = 7200, 1..=32767;
    KeepInterval: SOL_TCP TCP_KEEPINTVL = 75, 1..=32767;
    KeepCount: SOL_TCP TCP_KEEPCNT = 9, 1..=127;
    SynCount: SOL_TCP TCP_SYNCNT = 6, 1..=127;
    Linger2: SOL_TCP TCP_LINGER2 = 60, ANY;
    DeferAccept: SOL_TCP TCP_DEFER_ACCEPT = 0, ANY;
    UserTimeout: SOL_TCP TCP_USER_TIMEOUT = 0, 0..=MAX;
    UnsentLowWater: SOL_TCP TCP_NOTSENT_LOWAT = 0, ANY;
}
