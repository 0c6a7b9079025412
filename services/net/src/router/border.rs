//! What an interface that filters or translates lets across, and as what.

use super::flows::{Flow, Flows, Key, Way};
use super::packet::{Signs, Tuple};
use crate::Call;
use crate::counters::Counter;
use crate::ip::Arrival;
use crate::link::{Batch, Device};
use crate::topology::{Cast, Hints, Path};
use core::net::{Ipv4Addr, SocketAddrV4};
use core::ops::Range;
use core::time::Duration;
use mortise_interfaces::routing::{Mode, Rule};
use mortise_service::Error;

/// The ports that translated flows get. They are below those that sockets are given.
const PORTS: Range<u16> = 1024..*crate::ports::EPHEMERAL.start();
/// How many of them are tried for one flow.
const PORT_TRIES: usize = 128;

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

impl Tuple {
    fn key(&self, way: Way) -> Key {
        let Self { protocol, source, target, .. } = *self;
        let (near, far) = if way == Way::In { (target, source) } else { (source, target) };
        Key { protocol, near, far }
    }

    /// Whether its packet may begin a flow. From inside, TCP may do so in mid-stream.
    fn opens(&self, way: Way) -> bool {
        self.signs == Signs::SYN || way == Way::Out && self.signs - Signs::FIN == Signs::ACK
    }
}

impl Call<'_> {
    /// Where a packet that has come in is to go, if anywhere.
    #[inline]
    pub(super) fn let_in(
        &self,
        arrival: Arrival,
        mode: Mode,
        tuple: &Tuple,
    ) -> Option<SocketAddrV4> {
        let flows = &mut *arrival.device.flows.lock(self.cx);
        let Some(flow) = flows.find(Way::In, tuple.key(Way::In)) else {
            return self.let_stranger_in(arrival, mode, tuple, flows);
        };
        flow.note(Way::In, tuple.signs, self.now());
        Some(flow.inner)
    }

    #[inline(never)]
    fn let_stranger_in(
        &self,
        arrival: Arrival,
        mode: Mode,
        tuple: &Tuple,
        flows: &mut Flows,
    ) -> Option<SocketAddrV4> {
        let (Arrival { topology, device, .. }, target) = (arrival, tuple.target);
        let address = (*target.ip()).into();
        let is_ours = topology.owner(address).is_some() || topology.cast(address) != Cast::Unicast;
        let named =
            if is_ours { SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, target.port()) } else { target };
        let redirection = topology.rules_of(device.index).find_map(|rule| match rule {
            Rule::Redirect(protocol, port, to) if arrival.is_own(address) => {
                ((protocol, port) == (tuple.protocol, target.port())).then_some(to)
            }
            _ => None,
        });
        let is_admitted = !mode.filters
            || topology
                .rules_of(device.index)
                .any(|rule| rule == Rule::Admit(tuple.protocol, named));
        if redirection.is_none() && is_admitted && is_ours {
            // It needs no flow, so a full table does not shut this machine off.
            return Some(target);
        }
        let way_back = topology.path((*tuple.source.ip()).into(), Hints::default());
        let is_genuine = way_back.is_ok_and(|path| path.device.index == device.index);
        let inner = redirection.or(is_admitted.then_some(target));
        let Some(inner) = inner.filter(|_| is_genuine && mode.forwards && tuple.opens(Way::In))
        else {
            self.count(Counter::IpInDiscards);
            return None;
        };
        self.open_flow(flows, mode, Way::In, tuple, inner, [target]).map(|_| inner)
    }

    /// What source a packet is to have as it leaves by `device`, if it may. `mask` is the address
    /// behind which a new flow is to hide.
    #[inline]
    pub(super) fn let_out(
        &self,
        device: &Device,
        mode: Mode,
        mask: Option<Ipv4Addr>,
        tuple: &Tuple,
    ) -> Option<SocketAddrV4> {
        let (flows, key) = (&mut *device.flows.lock(self.cx), tuple.key(Way::Out));
        match flows.find(Way::Out, key) {
            // The interface has another address now.
            Some(flow) if flow.is_masked() && Some(*flow.outer.near.ip()) != mask => {
                flows.remove(Way::Out, key);
            }
            Some(flow) => {
                flow.note(Way::Out, tuple.signs, self.now());
                return Some(flow.outer.near);
            }
            None => {}
        }
        tuple.opens(Way::Out).then(|| self.let_stranger_out(flows, mode, mask, tuple))?
    }

    #[inline(never)]
    fn let_stranger_out(
        &self,
        flows: &mut Flows,
        mode: Mode,
        mask: Option<Ipv4Addr>,
        tuple: &Tuple,
    ) -> Option<SocketAddrV4> {
        let inner = tuple.source;
        let Some(mask) = mask else {
            return self.open_flow(flows, mode, Way::Out, tuple, inner, [inner]);
        };
        // The first choice does not depend on the far end, so that peers can tell each other of it.
        let first = self.net.secret.hash(inner);
        let step = self.net.secret.hash(tuple.key(Way::Out)) | 1;
        let choices = (0..PORT_TRIES as u64).map(|attempt| {
            let offset = first.wrapping_add(step.wrapping_mul(attempt)) % PORTS.len() as u64;
            SocketAddrV4::new(mask, PORTS.start + offset as u16)
        });
        self.open_flow(flows, mode, Way::Out, tuple, inner, choices)
    }

    /// Adds a flow whose near end has the first of `outers` that is free, and returns that.
    fn open_flow(
        &self,
        flows: &mut Flows,
        mode: Mode,
        way: Way,
        tuple: &Tuple,
        inner: SocketAddrV4,
        outers: impl IntoIterator<Item = SocketAddrV4>,
    ) -> Option<SocketAddrV4> {
        let draw = || u128::from(self.net.secret.draw());
        flows.season(|| draw() << 64 | draw());
        for near in outers {
            match flows.add(Flow::new(Key { near, ..tuple.key(way) }, inner, way), mode.max_flows) {
                Ok(flow) => flow.note(way, tuple.signs, self.now()),
                Err(Error::EXIST) => continue,
                Err(_) => break,
            }
            self.net.alarm.set(self, *flows.next_sweep.get_or_insert(self.now() + SWEEP_INTERVAL));
            return Some(near);
        }
        self.count(Counter::IpOutDiscards);
        None
    }

    /// Notes the packets that this machine sends through a filter, so that answers can come in.
    #[cold]
    pub(crate) fn track_own(&self, path: &Path, batch: &Batch) {
        for tuple in batch.packets().filter_map(Tuple::of) {
            self.let_out(&path.device, path.mode, None, &tuple);
        }
    }

    pub(crate) fn expire_flows(&self) {
        for interface in self.topology().interfaces() {
            let flows = &mut *interface.device.flows.lock(self.cx);
            if flows.next_sweep.is_some_and(|time| time <= self.now()) {
                flows.sweep(self.now());
                flows.next_sweep = (flows.len() > 0).then(|| self.now() + SWEEP_INTERVAL);
            }
            flows.next_sweep.inspect(|&time| self.net.alarm.keep(time));
        }
    }
}
