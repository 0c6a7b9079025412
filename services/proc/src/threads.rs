//! The threads of a process after its first. Each is an id with credentials of its own.

use crate::tree::Tree;
use mortise_interfaces::processes::{Credentials, Description, Pid, Privileges, Resource};
use mortise_service::{Error, Result};

pub struct Thread {
    process: Pid,
    credentials: Credentials,
}

impl Tree {
    /// The process of the thread `tid`. Any other id stands for itself.
    pub fn process_of(&self, tid: Pid) -> Pid {
        self.threads.get(&tid).map_or(tid, |thread| thread.process)
    }

    /// The process of the thread `tid`, with that thread's credentials.
    pub fn describe(&self, tid: Pid) -> Result<Description> {
        let (process, &credentials) = self.find_thread(tid)?;
        Ok(Description { credentials, ..*process })
    }

    /// The same, without a copy.
    #[inline]
    pub fn find_thread(&self, tid: Pid) -> Result<(&Description, &Credentials)> {
        let thread = self.threads.get(&tid);
        let process = &self.get(thread.map_or(tid, |thread| thread.process))?.description;
        Ok((process, thread.map_or(&process.credentials, |thread| &thread.credentials)))
    }

    pub fn credentials_mut(&mut self, tid: Pid) -> Result<&mut Credentials> {
        if self.threads.contains_key(&tid) {
            self.threads.get_mut(&tid).map(|thread| &mut thread.credentials).ok_or(Error::SRCH)
        } else {
            Ok(&mut self.get_mut(tid)?.description.credentials)
        }
    }

    /// An id for one more thread or process of `maker`, within its user's limit.
    pub fn admit(&self, maker: &Description) -> Result<Pid> {
        let (credentials, user) = (&maker.credentials, maker.credentials.user.real);
        let exempting = Privileges::SYS_RESOURCE | Privileges::SYS_ADMIN;
        if user != 0 && !credentials.privileges.effective.intersects(exempting) {
            let own = (self.after(Pid::NONE))
                .filter(|record| record.description.credentials.user.real == user)
                .map(|record| 1 + record.later_threads);
            if own.sum::<u64>() >= self.get(maker.pid)?.limits.get(Resource::PROCESSES)?.soft {
                return Err(Error::AGAIN);
            }
        }
        self.unused_pid().ok_or(Error::AGAIN)
    }

    pub fn add_thread(&mut self, maker: Pid) -> Result<Pid> {
        let maker = self.describe(maker)?;
        self.living(maker.pid)?;
        let tid = self.admit(&maker)?;
        self.threads.insert(tid, Thread { process: maker.pid, credentials: maker.credentials })?;
        self.get_mut(maker.pid)?.later_threads += 1;
        self.last_pid = tid;
        Ok(tid)
    }

    pub fn remove_thread(&mut self, tid: Pid) -> Result<()> {
        let thread = self.threads.remove(&tid).ok_or(Error::SRCH)?;
        self.get_mut(thread.process)?.later_threads -= 1;
        Ok(())
    }
}
