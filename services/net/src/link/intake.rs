//! Taking frames from the links.

use super::Driver;
use crate::Call;
use crate::counters::Counter;
use crate::ip::{Arrival, Verdict};
use crate::router::Relay;
use crate::tcp::Burst;
use crate::topology::{Interface, Topology};
use mortise_fallible::Vec;
use mortise_interfaces::links::{MAX_BATCH, Packet};
use mortise_interfaces::routing::Mode;
use mortise_service::Result;
use smoltcp::wire::{EthernetFrame, EthernetProtocol};
use zerocopy::IntoBytes;

/// Room for a whole batch of ordinary frames, or for the longest one.
const INTAKE_BYTES: usize = 96 << 10;

/// Where a batch is put.
pub struct Intake {
    packets: [Packet; MAX_BATCH],
    frames: Vec<u8>,
    relay: Relay,
}

impl Intake {
    pub fn new() -> Result<Self> {
        let mut frames = Vec::new();
        frames.resize_with(INTAKE_BYTES, || 0)?;
        Ok(Self { packets: [Packet::default(); MAX_BATCH], frames, relay: Relay::default() })
    }
}

impl Call<'_> {
    /// Deals with one batch from each link of `driver`, and says whether there are more.
    pub(crate) fn serve_links(&self, driver: &Driver) -> bool {
        let (topology, mut more) = (self.topology(), false);
        let Intake { packets, frames, relay } = &mut *driver.intake.lock(self.cx);
        for interface in topology.interfaces() {
            let device = &*interface.device;
            let Some(port) = device.port.filter(|port| port.driver == driver.number) else {
                continue;
            };
            device.resume(self);
            let (table, into) = (packets.as_mut_bytes().into(), frames[..].as_mut().into());
            let Ok(arrivals) = port.peer.receive(self.cx, port.link, table, into) else {
                continue;
            };
            more |= arrivals.more;
            if arrivals.dropped > 0 {
                device.received.errors.add(arrivals.dropped);
            }
            if interface.is_up {
                self.receive_batch(
                    &topology,
                    interface,
                    &packets[..arrivals.count.min(MAX_BATCH)],
                    frames,
                    relay,
                );
            }
        }
        more
    }

    fn receive_batch(
        &self,
        topology: &Topology,
        at: &Interface,
        packets: &[Packet],
        all: &[u8],
        relay: &mut Relay,
    ) {
        let (device, mut burst, mut rest) = (&*at.device, Burst::default(), all);
        if at.mode.forwards {
            relay.begin(self, packets);
        }
        for packet in packets {
            let Some(frame) = rest.split_off(..packet.bytes as usize) else { break };
            let arrival = Arrival { topology, device, is_verified: packet.verified != 0 };
            if let Err(counter) = self.receive_frame(arrival, at.mode, frame, &mut burst, relay) {
                self.count(counter);
                device.received.errors.add(1);
            }
            if at.mode.forwards {
                relay.left = (relay.left.0 - 1, relay.left.1 - frame.len());
            }
        }
        relay.flush(self);
        burst.finish(self);
        device.received.add(packets.len(), all.len() - rest.len());
    }

    fn receive_frame(
        &self,
        arrival: Arrival,
        mode: Mode,
        frame: &[u8],
        burst: &mut Burst,
        relay: &mut Relay,
    ) -> Verdict {
        let frame = EthernetFrame::new_checked(frame).or(Err(Counter::IpInHdrErrors))?;
        let to = frame.dst_addr();
        if to.0 != arrival.device.hardware && to.is_unicast() {
            return Ok(());
        }
        match frame.ethertype() {
            EthernetProtocol::Ipv4 if mode.forwards || mode.tracks() => {
                // What was sent to all stations is not for a router to pass on.
                let mode = Mode { forwards: mode.forwards && to.is_unicast(), ..mode };
                self.route(arrival, mode, frame.payload(), burst, relay)
            }
            EthernetProtocol::Ipv4 => self.receive_v4(arrival, frame.payload(), burst),
            // The filter cannot judge it.
            EthernetProtocol::Ipv6 if mode.filters => Ok(()),
            EthernetProtocol::Ipv6 => self.receive_v6(arrival, frame.payload(), burst),
            EthernetProtocol::Arp => self.receive_arp(arrival, frame.payload()),
            EthernetProtocol::Unknown(_) => Ok(()),
        }
    }
}
