//! Words that hold the id of their owner, who is lent the priority of those that wait for it.
//!
//! The word is the only record of who owns it. Unlocking hands it straight to the most urgent
//! sleeper. When an owner dies its sleepers are woken, and the first to come takes the word.

use super::{Bucket, Futexes, Key, SERVED, Wish, Word};
use crate::signal;
use crate::task::Task;
use core::cmp::Reverse;
use linux_raw_sys::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};
use mortise_interfaces::processes::Pid;
use mortise_service::{Error, Instant, Result};

/// How long a thread will wait for a lock.
#[derive(Clone, Copy)]
pub enum Patience {
    None,
    Until(Instant),
}

fn owner(value: u32) -> Pid {
    Pid(value & FUTEX_TID_MASK)
}

/// Notes that a thread of this `urgency` waits for `owner`. It fails with `SRCH` if that has died.
fn lend(task: &Task, owner: Pid, urgency: u8) -> Result<()> {
    let process = task.shim.process_of_thread(&task.cx, owner)?;
    let mut signals = process.signals.lock(&task.cx);
    let thread = signals.threads.get_mut(owner).filter(|thread| thread.may_own_futexes);
    let thread = thread.ok_or(Error::SRCH)?;
    thread.is_waited_for = true;
    if urgency > thread.lent_priority {
        thread.lent_priority = urgency;
        thread.apply_priority(task.shim);
    }
    Ok(())
}

impl Bucket {
    /// Makes `tid` the owner of `word` if it has none or the `dead` one, and marks it as wanted.
    /// It returns the other thread that owns it, if one does.
    fn claim(&mut self, task: &Task, word: Word, tid: Pid, dead: Pid) -> Result<Option<Pid>> {
        let is_free = |value| owner(value) == Pid::NONE || owner(value) == dead;
        let wanted = if self.first(word.key).is_some() { FUTEX_WAITERS } else { 0 };
        let old = word.update(task, |value| match owner(value) {
            Pid::NONE => Ok(tid.0 | wanted | value & FUTEX_OWNER_DIED),
            holder if holder == tid => Err(Error::DEADLK),
            _ if is_free(value) => Ok(tid.0 | wanted | FUTEX_OWNER_DIED),
            _ => Ok(value | FUTEX_WAITERS),
        })?;
        if is_free(old) {
            self.note_owner(task, word.key, tid);
        }
        Ok((!is_free(old)).then(|| owner(old)))
    }

    /// Has those who want the lock `key` wait for its new owner.
    fn note_owner(&mut self, task: &Task, key: Key, owner: Pid) {
        let mut urgency = None;
        for index in 0..self.0.len() {
            if let Some(entry) = self.0.get_mut(index)
                && entry.key == key
                && let Wish::Lock(awaited) = &mut entry.wish
            {
                *awaited = owner;
                urgency = urgency.max(Some(entry.sleeper.urgency));
            }
        }
        // The new owner is inside a futex operation, so it is alive.
        let _ = urgency.map(|urgency| lend(task, owner, urgency));
    }

    fn most_urgent(&self, key: Key) -> Option<usize> {
        let queued = self.0.iter().enumerate().filter(|(_, entry)| entry.key == key);
        queued.min_by_key(|(_, entry)| Reverse(entry.sleeper.urgency)).map(|(index, _)| index)
    }
}

impl Futexes {
    /// Makes the task the owner of `word`.
    pub fn lock(&self, task: &Task, word: Word, patience: Patience) -> Result<()> {
        let urgency = task.scheduling().priority;
        let mut dead = Pid::NONE;
        loop {
            let mut bucket = self.bucket(&task.cx, word.key);
            if bucket.first(word.key).is_some_and(|at| !matches!(bucket.0[at].wish, Wish::Lock(_)))
            {
                return Err(Error::INVAL);
            }
            let Some(holder) = bucket.claim(task, word, task.tid, dead)? else { return Ok(()) };
            let Patience::Until(deadline) = patience else { return Err(Error::AGAIN) };
            if let Err(error) = lend(task, holder, urgency) {
                // An owner that had the word on its robust list has cleared it by now.
                let now = word.update(task, Ok)?;
                if owner(now) == holder {
                    return Err(error);
                }
                continue;
            }
            let sleeper = bucket.join(task, word.key, Wish::Lock(holder), urgency)?;
            drop(bucket);
            match self.sleep(task, &sleeper, deadline) {
                Ok(SERVED) => return Ok(()),
                Ok(place) => dead = Pid((place - SERVED) as u32),
                Err(signal::RESTART_SYS) => return Err(signal::RESTART_ALWAYS),
                Err(error) => return Err(error),
            }
        }
    }

    /// Gives up `word`, which the task must own, and the priority that the task was lent.
    pub fn unlock(&self, task: &Task, word: Word) -> Result<()> {
        let mut bucket = self.bucket(&task.cx, word.key);
        let heir = bucket.most_urgent(word.key).map(|index| (index, &bucket.0[index]));
        word.update(task, |value| match heir {
            _ if owner(value) != task.tid => Err(Error::PERM),
            None => Ok(0),
            Some((_, entry)) if matches!(entry.wish, Wish::Lock(_)) => {
                Ok(entry.sleeper.tid.0 | FUTEX_WAITERS)
            }
            Some(_) => Err(Error::INVAL),
        })?;
        if let Some((index, tid)) = heir.map(|(index, entry)| (index, entry.sleeper.tid)) {
            bucket.note_owner(task, word.key, tid);
            bucket.dismiss(task, index, SERVED);
        }
        drop(bucket);
        task.with_thread(|thread| {
            if core::mem::take(&mut thread.lent_priority) != 0 {
                thread.apply_priority(task.shim);
            }
        });
        Ok(())
    }

    /// Sleeps on the first word, if it is `value`, until [`Futexes::transfer`] leads to the task's
    /// owning the second.
    pub fn wait_to_own(
        &self,
        task: &Task,
        [word, lock]: [Word; 2],
        value: u32,
        deadline: Instant,
    ) -> Result<()> {
        if word.key == lock.key {
            return Err(Error::INVAL);
        }
        let sleeper = self.queue(task, word, value, Wish::Transfer(lock.key))?;
        match self.sleep(task, &sleeper, deadline) {
            Ok(SERVED) => Ok(()),
            Ok(_) => self.lock(task, lock, Patience::Until(deadline)),
            Err(signal::RESTART_SYS) => Err(signal::RESTART_ALWAYS),
            Err(error) => Err(error),
        }
    }

    /// Has one sleeper on the first word, and up to `more` others, own the second or wait for it,
    /// provided that the first is `value`. It returns how many there were.
    pub fn transfer(
        &self,
        task: &Task,
        [from, lock]: [Word; 2],
        more: usize,
        value: u32,
    ) -> Result<usize> {
        if from.key == lock.key {
            return Err(Error::INVAL);
        }
        let mut pair = self.pair(&task.cx, from.key, lock.key);
        from.expect(task, value)?;
        let mut count = 0;
        while let Some(index) = pair.from.most_urgent(from.key).filter(|_| count <= more) {
            let entry = &pair.from.0[index];
            let (tid, urgency) = (entry.sleeper.tid, entry.sleeper.urgency);
            if entry.wish != Wish::Transfer(lock.key) {
                return Err(Error::INVAL);
            }
            match pair.to().claim(task, lock, tid, Pid::NONE)? {
                None => pair.from.dismiss(task, index, SERVED),
                Some(holder) => {
                    lend(task, holder, urgency)?;
                    pair.shift(index, lock.key, Wish::Lock(holder))?;
                }
            }
            count += 1;
        }
        Ok(count)
    }

    /// Wakes those who wait for a lock of the task, which is ending.
    pub(super) fn abandon(&self, task: &Task) {
        for bucket in &self.0 {
            let mut bucket = bucket.lock(&task.cx);
            while let Some(index) =
                bucket.0.iter().position(|entry| entry.wish == Wish::Lock(task.tid))
            {
                bucket.dismiss(task, index, SERVED + task.tid.0 as usize);
            }
        }
    }
}
