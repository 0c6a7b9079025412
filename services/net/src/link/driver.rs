//! The drivers of links. Each has a thread of this service, since each has its own notification.

use super::Intake;
use crate::Server;
use crate::alarm::Bell;
use crate::topology::Topology;
use core::time::Duration;
use mortise_fallible::Vec;
use mortise_interfaces::links::{Link, Links};
use mortise_service::{Context, Error, Instant, Mutex, Result};

/// How often a driver that has died is asked whether it is back.
const ATTACH_INTERVAL: Duration = Duration::from_millis(2);

/// A driver that has links.
pub struct Driver {
    peer: &'static dyn Links,
    /// Its place among those.
    pub(super) number: usize,
    pub(super) intake: Mutex<Intake>,
    /// What its thread sleeps on.
    pub bell: Bell,
}

/// One link of one driver.
#[derive(Clone, Copy)]
pub struct Port {
    pub(super) peer: &'static dyn Links,
    pub(super) driver: usize,
    pub(super) link: Link,
}

impl Driver {
    /// Attaches to each of `peers`, and adds an interface for each of their links.
    pub fn attach_all(
        cx: &Context,
        peers: &[&'static dyn Links],
        topology: &mut Topology,
    ) -> Result<Vec<Self>> {
        let mut drivers = Vec::new();
        for &peer in peers {
            let attachment = match peer.attach(cx, cx.unit()) {
                // It has been given up, and the other interfaces can do without it.
                Err(Error::IO) => continue,
                attachment => attachment?,
            };
            let (number, bell) = (drivers.len(), Bell::new(attachment.events));
            for link in (0..attachment.links).map(Link) {
                let port = Port { peer, driver: number, link };
                topology.add_link(port, peer.properties(cx, link)?)?;
            }
            if attachment.links > 0 {
                drivers.push(Self { peer, number, intake: Mutex::new(Intake::new()?), bell })?;
            }
        }
        Ok(drivers)
    }

    /// Serves its links for ever, through any number of its restarts.
    pub fn serve(&self, net: &Server, cx: &Context) -> Result<()> {
        loop {
            if self.bell.sleep(cx, self.round(net, cx)).is_err() {
                self.reattach(net, cx)?;
            }
        }
    }

    /// A batch from each of its links. The first driver's thread then runs the timers. Returns
    /// when the next round is needed, if no packet arrives before.
    pub fn round(&self, net: &Server, cx: &Context) -> Instant {
        let call = net.call(cx);
        let more = call.serve_links(self);
        let due = if self.number == 0 { call.run_timers() } else { Instant::NEVER };
        if more { Instant(0) } else { due }
    }

    /// Keeps the timers running until the driver is back.
    fn reattach(&self, net: &Server, cx: &Context) -> Result<()> {
        self.bell.replace(cx, cx.notification_new()?);
        loop {
            let is_given_up = cx.peer_generation(self.peer) == Err(Error::IO);
            let retry = if is_given_up { Instant::NEVER } else { cx.now() + ATTACH_INTERVAL };
            // The pause comes first, or a driver whose notification is useless would have it spin.
            self.bell.sleep(cx, self.round(net, cx).min(retry))?;
            if let Ok(attachment) = self.peer.attach(cx, cx.unit()) {
                self.bell.replace(cx, attachment.events);
                return Ok(());
            }
        }
    }
}
