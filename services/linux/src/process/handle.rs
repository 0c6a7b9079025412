//! A pidfd: an open file that stands for one process, whoever has its pid later.

use super::Process;
use crate::descriptor::{Fd, Kind, Label, OpenFlags};
use crate::io::watch::Beacon;
use crate::task::Task;
use mortise_fallible::Arc;
use mortise_service::{Error, Readiness, Result, Token};

struct ProcessHandle {
    process: Arc<Process>,
    /// That of the process's `ending`, which lasts as long as the process is referred to.
    token: Token,
}

impl Kind for ProcessHandle {
    fn label(&self) -> Label {
        Label::Anonymous("[pidfd]")
    }

    fn token(&self, _: &Task) -> Option<Token> {
        Some(self.token)
    }
}

impl Task {
    /// Gives the task a pidfd, which becomes readable when `process` ends.
    pub fn open_process(&self, process: &Arc<Process>, flags: OpenFlags) -> Result<Fd> {
        let mut signals = process.signals.lock(&self.cx);
        let readiness = if signals.zombie { Readiness::READABLE } else { Readiness::empty() };
        let token = match &signals.ending {
            Some(beacon) => beacon.token(),
            None => signals.ending.insert(Beacon::new(&self.cx, readiness)?).token(),
        };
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
