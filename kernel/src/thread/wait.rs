//! Who waits for a lock or a notification. A thread enlists under a key, checks its condition, and
//! parks.

use super::{Thread, scheduler};
use crate::clock;
use crate::sync::SpinLock;
use core::cell::Cell;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};
use mortise_service::programs::{Priority, ThreadId};
use mortise_service::{Error, Instant, Result};

const BUCKET_BITS: u32 = 7;

/// How many owners in a row a waiter's priority is passed on to.
const MAX_CHAIN: usize = 8;

/// What is waited for. Zero is nothing.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Key(u64);

#[derive(Default)]
pub struct Waiter {
    link: LinkedListLink,
    /// Anybody may read it, to find the bucket whose lock guards the rest.
    key: AtomicU64,
    thread: Cell<Option<&'static Thread>>,
    /// Who has the lock that it waits for.
    owner: Cell<Option<ThreadId>>,
}

intrusive_adapter!(InBucket = UnsafeRef<Waiter>: Waiter { link => LinkedListLink });

struct Bucket(LinkedList<InBucket>);

// SAFETY: a linked waiter is reached only under its bucket's lock.
unsafe impl Send for Bucket {}

static BUCKETS: [SpinLock<Bucket>; 1 << BUCKET_BITS] =
    [const { SpinLock::new(Bucket(LinkedList::new(InBucket::NEW))) }; 1 << BUCKET_BITS];

impl Key {
    /// An object of the kernel's, by its address, which has all its top bits set.
    pub fn of<T>(object: &T) -> Self {
        Self(core::ptr::from_ref(object) as u64)
    }

    /// A unit's mutex.
    pub fn lock(unit: u8, address: u64) -> Self {
        Self((u64::from(unit) + 1) << 48 | address & ((1 << 48) - 1))
    }

    fn bucket(self) -> &'static SpinLock<Bucket> {
        &BUCKETS[(self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKET_BITS)) as usize]
    }
}

impl Bucket {
    fn waiting_for(&self, key: Key) -> impl Iterator<Item = &'static Thread> {
        let waiters = self.0.iter().filter(move |waiter| waiter.key.load(Relaxed) == key.0);
        waiters.filter_map(|waiter| waiter.thread.get())
    }

    fn remove(&mut self, waiter: *const Waiter) {
        // SAFETY: callers pass a waiter that is linked in this bucket.
        unsafe { self.0.cursor_mut_from_ptr(waiter) }.remove();
    }
}

/// The caller's thread, enlisted under a key until this is dropped.
pub struct Enlisted(&'static Waiter, Key);

impl Enlisted {
    /// Enlists, which needs no memory. `then` runs before any waker can.
    pub fn new(key: Key, then: impl FnOnce()) -> Self {
        let (thread, mut bucket) = (super::current(), key.bucket().lock());
        thread.waiter.key.store(key.0, Relaxed);
        thread.waiter.thread.set(Some(thread));
        thread.waiter.owner.set(None);
        // SAFETY: `drop` unlinks the waiter, before its thread can end.
        bucket.0.push_back(unsafe { UnsafeRef::from_raw(&thread.waiter) });
        then();
        Self(&thread.waiter, key)
    }
}

impl Drop for Enlisted {
    fn drop(&mut self) {
        let mut bucket = self.1.bucket().lock();
        if self.0.link.is_linked() {
            bucket.remove(self.0);
        }
    }
}

pub fn wake_all(key: Key) {
    key.bucket().lock().waiting_for(key).for_each(scheduler::wake);
}

/// Sleeps for a lock that `owner` has, unless `must_sleep` says no. The owner, and whomever it waits
/// for in turn, runs with the caller's priority until it gives its lock up. At `deadline` it
/// returns early, or fails with `DEADLK` if those owners lead back to the caller.
pub fn for_lock(
    lock: Key,
    owner: ThreadId,
    deadline: Instant,
    must_sleep: impl FnOnce() -> bool,
) -> Result<()> {
    let thread = super::current();
    let (lender, mut sleeps) = (scheduler::urgency(thread), false);
    let lend = |owner, lock| {
        super::with(owner, |owner| {
            scheduler::lend_priority(owner, lock, lender);
            Key(owner.waiter.key.load(Relaxed))
        })
    };
    let mut awaited = None;
    // An owner's `release_lock` needs the bucket too, so it finds this waiter and this loan.
    let _enlisted = Enlisted::new(lock, || {
        sleeps = must_sleep();
        thread.waiter.owner.set(Some(owner));
        awaited = sleeps.then(|| Some((owner, lend(owner, lock)?))).flatten();
    });
    let further = |&(waiter, lock): &(ThreadId, Key)| {
        let bucket = lock.bucket().lock();
        let owner = bucket.waiting_for(lock).find(|it| it.id == waiter)?.waiter.owner.get()?;
        Some((owner, lend(owner, lock)?))
    };
    if lender != scheduler::DEFAULT_PRIORITY {
        core::iter::successors(awaited, further).take(MAX_CHAIN).for_each(drop);
    }
    if sleeps {
        scheduler::park(deadline);
        // A chain that changes while it is followed can look like a cycle, so it is followed again.
        if deadline != Instant::NEVER
            && clock::now() >= deadline
            && (0..2).all(|_| is_cycle(thread.id))
        {
            return Err(Error::DEADLK);
        }
    }
    Ok(())
}

/// Whether `first` waits for a lock whose owner, or one that this waits for in turn, is itself.
fn is_cycle(first: ThreadId) -> bool {
    let awaited = |&waiter: &ThreadId| {
        let lock = super::with(waiter, |it| Key(it.waiter.key.load(Relaxed)))?;
        lock.bucket().lock().waiting_for(lock).find(|it| it.id == waiter)?.waiter.owner.get()
    };
    core::iter::successors(awaited(&first), awaited).take(MAX_CHAIN).any(|owner| owner == first)
}

/// Wakes the most urgent waiter for a lock, or of several the first, and ends what the caller has
/// borrowed for that lock.
pub fn release_lock(lock: Key) {
    let mut bucket = lock.bucket().lock();
    let rank = |thread: &&Thread| match scheduler::urgency(thread) {
        Priority::Fixed(level) | Priority::Fifo(level) => !level,
        Priority::Fair(_) => u8::MAX,
    };
    if let Some(heir) = bucket.waiting_for(lock).min_by_key(rank) {
        bucket.remove(&heir.waiter);
        bucket.waiting_for(lock).for_each(|other| other.waiter.owner.set(Some(heir.id)));
        scheduler::wake(heir);
    }
    drop(bucket);
    scheduler::return_priority(super::current(), lock);
}

/// Has every waiter check its condition again, because a unit has died.
pub fn wake_everyone() {
    for bucket in &BUCKETS {
        bucket.lock().0.iter().filter_map(|waiter| waiter.thread.get()).for_each(scheduler::wake);
    }
}
