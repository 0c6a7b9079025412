//! The Ethernet addresses of a link's other stations, and the packets that wait for one.

use super::{Batch, Device, Egress, Hardware};
use crate::Call;
use crate::ip::Trouble;
use core::net::IpAddr;
use core::time::Duration;
use mortise_fallible::{HashMap, Vec};
use mortise_service::{Error, Instant, Result};

/// The most neighbours of one link.
const MAX_NEIGHBOURS: usize = 1024;
/// The most batches that wait for answers on one link.
const MAX_PARKED: usize = 256;
/// How long an answer is believed.
const LIFETIME: Duration = Duration::from_secs(30);
/// How often a neighbour is asked, and how long each answer is waited for.
const QUESTIONS: u8 = 3;
const PATIENCE: Duration = Duration::from_secs(1);

/// What is known of a neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reachability {
    /// It is being asked. If its address was known, that is still used.
    Asked,
    /// It has answered lately.
    Reachable,
    /// It will be asked again when it is next used.
    Stale,
    /// A program gave its address.
    Permanent,
}

/// Another station on a link.
#[derive(Clone, Copy, Debug)]
pub struct Neighbour {
    /// Its IP address.
    pub address: IpAddr,
    /// Its Ethernet address, once that is known.
    pub hardware: Option<Hardware>,
    /// How sure that is.
    pub state: Reachability,
    /// The address of ours that asks for it.
    asker: IpAddr,
    questions: u8,
    deadline: Instant,
}

#[derive(Default)]
pub(super) struct Neighbours {
    known: HashMap<IpAddr, Neighbour>,
    parked: Vec<(IpAddr, Batch)>,
}

impl Neighbours {
    /// The entry for `address`, which is made if there is room.
    fn entry(&mut self, address: IpAddr) -> Option<&mut Neighbour> {
        if !self.known.contains_key(&address) {
            if self.known.len() >= MAX_NEIGHBOURS {
                self.known.retain(|_, neighbour| neighbour.state != Reachability::Stale);
            }
            let (state, deadline) = (Reachability::Stale, Instant::NEVER);
            let new = Neighbour {
                address,
                hardware: None,
                state,
                asker: address,
                questions: 0,
                deadline,
            };
            (self.known.len() < MAX_NEIGHBOURS).then(|| self.known.insert(address, new))?.ok()?;
        }
        self.known.get_mut(&address)
    }

    /// The oldest batch that waits for `address`.
    fn unpark(&mut self, address: IpAddr) -> Option<Batch> {
        let position = self.parked.iter().position(|(awaited, _)| *awaited == address)?;
        Some(self.parked.remove(position).1)
    }
}

impl Device {
    /// Its neighbours, in no order.
    pub fn neighbours(&self, call: &Call) -> Result<Vec<Neighbour>> {
        Ok(Vec::collect(self.egress.lock(call.cx).neighbours.known.values().copied())?)
    }

    /// Sets a neighbour's address for good.
    pub fn fix_neighbour(&self, call: &Call, address: IpAddr, hardware: Hardware) -> Result<()> {
        self.record(
            call,
            &mut self.egress.lock(call.cx),
            address,
            hardware,
            Reachability::Permanent,
        )
    }

    /// Forgets a neighbour, or fails with `NOENT`.
    pub fn forget_neighbour(&self, call: &Call, address: IpAddr) -> Result<()> {
        let neighbours = &mut self.egress.lock(call.cx).neighbours;
        neighbours.parked.retain(|(awaited, _)| *awaited != address);
        neighbours.known.remove(&address).map(drop).ok_or(Error::NOENT)
    }

    /// Notes what a station says of itself. An answer (`Reachable`) counts only if it is about a
    /// known neighbour, and a question (`Stale`) only if it has news.
    pub(super) fn learn(
        &self,
        call: &Call,
        address: IpAddr,
        hardware: Hardware,
        state: Reachability,
    ) {
        let mut egress = self.egress.lock(call.cx);
        let is_news = match egress.neighbours.known.get(&address) {
            Some(known) if known.state == Reachability::Permanent => false,
            Some(known) => state == Reachability::Reachable || known.hardware != Some(hardware),
            None => state == Reachability::Stale,
        };
        if is_news {
            // With a full table, the station is asked for when it is needed.
            let _ = self.record(call, &mut egress, address, hardware, state);
        }
    }

    fn record(
        &self,
        call: &Call,
        egress: &mut Egress,
        address: IpAddr,
        hardware: Hardware,
        state: Reachability,
    ) -> Result<()> {
        let neighbour = egress.neighbours.entry(address).ok_or(Error::NOBUFS)?;
        let deadline =
            if state == Reachability::Reachable { call.now() + LIFETIME } else { Instant::NEVER };
        *neighbour =
            Neighbour { hardware: Some(hardware), state, questions: 0, deadline, ..*neighbour };
        call.net.alarm.set(call, deadline);
        while let Some(batch) = egress.neighbours.unpark(address) {
            self.send(call, egress, hardware, batch);
        }
        Ok(())
    }

    pub(super) fn send_to_neighbour(
        &self,
        call: &Call,
        egress: &mut Egress,
        source: IpAddr,
        address: IpAddr,
        batch: Batch,
    ) {
        let (count, known) = (batch.unsent(), egress.neighbours.known.get(&address));
        let hardware = known.and_then(|known| known.hardware);
        if known.is_none_or(|known| known.state == Reachability::Stale) {
            let Some(neighbour) = egress.neighbours.entry(address) else {
                return self.sent.dropped.add(count);
            };
            (neighbour.state, neighbour.asker) = (Reachability::Asked, source);
            (neighbour.questions, neighbour.deadline) = (1, call.now() + PATIENCE);
            call.net.alarm.set(call, neighbour.deadline);
            self.ask(call, egress, source, address);
        }
        if let Some(hardware) = hardware {
            return self.send(call, egress, hardware, batch);
        }
        let parked = &mut egress.neighbours.parked;
        let bytes = parked.iter().map(|(_, other)| other.size()).sum::<usize>() + batch.size();
        if parked.len() == MAX_PARKED
            || bytes > call.net.memory.queue_bytes
            || parked.push((address, batch)).is_err()
        {
            self.sent.dropped.add(count);
        }
    }

    /// Deals with one neighbour whose time has come, and returns it if there was one.
    fn expire_neighbour(&self, call: &Call) -> Option<IpAddr> {
        let egress = &mut *self.egress.lock(call.cx);
        let neighbour = egress.neighbours.known.values_mut().min_by_key(|known| known.deadline)?;
        let Neighbour { address, asker, deadline, .. } = *neighbour;
        if deadline > call.now() {
            call.net.alarm.keep(deadline);
            return None;
        }
        if neighbour.state == Reachability::Reachable {
            (neighbour.state, neighbour.deadline) = (Reachability::Stale, Instant::NEVER);
        } else if neighbour.questions < QUESTIONS {
            (neighbour.questions, neighbour.deadline) =
                (neighbour.questions + 1, call.now() + PATIENCE);
            self.ask(call, egress, asker, address);
        } else {
            egress.neighbours.known.remove(&address);
        }
        Some(address)
    }

    /// A batch that waits for `address`, if that has been given up.
    fn take_stranded(&self, call: &Call, address: IpAddr) -> Option<Batch> {
        let neighbours = &mut self.egress.lock(call.cx).neighbours;
        if neighbours.known.contains_key(&address) { None } else { neighbours.unpark(address) }
    }
}

impl Call<'_> {
    pub(crate) fn expire_neighbours(&self) {
        let topology = self.topology();
        for device in topology.interfaces().iter().map(|interface| &interface.device) {
            while let Some(address) = device.expire_neighbour(self) {
                while let Some(batch) = device.take_stranded(self, address) {
                    device.sent.dropped.add(batch.unsent());
                    self.bounce(&topology, device, batch.first_packet());
                    self.report_trouble(batch.first_packet(), Trouble::no_neighbour(address));
                }
            }
        }
    }
}
