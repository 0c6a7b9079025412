//! Counts of what has happened to packets.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// Something that is counted, for both versions of IP together. The names are those of SNMP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Counter {
    IpInReceives,
    IpInHdrErrors,
    IpInAddrErrors,
    IpForwDatagrams,
    IpInUnknownProtos,
    /// Packets that a filter kept out.
    IpInDiscards,
    IpOutRequests,
    /// Flows for which there was no room.
    IpOutDiscards,
    IpReasmOks,
    IpReasmFails,
    IpFragCreates,
    IcmpInMsgs,
    IcmpInErrors,
    IcmpOutMsgs,
    TcpActiveOpens,
    TcpPassiveOpens,
    TcpAttemptFails,
    TcpEstabResets,
    TcpInSegs,
    TcpOutSegs,
    TcpRetransSegs,
    TcpInErrs,
    TcpOutRsts,
    TcpListenDrops,
    UdpInDatagrams,
    UdpNoPorts,
    UdpInErrors,
    UdpOutDatagrams,
    UdpRcvbufErrors,
}

/// A number that only grows.
#[derive(Default)]
pub struct Tally(AtomicU64);

impl Tally {
    /// Its value.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
    }
}

/// Every [`Counter`].
#[derive(Default)]
pub struct Counters([Tally; Counter::UdpRcvbufErrors as usize + 1]);

impl Counters {
    /// The value of `counter`.
    pub fn get(&self, counter: Counter) -> u64 {
        self.0[counter as usize].get()
    }

    pub(crate) fn add(&self, counter: Counter, count: usize) {
        self.0[counter as usize].add(count);
    }
}

/// What has passed through an interface in one direction.
#[derive(Default)]
pub struct Traffic {
    /// Packets.
    pub packets: Tally,
    /// Their bytes, from the Ethernet header on.
    pub bytes: Tally,
    /// Packets that were malformed, or that the driver failed on.
    pub errors: Tally,
    /// Packets for which there was no room.
    pub dropped: Tally,
}

impl Traffic {
    pub(crate) fn add(&self, packets: usize, bytes: usize) {
        self.packets.add(packets);
        self.bytes.add(bytes);
    }
}
