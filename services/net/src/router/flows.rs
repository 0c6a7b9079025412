//! The flows that cross one interface, by how they look on either side of it.

use super::packet::Signs;
use core::net::SocketAddrV4;
use core::time::Duration;
use mortise_fallible::{HashMap, Vec};
use mortise_interfaces::routing::Protocol;
use mortise_service::{Error, Instant, Result};

/// Which way a packet crosses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    In,
    Out,
}

/// A flow as a packet shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub protocol: Protocol,
    /// The end on this side of the interface.
    pub near: SocketAddrV4,
    /// The end that is reached through it.
    pub far: SocketAddrV4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Asked,
    Answered,
    /// The end that asked has acknowledged the answer, so its address is not forged.
    Established,
}

#[derive(Clone, Copy, Debug)]
pub struct Flow {
    /// As it is on the link.
    pub outer: Key,
    /// What its near end really is.
    pub inner: SocketAddrV4,
    opener: Way,
    stage: Stage,
    /// Whether a FIN has gone each way.
    has_ended: [bool; 2],
    expiry: Instant,
}

impl Flow {
    /// One that a packet opens by going the way of `opener`.
    pub fn new(outer: Key, inner: SocketAddrV4, opener: Way) -> Self {
        Self {
            outer,
            inner,
            opener,
            stage: Stage::Asked,
            has_ended: [false; 2],
            expiry: Instant(0),
        }
    }

    fn inner_key(&self) -> Key {
        Key { near: self.inner, ..self.outer }
    }

    /// Whether it has taken the interface's address on its way out.
    pub fn is_masked(&self) -> bool {
        self.opener == Way::Out && self.inner != self.outer.near
    }

    /// Takes note of a packet. Sequence numbers are not followed, so a reset only shortens the
    /// flow's life until its next packet: a forged one does not end it.
    #[inline]
    pub fn note(&mut self, way: Way, signs: Signs, now: Instant) {
        if signs.contains(Signs::ERROR) {
            return;
        }
        if signs == Signs::SYN && way == self.opener && self.has_ended != [false; 2] {
            *self = Self::new(self.outer, self.inner, way);
        }
        self.stage = match (self.stage, way == self.opener) {
            (Stage::Asked, false) if !signs.contains(Signs::RST) => Stage::Answered,
            (Stage::Answered, true) if signs - Signs::FIN == Signs::ACK => Stage::Established,
            (stage, _) => stage,
        };
        self.has_ended[way as usize] |= signs.contains(Signs::FIN);
        let seconds = match (self.outer.protocol, self.stage) {
            (Protocol::Tcp, _) if signs.contains(Signs::RST) => 10,
            (Protocol::Tcp, Stage::Established) if self.has_ended != [true; 2] => 7440,
            (Protocol::Tcp, _) | (Protocol::Udp, Stage::Answered) => 120,
            _ => 30,
        };
        self.expiry = now + Duration::from_secs(seconds);
    }
}

#[derive(Default)]
pub struct Flows {
    all: Vec<Flow>,
    /// Places in `all`, by the key that a packet has as it comes to the interface each [`Way`].
    places: [HashMap<u128, u32>; 2],
    /// Mixed into those keys, so that nobody can choose ones whose hashes collide.
    salt: u128,
    /// When the expired ones are next to be removed.
    pub next_sweep: Option<Instant>,
}

impl Flows {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// Takes a new secret, if it is empty.
    pub fn season(&mut self, salt: impl FnOnce() -> u128) {
        if self.all.is_empty() {
            self.salt = salt();
        }
    }

    #[inline]
    fn pack(&self, Key { protocol, near, far }: Key) -> u128 {
        let end = |end: SocketAddrV4| u64::from(end.ip().to_bits()) << 16 | u64::from(end.port());
        (u128::from(end(near) | (protocol as u64) << 48) << 64 | u128::from(end(far))) ^ self.salt
    }

    fn keys(&self, flow: &Flow) -> [u128; 2] {
        [flow.outer, flow.inner_key()].map(|key| self.pack(key))
    }

    /// The flow of a packet that comes to the interface with `key`.
    #[inline]
    pub fn find(&mut self, way: Way, key: Key) -> Option<&mut Flow> {
        let place = *self.places[way as usize].get(&self.pack(key))?;
        self.all.get_mut(place as usize)
    }

    /// Adds a flow, or fails with `NOSPC` if there are `most`, and with `EXIST` if it could be taken
    /// for another. No flow ever makes way.
    pub fn add(&mut self, flow: Flow, most: u32) -> Result<&mut Flow> {
        let (place, keys) = (self.all.len(), self.keys(&flow));
        if place >= most as usize {
            return Err(Error::NOSPC);
        }
        if self.places.iter().zip(&keys).any(|(places, key)| places.contains_key(key)) {
            return Err(Error::EXIST);
        }
        self.places.iter_mut().try_for_each(|places| places.reserve(1))?;
        self.all.push(flow)?;
        for (places, key) in self.places.iter_mut().zip(keys) {
            places.insert(key, place as u32)?;
        }
        Ok(&mut self.all[place])
    }

    /// Removes the flow that [`Flows::find`] would find.
    pub fn remove(&mut self, way: Way, key: Key) {
        if let Some(&place) = self.places[way as usize].get(&self.pack(key)) {
            self.vacate(place as usize);
        }
    }

    fn vacate(&mut self, place: usize) {
        let (gone, moved) = (self.keys(&self.all[place]), self.keys(&self.all[self.all.len() - 1]));
        self.all.swap_remove(place);
        for ((places, gone), moved) in self.places.iter_mut().zip(gone).zip(moved) {
            places.remove(&gone);
            places.get_mut(&moved).into_iter().for_each(|entry| *entry = place as u32);
        }
    }

    /// Removes those whose time is up, and gives its memory back if that is all of them.
    pub fn sweep(&mut self, now: Instant) {
        for place in (0..self.all.len()).rev() {
            if self.all[place].expiry <= now {
                self.vacate(place);
            }
        }
        if self.all.is_empty() {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fastrand::Rng;

    #[test]
    fn the_table_agrees_with_a_list_and_never_drops_a_flow_for_another() {
        const MOST: usize = 24;
        let (mut random, mut refusals) = (Rng::with_seed(1), [0; 2]);
        let (mut flows, mut list, mut now) = (Flows::default(), Vec::<Flow>::new(), Instant(0));
        for _ in 0..30_000 {
            let mut end = || SocketAddrV4::new(random.u32(..2).into(), random.u16(..3));
            let (near, far, inner) = (end(), end(), end());
            let protocol = random.choice([Protocol::Tcp, Protocol::Udp]).unwrap();
            let (key, way) =
                (Key { protocol, near, far }, random.choice([Way::In, Way::Out]).unwrap());
            let is_it =
                |flow: &Flow| key == if way == Way::In { flow.outer } else { flow.inner_key() };
            assert_eq!(
                flows.find(way, key).map(|flow| (flow.outer, flow.inner)),
                list.iter().find(|flow| is_it(flow)).map(|flow| (flow.outer, flow.inner))
            );
            match random.u8(..10) {
                0 => {
                    now = now + Duration::from_secs(random.u64(..20));
                    flows.sweep(now);
                    list.retain(|flow| flow.expiry > now);
                }
                1 => {
                    flows.remove(way, key);
                    list.retain(|flow| !is_it(flow));
                }
                _ => {
                    let mut flow = Flow::new(key, inner, way);
                    flow.note(way, Signs::SYN, now);
                    let clashes =
                        |old: &Flow| old.outer == key || old.inner_key() == flow.inner_key();
                    flows.season(|| random.u128(..));
                    match flows.add(flow, MOST as u32).map(drop) {
                        Ok(()) if !list.iter().any(clashes) => list.push(flow).unwrap(),
                        Err(Error::NOSPC) if list.len() == MOST => refusals[0] += 1,
                        Err(Error::EXIST) if list.iter().any(clashes) => refusals[1] += 1,
                        outcome => panic!("{outcome:?} for {flow:?}"),
                    }
                }
            }
            assert!(flows.len() == list.len() && list.len() <= MOST);
        }
        assert!(refusals.iter().all(|&count| count > 100), "{refusals:?}");
    }
}
