//! News that a packet of ours did not arrive, and what Linux makes of each kind.

use super::{ECHO_HEADER_BYTES, Header};
use crate::Call;
use core::net::IpAddr;
use mortise_service::Error;
use smoltcp::wire::IpProtocol;

#[derive(Clone, Copy)]
pub struct Trouble {
    pub error: Error,
    /// Whether it is unlikely to pass.
    pub is_hard: bool,
    /// Who says so.
    pub reporter: IpAddr,
    /// The type of the ICMP message.
    pub kind: u8,
    pub code: u8,
    /// With `MSGSIZE`, the MTU that the path has.
    pub mtu: u32,
}

impl Trouble {
    /// What an ICMP message with this header reports, if it is an error.
    pub(super) fn of_message(reporter: IpAddr, header: [u8; ECHO_HEADER_BYTES]) -> Option<Self> {
        let [kind, code, _, _, a, b, c, d] = header;
        let (error, is_hard) = match (reporter, kind, code) {
            (IpAddr::V4(_), 3, 0 | 11) | (IpAddr::V6(_), 1, 0) => (Error::NETUNREACH, false),
            (IpAddr::V4(_), 3, 2) => (Error::NOPROTOOPT, true),
            (IpAddr::V4(_), 3, 3) | (IpAddr::V6(_), 1, 4) => (Error::CONNREFUSED, true),
            (IpAddr::V4(_), 3, 4) | (IpAddr::V6(_), 2, _) => (Error::MSGSIZE, true),
            (IpAddr::V4(_), 3, 6 | 9) => (Error::NETUNREACH, true),
            (IpAddr::V4(_), 3, 7) => (Error::HOSTDOWN, true),
            (IpAddr::V4(_), 3, 10 | 13..) => (Error::HOSTUNREACH, true),
            (IpAddr::V6(_), 1, 1 | 5 | 6) => (Error::ACCES, true),
            (IpAddr::V4(_), 3 | 11, _) | (IpAddr::V6(_), 1 | 3, _) => (Error::HOSTUNREACH, false),
            (IpAddr::V4(_), 12, _) | (IpAddr::V6(_), 4, _) => (Error::PROTO, true),
            _ => return None,
        };
        let word = u32::from_be_bytes([a, b, c, d]);
        let mask = if reporter.is_ipv4() { 0xffff } else { u32::MAX };
        let mtu = if error == Error::MSGSIZE { word & mask } else { 0 };
        Some(Self { error, is_hard, reporter, kind, code, mtu })
    }

    /// The next hop did not answer.
    pub fn no_neighbour(reporter: IpAddr) -> Self {
        let (kind, code) = if reporter.is_ipv4() { (3, 1) } else { (1, 3) };
        Self { error: Error::HOSTUNREACH, is_hard: false, reporter, kind, code, mtu: 0 }
    }
}

impl Call<'_> {
    /// Tells the socket that sent the packet which starts with `quoted`.
    pub(crate) fn report_trouble(&self, quoted: &[u8], trouble: Trouble) {
        let Some((header, payload)) = Header::split(quoted) else { return };
        let Some(start) = payload.first_chunk() else { return };
        match header.protocol {
            IpProtocol::Tcp => self.trouble_connection(&header, start, trouble),
            _ => self.trouble_datagrams(&header, start, payload, trouble),
        }
    }
}
