//! Who has which port of one protocol, by Linux's rules of sharing.

use crate::Call;
use crate::socket::Endpoint;
use core::net::IpAddr;
use core::ops::RangeInclusive;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::{HashMap, Vec};
use mortise_service::{Error, Mutex, MutexGuard, Result};

/// The ports that are handed out when a program does not choose.
pub const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;
const STRIPES: usize = 16;

/// What a socket asks for with a port.
#[derive(Clone, Copy)]
pub struct Terms {
    /// It may be unspecified.
    pub address: IpAddr,
    /// Whether IPv6's unspecified address covers IPv4 too.
    pub is_dual: bool,
    /// The only interface, or zero.
    pub interface: u32,
    pub user: u32,
    pub reuses_address: bool,
    pub reuses_port: bool,
    /// Whether it is a listener of TCP, with which `reuses_address` does not share.
    pub listens: bool,
    /// The only sender that a datagram socket hears.
    pub peer: Option<Endpoint>,
}

impl Terms {
    fn covers(&self, address: IpAddr) -> bool {
        let has_version = self.address.is_ipv4() == address.is_ipv4() || self.is_dual;
        self.address == address || self.address.is_unspecified() && has_version
    }

    fn excludes(&self, other: &Self) -> bool {
        let interfaces = [self.interface, other.interface];
        (self.covers(other.address) || other.covers(self.address))
            && (interfaces[0] == interfaces[1] || interfaces.contains(&0))
            && !(self.reuses_address && other.reuses_address && !self.listens)
            && !(self.reuses_port && other.reuses_port && self.user == other.user)
    }

    /// How well it fits a packet, if at all.
    pub fn fit(&self, local: IpAddr, remote: Endpoint, interface: u32) -> Option<u8> {
        let fits = self.covers(local)
            && [0, interface].contains(&self.interface)
            && self.peer.is_none_or(|peer| peer == remote);
        fits.then(|| {
            u8::from(self.peer.is_some()) << 3
                | u8::from(!self.address.is_unspecified()) << 2
                | u8::from(self.interface != 0) << 1
                | u8::from(self.address.is_ipv4())
        })
    }
}

/// One hold on a port, which must be released.
#[derive(Debug)]
pub struct Binding {
    pub port: u16,
    id: u64,
}

impl Binding {
    /// Another name for the claim, which does not hold it and is not to be released.
    pub fn alias(&self) -> Self {
        Self { ..*self }
    }
}

pub struct Claim<T> {
    pub terms: Terms,
    /// What receives the port's packets.
    pub target: Option<T>,
    id: u64,
    holders: usize,
    /// Whether it was made for connections, which share a port if their peers differ.
    is_outgoing: bool,
}

type Stripe<T> = HashMap<u16, Vec<Claim<T>>>;

pub struct Ports<T> {
    stripes: [Mutex<Stripe<T>>; STRIPES],
    next_id: AtomicU64,
}

impl<T> Default for Ports<T> {
    fn default() -> Self {
        Self { stripes: Default::default(), next_id: 0.into() }
    }
}

/// The ephemeral ports, from one that cannot be guessed.
fn candidates(call: &Call) -> impl Iterator<Item = u16> {
    let start = EPHEMERAL.start() + (call.net.secret.draw() % EPHEMERAL.len() as u64) as u16;
    (start..=*EPHEMERAL.end()).chain(*EPHEMERAL.start()..start)
}

impl<T: Clone> Ports<T> {
    fn stripe<'a>(&'a self, call: &Call<'a>, port: u16) -> MutexGuard<'a, Stripe<T>> {
        self.stripes[usize::from(port) % STRIPES].lock(call.cx)
    }

    fn add(
        &self,
        stripe: &mut Stripe<T>,
        port: u16,
        terms: Terms,
        target: Option<T>,
        is_outgoing: bool,
    ) -> Result<Binding> {
        let id = self.next_id.fetch_add(1, Relaxed);
        let claim = Claim { terms, target, id, holders: 1, is_outgoing };
        match stripe.get_mut(&port) {
            Some(claims) => claims.push(claim)?,
            None => drop(stripe.insert(port, Vec::collect([claim])?)?),
        }
        Ok(Binding { port, id })
    }

    /// Claims `port`, or an unused one if that is zero; or fails with `ADDRINUSE`.
    pub fn bind(&self, call: &Call, port: u16, terms: Terms, target: Option<T>) -> Result<Binding> {
        if port != 0 {
            let mut stripe = self.stripe(call, port);
            if stripe.get(&port).into_iter().flatten().any(|claim| claim.terms.excludes(&terms)) {
                return Err(Error::ADDRINUSE);
            }
            return self.add(&mut stripe, port, terms, target, false);
        }
        for port in candidates(call) {
            let mut stripe = self.stripe(call, port);
            if !stripe.contains_key(&port) {
                return self.add(&mut stripe, port, terms, target, false);
            }
        }
        Err(Error::ADDRINUSE)
    }

    /// Claims a port for a connection: the first that `takes` accepts, of those that no program has
    /// bound. It fails with `ADDRNOTAVAIL`.
    pub fn bind_outgoing(
        &self,
        call: &Call,
        terms: Terms,
        mut takes: impl FnMut(u16) -> Result<bool>,
    ) -> Result<Binding> {
        for port in candidates(call) {
            let mut stripe = self.stripe(call, port);
            let is_bound = stripe.get(&port).into_iter().flatten().any(|claim| !claim.is_outgoing);
            if !is_bound && takes(port)? {
                return self.add(&mut stripe, port, terms, None, true);
            }
        }
        Err(Error::ADDRNOTAVAIL)
    }

    /// Changes a claim.
    pub fn amend<R>(
        &self,
        call: &Call,
        binding: &Binding,
        change: impl FnOnce(&mut Claim<T>) -> R,
    ) -> Option<R> {
        let mut stripe = self.stripe(call, binding.port);
        stripe.get_mut(&binding.port)?.iter_mut().find(|claim| claim.id == binding.id).map(change)
    }

    /// Gives a claim new terms and a target, unless another that has a target excludes them.
    pub fn offer(&self, call: &Call, binding: &Binding, terms: Terms, target: T) -> Result<()> {
        let mut stripe = self.stripe(call, binding.port);
        let claims = stripe.get_mut(&binding.port).ok_or(Error::INVAL)?;
        if claims.iter().any(|other| other.target.is_some() && other.terms.excludes(&terms)) {
            return Err(Error::ADDRINUSE);
        }
        let claim = claims.iter_mut().find(|claim| claim.id == binding.id).ok_or(Error::INVAL)?;
        (claim.terms, claim.target) = (terms, Some(target));
        Ok(())
    }

    /// Another hold on the same claim.
    pub fn share(&self, call: &Call, binding: &Binding) -> Option<Binding> {
        self.amend(call, binding, |claim| claim.holders += 1).map(|()| binding.alias())
    }

    pub fn release(&self, call: &Call, Binding { port, id }: Binding) {
        let mut stripe = self.stripe(call, port);
        let Some(claims) = stripe.get_mut(&port) else { return };
        claims.iter_mut().filter(|claim| claim.id == id).for_each(|claim| claim.holders -= 1);
        claims.retain(|claim| claim.holders > 0);
        if claims.is_empty() {
            stripe.remove(&port);
        }
    }

    /// The target that fits a packet best. Among equals that reuse the port, the sender decides.
    pub fn find(
        &self,
        call: &Call,
        local: Endpoint,
        remote: Endpoint,
        interface: u32,
    ) -> Option<T> {
        let stripe = self.stripe(call, local.port);
        let fitting = stripe.get(&local.port)?.iter().filter(|claim| claim.target.is_some());
        let fitting = fitting
            .filter_map(|claim| Some((claim.terms.fit(local.address, remote, interface)?, claim)));
        let (best, mut claim) = fitting.clone().max_by_key(|(fit, _)| *fit)?;
        if claim.terms.reuses_port {
            let mut group = fitting.filter(|(fit, _)| *fit == best);
            claim = group.nth(call.net.secret.hash(remote) as usize % group.clone().count())?.1;
        }
        claim.target.clone()
    }

    /// The targets of `port` whose terms are `chosen`.
    pub fn targets_of(
        &self,
        call: &Call,
        port: u16,
        chosen: impl Fn(&Terms) -> bool,
    ) -> Result<Vec<T>> {
        let stripe = self.stripe(call, port);
        let claims = stripe.get(&port).into_iter().flatten().filter(|claim| chosen(&claim.terms));
        Ok(Vec::collect(claims.filter_map(|claim| claim.target.clone()))?)
    }

    /// Every target.
    pub fn targets(&self, call: &Call) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for stripe in self.stripes.iter().map(|stripe| stripe.lock(call.cx)) {
            let mut targets = stripe.values().flatten().filter_map(|claim| claim.target.clone());
            targets.try_for_each(|target| all.push(target))?;
        }
        Ok(all)
    }
}
