//! Handles: the names that a service gives its objects.

use crate::{Context, Error, Mutex, Result, Wire};
use mortise_fallible::{Arc, Vec};

/// Names an object in one instance of a service. The instance's generation is part of it, so it
/// never names anything after a restart. Once closed, it may come to name a new object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire)]
pub struct Handle(u64);

/// The objects that a service has handed out. Its lock is held only inside its methods.
pub struct HandleTable<T> {
    generation: u32,
    slots: Mutex<Slots<T>>,
}

struct Slots<T> {
    all: Vec<Slot<T>>,
    /// The head of the chain of vacant slots, so that removal allocates nothing.
    vacant: Option<u32>,
}

enum Slot<T> {
    Used(Arc<T>),
    Vacant { next: Option<u32> },
}

impl<T> HandleTable<T> {
    /// An empty table for this instance of the service.
    pub fn new(cx: &Context) -> Self {
        Self {
            generation: cx.generation(),
            slots: Mutex::new(Slots { all: Vec::new(), vacant: None }),
        }
    }

    /// Gives `object` a handle.
    pub fn insert(&self, cx: &Context, object: Arc<T>) -> Result<Handle> {
        let mut slots = self.slots.lock(cx);
        let index = match slots.vacant {
            Some(index) => {
                let old = core::mem::replace(&mut slots.all[index as usize], Slot::Used(object));
                let Slot::Vacant { next } = old else {
                    unreachable!("a used slot is in the chain")
                };
                slots.vacant = next;
                index
            }
            None => {
                let index = u32::try_from(slots.all.len()).map_err(|_| Error::NFILE)?;
                slots.all.push(Slot::Used(object))?;
                index
            }
        };
        Ok(Handle(u64::from(self.generation) << 32 | u64::from(index)))
    }

    /// The object that `handle` names. It fails with `RESTARTED_UNDELIVERED` for a handle of an
    /// earlier instance, and with `BADF` for any other that names nothing.
    pub fn get(&self, cx: &Context, handle: Handle) -> Result<Arc<T>> {
        match self.slots.lock(cx).all.get(self.index(handle)? as usize) {
            Some(Slot::Used(object)) => Ok(object.clone()),
            _ => Err(Error::BADF),
        }
    }

    /// Closes `handle` and returns its object. It fails as [`HandleTable::get`] does.
    pub fn remove(&self, cx: &Context, handle: Handle) -> Result<Arc<T>> {
        let index = self.index(handle)?;
        let Slots { all, vacant } = &mut *self.slots.lock(cx);
        let slot = all.get_mut(index as usize).ok_or(Error::BADF)?;
        let Slot::Used(object) = slot else { return Err(Error::BADF) };
        let object = object.clone();
        *slot = Slot::Vacant { next: vacant.replace(index) };
        Ok(object)
    }

    fn index(&self, Handle(word): Handle) -> Result<u32> {
        let current = word >> 32 == u64::from(self.generation);
        current.then_some(word as u32).ok_or(Error::RESTARTED_UNDELIVERED)
    }
}
