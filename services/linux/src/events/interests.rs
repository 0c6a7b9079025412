//! The files on one `epoll` list, and which of them are worth a look.
//!
//! A file at rest is on the kernel's poll list, and costs nothing until its token changes. The
//! others are *pending*: those that were ready when last seen, those that have changed since, and
//! the few whose readiness hangs on a time or on several tokens.

use super::epoll::Event;
use crate::descriptor::{Fd, OpenFile, Polling, WeakFile};
use crate::io::watch::Stamp;
use mortise_fallible::{Box, HashMap, Vec, VecDeque};
use mortise_service::programs::PollList;
use mortise_service::{Error, Result, Sequence, Token};

/// The most files on one list.
const MAX_INTERESTS: usize = 1 << 20;

/// Names an interest, here and in the kernel's list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key(u32);

/// A file on a list. It can be there once for each descriptor.
pub struct Interest {
    pub fd: Fd,
    pub file: WeakFile,
    pub polling: Polling,
    pub wanted: Event,
    /// The file's stamp when it was last reported.
    pub reported: Option<Stamp>,
}

#[derive(Default)]
struct Slot {
    interest: Option<Interest>,
    /// The next interest under the same descriptor, or else the next vacant slot.
    next: Option<Key>,
    is_pending: bool,
}

pub struct Interests {
    slots: Vec<Slot>,
    vacant: Option<Key>,
    by_fd: HashMap<i32, Key>,
    /// It has room for every slot.
    pending: VecDeque<Key>,
    resting: Box<dyn PollList>,
}

impl Interests {
    pub fn new(resting: Box<dyn PollList>) -> Self {
        let (slots, by_fd, pending) = Default::default();
        Self { slots, vacant: None, by_fd, pending, resting }
    }

    fn slot(&mut self, key: Key) -> &mut Slot {
        &mut self.slots[key.0 as usize]
    }

    pub fn get(&mut self, key: Key) -> Option<&mut Interest> {
        self.slot(key).interest.as_mut()
    }

    /// The interest in `file` under `fd`. Those in closed files that had this number are dropped.
    pub fn find(&mut self, fd: Fd, file: &OpenFile) -> Option<Key> {
        let mut next = self.by_fd.get(&fd.0).copied();
        while let Some(key) = next {
            next = self.slot(key).next;
            match &self.get(key)?.file {
                known if known.is(file) => return Some(key),
                known if known.is_closed() => self.remove(key),
                _ => {}
            }
        }
        None
    }

    /// Makes sure that the next [`Interests::add`] cannot fail.
    pub fn reserve(&mut self) -> Result<()> {
        self.by_fd.reserve(1)?;
        if self.vacant.is_none() {
            if self.slots.len() == MAX_INTERESTS {
                return Err(Error::NOSPC);
            }
            self.slots.reserve(1)?;
            self.pending.reserve(self.slots.len() + 1 - self.pending.len())?;
            self.vacant = Some(Key(self.resting.add_key()?));
            self.slots.push(Slot::default())?;
        }
        Ok(())
    }

    pub fn add(&mut self, interest: Interest) -> Result<()> {
        let key = self.vacant.ok_or(Error::NOMEM)?;
        let twin = self.by_fd.insert(interest.fd.0, key)?;
        self.vacant = core::mem::replace(&mut self.slot(key).next, twin);
        self.slot(key).interest = Some(interest);
        self.touch(key);
        Ok(())
    }

    pub fn remove(&mut self, key: Key) {
        let Some(Interest { fd, .. }) = self.slot(key).interest.take() else { return };
        self.resting.disarm(key.0);
        let vacant = self.vacant.replace(key);
        let after = core::mem::replace(&mut self.slot(key).next, vacant);
        let first = self.by_fd.get(&fd.0).copied().filter(|&first| first != key);
        let mut twins = core::iter::successors(first, |twin| self.slots[twin.0 as usize].next);
        match (twins.find(|twin| self.slots[twin.0 as usize].next == Some(key)), after) {
            (Some(before), _) => self.slot(before).next = after,
            (None, Some(after)) => self.by_fd.get_mut(&fd.0).into_iter().for_each(|it| *it = after),
            (None, None) => drop(self.by_fd.remove(&fd.0)),
        }
    }

    pub fn clear(&mut self) {
        (0..self.slots.len() as u32).for_each(|key| self.remove(Key(key)));
    }

    /// Has an interest looked at again, also by those who sleep on the list.
    pub fn touch(&mut self, key: Key) {
        self.resting.fire(key.0);
    }

    /// Makes those pending that have changed, and says how many are pending then.
    #[inline]
    pub fn gather(&mut self) -> usize {
        while let Some(key) = self.resting.take_fired() {
            self.keep_pending(Key(key));
        }
        self.pending.len()
    }

    /// Takes the first that is pending. Unless it is kept so or put to rest, it is never seen again.
    pub fn next_pending(&mut self) -> Option<Key> {
        self.pending.pop_front().inspect(|&key| self.slot(key).is_pending = false)
    }

    /// Puts an interest last among the pending ones, so that a small array starves no file.
    #[inline]
    pub fn keep_pending(&mut self, key: Key) {
        if !core::mem::replace(&mut self.slot(key).is_pending, true) {
            self.pending.push_back(key).expect("there is room for every slot");
        }
    }

    /// Leaves an interest alone until `token` differs from `seen`.
    pub fn rest(&mut self, key: Key, token: Token, seen: Sequence) {
        self.resting.arm(key.0, token, seen);
    }
}
