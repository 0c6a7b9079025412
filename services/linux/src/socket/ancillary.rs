//! Control messages: `SCM_RIGHTS` and `SCM_CREDENTIALS`, in Linux's layout.

use super::flight::Claim;
use super::transfer::{Incoming, MessageFlags};
use crate::descriptor::{Fd, FileRef, OnExec};
use crate::io::Buffer;
use crate::task::Task;
use linux_raw_sys::net::{SCM_CREDENTIALS, SCM_RIGHTS, SOL_SOCKET};
use mortise_fallible::Vec;
use mortise_interfaces::processes::{Ids, Pid, Privileges};
use mortise_interfaces::sockets::Sender;
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most files in one message, as on Linux.
const MAX_FILES: usize = 253;
/// Linux's `net.core.optmem_max`.
const MAX_CONTROL_BYTES: usize = 128 * 1024;

/// `struct cmsghdr`. The length includes it, but not the padding that follows the data.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    length: usize,
    level: u32,
    kind: u32,
}

const HEADER_BYTES: usize = size_of::<Header>();

/// What is sent beside the data.
pub struct Enclosures {
    pub(super) sender: Sender,
    pub(super) files: Option<Claim>,
}

impl Enclosures {
    /// Those of a message without control messages.
    pub fn plain(task: &Task) -> Self {
        let (user, group) = (task.credentials.user.real, task.credentials.group.real);
        Self { sender: Sender { process: task.process.pid.0, user, group }, files: None }
    }

    /// Reads a program's control messages. Those of other levels are not for Unix sockets.
    pub fn read(task: &Task, control: Buffer) -> Result<Self> {
        if control.length > MAX_CONTROL_BYTES {
            return Err(Error::NOBUFS);
        }
        let (mut enclosures, mut files, mut offset) = (Self::plain(task), Vec::new(), 0);
        while offset + HEADER_BYTES <= control.length {
            let Header { length, level, kind } = task.read(control.address.offset(offset))?;
            if !(HEADER_BYTES..=control.length - offset).contains(&length) {
                return Err(Error::INVAL);
            }
            let (data, bytes) =
                (control.address.offset(offset + HEADER_BYTES), length - HEADER_BYTES);
            let count = bytes / size_of::<i32>();
            match (level, kind) {
                (SOL_SOCKET, SCM_RIGHTS) if files.len() + count <= MAX_FILES => {
                    for index in 0..count {
                        let fd = Fd(task.read(data.offset(index * size_of::<i32>()))?);
                        files.push(task.files.get(&task.cx, fd)?)?;
                    }
                }
                (SOL_SOCKET, SCM_CREDENTIALS) if bytes == size_of::<[u32; 3]>() => {
                    enclosures.sender = vouch(task, task.read(data)?)?;
                }
                (SOL_SOCKET, _) => return Err(Error::INVAL),
                _ => {}
            }
            offset += length.next_multiple_of(align_of::<Header>());
        }
        if !files.is_empty() {
            enclosures.files = Some(Claim::pack(task, &files)?);
        }
        Ok(enclosures)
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
    /// Writes what came with `incoming`. Files that get no descriptor are closed.
    pub fn write(
        task: &Task,
        buffer: Buffer,
        incoming: &Incoming,
        flags: MessageFlags,
    ) -> Result<Self> {
        let length = if buffer.address.is_null() { 0 } else { buffer.length };
        let mut this =
            Self { buffer: Buffer { length, ..buffer }, used_bytes: 0, truncated: false };
        if let Some(Sender { process, user, group }) = incoming.sender {
            this.put(task, SCM_CREDENTIALS, [process, user, group].as_bytes())?;
        }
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

    fn put(&mut self, task: &Task, kind: u32, data: &[u8]) -> Result<()> {
        self.truncated |= self.room() < Some(data.len());
        let Some(room) = self.room() else { return Ok(()) };
        let (start, data) =
            (self.buffer.address.offset(self.used_bytes), &data[..data.len().min(room)]);
        let length = HEADER_BYTES + data.len();
        task.write(start, &Header { length, level: SOL_SOCKET, kind })?;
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
        self.put(task, SCM_RIGHTS, fds.as_bytes()).inspect_err(|_| {
            fds.iter().for_each(|&fd| _ = task.files.close(&task.cx, Fd(fd)));
        })
    }
}
