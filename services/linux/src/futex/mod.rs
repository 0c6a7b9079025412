//! Threads that sleep on a word of a program's memory.
//!
//! Sleepers queue in buckets, chosen by a hash of the word. A word is read under its bucket's lock,
//! so no wake-up that follows a change of it is lost. Two buckets are locked in order, and before
//! any other lock of the shim.

mod owned;
mod robust;
mod word;

pub use owned::Patience;
pub use word::Word;

use crate::task::Task;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use mortise_fallible::{Arc, Vec, VecDeque};
use mortise_interfaces::processes::Pid;
use mortise_service::programs::ThreadId;
use mortise_service::{Context, Error, Instant, Mutex, MutexGuard, Result};
use word::Key;

/// The bit set that matches every other.
pub const ANY: u32 = !0;

const BUCKETS: usize = 512;
/// The place of a sleeper that has been woken, or given the lock that it wanted. If instead the
/// owner of that lock has died, its id is added.
const SERVED: usize = BUCKETS;

/// What a sleeper waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wish {
    /// A wake-up with one of these bits.
    Wake(u32),
    /// To own the word, which this thread does now.
    Lock(Pid),
    /// To be moved to this word, and to own it.
    Transfer(Key),
}

struct Sleeper {
    tid: Pid,
    thread: ThreadId,
    /// Its fixed priority, or zero. Only a lock goes by it.
    urgency: u8,
    /// Its bucket, or why it has left. It changes under the lock of that bucket.
    place: AtomicUsize,
}

struct Entry {
    key: Key,
    wish: Wish,
    sleeper: Arc<Sleeper>,
}

/// Sleepers, longest first.
#[derive(Default)]
struct Bucket(VecDeque<Entry>);

impl Bucket {
    fn join(&mut self, task: &Task, key: Key, wish: Wish, urgency: u8) -> Result<Arc<Sleeper>> {
        let (tid, thread, place) = (task.tid, task.thread_id(), key.bucket().into());
        let sleeper = Arc::new(Sleeper { tid, thread, urgency, place })?;
        self.0.push_back(Entry { key, wish, sleeper: sleeper.clone() })?;
        Ok(sleeper)
    }

    fn first(&self, key: Key) -> Option<usize> {
        self.0.iter().position(|entry| entry.key == key)
    }

    fn dismiss(&mut self, task: &Task, index: usize, reason: usize) {
        if let Some(Entry { sleeper, .. }) = self.0.remove(index) {
            sleeper.place.store(reason, Release);
            task.shim.peers.programs.wake(sleeper.thread);
        }
    }

    fn wake(&mut self, task: &Task, key: Key, bits: u32, count: usize) -> Result<usize> {
        let (mut woken, mut index) = (0, 0);
        while let Some(entry) = self.0.get(index).filter(|_| woken < count) {
            match entry.wish {
                _ if entry.key != key => index += 1,
                Wish::Wake(wanted) if wanted & bits == 0 => index += 1,
                Wish::Wake(_) => {
                    self.dismiss(task, index, SERVED);
                    woken += 1;
                }
                Wish::Lock(_) | Wish::Transfer(_) => return Err(Error::INVAL),
            }
        }
        Ok(woken)
    }
}

/// The locked buckets of two words, which may be the same.
struct Pair<'a> {
    from: MutexGuard<'a, Bucket>,
    other: Option<MutexGuard<'a, Bucket>>,
}

impl Pair<'_> {
    fn to(&mut self) -> &mut Bucket {
        self.other.as_mut().unwrap_or(&mut self.from)
    }

    /// Moves a sleeper of the first word to the end of the queue of the second, `key`.
    fn shift(&mut self, index: usize, key: Key, wish: Wish) -> Result<()> {
        self.to().0.reserve(1)?;
        let Entry { sleeper, .. } = self.from.0.remove(index).ok_or(Error::INVAL)?;
        sleeper.place.store(key.bucket(), Relaxed);
        Ok(self.to().0.push_back(Entry { key, wish, sleeper })?)
    }
}

/// Every sleeper.
pub struct Futexes(Vec<Mutex<Bucket>>);

impl Futexes {
    pub fn new() -> Result<Self> {
        Ok(Self(Vec::collect((0..BUCKETS).map(|_| Mutex::default()))?))
    }

    fn bucket<'a>(&'a self, cx: &'a Context, key: Key) -> MutexGuard<'a, Bucket> {
        self.0[key.bucket()].lock(cx)
    }

    fn pair<'a>(&'a self, cx: &'a Context, from: Key, to: Key) -> Pair<'a> {
        let earlier = (to.bucket() < from.bucket()).then(|| self.bucket(cx, to));
        let first = self.bucket(cx, from);
        let later = (to.bucket() > from.bucket()).then(|| self.bucket(cx, to));
        Pair { from: first, other: earlier.or(later) }
    }

    /// Sleeps until `sleeper` is dismissed, and returns its place. It is in no queue afterwards.
    fn sleep(&self, task: &Task, sleeper: &Arc<Sleeper>, deadline: Instant) -> Result<usize> {
        let mut slept = Ok(());
        loop {
            let place = sleeper.place.load(Acquire);
            let Some(bucket) = self.0.get(place) else { return Ok(place) };
            let Err(error) = slept else {
                slept = task.wait(&[], deadline);
                continue;
            };
            // It may be moved or dismissed before the lock is had.
            let queue = &mut bucket.lock(&task.cx).0;
            let own = queue.iter().position(|entry| Arc::ptr_eq(&entry.sleeper, sleeper));
            if own.and_then(|index| queue.remove(index)).is_some() {
                return Err(error);
            }
        }
    }

    fn queue(&self, task: &Task, word: Word, value: u32, wish: Wish) -> Result<Arc<Sleeper>> {
        let urgency = if let Wish::Transfer(_) = wish { task.scheduling().priority } else { 0 };
        let mut bucket = self.bucket(&task.cx, word.key);
        word.expect(task, value)?;
        bucket.join(task, word.key, wish, urgency)
    }

    /// Sleeps until a wake-up that has one of `bits`, or fails with `AGAIN` unless `word` is `value`.
    pub fn wait(
        &self,
        task: &Task,
        word: Word,
        value: u32,
        bits: u32,
        deadline: Instant,
    ) -> Result<()> {
        self.sleep(task, &self.queue(task, word, value, Wish::Wake(bits))?, deadline).map(drop)
    }

    /// Wakes up to `count` of the sleepers on `word` that have one of `bits`, and returns how many.
    pub fn wake(&self, task: &Task, word: Word, bits: u32, count: usize) -> Result<usize> {
        self.bucket(&task.cx, word.key).wake(task, word.key, bits, count)
    }

    /// Wakes some sleepers on the first word and moves some more to the second, provided that the
    /// first is as `expected`. It returns how many there were together.
    pub fn requeue(
        &self,
        task: &Task,
        [from, to]: [Word; 2],
        [to_wake, to_move]: [usize; 2],
        expected: Option<u32>,
    ) -> Result<usize> {
        let mut pair = self.pair(&task.cx, from.key, to.key);
        expected.map(|value| from.expect(task, value)).transpose()?;
        let woken = pair.from.wake(task, from.key, ANY, to_wake)?;
        let moved = pair.from.0.iter().filter(|entry| entry.key == from.key).take(to_move).count();
        for _ in 0..moved {
            let index = pair.from.first(from.key).ok_or(Error::INVAL)?;
            let wish @ Wish::Wake(_) = pair.from.0[index].wish else { return Err(Error::INVAL) };
            pair.shift(index, to.key, wish)?;
        }
        Ok(woken + moved)
    }

    /// Applies `change` to the second word, wakes sleepers on the first, and also on the second if
    /// its old value passes `test`. It returns how many were woken.
    pub fn change_and_wake(
        &self,
        task: &Task,
        [first, second]: [Word; 2],
        counts: [usize; 2],
        change: impl Fn(u32) -> u32,
        test: impl FnOnce(u32) -> bool,
    ) -> Result<usize> {
        let mut pair = self.pair(&task.cx, first.key, second.key);
        let old = second.update(task, |value| Ok(change(value)))?;
        let woken = pair.from.wake(task, first.key, ANY, counts[0])?;
        let more = if test(old) { pair.to().wake(task, second.key, ANY, counts[1])? } else { 0 };
        Ok(woken + more)
    }
}
