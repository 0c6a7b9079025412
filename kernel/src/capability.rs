//! Capabilities: one flat table for each unit, of the kernel objects that it may use.
//!
//! A [`Capability`] holds a slot's generation, its unit and its index. A slot whose generation
//! would wrap is never used again. Endpoints have a table of their own, in `unit`.
//!
//! Each core hands out the slots of one part of a table, which has a lock of its own.

use crate::device::{Device, Pinned};
use crate::memory::AddressSpace;
use crate::sync::SharedLock;
use crate::thread::wait::{self, Enlisted, Key};
use crate::thread::{Group, scheduler};
use crate::unit::{self, Unit};
use crate::{arch, clock};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};
use mortise_abi::layout::MAX_CORES;
use mortise_fallible::{Arc, IdSet, Vec};
use mortise_service::system::Capability;
use mortise_service::{Error, Instant, Result};

const INDEX_BITS: u32 = 24;
const PART_SLOTS: usize = (1 << INDEX_BITS) / MAX_CORES;

#[derive(Clone)]
pub enum Object {
    Space(Arc<AddressSpace>),
    Notification(Arc<Notification>),
    Device(Arc<Device>),
    Group(Arc<Group>),
    Pinned(Arc<Pinned>),
}

impl Object {
    /// Makes the object useless to whoever still refers to it.
    fn end(self) {
        match self {
            Self::Space(space) => space.empty(),
            Self::Notification(notification) => {
                notification.revoked.store(true, SeqCst);
                notification.raise();
            }
            Self::Device(device) => device.revoke(),
            Self::Group(_) => {}
            Self::Pinned(frames) => drop(frames),
        }
    }
}

struct Slot {
    generation: u32,
    entry: Option<(Object, Title)>,
}

/// Whether revoking a capability ends its object.
#[derive(Clone, Copy, PartialEq)]
enum Title {
    Original,
    Copy,
}

fn end((object, title): (Object, Title)) {
    if title == Title::Original {
        object.end();
    }
}

struct Slots {
    all: Vec<Slot>,
    used: IdSet,
}

#[repr(align(64))]
struct Part(SharedLock<Slots>);

pub struct Table([Part; MAX_CORES]);

impl Slot {
    fn object(&self) -> Option<Object> {
        self.entry.as_ref().map(|(object, _)| object.clone())
    }
}

impl Slots {
    fn get(&self, Capability(bits): Capability) -> Option<&Slot> {
        let slot = self.all.get(bits as usize % PART_SLOTS)?;
        (u64::from(slot.generation) == bits >> 32).then_some(slot)
    }

    fn vacate(&mut self, index: usize) -> Option<(Object, Title)> {
        let slot = self.all.get_mut(index)?;
        let object = slot.entry.take()?;
        if let Some(next) = slot.generation.checked_add(1) {
            slot.generation = next;
            self.used.give_back(index);
        }
        Some(object)
    }
}

impl Part {
    const fn new() -> Self {
        Self(SharedLock::new(Slots { all: Vec::new(), used: IdSet::new(PART_SLOTS) }))
    }
}

impl Table {
    pub const fn new() -> Self {
        Self([const { Part::new() }; MAX_CORES])
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|part| part.0.lock().used.count()).sum()
    }

    /// What it holds. A lock is taken for one slot at a time.
    pub fn objects(&self) -> impl Iterator<Item = Object> {
        self.0.iter().flat_map(|part| {
            (0..).map_while(|index| part.0.lock().all.get(index).map(Slot::object)).flatten()
        })
    }

    pub fn revoke_all(&self) {
        for Part(slots) in &self.0 {
            let count = slots.lock().all.len();
            (0..count).filter_map(|index| slots.lock().vacate(index)).for_each(end);
        }
    }
}

/// Gives `holder` a capability for `object`.
pub fn grant(holder: &Unit, object: Object) -> Result<Capability> {
    insert(holder, object, Title::Original)
}

/// Gives `holder` a copy of what `giver` holds.
pub fn share(giver: &Unit, capability: Capability, holder: &Unit) -> Result<Capability> {
    let is_client = giver.members().any(|(service, _)| holder.may_call(service));
    if !is_client && holder.index() != giver.index() {
        return Err(Error::PERM);
    }
    insert(holder, lookup(giver, capability)?, Title::Copy)
}

fn insert(holder: &Unit, object: Object, title: Title) -> Result<Capability> {
    let part = arch::core().index % MAX_CORES;
    let Slots { all, used } = &mut *holder.capabilities.0[part].0.lock();
    all.reserve(1)?;
    let index = used.take()?;
    if index == all.len() {
        all.push(Slot { generation: 1, entry: None })?;
    }
    all[index].entry = Some((object, title));
    Ok(Capability(
        u64::from(all[index].generation) << 32
            | u64::from(holder.index()) << INDEX_BITS
            | (part * PART_SLOTS + index) as u64,
    ))
}

/// The part that `capability` is in, if `user` may use that table: its own, or any for the kernel.
fn part_of(user: &Unit, capability: Capability) -> Result<&'static Part> {
    let holder = (capability.0 >> INDEX_BITS) as u8;
    let allowed = holder == user.index() || user.is_kernel();
    unit::by_index(holder)
        .filter(|_| allowed)
        .map(|holder| &holder.capabilities.0[capability.0 as usize / PART_SLOTS % MAX_CORES])
        .ok_or(Error::STALE)
}

pub fn lookup(user: &Unit, capability: Capability) -> Result<Object> {
    part_of(user, capability)?.0.read(|slots| slots.get(capability)?.object()).ok_or(Error::STALE)
}

pub fn revoke(user: &Unit, capability: Capability) -> Result<()> {
    let mut slots = part_of(user, capability)?.0.lock();
    slots.get(capability).ok_or(Error::STALE)?;
    let object = slots.vacate(capability.0 as usize % PART_SLOTS);
    drop(slots);
    object.map(end).ok_or(Error::STALE)
}

/// Flags to sleep on, one for each cause.
#[derive(Default)]
pub struct Notification {
    raised: AtomicU64,
    revoked: AtomicBool,
}

impl Notification {
    fn key(&self) -> Key {
        Key::of(self)
    }

    pub fn raise(&self) {
        self.raise_for(0);
    }

    pub fn raise_for(&self, cause: u8) {
        self.raised.fetch_or(1 << (cause % 64), SeqCst);
        wait::wake_all(self.key());
    }

    /// Sleeps, for a thread inside `unit`, until a flag is raised; and lowers and returns them all.
    pub fn wait(&self, unit: &Unit, deadline: Instant) -> Result<u64> {
        let _enlisted = Enlisted::new(self.key(), || ());
        loop {
            if self.revoked.load(SeqCst) || unit.is_dead() {
                return Err(Error::STALE);
            } else if let causes @ 1.. = self.raised.swap(0, SeqCst) {
                return Ok(causes);
            } else if clock::now() >= deadline {
                return Err(Error::TIMEDOUT);
            }
            scheduler::park(deadline);
        }
    }
}
