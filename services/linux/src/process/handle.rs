//! A pidfd: an open file that stands for one process, whoever has its pid later.

use super::Process;
use crate::Server;
use crate::descriptor::{Fd, Kind, Label, OpenFlags};
use crate::task::Task;
use mortise_fallible::Arc;
use mortise_service::{Beacon, Context, Error, Readiness, Result, Token};

struct ProcessHandle {
    process: Arc<Process>,
    /// That of the process's `ending`.
    token: Token,
}

impl Kind for ProcessHandle {
    fn label(&self) -> Label {
        Label::Anonymous("[pidfd]")
    }

    fn token(&self, _: &Task) -> Option<Token> {
        Some(self.token)
    }

    fn close(&self, _: &'static Server, cx: &Context) {
        self.process.signals.lock(cx).ending.take_if(|(_, handles)| {
            *handles -= 1;
            *handles == 0
        });
    }
}

impl Task {
    /// Gives the task a pidfd, which becomes readable when `process` ends.
    pub fn open_process(&self, process: &Arc<Process>, flags: OpenFlags) -> Result<Fd> {
        let mut signals = process.signals.lock(&self.cx);
        let readiness = if signals.zombie { Readiness::READABLE } else { Readiness::empty() };
        let (beacon, handles) = match &mut signals.ending {
            Some(ending) => ending,
            none => none.insert((Beacon::new(&self.cx, readiness)?, 0)),
        };
        *handles += 1;
        let token = beacon.token();
        drop(signals);
        let flags = flags | OpenFlags::READ_WRITE | OpenFlags::CLOSE_ON_EXEC;
        self.install_new(ProcessHandle { process: process.clone(), token }, flags)
    }

    /// The process behind a pidfd. It fails with `SRCH` if that has been waited for.
    pub fn process_behind(&self, fd: Fd) -> Result<Arc<Process>> {
        let file = self.file(fd)?;
        let ProcessHandle { process, .. } = file.object().downcast().ok_or(Error::BADF)?;
        let present = self.shim.process(&self.cx, process.pid)?;
        if Arc::ptr_eq(&present, process) { Ok(present) } else { Err(Error::SRCH) }
    }
}
