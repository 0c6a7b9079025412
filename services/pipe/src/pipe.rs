//! One pipe: its contents, its ends, and what each end is ready for. All of it is under one lock.

mod splice;

use crate::ring::Ring;
use mortise_fallible::Vec;
use mortise_interfaces::pipes::{ATOMIC_WRITE_BYTES, Direction, Unread};
use mortise_service::{Context, Error, Readiness, Result, Sink, Source, Token};

const DEFAULT_CAPACITY_BYTES: usize = 64 * 1024;
const MAX_CAPACITY_BYTES: usize = 1024 * 1024;

/// An open end, known by its token.
struct Member {
    token: Token,
    direction: Direction,
    /// Whether an opposite end has been open while this one was.
    met: bool,
    /// The bits of the pipe's state that concern it.
    concerns: Readiness,
    published: Readiness,
}

pub struct Pipe {
    contents: Ring,
    /// Whether a `splice` is offering the contents to another file.
    is_lent: bool,
    capacity: usize,
    members: Vec<Member>,
    readers: usize,
    writers: usize,
}

pub fn reads(direction: Direction) -> bool {
    direction != Direction::Write
}

pub fn writes(direction: Direction) -> bool {
    direction != Direction::Read
}

fn bits_if(condition: bool, bits: Readiness) -> Readiness {
    if condition { bits } else { Readiness::empty() }
}

impl Pipe {
    pub fn new() -> Self {
        Self {
            contents: Ring::default(),
            is_lent: false,
            capacity: DEFAULT_CAPACITY_BYTES,
            members: Vec::new(),
            readers: 0,
            writers: 0,
        }
    }

    /// Opens an end, and returns its token.
    pub fn join(&mut self, cx: &Context, direction: Direction, unread: Unread) -> Result<Token> {
        if direction == Direction::Write && unread == Unread::Refuse && self.readers == 0 {
            return Err(Error::NXIO);
        }
        self.members.reserve(1)?;
        let token = cx.token_new()?;
        self.members.push(Member {
            token,
            direction,
            met: false,
            concerns: bits_if(reads(direction), Readiness::READABLE)
                | bits_if(writes(direction), Readiness::WRITABLE | Readiness::ERROR),
            published: Readiness::empty(),
        })?;
        self.readers += usize::from(reads(direction));
        self.writers += usize::from(writes(direction));
        if self.readers > 0 && self.writers > 0 {
            self.introduce_all(cx);
        } else {
            self.publish(cx);
        }
        Ok(token)
    }

    /// Lets no end wait any longer for an opposite one.
    pub fn introduce_all(&mut self, cx: &Context) {
        for member in self.members.iter_mut().filter(|member| !member.met) {
            member.met = true;
            // A FIFO whose first writer was still to come had not been hung up.
            member.concerns |= bits_if(reads(member.direction), Readiness::HANG_UP);
            // A meeting need not change the readiness, but somebody may be waiting for it.
            cx.publish(member.token, member.published);
        }
        self.publish(cx);
    }

    /// Closes the end with `token`.
    pub fn leave(&mut self, cx: &Context, token: Token) {
        if let Some(index) = self.members.iter().position(|member| member.token == token) {
            let Member { direction, .. } = self.members.swap_remove(index);
            self.readers -= usize::from(reads(direction));
            self.writers -= usize::from(writes(direction));
            cx.token_free(token);
            self.publish(cx);
        }
    }

    pub fn is_abandoned(&self) -> bool {
        self.members.is_empty()
    }

    pub fn has_met(&self, token: Token) -> bool {
        self.members.iter().any(|member| member.token == token && member.met)
    }

    pub fn unread_bytes(&self) -> usize {
        self.contents.len()
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn set_capacity(&mut self, cx: &Context, bytes: usize) -> Result<usize> {
        if bytes > MAX_CAPACITY_BYTES {
            return Err(Error::PERM);
        }
        let capacity = bytes.max(ATOMIC_WRITE_BYTES).next_power_of_two();
        if capacity < self.contents.len() {
            return Err(Error::BUSY);
        }
        self.capacity = capacity;
        self.publish(cx);
        Ok(capacity)
    }

    pub fn read(&mut self, cx: &Context, into: Sink<'_>) -> Result<usize> {
        if into.is_empty() || (self.contents.len() == 0 && self.writers == 0) {
            return Ok(0);
        }
        if !self.is_readable() {
            return Err(Error::AGAIN);
        }
        let count = self.contents.pop(cx, into);
        self.publish(cx);
        if count == 0 { Err(Error::FAULT) } else { Ok(count) }
    }

    pub fn write(&mut self, cx: &Context, from: Source<'_>) -> Result<usize> {
        if from.is_empty() {
            return Ok(0);
        }
        if self.readers == 0 {
            return Err(Error::PIPE);
        }
        let least = if from.len() <= ATOMIC_WRITE_BYTES { from.len() } else { 1 };
        if self.free_bytes() < least {
            return Err(Error::AGAIN);
        }
        let wanted = from.len().min(self.free_bytes());
        // Short of memory, a long write goes through a small ring.
        self.contents.reserve(wanted).or_else(|_| self.contents.reserve(least))?;
        let count = self.contents.stage(cx, from.take(wanted.min(self.contents.room())));
        if count < least {
            return Err(Error::FAULT);
        }
        let was_readable = self.is_readable();
        self.contents.commit(count);
        if was_readable {
            self.announce_arrival(cx);
        }
        self.publish(cx);
        Ok(count)
    }

    fn is_readable(&self) -> bool {
        self.contents.len() > 0 && !self.is_lent
    }

    fn free_bytes(&self) -> usize {
        self.capacity - self.contents.len()
    }

    /// Tells each end whose readiness has changed. That wakes every caller that was refused: a
    /// refused read was not `READABLE`, and a refused write was not `WRITABLE`.
    #[inline(always)]
    fn publish(&mut self, cx: &Context) {
        let state = bits_if(self.is_readable(), Readiness::READABLE)
            | bits_if(self.free_bytes() >= ATOMIC_WRITE_BYTES, Readiness::WRITABLE)
            | bits_if(self.readers == 0, Readiness::ERROR)
            | bits_if(self.writers == 0 && !self.is_lent, Readiness::HANG_UP);
        for member in self.members.iter_mut() {
            let readiness = state & member.concerns;
            if readiness != member.published {
                member.published = readiness;
                cx.publish(member.token, readiness);
            }
        }
    }
}
