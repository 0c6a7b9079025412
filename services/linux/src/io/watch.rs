//! Readiness as the shim waits for it: collecting what to sleep on.

use crate::task::Task;
use linux_raw_sys::general::{POLLRDHUP, POLLRDNORM, POLLWRNORM};
use mortise_fallible::Vec;
use mortise_service::{Error, Instant, Readiness, Result, Sequence, Token};

/// Sums up the states of some tokens. It changes whenever one of them does.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp(u64);

const FEW: usize = 4;

/// How much a [`Watch`] held at one moment.
#[derive(Clone, Copy)]
pub struct Mark {
    count: usize,
    timers: usize,
}

/// Everything that may change what some files were found ready for.
pub struct Watch {
    /// Most waits are for a few tokens, which need no heap. Once there are more, all are in `many`.
    few: [(Token, Sequence); FEW],
    many: Vec<(Token, Sequence)>,
    count: usize,
    /// How often [`Watch::until`] has been given a time.
    timers: usize,
    /// When the first of them becomes ready by itself.
    due: Instant,
    stamp: Stamp,
}

impl Watch {
    /// The readiness of a file whose service has died.
    pub const DEAD: Readiness = Readiness::ERROR.union(Readiness::HANG_UP);

    pub fn new() -> Self {
        let (few, many) = ([(Token::new(0, 0, 0), Sequence(0)); FEW], Vec::new());
        Self { few, many, count: 0, timers: 0, due: Instant::NEVER, stamp: Stamp::default() }
    }

    #[inline]
    pub fn tokens(&self) -> &[(Token, Sequence)] {
        self.few.get(..self.count).unwrap_or_else(|| &self.many[..self.count])
    }

    #[inline(always)]
    fn push(&mut self, entry: (Token, Sequence)) -> Result<()> {
        match self.few.get_mut(self.count) {
            Some(place) => *place = entry,
            None => self.push_beyond_few(entry)?,
        }
        self.count += 1;
        Ok(())
    }

    #[inline(never)]
    fn push_beyond_few(&mut self, entry: (Token, Sequence)) -> Result<()> {
        if self.count == FEW {
            self.many.clear();
            self.many.extend_from_slice(&self.few)?;
        }
        self.many.truncate(self.count);
        Ok(self.many.push(entry)?)
    }

    pub fn mark(&self) -> Mark {
        Mark { count: self.count, timers: self.timers }
    }

    /// Takes back what has been added since `mark`, if that is one token and no time.
    pub fn take_sole(&mut self, mark: Mark) -> Option<(Token, Sequence)> {
        let is_sole = self.count == mark.count + 1 && self.timers == mark.timers;
        self.tokens().last().copied().filter(|_| is_sole).inspect(|_| self.count -= 1)
    }

    /// Adds `token`, and returns what it says now.
    #[inline]
    pub fn token(&mut self, task: &Task, token: Token) -> Result<Readiness> {
        self.live_token(task, token).map(|readiness| readiness.unwrap_or(Self::DEAD))
    }

    /// The same, with `None` if its service has died.
    pub fn live_token(&mut self, task: &Task, token: Token) -> Result<Option<Readiness>> {
        let readiness = self.token_if_alive(task, token)?;
        if readiness.is_none() {
            self.note_edge(token);
        }
        Ok(readiness)
    }

    /// The same, but a token whose service has died leaves no trace.
    #[inline(always)]
    pub fn token_if_alive(&mut self, task: &Task, token: Token) -> Result<Option<Readiness>> {
        let Some(seen) = task.shim.peers.programs.sequence(token) else { return Ok(None) };
        self.push((token, seen))?;
        self.mix(token, seen.0);
        Ok(Some(seen.readiness()))
    }

    /// Ends the sleep at `due`, if nothing does so sooner.
    pub fn until(&mut self, due: Instant) {
        self.timers += usize::from(due != Instant::NEVER);
        self.due = self.due.min(due);
    }

    /// When the sleep would end by itself.
    pub fn due(&self) -> Instant {
        self.due
    }

    /// Changes the stamp, for the file behind `token` that has become ready without publishing.
    pub fn note_edge(&mut self, token: Token) {
        self.mix(token, u32::MAX);
    }

    /// Runs `look`, and returns with its result the stamp of what it added.
    #[inline(always)]
    pub fn stamped<T>(&mut self, look: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Stamp)> {
        let Stamp(before) = self.stamp;
        look(self).map(|found| (found, Stamp(self.stamp.0.wrapping_sub(before))))
    }

    /// Adds to the stamp, in such a way that changes in two tokens do not cancel.
    fn mix(&mut self, token: Token, state: u32) {
        let word = u64::from(token.unit()) << 56 | (token.index() as u64) << 32 | u64::from(state);
        let word = word.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.stamp.0 = self.stamp.0.wrapping_add(word ^ word >> 32);
    }

    /// Forgets what has been added.
    pub fn clear(&mut self) {
        self.count = 0;
        self.due = Instant::NEVER;
    }

    /// Sleeps until something may have changed, and starts afresh. It fails as [`Task::wait`] does.
    pub fn sleep(&mut self, task: &Task, deadline: Instant) -> Result<()> {
        // Tokens that never rest must not keep a caller past its deadline.
        let outcome = if deadline != Instant::NEVER && deadline <= task.cx.now() {
            task.wait(&[], deadline)
        } else {
            match task.wait(self.tokens(), deadline.min(self.due)) {
                Err(Error::TIMEDOUT) if self.due <= deadline => Ok(()),
                outcome => outcome,
            }
        };
        self.clear();
        outcome
    }
}

/// `readiness` in the bits of `poll`, which are also those of `epoll`.
#[inline]
pub fn poll_events(readiness: Readiness) -> u32 {
    let also = |condition, event| if readiness.contains(condition) { event } else { 0 };
    u32::from(readiness.difference(Readiness::READ_HANG_UP).bits())
        | also(Readiness::READ_HANG_UP, POLLRDHUP)
        | also(Readiness::READABLE, POLLRDNORM)
        | also(Readiness::WRITABLE, POLLWRNORM)
}
