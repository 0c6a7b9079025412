//! Who waits for what. A thread enlists under some keys, checks its condition, and parks.
//!
//! Waiters live on the heap, never on a stack: only a thread itself may touch its kernel stack.

use super::{Thread, scheduler};
use crate::sync::SpinLock;
use core::cell::{Cell, RefMut};
use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};
use mortise_fallible::Vec;
use mortise_service::{Result, Token};

const BUCKET_BITS: u32 = 7;

#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    Token(Token),
    /// A mutex, by its unit and address.
    Lock(u8, u64),
    /// A notification, by its address.
    Notification(u64),
}

#[derive(Default)]
pub struct Waiter {
    link: LinkedListLink,
    entry: Cell<Option<(Key, &'static Thread)>>,
}

intrusive_adapter!(InBucket = UnsafeRef<Waiter>: Waiter { link => LinkedListLink });

struct Bucket(LinkedList<InBucket>);

// SAFETY: a linked waiter is reached only under its bucket's lock.
unsafe impl Send for Bucket {}

static BUCKETS: [SpinLock<Bucket>; 1 << BUCKET_BITS] =
    [const { SpinLock::new(Bucket(LinkedList::new(InBucket::NEW))) }; 1 << BUCKET_BITS];

impl Key {
    fn bucket(self) -> &'static SpinLock<Bucket> {
        let word = match self {
            Self::Token(token) => u64::from(token.unit()) << 24 | token.index() as u64,
            Self::Lock(_, address) | Self::Notification(address) => address,
        };
        &BUCKETS[(word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKET_BITS)) as usize]
    }
}

impl Bucket {
    fn waiting_for(&self, key: Key) -> impl Iterator<Item = (&Waiter, &'static Thread)> {
        self.0.iter().filter_map(move |waiter| {
            Some((waiter, waiter.entry.get().filter(|entry| entry.0 == key)?.1))
        })
    }

    fn remove(&mut self, waiter: *const Waiter) {
        // SAFETY: callers pass a waiter that is linked in this bucket.
        unsafe { self.0.cursor_mut_from_ptr(waiter) }.remove();
    }
}

/// The caller's thread, enlisted under some keys until this is dropped.
pub struct Enlisted {
    waiters: RefMut<'static, Vec<Waiter>>,
    count: usize,
}

impl Enlisted {
    /// Enlists under one key, which needs no memory. `then` runs before any waker can.
    pub fn one(key: Key, then: impl FnOnce()) -> Self {
        let thread = super::current();
        let mut enlisted = Self { waiters: thread.waiters.borrow_mut(), count: 0 };
        enlisted.add(key, thread, then);
        enlisted
    }

    pub fn all(keys: impl ExactSizeIterator<Item = Key>) -> Result<Self> {
        let thread = super::current();
        let mut enlisted = Self { waiters: thread.waiters.borrow_mut(), count: 0 };
        if keys.len() > enlisted.waiters.len() {
            enlisted.waiters.resize_with(keys.len(), Waiter::default)?;
        }
        keys.for_each(|key| enlisted.add(key, thread, || ()));
        Ok(enlisted)
    }

    fn add(&mut self, key: Key, thread: &'static Thread, then: impl FnOnce()) {
        let waiter = &self.waiters[self.count];
        waiter.entry.set(Some((key, thread)));
        let mut bucket = key.bucket().lock();
        // SAFETY: the vector is not changed again before `drop` has unlinked the waiter.
        bucket.0.push_back(unsafe { UnsafeRef::from_raw(waiter) });
        self.count += 1;
        then();
    }
}

impl Drop for Enlisted {
    fn drop(&mut self) {
        for waiter in &self.waiters[..self.count] {
            let Some((key, _)) = waiter.entry.get() else { continue };
            let mut bucket = key.bucket().lock();
            if waiter.link.is_linked() {
                bucket.remove(waiter);
            }
        }
    }
}

pub fn wake_all(key: Key) {
    key.bucket().lock().waiting_for(key).for_each(|(_, thread)| scheduler::wake(thread));
}

/// Wakes the most urgent waiter, or of several the first, and takes it off the list.
pub fn wake_one(key: Key) {
    let mut bucket = key.bucket().lock();
    let chosen = bucket.waiting_for(key).min_by_key(|(_, thread)| !scheduler::level(thread));
    if let Some((waiter, thread)) =
        chosen.map(|(waiter, thread)| (core::ptr::from_ref(waiter), thread))
    {
        bucket.remove(waiter);
        scheduler::wake(thread);
    }
}

/// Has every waiter check its condition again, because a unit has died.
pub fn wake_everyone() {
    for bucket in &BUCKETS {
        bucket
            .lock()
            .0
            .iter()
            .filter_map(|waiter| waiter.entry.get())
            .for_each(|(_, thread)| scheduler::wake(thread));
    }
}
