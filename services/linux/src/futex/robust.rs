//! What a thread leaves in its address space: the robust locks that it holds, and the word by
//! which it is joined. A program may have broken either, and then nothing more is done for it.

use super::{ANY, Word};
use crate::task::Task;
use crate::user::UserAddr;
use core::mem::take;
use linux_raw_sys::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS, ROBUST_LIST_LIMIT};
use mortise_service::system::Sharing;
use mortise_service::{Error, Result};

/// Set in a link of the list if its lock is one that lends priority.
const OWNED: u64 = 1;

impl Task {
    /// Tells those who share the address space that this thread is done with it.
    pub fn release_futexes(&mut self) {
        let head = self.with_thread(|thread| take(&mut thread.robust_list));
        if !head.is_null() {
            let _ = self.release_robust_list(head);
        }
        let is_waited_for = self.with_thread(|thread| {
            thread.may_own_futexes = false;
            take(&mut thread.is_waited_for)
        });
        if is_waited_for {
            self.shim.futexes.abandon(self);
        }
        let joined = take(&mut self.clear_tid);
        if !joined.is_null() && self.write(joined, &0u32).is_ok() {
            let _ = self.wake_one(joined);
        }
    }

    /// Only this asks what the word's memory is shared with, which takes a call.
    fn wake_one(&self, word: UserAddr) -> Result<()> {
        self.shim.futexes.wake(self, Word::new(self, word, Sharing::Shared)?, ANY, 1).map(drop)
    }

    fn release_robust_list(&self, head: UserAddr) -> Result<()> {
        let [mut link, offset, pending]: [u64; 3] = self.read(head)?;
        let word = |link: u64| UserAddr((link & !OWNED).wrapping_add(offset));
        // A list may run in a circle that misses its head. Brent's method finds that early.
        let mut landmark = head.0;
        for step in 1..=ROBUST_LIST_LIMIT {
            if link & !OWNED == head.0 || link == landmark {
                break;
            }
            if step.is_power_of_two() {
                landmark = link;
            }
            // Read first, since the lock's next owner may reuse the link at once.
            let next = self.read(UserAddr(link & !OWNED));
            if link != pending {
                self.bereave(word(link), link)?;
            }
            link = next?;
        }
        if pending != 0 {
            self.bereave(word(pending), pending)?;
            // The thread may have died between unlocking and waking.
            if pending & OWNED == 0 && self.read(word(pending)) == Ok(0u32) {
                self.wake_one(word(pending))?;
            }
        }
        Ok(())
    }

    /// Marks `word`, if this thread owns it, as having lost its owner.
    fn bereave(&self, word: UserAddr, link: u64) -> Result<()> {
        let marked = Word::new(self, word, Sharing::Private)?.update(self, |value| {
            let is_own = value & FUTEX_TID_MASK == self.tid.0;
            is_own.then_some(value & FUTEX_WAITERS | FUTEX_OWNER_DIED).ok_or(Error::PERM)
        });
        match marked {
            Ok(old) if old & FUTEX_WAITERS != 0 && link & OWNED == 0 => self.wake_one(word),
            Ok(_) | Err(Error::PERM) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
