//! Ethernet: the devices behind interfaces, and their neighbours.

mod batch;
mod discovery;
mod driver;
mod intake;
mod neighbours;

pub(crate) use batch::Batch;
pub(crate) use driver::{Driver, Port};
pub use neighbours::{Neighbour, Reachability};

use crate::Call;
use crate::counters::Traffic;
use crate::router::Flows;
use crate::topology::{Cast, LOOPBACK, Path};
use core::net::IpAddr;
use intake::Intake;
use mortise_fallible::VecDeque;
use mortise_interfaces::links::{Offloads, Properties};
use mortise_service::Mutex;
use neighbours::Neighbours;

/// An Ethernet address.
pub type Hardware = [u8; 6];

const BROADCAST: Hardware = [0xff; 6];

/// The part of an interface that lasts.
pub struct Device {
    /// The interface's number.
    pub index: u32,
    /// Its Ethernet address, which is zero for `lo`.
    pub hardware: Hardware,
    /// The largest MTU that it can have.
    pub max_mtu: usize,
    /// What it has received.
    pub received: Traffic,
    /// What it has sent.
    pub sent: Traffic,
    pub(crate) offloads: Offloads,
    pub(crate) flows: Mutex<Flows>,
    port: Option<Port>,
    egress: Mutex<Egress>,
}

#[derive(Default)]
struct Egress {
    neighbours: Neighbours,
    /// What the link had no room for.
    backlog: VecDeque<Batch>,
    backlog_bytes: usize,
}

impl Device {
    pub(crate) fn loopback() -> Self {
        Self {
            index: LOOPBACK,
            hardware: [0; 6],
            max_mtu: 1 << 16,
            received: Traffic::default(),
            sent: Traffic::default(),
            offloads: Offloads::empty(),
            flows: Mutex::default(),
            port: None,
            egress: Mutex::default(),
        }
    }

    pub(crate) fn of_link(index: u32, port: Port, properties: Properties) -> Self {
        let Properties { address: hardware, mtu, offloads, .. } = properties;
        Self {
            index,
            hardware,
            max_mtu: mtu.into(),
            offloads,
            port: Some(port),
            ..Self::loopback()
        }
    }

    /// Whether it is connected, which it asks the driver.
    pub fn has_carrier(&self, call: &Call) -> bool {
        let properties = |port: Port| port.peer.properties(call.cx, port.link);
        self.port.is_none_or(|port| properties(port).is_ok_and(|link| link.carrier))
    }

    /// Counts packets that `lo` has carried.
    pub(crate) fn count_looped(&self, packets: usize, bytes: usize) {
        self.sent.add(packets, bytes);
        self.received.add(packets, bytes);
    }

    /// Sends `batch` to the station `to`.
    fn send(&self, call: &Call, egress: &mut Egress, to: Hardware, mut batch: Batch) {
        batch.address(to);
        if egress.backlog.is_empty() && batch.offer(call, self) {
            return batch.recycle(call);
        }
        let (count, size) = (batch.unsent(), batch.size());
        if egress.backlog_bytes + size <= call.net.memory.queue_bytes
            && egress.backlog.push_back(batch).is_ok()
        {
            egress.backlog_bytes += size;
        } else {
            self.sent.dropped.add(count);
        }
    }

    /// Offers the backlog to the link again.
    fn resume(&self, call: &Call) {
        let mut egress = self.egress.lock(call.cx);
        while egress.backlog.get_mut(0).is_some_and(|first| first.offer(call, self))
            && let Some(batch) = egress.backlog.pop_front()
        {
            egress.backlog_bytes -= batch.size();
            batch.recycle(call);
        }
    }
}

/// The Ethernet address of a multicast group.
fn group_hardware(group: IpAddr) -> Hardware {
    match group {
        IpAddr::V4(group) => {
            let [_, b, c, d] = group.octets();
            [0x01, 0x00, 0x5e, b & 0x7f, c, d]
        }
        IpAddr::V6(group) => {
            let [.., a, b, c, d] = group.octets();
            [0x33, 0x33, a, b, c, d]
        }
    }
}

impl Call<'_> {
    /// Sends `batch` along `path`, which leads to a link. If the next hop has yet to be found, the
    /// batch waits for that.
    pub(crate) fn transmit(&self, path: &Path, batch: Batch) {
        if path.mode.filters {
            self.track_own(path, &batch);
        }
        let (device, mut egress) = (&path.device, path.device.egress.lock(self.cx));
        match path.cast {
            Cast::Unicast => {
                let next_hop = path.gateway.unwrap_or(path.target);
                device.send_to_neighbour(self, &mut egress, path.source, next_hop, batch);
            }
            Cast::Broadcast => device.send(self, &mut egress, BROADCAST, batch),
            Cast::Multicast => device.send(self, &mut egress, group_hardware(path.target), batch),
        }
    }
}
