//! TCP. A [`machine`] is the protocol for one end, and knows nothing of ports, links or locks. The
//! other modules give it those.

mod connection;
mod demux;
mod end;
mod info;
mod listener;
mod machine;
mod segment;
mod socket;
mod timers;
mod transmit;

pub use demux::Burst;
pub use listener::MAX_BACKLOG;
pub use socket::TcpSocket;

use crate::Call;
use crate::ports::Ports;
use crate::socket::{Endpoint, Summary};
use connection::Grip;
use core::hash::{Hash, Hasher};
use core::net::IpAddr;
use listener::Listener;
use mortise_fallible::{Arc, HashMap, Vec};
use mortise_service::{Mutex, MutexGuard, Result};

const STRIPES: usize = 64;

/// What tells one end of a connection from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Flow {
    local: Endpoint,
    remote: Endpoint,
}

impl Flow {
    /// That of the other end.
    fn reversed(self) -> Self {
        Self { local: self.remote, remote: self.local }
    }
}

impl Hash for Flow {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        for Endpoint { address, port } in [self.local, self.remote] {
            match address {
                IpAddr::V4(address) => {
                    hasher.write_u64(u64::from(address.to_bits()) << 16 | u64::from(port))
                }
                IpAddr::V6(address) => (address.to_bits(), port).hash(hasher),
            }
        }
    }
}

/// How packets and timers find connections.
pub struct Tables {
    ports: Ports<Arc<Listener>>,
    flows: [Mutex<HashMap<Flow, Grip>>; STRIPES],
    timers: Mutex<timers::Timers>,
    /// How many ends are in `TIME_WAIT`.
    waiting: core::sync::atomic::AtomicUsize,
}

impl Default for Tables {
    fn default() -> Self {
        let flows = core::array::from_fn(|_| Mutex::default());
        Self { ports: Ports::default(), flows, timers: Mutex::default(), waiting: 0.into() }
    }
}

impl<'a> Call<'a> {
    fn flows(&self, flow: &Flow) -> MutexGuard<'a, HashMap<Flow, Grip>> {
        let stripe = usize::from(flow.local.port ^ flow.remote.port) % STRIPES;
        self.net.tcp.flows[stripe].lock(self.cx)
    }

    fn find_flow(&self, flow: &Flow) -> Option<Grip> {
        self.flows(flow).get(flow).cloned()
    }

    /// Makes `flow` lead to `grip`, and says whether it was free to. Between two ends on this
    /// machine no old segment is under way, so there `TIME_WAIT` gives way.
    fn list_flow(&self, flow: Flow, grip: &Grip) -> Result<bool> {
        let mut flows = self.flows(&flow);
        if flows.get(&flow).is_some_and(|other| !other.gives_way()) {
            return Ok(false);
        }
        flows.insert(flow, grip.clone())?;
        Ok(true)
    }

    fn unlist_flow(&self, flow: &Flow, grip: &Grip) {
        let mut flows = self.flows(flow);
        if flows.get(flow).is_some_and(|listed| listed.is(grip)) {
            flows.remove(flow);
        }
    }

    /// The listeners, and then the connections.
    pub(crate) fn tcp_summaries(&self) -> Result<Vec<Summary>> {
        let listeners = self.net.tcp.ports.targets(self)?;
        let mut all = Vec::collect(listeners.iter().map(|listener| listener.summary(self)))?;
        for stripe in &self.net.tcp.flows {
            let grips = Vec::collect(stripe.lock(self.cx).values().cloned())?;
            let mut summaries =
                grips.iter().filter_map(|grip| grip.look(self, |end| Ok(end.summary())).ok());
            summaries.try_for_each(|summary| all.push(summary))?;
        }
        Ok(all)
    }
}
