//! Poll lists: of many readiness tokens, which have changed. Waiting on a list costs the same
//! however many tokens rest on it.

use super::readiness::{self, Listener, Watcher};
use crate::sync::SpinLock;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};
use mortise_fallible::{Arc, Box, Vec, try_box};
use mortise_service::programs::PollList;
use mortise_service::{Result, Sequence, Token};

pub struct Entry {
    key: u32,
    watcher: Watcher,
    /// In the queue of `fired`, under its lock.
    link: LinkedListLink,
    fired: Arc<Fired>,
}

intrusive_adapter!(InFired = UnsafeRef<Entry>: Entry { link => LinkedListLink });

struct Fired {
    queue: SpinLock<LinkedList<InFired>>,
    /// Whether the queue may have an entry. It changes under the lock, and before the token does.
    is_stirred: AtomicBool,
    token: Token,
}

impl Entry {
    /// Queues it, and changes the list's own token.
    pub(super) fn fire(&self) {
        let mut queue = self.fired.queue.lock();
        if !self.link.is_linked() {
            // SAFETY: `withdraw` runs before an entry goes.
            queue.push_back(unsafe { UnsafeRef::from_raw(self) });
        }
        self.fired.is_stirred.store(true, SeqCst);
        drop(queue);
        readiness::advance(self.fired.token);
    }

    fn withdraw(&self) {
        self.watcher.disarm();
        let mut queue = self.fired.queue.lock();
        if self.link.is_linked() {
            // SAFETY: it can be linked only in this queue.
            unsafe { queue.cursor_mut_from_ptr(self) }.remove();
        }
    }
}

pub struct List {
    /// By key.
    entries: Vec<Box<Entry>>,
    fired: Arc<Fired>,
}

// SAFETY: what other threads reach of an entry is under a token's lock or the queue's, and the
// rest is used only through an exclusive reference to the list.
unsafe impl Send for List {}

impl List {
    pub fn new(token: Token) -> Result<Self> {
        let queue = SpinLock::new(LinkedList::new(InFired::NEW));
        Ok(Self {
            entries: Vec::new(),
            fired: Arc::new(Fired { queue, is_stirred: AtomicBool::new(false), token })?,
        })
    }
}

impl PollList for List {
    fn add_key(&mut self) -> Result<u32> {
        let (key, fired) = (self.entries.len() as u32, self.fired.clone());
        let (watcher, link) = Default::default();
        self.entries.push(try_box(Entry { key, watcher, link, fired })?)?;
        Ok(key)
    }

    fn arm(&mut self, key: u32, token: Token, seen: Sequence) {
        let entry = &*self.entries[key as usize];
        entry.watcher.disarm();
        entry.watcher.arm(token, Listener::Entry(entry));
        if readiness::sequence(token) != Some(seen) {
            entry.fire();
        }
    }

    fn fire(&mut self, key: u32) {
        self.entries[key as usize].fire();
    }

    fn disarm(&mut self, key: u32) {
        self.entries[key as usize].withdraw();
    }

    fn take_fired(&mut self) -> Option<u32> {
        if !self.fired.is_stirred.load(SeqCst) {
            return None;
        }
        let mut queue = self.fired.queue.lock();
        let first = queue.pop_front();
        self.fired.is_stirred.store(!queue.is_empty(), SeqCst);
        first.map(|entry| entry.key)
    }
}

impl Drop for List {
    fn drop(&mut self) {
        self.entries.iter().for_each(|entry| entry.withdraw());
    }
}
