//! What parked requests wait for. One that is at rest costs nothing, however many there are.

use crate::request::Id;
use mortise_fallible::{Box, Vec};
use mortise_service::programs::PollList;
use mortise_service::{Instant, Result, Sequence, Token};

/// One request's share of [`Waits`].
pub struct Wait {
    first_key: Option<u32>,
    due: Instant,
}

impl Wait {
    pub const NONE: Self = Self { first_key: None, due: Instant::NEVER };

    /// Whether anything could end it.
    pub fn is_set(&self) -> bool {
        self.first_key.is_some() || self.due != Instant::NEVER
    }
}

struct Key {
    request: Id,
    /// The request's next key, or else the next that is vacant.
    next: Option<u32>,
}

pub struct Waits {
    list: Box<dyn PollList>,
    /// The list's first key, which stands for no request.
    bell: u32,
    /// The others.
    keys: Vec<Key>,
    vacant: Option<u32>,
    /// The soonest is last.
    timers: Vec<(Instant, Id)>,
}

impl Waits {
    pub fn new(mut list: Box<dyn PollList>) -> Result<Self> {
        let bell = list.add_key()?;
        Ok(Self { list, bell, keys: Vec::new(), vacant: None, timers: Vec::new() })
    }

    /// Changes the list's token, which is the lead's. Publishing could undo a change by the list.
    pub fn wake_lead(&mut self) {
        self.list.fire(self.bell);
    }

    /// Has `request` woken when `token` differs from `seen`.
    pub fn arm(
        &mut self,
        wait: &mut Wait,
        request: Id,
        token: Token,
        seen: Sequence,
    ) -> Result<()> {
        let key = match self.vacant {
            Some(key) => key,
            None => {
                self.keys.reserve(1)?;
                let key = self.list.add_key()?;
                self.keys.push(Key { request, next: None }).map(|()| key)?
            }
        };
        let taken = Key { request, next: wait.first_key.replace(key) };
        self.vacant = core::mem::replace(&mut self.keys[key as usize - 1], taken).next;
        self.list.arm(key, token, seen);
        Ok(())
    }

    /// Has `request`, which has no time yet, woken at `due`.
    pub fn book(&mut self, wait: &mut Wait, request: Id, due: Instant) -> Result<()> {
        if due != Instant::NEVER {
            self.timers.insert(self.place(due, request), (due, request))?;
            wait.due = due;
        }
        Ok(())
    }

    fn place(&self, due: Instant, request: Id) -> usize {
        self.timers.partition_point(|&timer| timer > (due, request))
    }

    pub fn clear(&mut self, wait: &mut Wait, request: Id) {
        while let Some(key) = wait.first_key {
            self.list.disarm(key);
            let vacant = self.vacant.replace(key);
            wait.first_key = core::mem::replace(&mut self.keys[key as usize - 1].next, vacant);
        }
        let due = core::mem::replace(&mut wait.due, Instant::NEVER);
        if due != Instant::NEVER {
            self.timers.remove(self.place(due, request));
        }
    }

    /// How many requests can have been woken at most.
    pub fn capacity(&self) -> usize {
        self.keys.len() + self.timers.len()
    }

    pub fn next_due(&self) -> Instant {
        self.timers.last().map_or(Instant::NEVER, |&(due, _)| due)
    }

    /// A request that has been woken. Its wait must be cleared before this is asked again.
    pub fn woken(&mut self, now: Instant) -> Option<Id> {
        let fired = core::iter::from_fn(|| self.list.take_fired()).find(|&key| key != self.bell);
        let fired = fired.map(|key| self.keys[key as usize - 1].request);
        fired.or_else(|| self.timers.last().filter(|(due, _)| *due <= now).map(|&(_, id)| id))
    }
}
