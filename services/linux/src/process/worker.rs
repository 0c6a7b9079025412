//! Threads of a process that work in the shim and never run its program. They block every signal,
//! and are counted, limited, stopped and ended like any other. A process ends when only they are left.

use super::{CloneFlags, Holdings, Name, Start};
use crate::signal::{Signal, SignalSet};
use crate::task::Task;
use core::ops::ControlFlow;
use mortise_fallible::try_box;
use mortise_interfaces::processes::Change;
use mortise_service::Result;

impl Task {
    /// Starts a worker that shares all with this thread, and may use `cores` or else this thread's.
    /// `work` must call [`Task::heed`] before anything else, and after each interrupted sleep.
    pub fn spawn_worker(
        &self,
        name: Name,
        cores: Option<u8>,
        work: impl FnOnce(&mut Task) + Send + 'static,
    ) -> Result<()> {
        let shared = CloneFlags::SHARE_MEMORY | CloneFlags::SHARE_FILES | CloneFlags::SHARE_PATHS;
        let holdings = Holdings::inherit(self, shared)?;
        let start = try_box(Start { credentials: self.credentials, ..Start::default() })?;
        let family = self.household();
        family.admit_thread(&self.process)?;
        let tid = self.enrol_thread(family, |thread| {
            (thread.name, thread.is_worker) = (name, true);
            thread.blocked = SignalSet::ALL - SignalSet::UNSTOPPABLE;
            thread.scheduling.cores = cores.unwrap_or(thread.scheduling.cores);
        })?;
        let process = self.process.clone();
        let body = try_box(move |cx| {
            let mut task = Task::new(cx, process, tid, holdings, &start);
            if task.begin(&start).is_err() {
                task.end_process(Change::Killed(Signal::KILL.number()));
            }
            drop(start);
            work(&mut task);
            task.exit();
        });
        match body.map_err(Into::into).and_then(|body| self.shim.peers.programs.spawn(body)) {
            Ok(_) => Ok(()),
            Err(error) => self.process.retire(self.shim, &self.cx, tid, 0).and(Err(error)),
        }
    }

    /// Has a worker sit out a stop of its process. From when it is to end, this breaks.
    #[inline]
    pub fn heed(&mut self) -> ControlFlow<()> {
        if self.shim.peers.programs.take_interrupt() && self.deliver_due(None).is_break() {
            self.interrupt();
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }
}
