//! Handles: the names that a service gives its objects.

use crate::{Context, Error, Mutex, Result, SharedMutex, Wire};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, AtomicU64};
use mortise_fallible::{Arc, Vec};
use spin::Once;

/// Names an object in one instance of a service. The instance's generation is part of it, so it
/// never names anything after a restart. Once closed, it may come to name a new object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(u64);

impl Wire for Handle {
    const WORDS: usize = 1;

    #[inline]
    fn put(&self, words: &mut [u64]) {
        words[0] = self.0;
    }

    #[inline]
    fn take(words: &[u64]) -> Option<Self> {
        Some(Self(words[0]))
    }

    fn handles(&self, visit: &mut dyn FnMut(Handle)) {
        visit(*self);
    }
}

/// The slots of the first segment of a table. Each further one has twice as many.
const FIRST_SLOTS: usize = 16;
const SEGMENTS: usize = 24;

/// The objects that a service has handed out. Slots never move and each has its own lock, so
/// looking up different handles shares nothing. Locks are held only inside its methods.
pub struct HandleTable<T> {
    generation: u32,
    segments: [Once<Vec<Slot<T>>>; SEGMENTS],
    /// The top of a stack of closed slots: its index in the low half, and in the high half a count
    /// of changes, by which a thread knows that the stack has not changed under it.
    vacant: AtomicU64,
    /// How many slots have ever been used.
    extent: Mutex<usize>,
}

/// Ends the stack of closed slots.
const NO_SLOT: u32 = u32::MAX;

struct Slot<T> {
    object: SharedMutex<Option<Arc<T>>>,
    /// While it is closed, the slot below it in the stack.
    below: AtomicU32,
}

/// What `top` becomes when `index` is on top.
fn topped(top: u64, index: u32) -> u64 {
    (top | u64::from(u32::MAX)).wrapping_add(1) | u64::from(index)
}

/// The segment that has slot `index`, the slot's place in it, and the segment's length.
#[inline]
fn locate(index: usize) -> (usize, usize, usize) {
    let order = (index + FIRST_SLOTS).ilog2();
    ((order - FIRST_SLOTS.ilog2()) as usize, index + FIRST_SLOTS - (1 << order), 1 << order)
}

impl<T> HandleTable<T> {
    /// An empty table for this instance of the service.
    pub fn new(cx: &Context) -> Self {
        Self {
            generation: cx.generation(),
            segments: [const { Once::new() }; SEGMENTS],
            vacant: AtomicU64::new(NO_SLOT.into()),
            extent: Mutex::new(0),
        }
    }

    /// Gives `object` a handle.
    pub fn insert(&self, cx: &Context, object: Arc<T>) -> Result<Handle> {
        let pop = |top| Some(topped(top, self.slot_at(top as u32)?.below.load(Relaxed)));
        let index = match self.vacant.try_update(AcqRel, Acquire, pop) {
            Ok(top) => top as u32,
            Err(_) => self.extend(cx)?,
        };
        *self.slot_at(index).expect("a slot stays").object.lock(cx) = Some(object);
        Ok(Handle(u64::from(self.generation) << 32 | u64::from(index)))
    }

    /// A slot that has never been used.
    #[cold]
    fn extend(&self, cx: &Context) -> Result<u32> {
        let mut extent = self.extent.lock(cx);
        let (segment, _, length) = locate(*extent);
        // The lock above keeps a second thread from spinning here.
        self.segments.get(segment).ok_or(Error::NOMEM)?.try_call_once(|| {
            let mut slots = Vec::new();
            let slot = || Slot { object: SharedMutex::new(None), below: AtomicU32::new(NO_SLOT) };
            slots.resize_with(length, slot).map(|()| slots)
        })?;
        *extent += 1;
        Ok(*extent as u32 - 1)
    }

    /// The object that `handle` names. It fails with `RESTARTED_UNDELIVERED` for a handle of an
    /// earlier instance, and with `BADF` for any other that names nothing.
    #[inline(always)]
    pub fn get(&self, cx: &Context, handle: Handle) -> Result<Arc<T>> {
        self.slot(handle)?.object.read(cx).clone().ok_or(Error::BADF)
    }

    /// Closes `handle` and returns its object. It fails as [`HandleTable::get`] does.
    pub fn remove(&self, cx: &Context, handle: Handle) -> Result<Arc<T>> {
        let slot = self.slot(handle)?;
        let object = slot.object.lock(cx).take().ok_or(Error::BADF)?;
        self.vacant.update(AcqRel, Acquire, |top| {
            slot.below.store(top as u32, Relaxed);
            topped(top, handle.0 as u32)
        });
        Ok(object)
    }

    #[inline]
    fn slot(&self, Handle(word): Handle) -> Result<&Slot<T>> {
        if word >> 32 != u64::from(self.generation) {
            return Err(Error::RESTARTED_UNDELIVERED);
        }
        self.slot_at(word as u32).ok_or(Error::BADF)
    }

    #[inline]
    fn slot_at(&self, index: u32) -> Option<&Slot<T>> {
        let (segment, place, _) = locate(index as usize);
        self.segments.get(segment)?.get()?.get(place)
    }
}
