//! A router between two hosts, with a driver for each of its links, in simulated time.

use crate::host::{Driver, ETH0, Host, Open};
use mortise_interfaces::links::Offloads;
use mortise_interfaces::network::Network;
use mortise_interfaces::routing::{ADD_RULE, Mode, Rule};
use mortise_net::topology::{Address, Origin, Prefix, Route};
use mortise_service::{Instant, Result};
use std::cell::RefCell;
use std::net::SocketAddr;
use std::time::Duration;

/// The router's interfaces.
pub const WAN: u32 = 2;
pub const LAN: u32 = 3;

pub const FORWARD: Mode = Mode { forwards: true, translates: false, filters: false, max_flows: 0 };
pub const NAT: Mode = Mode { forwards: true, translates: true, filters: true, max_flows: 64 };

pub struct Site {
    /// At 192.168.1.2.
    pub inner: Host,
    /// At 192.168.1.1 and 10.0.0.1.
    pub router: Host,
    /// At 10.0.0.2. It has a route to the inner network, which is no use through a filter.
    pub outer: Host,
    pub lan: &'static Driver,
    /// What the router has sent outwards, and inwards.
    pub sent: RefCell<[Vec<Vec<u8>>; 2]>,
}

pub fn add_address(host: &Host, interface: u32, address: [u8; 4]) {
    let address =
        Address { interface, prefix: Prefix::new(address.into(), 24).unwrap(), broadcast: None };
    host.call().reconfigure(|it| it.bring_up(interface).and(it.add_address(address))).unwrap();
}

fn add_gateway(host: &Host, gateway: [u8; 4]) {
    let (destination, gateway) = (Prefix::new([0; 4].into(), 0).unwrap(), Some(gateway.into()));
    let route = Route {
        destination,
        gateway,
        interface: 0,
        source: None,
        metric: 0,
        origin: Origin::Program,
    };
    host.call().reconfigure(|it| it.add_route(route)).unwrap();
}

impl Site {
    /// One whose inner host has no address yet.
    pub fn bare(wan: Mode) -> Self {
        let [router, outer, inner] = [1, 2, 3].map(|number| Host::bare(number, Offloads::empty()));
        let lan = Driver::new(4, Offloads::empty());
        let router = router.restarted_with(vec![router.driver, lan]).unwrap();
        add_address(&router, WAN, [10, 0, 0, 1]);
        add_address(&router, LAN, [192, 168, 1, 1]);
        add_address(&outer, ETH0, [10, 0, 0, 2]);
        add_gateway(&outer, [10, 0, 0, 1]);
        let site = Self { inner, router, outer, lan, sent: RefCell::default() };
        site.add_rule(WAN, Rule::Mode(wan));
        site.add_rule(LAN, Rule::Mode(FORWARD));
        site
    }

    pub fn new(wan: Mode) -> Self {
        let site = Self::bare(wan);
        add_address(&site.inner, ETH0, [192, 168, 1, 2]);
        add_gateway(&site.inner, [192, 168, 1, 1]);
        site
    }

    pub fn add_encoded(&self, interface: u32, rule: &[u8]) -> Result<usize> {
        let mut request = format!("eth{}", interface - WAN).into_bytes();
        request.resize(16, 0);
        request.extend(rule);
        self.router.server.configure(
            &self.router.cx,
            2,
            ADD_RULE,
            &request,
            [].as_mut_slice().into(),
        )
    }

    pub fn add_rule(&self, interface: u32, rule: Rule) {
        self.add_encoded(interface, &rule.encode()).unwrap();
    }

    /// Replaces the router's service with one that has its settings.
    pub fn restart(&mut self) {
        let new = self.router.restarted_with(vec![self.router.driver, self.lan]).unwrap();
        new.server.restore(&new.cx, self.router.saved()[..].into()).unwrap();
        self.router = new;
    }

    /// Carries frames until there are none, and returns when the next timer is due.
    pub fn settle(&self) -> Instant {
        loop {
            let hosts = [&self.inner, &self.router, &self.outer];
            let next = hosts.map(|host| host.server.poll(&host.cx)).into_iter().min().unwrap();
            let cables = [(self.router.driver, self.outer.driver), (self.lan, self.inner.driver)];
            let mut is_quiet = next > self.router.cx.now();
            for ((ours, theirs), sent) in cables.into_iter().zip(&mut *self.sent.borrow_mut()) {
                sent.extend(ours.outgoing.lock().unwrap().iter().cloned());
                for (from, to) in [(ours, theirs), (theirs, ours)] {
                    let mut frames = from.outgoing.lock().unwrap();
                    is_quiet &= frames.is_empty();
                    to.incoming.lock().unwrap().extend(frames.drain(..));
                }
            }
            if is_quiet {
                return next;
            }
        }
    }

    pub fn run(&self, time: Duration) {
        let end = self.router.cx.now() + time;
        while let next = self.settle().min(end)
            && self.router.cx.now() < end
        {
            let step = next.since(self.router.cx.now());
            for host in [&self.inner, &self.router, &self.outer] {
                host.machine.advance(step);
            }
        }
    }

    /// Dials `address` from `client`, and returns both ends if `listener` gets the connection.
    pub fn connect<'a>(
        &self,
        client: &'a Host,
        address: SocketAddr,
        listener: &Open<'a>,
    ) -> Option<[Open<'a>; 2]> {
        let client = client.dial(address);
        self.settle();
        listener.accept().ok().map(|server| [client, server])
    }
}
