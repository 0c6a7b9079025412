//! Control messages. `SCM_RIGHTS` and `SCM_CREDENTIALS` are the shim's; others are the service's.

use super::Endpoint;
use super::flight::Claim;
use super::transfer::{Incoming, MessageFlags};
use crate::descriptor::{Fd, FileRef, OnExec};
use crate::io::Buffer;
use crate::syscalls::uring::RingFile;
use crate::task::Task;
use linux_raw_sys::net::{SCM_CREDENTIALS, SCM_RIGHTS, SOL_SOCKET};
use mortise_fallible::Vec;
use mortise_interfaces::control::{self, HEADER_BYTES, Header, Message};
use mortise_interfaces::processes::{Ids, Pid, Privileges};
use mortise_interfaces::sockets::Sender;
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, IntoBytes};

/// The most files in one message, as on Linux.
const MAX_FILES: usize = 253;
/// Linux's `net.core.optmem_max`.
const MAX_CONTROL_BYTES: usize = 128 * 1024;

/// What is sent beside the data.
pub struct Enclosures {
    pub(super) sender: Sender,
    pub(super) files: Option<Claim>,
    /// The messages for the service.
    pub(super) control: Vec<u8>,
}

impl Enclosures {
    /// Those of a message without control messages.
    pub fn plain(task: &Task) -> Self {
        let (user, group) = (task.credentials.user.real, task.credentials.group.real);
        let sender = Sender { process: task.process.pid.0, user, group };
        Self { sender, files: None, control: Vec::new() }
    }

    /// Reads a program's control messages. As on Linux, each family ignores the other's.
    pub fn read(task: &Task, socket: &Endpoint, buffer: Buffer) -> Result<Self> {
        let (mut enclosures, mut files, mut bytes) = (Self::plain(task), Vec::new(), Vec::new());
        match buffer.length {
            0 => return Ok(enclosures),
            length @ ..=MAX_CONTROL_BYTES => bytes.resize_with(length, || 0)?,
            _ => return Err(Error::NOBUFS),
        }
        task.read_bytes(buffer.address, &mut bytes)?;
        for message in control::messages(&bytes) {
            let message @ Message { level, kind, data } = message?;
            let (fds, _) = data.as_chunks();
            match (level, kind) {
                (SOL_SOCKET, SCM_RIGHTS | SCM_CREDENTIALS) if socket.is_internet() => {}
                (SOL_SOCKET, SCM_RIGHTS)
                    if socket.is_unix() && files.len() + fds.len() <= MAX_FILES =>
                {
                    for &fd in fds {
                        let file = task.files.get(&task.cx, Fd(i32::from_ne_bytes(fd)))?;
                        // A ring could hold the socket in which it waits, and neither would close.
                        if RingFile::of(&file).is_ok() {
                            return Err(Error::INVAL);
                        }
                        files.push(file)?;
                    }
                }
                (SOL_SOCKET, SCM_CREDENTIALS) if let Ok(ids) = FromBytes::read_from_bytes(data) => {
                    enclosures.sender = vouch(task, ids)?;
                }
                (SOL_SOCKET, _) => return Err(Error::INVAL),
                _ if socket.is_internet() => enclosures.pass_on(message)?,
                _ => {}
            }
        }
        if !files.is_empty() {
            enclosures.files = Some(Claim::pack(task, &files)?);
        }
        Ok(enclosures)
    }

    fn pass_on(&mut self, message: Message<'_>) -> Result<()> {
        let used = self.control.len();
        self.control.resize_with(control::MAX_CONTROL_BYTES, || 0)?;
        let length = message.encode(&mut self.control[used..]).ok_or(Error::NOBUFS)?;
        self.control.truncate(used + length);
        Ok(())
    }
}

/// Checks a `struct ucred` that a program wants to be taken for.
fn vouch(task: &Task, [process, user, group]: [u32; 3]) -> Result<Sender> {
    if user == u32::MAX || group == u32::MAX {
        return Err(Error::INVAL);
    }
    let has = |ids: Ids, id| [ids.real, ids.effective, ids.saved].contains(&id);
    let credentials = task.credentials;
    if !has(credentials.user, user) {
        task.require(Privileges::SETUID)?;
    }
    if !has(credentials.group, group) {
        task.require(Privileges::SETGID)?;
    }
    if process != task.process.pid.0 {
        task.require(Privileges::SYS_ADMIN)?;
        task.shim.process(&task.cx, Pid(process))?;
    }
    Ok(Sender { process, user, group })
}

/// A program's buffer for control messages, while it is filled.
pub struct Ancillary {
    buffer: Buffer,
    pub used_bytes: usize,
    /// Something did not fit.
    pub truncated: bool,
}

impl Ancillary {
    /// Writes what came with `incoming`, and the service's own `messages`. Files that get no descriptor are closed.
    pub fn write(
        task: &Task,
        buffer: Buffer,
        incoming: &Incoming,
        messages: &[u8],
        flags: MessageFlags,
    ) -> Result<Self> {
        let length = if buffer.address.is_null() { 0 } else { buffer.length };
        let mut this =
            Self { buffer: Buffer { length, ..buffer }, used_bytes: 0, truncated: false };
        if let Some(Sender { process, user, group }) = incoming.sender {
            let ids = [process, user, group];
            this.put(
                task,
                Message { level: SOL_SOCKET, kind: SCM_CREDENTIALS, data: ids.as_bytes() },
            )?;
        }
        control::messages(messages).try_for_each(|message| this.put(task, message?))?;
        if let Some(claim) = &incoming.files {
            let closing = flags.contains(MessageFlags::CLOSE_ON_EXEC);
            this.put_files(
                task,
                &claim.files()?,
                if closing { OnExec::Close } else { OnExec::Keep },
            )?;
        }
        Ok(this)
    }

    /// How much data another message can have, if its header fits.
    fn room(&self) -> Option<usize> {
        (self.buffer.length - self.used_bytes).checked_sub(HEADER_BYTES)
    }

    fn put(&mut self, task: &Task, Message { level, kind, data }: Message<'_>) -> Result<()> {
        self.truncated |= self.room() < Some(data.len());
        let Some(room) = self.room() else { return Ok(()) };
        let (start, data) =
            (self.buffer.address.offset(self.used_bytes), &data[..data.len().min(room)]);
        let length = HEADER_BYTES + data.len();
        task.write(start, &Header { length, level, kind })?;
        task.write_bytes(start.offset(HEADER_BYTES), data)?;
        let end = self.used_bytes + length.next_multiple_of(align_of::<Header>());
        self.used_bytes = end.min(self.buffer.length);
        Ok(())
    }

    fn put_files(&mut self, task: &Task, files: &[FileRef], on_exec: OnExec) -> Result<()> {
        let mut fds = Vec::new();
        fds.reserve(files.len())?;
        for file in files.iter().take(self.room().unwrap_or(0) / size_of::<i32>()) {
            let Ok(fd) = task.install(file, on_exec) else { break };
            fds.push(fd.0)?;
        }
        self.truncated |= fds.len() < files.len();
        if fds.is_empty() {
            return Ok(());
        }
        // The program cannot close descriptors that it was not told of.
        let message = Message { level: SOL_SOCKET, kind: SCM_RIGHTS, data: fds.as_bytes() };
        self.put(task, message).inspect_err(|_| {
            fds.iter().for_each(|&fd| _ = task.files.close(&task.cx, Fd(fd)));
        })
    }
}
