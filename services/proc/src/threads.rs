//! The threads of a process after its first. Each is an id with credentials of its own.

use crate::table::{Reached, Tree};
use mortise_interfaces::processes::{Credentials, Description, Pid, Privileges, Resource};
use mortise_service::{Error, Result, Stripes};

pub struct Thread {
    process: Pid,
    credentials: Credentials,
}

impl Tree<'_> {
    /// Reaches the thread `tid` and its process, which it returns. Any other id stands for itself.
    #[inline]
    pub fn reach_thread(&mut self, tid: Pid) -> Reached<Pid> {
        self.reach(tid)?;
        let Some(&Thread { process, .. }) = self.thread(tid) else { return Ok(tid) };
        self.reach(process).map(|()| process)
    }

    /// The process of the thread `tid`, with that thread's credentials.
    pub fn describe(&self, tid: Pid) -> Result<Description> {
        let (process, &credentials) = self.find_thread(tid)?;
        Ok(Description { credentials, ..*process })
    }

    /// The same, without a copy.
    #[inline]
    pub fn find_thread(&self, tid: Pid) -> Result<(&Description, &Credentials)> {
        let thread = self.thread(tid);
        let process = &self.get(thread.map_or(tid, |thread| thread.process))?.description;
        Ok((process, thread.map_or(&process.credentials, |thread| &thread.credentials)))
    }

    pub fn credentials_mut(&mut self, tid: Pid) -> Result<&mut Credentials> {
        if self.thread(tid).is_some() {
            self.thread_mut(tid).map(|thread| &mut thread.credentials).ok_or(Error::SRCH)
        } else {
            Ok(&mut self.get_mut(tid)?.description.credentials)
        }
    }

    /// The real user of the thread `maker` and how many threads it may have, unless it is exempt.
    fn allowance(&self, maker: Pid) -> Option<(u32, u64)> {
        let (process, credentials) = self.find_thread(maker).ok()?;
        let exempting = Privileges::SYS_RESOURCE | Privileges::SYS_ADMIN;
        if credentials.user.real == 0 || credentials.privileges.effective.intersects(exempting) {
            return None;
        }
        let limit = self.get(process.pid).ok()?.limits.get(Resource::PROCESSES).ok()?;
        Some((credentials.user.real, limit.soft))
    }

    /// Reaches all that a birth needs. That is the whole tree if the `proposed` id may be in use,
    /// or if the user's threads have to be counted.
    pub fn reach_birth(&mut self, maker: Pid, proposed: Pid) -> Reached {
        self.reach_thread(maker)?;
        self.reach(proposed)?;
        // Each of the births that are not counted yet holds a stripe.
        let most = self.population() + Stripes::COUNT as u64;
        let is_crowded = self.allowance(maker).is_some_and(|(_, limit)| most >= limit);
        if is_crowded || !self.is_plainly_unused(proposed) { self.reach_all() } else { Ok(()) }
    }

    /// An id for one more thread or process of the thread `maker`, within its user's limit.
    pub fn admit(&mut self, maker: Pid, proposed: Pid) -> Result<Pid> {
        if self.is_whole()
            && let Some((user, limit)) = self.allowance(maker)
        {
            let own = (self.records(Stripes::ALL))
                .filter(|record| record.description.credentials.user.real == user)
                .map(|record| 1 + record.later_threads);
            if own.sum::<u64>() >= limit {
                return Err(Error::AGAIN);
            }
        }
        self.unused_pid(proposed).ok_or(Error::AGAIN)
    }

    pub fn add_thread(&mut self, maker: Pid, proposed: Pid) -> Result<Pid> {
        let (&Description { pid: process, .. }, &credentials) = self.find_thread(maker)?;
        self.living(process)?;
        let tid = self.admit(maker, proposed)?;
        self.insert_thread(tid, Thread { process, credentials })?;
        self.get_mut(process)?.later_threads += 1;
        Ok(tid)
    }

    pub fn remove_thread(&mut self, tid: Pid) -> Result<()> {
        let thread = self.take_thread(tid)?;
        self.get_mut(thread.process)?.later_threads -= 1;
        Ok(())
    }
}
