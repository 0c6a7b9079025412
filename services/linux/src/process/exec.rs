//! Replacing a process's program. Everything that can fail with an errno comes before the first
//! change; a failure after that kills the process, as on Linux.

use super::{Name, Resources, release_files, release_paths};
use crate::arch;
use crate::descriptor::{Fd, FileRef, OnExec};
use crate::loader::{self, ADDR_NO_RANDOMIZE, Arguments, Prepared};
use crate::signal::{self, AlternateStack, Signal};
use crate::task::Task;
use core::fmt::Write;
use core::mem::replace;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general::{S_ISGID, S_ISUID, S_IXGRP};
use mortise_fallible::Vec;
use mortise_interfaces::files::{self, Lookup, Metadata, MountFlags};
use mortise_interfaces::processes::Change;
use mortise_interfaces::stream::Position;
use mortise_service::programs::FpState;
use mortise_service::{Error, Result};

/// The effective user and group that running `program` sets.
fn set_ids(program: &Metadata) -> (Option<u32>, Option<u32>) {
    let Metadata { mode, mount, user, group, .. } = *program;
    let has = |bits| u32::from(mode) & bits == bits && !mount.contains(MountFlags::NO_SET_ID);
    (has(S_ISUID).then_some(user), has(S_ISGID | S_IXGRP).then_some(group))
}

impl Task {
    /// Runs the program at `path`. `arguments` is asked for once the file has been found.
    pub fn exec(
        &mut self,
        directory: Fd,
        path: &[u8],
        lookup: Lookup,
        arguments: impl FnOnce(&Self) -> Result<Arguments>,
    ) -> Result<()> {
        let file = self.open_in_fs(directory, path, lookup, files::OpenFlags::EXECUTE)?;
        let path = &self.path_for_program(directory, path, &file)?[..];
        let prepared = loader::prepare(self, file, path, arguments(self)?)?;
        if self.process.shares_files.load(Relaxed) {
            self.unshare_files()?;
        }
        self.outlive_other_threads()?;

        let name = Name::new(path.rsplit(|&byte| byte == b'/').next().unwrap_or(path));
        self.with_thread(|thread| thread.name = name);
        if self.become_program(&prepared).is_err() {
            self.end_process(Change::Killed(Signal::SEGV.number()));
        }
        Ok(())
    }

    /// The path by which the new program, and so the interpreter of a script, can find `file`.
    fn path_for_program(&self, directory: Fd, path: &[u8], file: &FileRef) -> Result<Vec<u8>> {
        let mut whole = Vec::new();
        if directory != Fd::CWD && !path.starts_with(b"/") {
            let (mut head, node) = ([0; 2], file.node().ok_or(Error::ACCES)?);
            self.shim.peers.fs.read(&self.cx, node, Position::At(0), (&mut head[..]).into())?;
            if &head == b"#!" && self.files.on_exec(&self.cx, directory)? == OnExec::Close {
                return Err(Error::NOENT);
            }
            write!(whole, "/dev/fd/{}{}", directory.0, if path.is_empty() { "" } else { "/" })?;
        }
        whole.extend_from_slice(path)?;
        Ok(whole)
    }

    pub(super) fn with_resources<T>(&self, change: impl FnOnce(&mut Resources) -> T) -> Result<T> {
        self.process.resources.lock(&self.cx).as_mut().map(change).ok_or(Error::SRCH)
    }

    /// Takes a table of descriptors for this thread alone.
    pub fn unshare_files(&mut self) -> Result<()> {
        let own = self.files.fork(&self.cx)?;
        release_files(replace(&mut self.files, own), &self.cx);
        self.publish_resources()
    }

    /// Takes a root, a working directory and a umask for this thread alone.
    pub fn unshare_paths(&mut self) -> Result<()> {
        let own = self.paths.fork(&self.cx)?;
        release_paths(replace(&mut self.paths, own), &self.cx);
        self.publish_resources()
    }

    /// Makes this thread's files and paths the process's, if it is the first.
    fn publish_resources(&self) -> Result<()> {
        if self.tid == self.process.pid {
            let (files, paths) = self.with_resources(|own| {
                (
                    replace(&mut own.files, self.files.clone()),
                    replace(&mut own.paths, self.paths.clone()),
                )
            })?;
            release_files(files, &self.cx);
            release_paths(paths, &self.cx);
        }
        Ok(())
    }

    /// Ends the other threads. It fails if this one is to end instead.
    fn outlive_other_threads(&self) -> Result<()> {
        let mut signals = self.process.signals.lock(&self.cx);
        if signals.dooms(self.tid) {
            return Err(signal::RESTART_ALWAYS);
        }
        if signals.threads.living() == 1 {
            return Ok(());
        }
        signals.survivor = Some(self.tid);
        signals.interrupt_all(self.shim);
        drop(signals);
        self.sleep_while(|signals| signals.threads.living() > 1);
        let mut signals = self.process.signals.lock(&self.cx);
        signals.survivor = None;
        if signals.end.is_some() { Err(signal::RESTART_ALWAYS) } else { Ok(()) }
    }

    /// Tells `proc` of the new program, and takes the place of the first thread.
    fn take_over(&mut self, user: Option<u32>, group: Option<u32>) -> Result<()> {
        let mut family = self.household();
        // A tracer would gain whatever the program did.
        let is_free = self.with_thread(|thread| thread.tracing.link.is_none());
        let [user, group] = [user, group].map(|id| id.filter(|_| is_free));
        let credentials = self.shim.peers.proc.exec(&self.as_thread(), user, group)?;
        let mut signals = self.process.signals.lock(&self.cx);
        if let Some(mut own) = signals.threads.remove(self.tid) {
            own.tid = self.process.pid;
            let first = replace(&mut signals.threads[0], own);
            signals.ended_threads = signals.ended_threads + first.ended.unwrap_or_default();
            family.forget_thread(self.tid);
            family.tracees().rename(self.tid, self.process.pid);
        }
        signals.threads[0].may_own_futexes = true;
        self.process.end_signal.set(Some(Signal::CHLD));
        drop((signals, family));
        self.tid = self.process.pid;
        self.set_credentials(credentials);
        let is_plain = credentials.owns(&credentials);
        self.process.is_dumpable.store(is_plain, Relaxed);
        self.process.shares_files.store(false, Relaxed);
        self.publish_resources()
    }

    fn become_program(&mut self, prepared: &Prepared) -> Result<()> {
        let (user, group) = set_ids(&prepared.metadata);
        if user.or(group).is_some() {
            self.personality &= !ADDR_NO_RANDOMIZE;
        }
        self.release_futexes();
        self.process.note_peak(self.shim, &self.cx);
        self.take_over(user, group)?;
        self.release_parent();

        let start = loader::commit(self, prepared)?;
        self.enter_group()?;
        let old = self.with_resources(|own| own.executable.replace(prepared.executable.share()))?;
        drop(old.map(|file| FileRef::adopt(self.shim, &self.cx, file)));
        self.files.close_on_exec(&self.cx);

        self.process.signals.lock(&self.cx).exec()?;
        self.alternate_stack = AlternateStack::default();
        self.registers = arch::initial_registers(start.entry, start.stack_pointer);
        self.shim.peers.programs.set_fp_state(&FpState::default());
        self.shim.peers.programs.set_thread_pointer(0)
    }
}
