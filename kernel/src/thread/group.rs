//! Groups of threads that compete for the cores as one.
//!
//! The queues stay flat. A thread in a group has its weight scaled by the group's, over that of
//! all the group's runnable members, and so on up. A group's lock is taken last.

use crate::sync::SpinLock;
use crate::token::{Access, Kind, Object};
use crate::unit::Unit;
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::Arc;
use mortise_service::system::Group as Words;
use mortise_service::{AddressToken, Error, Result};

static KIND: Kind = Kind {
    words: 3,
    access: Access::ReadOnly(|index, value| {
        index == Words::WEIGHT && (1..=Words::MAX_WEIGHT).contains(&value)
    }),
};

pub struct Group {
    object: Object,
    parent: Option<Arc<Group>>,
    load: SpinLock<Load>,
}

#[derive(Default)]
struct Load {
    /// The weights of the members that are runnable.
    runnable: u64,
    /// What it has added to its parent's.
    counted: u64,
}

impl Group {
    pub fn new(holder: &'static Unit, parent: Option<Arc<Self>>) -> Result<Self> {
        if parent.as_ref().is_some_and(|parent| parent.lineage().count() >= Words::MAX_DEPTH) {
            return Err(Error::LOOP);
        }
        let object = Object::grant(holder, &KIND)?;
        object[Words::WEIGHT].store(super::queue::DEFAULT_WEIGHT.into(), Relaxed);
        Ok(Self { object, parent, load: SpinLock::new(Load::default()) })
    }

    pub fn token(&self) -> AddressToken {
        self.object.token()
    }

    fn lineage(&self) -> impl Iterator<Item = &Self> {
        core::iter::successors(Some(self), |group| group.parent.as_deref())
    }

    fn weight(&self) -> u64 {
        self.object[Words::WEIGHT].load(Relaxed)
    }

    /// Has a member count for `new` where it counted for `old`. Zero is for one that cannot run.
    pub fn recount(&self, mut old: u64, mut new: u64) {
        for group in self.lineage() {
            let mut load = group.load.lock();
            // Changes from two cores may pass each other on the way up, and then cancel.
            load.runnable = load.runnable.wrapping_add(new).wrapping_sub(old);
            new = if load.runnable == 0 { 0 } else { group.weight() };
            old = core::mem::replace(&mut load.counted, new);
        }
    }

    /// What a runnable member's `weight` comes to among all threads.
    pub fn scale(&self, weight: u64) -> u64 {
        self.lineage().fold(weight, |weight, group| {
            weight * group.weight() / group.load.lock().runnable.max(weight).max(1)
        })
    }

    pub fn charge(&self, time_ns: u64, energy_nj: u64) {
        for group in self.lineage() {
            group.object[Words::TIME_NS].fetch_add(time_ns, Relaxed);
            group.object[Words::ENERGY_NJ].fetch_add(energy_nj, Relaxed);
        }
    }
}
