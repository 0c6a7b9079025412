//! IPv4 and IPv6: headers, fragments and ICMP.

mod fragments;
mod header;
mod icmp;
mod input;
mod output;
mod trouble;

pub use fragments::Fragments;
pub use header::{Header, Piece};
pub use icmp::{Complaint, ECHO_HEADER_BYTES, ErrorBudget, Icmp};
pub use output::Fragmenting;
pub use trouble::Trouble;

use crate::counters::Counter;
use crate::link::Device;
use crate::topology::{Cast, Hints, Path, Topology, is_link_local};
use core::net::IpAddr;
use mortise_service::Result;

/// Whether a packet was well-formed. If not, this is the counter of its fault.
pub type Verdict = Result<(), Counter>;

/// How a packet came in.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub topology: &'a Topology,
    pub device: &'a Device,
    /// Whether its TCP or UDP checksum needs no checking.
    pub is_verified: bool,
}

impl Arrival<'_> {
    /// Whether the interface itself has `address`.
    pub fn is_own(&self, address: IpAddr) -> bool {
        self.topology.addresses_of(self.device.index).any(|own| own.prefix.address == address)
    }
}

/// A whole packet for this machine, or one that it will not forward.
pub struct Inbound<'a> {
    pub arrival: Arrival<'a>,
    pub header: Header,
    pub cast: Cast,
    /// All that came before the payload.
    pub raw_header: &'a [u8],
    pub payload: &'a [u8],
}

impl Inbound<'_> {
    /// The way back to its sender.
    pub fn return_path(&self) -> Result<Path> {
        let Header { source, target, .. } = self.header;
        let interface = if is_link_local(source) { self.arrival.device.index } else { 0 };
        let topology = self.arrival.topology;
        let own = topology.owner(target).filter(|_| self.cast == Cast::Unicast).map(|_| target);
        topology.path(source, Hints { source: own, interface, is_direct: false })
    }
}
