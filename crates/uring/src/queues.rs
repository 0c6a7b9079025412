//! The two shared queues. The ring keeps its own ends of them here and only copies them out. Of
//! what the program writes, a position is clamped and an index checked, and a request is read once.

use crate::abi::{Completion, Notices, SetupFlags, Submission};
use crate::{Geometry, Header, Host};
use core::mem::offset_of;
use mortise_service::{Error, Result};
use zerocopy::IntoBytes;

/// The most submissions that are read at a time.
pub const BATCH: usize = 16;
/// How often a store is tried while the program keeps writing to a word that is not its own.
const STORE_TRIES: usize = 4;

pub struct Queues {
    geometry: Geometry,
    /// Where the memory is mapped.
    pub address: u64,
    submission_head: u32,
    /// What the program has been told of that.
    shown_head: u32,
    /// As last seen.
    submission_tail: u32,
    completion_head: u32,
    completion_tail: u32,
    dropped: u32,
    notices: Notices,
}

/// Tells, without the ring's lock, that a program has submitted more.
#[derive(Clone, Copy)]
pub struct Lookout {
    address: u64,
    tail: u32,
}

impl Lookout {
    /// A torn reading only causes a proper look.
    pub fn has_news(self, host: &impl Host) -> bool {
        host.fetch::<u32>(self.address).is_ok_and(|tail| tail != self.tail)
    }
}

impl Queues {
    pub fn new(geometry: Geometry, address: u64) -> Self {
        Self {
            geometry,
            address,
            submission_head: 0,
            shown_head: 0,
            submission_tail: 0,
            completion_head: 0,
            completion_tail: 0,
            dropped: 0,
            notices: Notices::empty(),
        }
    }

    fn at(&self, offset: usize) -> u64 {
        self.address + offset as u64
    }

    fn load(&self, host: &impl Host, offset: usize) -> Result<u32> {
        host.exchange(self.at(offset), 0, 0)
    }

    fn store(&self, host: &impl Host, offset: usize, mut old: u32, new: u32) -> Result<()> {
        for _ in 0..STORE_TRIES {
            match host.exchange(self.at(offset), old, new)? {
                found if found == old => return Ok(()),
                found => old = found,
            }
        }
        Err(Error::FAULT)
    }

    pub fn lookout(&self) -> Lookout {
        let address = self.at(offset_of!(Header, submission_tail));
        Lookout { address, tail: self.submission_tail }
    }

    /// How many submissions wait.
    pub fn submitted(&mut self, host: &impl Host) -> Result<u32> {
        self.submission_tail = self.load(host, offset_of!(Header, submission_tail))?;
        Ok(self.submission_tail.wrapping_sub(self.submission_head).min(self.geometry.submissions))
    }

    /// Reads the first submissions that wait, as many as lie in a row and fit `into`. If there are
    /// none, the first had an index out of range, and has been dropped.
    pub fn peek<'a>(
        &mut self,
        host: &impl Host,
        into: &'a mut [Submission],
    ) -> Result<&'a [Submission]> {
        let size = self.geometry.submissions as usize;
        let mut first = self.submission_head as usize & (size - 1);
        let mut count = into.len().min(size - first);
        if !self.geometry.flags.contains(SetupFlags::NO_SQARRAY) {
            let indices = &mut [0u32; BATCH][..count];
            let start = self.geometry.indices_at() + first * size_of::<u32>();
            host.read(self.at(start), indices.as_mut_bytes())?;
            first = indices[0] as usize;
            count = indices.iter().zip(first..size).take_while(|(a, b)| **a as usize == *b).count();
        }
        if count == 0 {
            self.consume(1);
            let old = self.dropped;
            self.dropped = old.wrapping_add(1);
            return self.store(host, offset_of!(Header, dropped), old, self.dropped).and(Ok(&[]));
        }
        let start = self.geometry.submissions_at() + first * size_of::<Submission>();
        host.read(self.at(start), into[..count].as_mut_bytes())?;
        Ok(&into[..count])
    }

    /// Passes over the first `count` submissions.
    pub fn consume(&mut self, count: u32) {
        self.submission_head = self.submission_head.wrapping_add(count);
    }

    /// Gives the program the room of the submissions that were consumed, and says if there was any.
    pub fn show_consumed(&mut self, host: &impl Host) -> Result<bool> {
        let old = core::mem::replace(&mut self.shown_head, self.submission_head);
        if old == self.shown_head {
            return Ok(false);
        }
        self.store(host, offset_of!(Header, submission_head), old, self.shown_head).and(Ok(true))
    }

    /// How many completions the program has yet to take.
    pub fn unread(&mut self, host: &impl Host) -> Result<u32> {
        self.completion_head = self.load(host, offset_of!(Header, completion_head))?;
        Ok(self.geometry.completions - self.room())
    }

    /// The room for completions, by the program's last known position.
    fn room(&self) -> u32 {
        let unread = self.completion_tail.wrapping_sub(self.completion_head);
        self.geometry.completions.saturating_sub(unread)
    }

    /// Posts as many of `completions` as there is room for, and returns how many.
    pub fn post(&mut self, host: &impl Host, completions: &[Completion]) -> Result<usize> {
        if (self.room() as usize) < completions.len() {
            self.unread(host)?;
        }
        let size = self.geometry.completions as usize;
        let count = completions.len().min(self.room() as usize);
        let first = self.completion_tail as usize & (size - 1);
        let (before_end, after) = completions[..count].split_at(count.min(size - first));
        for (index, part) in [(first, before_end), (0, after)] {
            if !part.is_empty() {
                let start = Geometry::COMPLETIONS_AT + index * size_of::<Completion>();
                host.write(self.at(start), part.as_bytes())?;
            }
        }
        if count != 0 {
            let tail = self.completion_tail.wrapping_add(count as u32);
            self.store(host, offset_of!(Header, completion_tail), self.completion_tail, tail)?;
            self.completion_tail = tail;
        }
        Ok(count)
    }

    /// Raises or lowers a notice.
    #[inline]
    pub fn notify(&mut self, host: &impl Host, notice: Notices, is_raised: bool) -> Result<()> {
        let old = self.notices;
        self.notices.set(notice, is_raised);
        if old == self.notices {
            return Ok(());
        }
        self.store(host, offset_of!(Header, notices), old.bits(), self.notices.bits())
    }

    /// Whether the program wants its `eventfd` to count.
    pub fn wants_counting(&self, host: &impl Host) -> Result<bool> {
        Ok(self.load(host, offset_of!(Header, wishes))? & 1 == 0)
    }
}
