//! Handles: the names that a service gives its objects.

use crate::{Context, Error, Mutex, Result, Wire};
use mortise_fallible::{Arc, IdSet, Vec};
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
    vacant: Mutex<IdSet>,
}

type Slot<T> = Mutex<Option<Arc<T>>>;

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
            vacant: Mutex::new(IdSet::new((FIRST_SLOTS << SEGMENTS) - FIRST_SLOTS)),
        }
    }

    /// Gives `object` a handle.
    pub fn insert(&self, cx: &Context, object: Arc<T>) -> Result<Handle> {
        let mut vacant = self.vacant.lock(cx);
        let index = vacant.take()?;
        let (segment, place, length) = locate(index);
        // The lock above keeps a second thread from spinning here.
        let slots = self.segments[segment].try_call_once(|| {
            let mut slots = Vec::new();
            slots.resize_with(length, Slot::default).map(|()| slots)
        });
        *slots.inspect_err(|_| _ = vacant.give_back(index))?[place].lock(cx) = Some(object);
        Ok(Handle(u64::from(self.generation) << 32 | index as u64))
    }

    /// The object that `handle` names. It fails with `RESTARTED_UNDELIVERED` for a handle of an
    /// earlier instance, and with `BADF` for any other that names nothing.
    #[inline]
    pub fn get(&self, cx: &Context, handle: Handle) -> Result<Arc<T>> {
        self.slot(handle)?.lock(cx).clone().ok_or(Error::BADF)
    }

    /// Closes `handle` and returns its object. It fails as [`HandleTable::get`] does.
    pub fn remove(&self, cx: &Context, handle: Handle) -> Result<Arc<T>> {
        let object = self.slot(handle)?.lock(cx).take().ok_or(Error::BADF)?;
        self.vacant.lock(cx).give_back(handle.0 as u32 as usize);
        Ok(object)
    }

    #[inline]
    fn slot(&self, Handle(word): Handle) -> Result<&Slot<T>> {
        if word >> 32 != u64::from(self.generation) {
            return Err(Error::RESTARTED_UNDELIVERED);
        }
        let (segment, place, _) = locate(word as u32 as usize);
        self.segments.get(segment).and_then(|it| it.get()?.get(place)).ok_or(Error::BADF)
    }
}
