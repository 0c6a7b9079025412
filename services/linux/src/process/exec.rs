//! Replacing a process's program. Everything that can fail with an errno comes before the first
//! change; a failure after that kills the process, as on Linux.

use super::{Resources, release_files};
use crate::arch;
use crate::descriptor::{Fd, FileRef};
use crate::loader::{self, Arguments, Prepared};
use crate::paths::open_executable;
use crate::signal::{AlternateStack, Signal};
use crate::task::Task;
use core::mem::replace;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general::{S_ISGID, S_ISUID, S_IXGRP};
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{Metadata, MountFlags};
use mortise_interfaces::processes::Change;
use mortise_service::programs::FpState;
use mortise_service::{Error, Result};

/// How much of its command line a process keeps for `/proc`.
const COMMAND_LINE_BYTES: usize = 32 << 10;

impl Task {
    /// Runs the program at `path`. `arguments` is asked for once the file has been found.
    pub fn exec(
        &mut self,
        path: &[u8],
        arguments: impl FnOnce(&Self) -> Result<Arguments>,
    ) -> Result<()> {
        let file = open_executable(self, Fd::CWD, path)?;
        let prepared = loader::prepare(self, file, path, arguments(self)?)?;
        let words = prepared.arguments.command_line();
        let command_line =
            Arc::new(Vec::from_slice(&words[..words.len().min(COMMAND_LINE_BYTES)])?)?;
        self.unshare_files()?;

        self.process.set_name(&self.cx, path.rsplit(|&byte| byte == b'/').next().unwrap_or(path));
        if self.become_program(&prepared, command_line).is_err() {
            self.end_process(Change::Killed(Signal::SEGV.number()));
        }
        Ok(())
    }

    fn with_resources<T>(&self, change: impl FnOnce(&mut Resources) -> T) -> Result<T> {
        self.process.resources.lock(&self.cx).as_mut().map(change).ok_or(Error::SRCH)
    }

    /// Takes a table of descriptors for this process alone, so that closing some affects no other.
    fn unshare_files(&mut self) -> Result<()> {
        if self.process.shares_files.load(Relaxed) {
            self.files = self.files.fork(&self.cx)?;
            let shared = self.with_resources(|own| replace(&mut own.files, self.files.clone()))?;
            release_files(shared, &self.cx);
            self.process.shares_files.store(false, Relaxed);
        }
        Ok(())
    }

    fn become_program(&mut self, prepared: &Prepared, command_line: Arc<Vec<u8>>) -> Result<()> {
        let Metadata { mode, mount, user, group, .. } = prepared.metadata;
        let has = |bits| u32::from(mode) & bits == bits && !mount.contains(MountFlags::NO_SET_ID);
        let (user, group) = (has(S_ISUID).then_some(user), has(S_ISGID | S_IXGRP).then_some(group));
        let credentials = self.shim.peers.proc.exec(&self.cx, user, group)?;
        self.set_credentials(credentials);

        self.leave_memory();
        let start = loader::commit(self, prepared)?;
        let old = self.with_resources(|own| {
            own.command_line = command_line;
            own.executable.replace(prepared.executable.share())
        })?;
        drop(old.map(|file| FileRef::adopt(self.shim, &self.cx, file)));
        self.files.close_on_exec(&self.cx);

        self.process.signals.lock(&self.cx).exec();
        self.alternate_stack = AlternateStack::default();
        self.registers = arch::initial_registers(start.entry, start.stack_pointer);
        self.shim.peers.programs.set_fp_state(&FpState::default());
        self.shim.peers.programs.set_thread_pointer(0)
    }
}
