//! The end of a process. All that it held is released before its parent can tell.

use super::{Process, Resources, release_files};
use crate::descriptor::FileRef;
use crate::memory::AddressSpace;
use crate::signal::Signal;
use crate::task::Task;
use crate::{Server, futex};
use core::sync::atomic::Ordering::{Relaxed, Release};
use mortise_fallible::Arc;
use mortise_interfaces::processes::{Change, Pid};
use mortise_service::{Context, Result};

impl Task {
    /// Has the process end with `end` before it runs again, unless it is ending already.
    pub fn end_process(&self, end: Change) {
        self.process.signals.lock(&self.cx).end.get_or_insert(end);
        self.interrupt();
    }

    /// Tells those who share the address space that this thread is done with it.
    pub(super) fn leave_memory(&mut self) {
        let word = core::mem::take(&mut self.clear_tid);
        if !word.is_null() && self.write(word, &0u32).is_ok() {
            self.shim.futexes.wake(self, futex::Key::shared(word), futex::ANY, 1);
        }
        if self.process.holds_parent.swap(false, Release)
            && let Ok(parent) = self.shim.process(&self.cx, self.process.parent())
        {
            parent.wake(self.shim, &self.cx);
        }
    }

    pub(super) fn exit(mut self, end: Change) {
        if self.process.pid == Pid::INIT {
            self.init_ended(end);
        }
        self.leave_memory();
        self.shim.alarms.cancel(&self.cx, self.process.pid);
        crate::terminal::leader_exited(self.shim, &self.cx, &self.process);
        let Task { cx, shim, process, files, paths, memory, .. } = self;
        drop((files, paths, memory));
        // Detaching cannot fail.
        let _ = shim.peers.programs.attach(None);
        process.release(shim, &cx);
        // It fails only with `proc`, and then so does the system.
        let _ = process.become_zombie(shim, &cx, end);
    }
}

impl Process {
    /// Gives up the process's resources, to which its threads have no references left.
    pub(super) fn release(&self, shim: &'static Server, cx: &Context) {
        let resources = self.resources.lock(cx).take();
        let Some(Resources { files, paths, memory, executable, .. }) = resources else { return };
        AddressSpace::release(memory, shim, cx);
        drop(executable.map(|file| FileRef::adopt(shim, cx, file)));
        release_files(files, cx);
        if let Some(paths) = Arc::into_inner(paths) {
            paths.release(cx);
        }
    }

    fn become_zombie(&self, shim: &Server, cx: &Context, end: Change) -> Result<()> {
        let usage = self.status(shim, cx).usage;
        let mut family = shim.family(cx);
        self.signals.lock(cx).become_zombie(usage);
        loop {
            let step = shim.peers.proc.exit(cx, end, usage)?;
            if step.subject != self.pid {
                family.get(step.subject)?.parent.store(Pid::INIT.0, Relaxed);
            }
            if let Some(group) = step.orphaned {
                family.signal_group(group, Signal::HUP);
                family.signal_group(group, Signal::CONT);
            }
            if let Some(event) = step.ended {
                family.report_end(&event)?;
            }
            if step.subject == self.pid {
                return Ok(());
            }
        }
    }
}
