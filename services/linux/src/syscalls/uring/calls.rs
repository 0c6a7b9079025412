//! The requests that have a syscall's effect. Each ends in the function that serves that syscall.

use super::RingFile;
use crate::descriptor::{self, Fd, FileRef, Object, OpenFile, OpenFlags};
use crate::io::wait::AT_ONCE;
use crate::io::{Buffer, MAX_TRANSFER_BYTES, Transfer, total_bytes};
use crate::paths::PathBuffer;
use crate::socket::{Address, Enclosures, Endpoint, Extras, MessageFlags};
use crate::syscalls::messages::{Message, reported_bytes};
use crate::syscalls::{io, sockets, stat, storage};
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general::{POLLIN, POLLOUT, RWF_DSYNC, RWF_NOWAIT, RWF_SYNC};
use mortise_fallible::{Arc, Box, Vec, try_box};
use mortise_interfaces::processes::Credentials;
use mortise_interfaces::sockets::Kind;
use mortise_interfaces::stream::Position;
use mortise_service::{Error, Result};
use mortise_uring::abi::{Submission, op};
use mortise_uring::{Manner, Outcome, Prepared};

/// `IORING_FSYNC_DATASYNC`.
const DATA_ONLY: u32 = 1;
/// `IORING_RECVSEND_POLL_FIRST`, a hint that the first attempt is not worth making.
const POLL_FIRST: u16 = 1;
/// `IORING_ACCEPT_*`.
const ACCEPT_REPEATS: u16 = 1;
const ACCEPT_AT_ONCE: u16 = 2;
const ACCEPT_POLL_FIRST: u16 = 4;

/// No transfer from below this offset can pass the largest.
const MAX_PLAIN_OFFSET: i64 = i64::MAX - MAX_TRANSFER_BYTES as i64;

type Attempt = Result<Outcome<Arc<OpenFile>>>;

pub enum Call {
    Read(Bytes),
    Write(Bytes),
    /// It is made with the credentials of whoever submitted it.
    Other(Box<(Credentials, Other)>),
}

pub struct Bytes {
    buffers: Buffers,
    offset: i64,
    flags: u32,
}

enum Buffers {
    One([Buffer; 1]),
    Many(Vec<Buffer>),
}

pub enum Other {
    Flush,
    WriteBack { offset: i64, bytes: i64, flags: u32 },
    Allocate { mode: u32, offset: i64, bytes: i64 },
    Advise { offset: i64, bytes: i64, advice: u32 },
    Open { directory: Fd, path: Vec<u8>, flags: OpenFlags, mode: u16 },
    Describe { directory: Fd, path: Vec<u8>, flags: u32, wanted: u32, into: UserAddr },
    Close(Fd),
    Socket { family: u32, kind: u32, protocol: u32 },
    Connect(Address),
    Accept { address: UserAddr, length: UserAddr, flags: OpenFlags },
    ShutDown(u32),
    Send(Parcel, Address),
    Receive(Parcel),
}

/// What goes through a socket. With `MSG_WAITALL` that can take several attempts.
pub struct Parcel {
    contents: Contents,
    flags: MessageFlags,
    done: usize,
}

enum Contents {
    Plain([Buffer; 1]),
    Message(Message),
}

fn require(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::INVAL) }
}

fn patient_unless(is_impatient: bool, events: u32) -> Manner {
    if is_impatient { Manner::Once } else { Manner::Patient(events) }
}

impl Call {
    #[inline(always)]
    pub fn prepare(task: &Task, submission: &Submission) -> Result<Prepared<Self>> {
        let &Submission { opcode, offset, address, length, options: flags, .. } = submission;
        let buffers = match opcode {
            op::READ | op::WRITE | op::READ_FIXED | op::WRITE_FIXED => {
                Buffers::One([io::buffer(UserAddr(address), length as usize)?])
            }
            op::READV | op::WRITEV => Buffers::Many(io::buffers(task, UserAddr(address), length)?),
            _ => return Other::prepare(task, submission),
        };
        let bytes = Bytes { buffers, offset: offset.cast_signed(), flags };
        let is_impatient = flags & RWF_NOWAIT != 0;
        let (call, manner) = match opcode {
            op::READ | op::READV | op::READ_FIXED => {
                (Self::Read(bytes), patient_unless(is_impatient, POLLIN))
            }
            _ if flags & (RWF_DSYNC | RWF_SYNC) != 0 => (Self::Write(bytes), Manner::Slow),
            _ => (Self::Write(bytes), patient_unless(is_impatient, POLLOUT)),
        };
        Ok(Prepared { call, manner, has_file: true })
    }

    #[inline(always)]
    pub fn attempt(&mut self, task: &mut Task, file: Option<&OpenFile>) -> Attempt {
        let file = file.ok_or(Error::BADF);
        match self {
            Self::Read(bytes) if let Some(count) = bytes.read_whole(task, file?) => {
                Ok(Outcome::Whole(count))
            }
            Self::Read(bytes) => bytes.pass(file?, OpenFlags::reads, |file, transfer, buffers| {
                file.kind().read(task, transfer, buffers)
            }),
            Self::Write(bytes) => {
                bytes.pass(file?, OpenFlags::writes, |file, transfer, buffers| {
                    io::write_as(task, file, transfer, buffers, bytes.flags)
                })
            }
            Self::Other(other) => {
                let (credentials, call) = &mut **other;
                let own = (core::mem::replace(&mut task.credentials, *credentials), task.cx);
                task.cx.caller.identity.user = credentials.file_user;
                task.cx.caller.identity.group = credentials.file_group;
                let outcome = call.attempt(task, file);
                (task.credentials, task.cx) = own;
                outcome
            }
        }
    }
}

impl Bytes {
    /// The fast path, for a plain read at an offset that one call to `fs` serves in full. Any other
    /// outcome changes nothing that the general path does not do again.
    #[inline(always)]
    fn read_whole(&self, task: &Task, file: &OpenFile) -> Option<i32> {
        let (
            Buffers::One([Buffer { address, length }]),
            Object::File(opened),
            0..MAX_PLAIN_OFFSET,
            0,
        ) = (&self.buffers, file.object(), self.offset, self.flags)
        else {
            return None;
        };
        let position = Position::At(self.offset.cast_unsigned());
        let read = || descriptor::Kind::try_read(opened, task, position, address.sink(*length));
        (opened.token.is_none() && file.flags().reads() && read() == Ok(*length))
            .then_some(*length as i32)
    }

    /// Has `transfer` move them, if the access mode of `file` `allows` that.
    #[inline(always)]
    fn pass(
        &self,
        file: &OpenFile,
        allows: fn(OpenFlags) -> bool,
        transfer: impl FnOnce(&OpenFile, Transfer, &[Buffer]) -> Result<usize>,
    ) -> Attempt {
        if !allows(file.flags()) {
            return Err(Error::BADF);
        }
        let buffers = match &self.buffers {
            Buffers::One(buffer) => &buffer[..],
            Buffers::Many(buffers) if buffers.is_empty() => return Ok(Outcome::Whole(0)),
            Buffers::Many(buffers) => buffers,
        };
        let position = match self.offset {
            _ if self.offset == -1 || file.kind().is_stream() => Position::Current,
            offset => Position::At(io::offset(offset)?),
        };
        let how =
            Transfer { deadline: AT_ONCE, ..io::transfer(file, position, buffers, self.flags)? };
        let count = transfer(file, how, buffers)?;
        let is_whole = count == total_bytes(buffers);
        Ok(if is_whole { Outcome::Whole(count as i32) } else { Outcome::Short(count as i32) })
    }
}

impl Other {
    #[inline(never)]
    fn prepare(task: &Task, submission: &Submission) -> Result<Prepared<Call>> {
        let &Submission { opcode, priority, fd, length, options, file_slot, .. } = submission;
        let (offset, address) = (submission.offset.cast_signed(), UserAddr(submission.address));
        let second_address = UserAddr(submission.offset);
        let path = || Ok::<_, Error>(Vec::from_slice(PathBuffer::new().read(task, address)?)?);
        let (call, manner) = match opcode {
            op::FSYNC => (require(options & !DATA_ONLY == 0).and(Ok(Self::Flush))?, Manner::Slow),
            op::SYNC_FILE_RANGE => {
                (Self::WriteBack { offset, bytes: length.into(), flags: options }, Manner::Slow)
            }
            op::FALLOCATE => (
                Self::Allocate { mode: length, offset, bytes: address.0.cast_signed() },
                Manner::Slow,
            ),
            op::FADVISE => {
                let bytes = if address.is_null() { length.into() } else { address.0.cast_signed() };
                (Self::Advise { offset, bytes, advice: options }, Manner::Slow)
            }
            op::OPENAT => {
                let (flags, mode) = (OpenFlags::from_bits_retain(options), length as u16);
                (Self::Open { directory: Fd(fd), path: path()?, flags, mode }, Manner::Slow)
            }
            op::STATX => {
                let (flags, wanted, into) = (options, length, second_address);
                (
                    Self::Describe { directory: Fd(fd), path: path()?, flags, wanted, into },
                    Manner::Slow,
                )
            }
            op::CLOSE => {
                require(offset == 0 && address.is_null() && length == 0 && options == 0)?;
                (Self::Close(Fd(fd)), Manner::Once)
            }
            op::SOCKET => {
                require(address.is_null() && options == 0)?;
                let (family, kind) = (fd.cast_unsigned(), offset as u32);
                (Self::Socket { family, kind, protocol: length }, Manner::Once)
            }
            op::CONNECT => {
                require(length == 0 && options == 0)?;
                (
                    Self::Connect(Address::read(task, address, offset as u32)?),
                    Manner::Patient(POLLOUT),
                )
            }
            op::ACCEPT => {
                let flags = sockets::file_flags(options)?;
                let manner = match priority & ACCEPT_REPEATS {
                    0 => patient_unless(priority & ACCEPT_AT_ONCE != 0, POLLIN),
                    _ => Manner::Repeated(POLLIN),
                };
                (Self::Accept { address, length: second_address, flags }, manner)
            }
            op::SHUTDOWN => (Self::ShutDown(length), Manner::Once),
            op::SEND | op::SENDMSG | op::RECV | op::RECVMSG => Parcel::prepare(task, submission)?,
            _ => return Err(Error::INVAL),
        };
        let (modifiers, uses_slot) = match call {
            Self::Accept { .. } => (ACCEPT_REPEATS | ACCEPT_AT_ONCE | ACCEPT_POLL_FIRST, true),
            Self::Send(..) | Self::Receive(_) => (POLL_FIRST, opcode == op::SEND),
            Self::Open { .. } | Self::Socket { .. } => (0, true),
            _ => (0, false),
        };
        require(priority & !modifiers == 0 && (uses_slot || file_slot == 0))?;
        let has_file = !matches!(opcode, op::OPENAT | op::STATX | op::CLOSE | op::SOCKET);
        Ok(Prepared { call: Call::Other(try_box((task.credentials, call))?), manner, has_file })
    }

    #[inline(never)]
    fn attempt(&mut self, task: &Task, file: Result<&OpenFile>) -> Attempt {
        let opened = |file: FileRef, flags: OpenFlags| {
            Outcome::Opened(file.share(), flags.contains(OpenFlags::CLOSE_ON_EXEC))
        };
        let socket = file.and_then(Endpoint::of);
        match *self {
            Self::Flush => storage::flush(task, file?),
            Self::WriteBack { offset, bytes, flags } => {
                storage::write_back(task, file?, offset, bytes, flags)
            }
            Self::Allocate { mode, offset, bytes } => {
                storage::allocate(task, file?, mode, offset, bytes)
            }
            Self::Advise { offset, bytes, advice } => {
                storage::take_advice(task, file?, offset, bytes, advice)
            }
            Self::Open { directory, ref path, flags, mode } => {
                return Ok(opened(task.open(directory, path, flags, mode)?, flags));
            }
            Self::Describe { directory, ref path, flags, wanted, into } => {
                stat::statx_of(task, directory, path, flags, wanted, into)
            }
            Self::Close(fd) if RingFile::of(&*task.files.get(&task.cx, fd)?).is_ok() => {
                Err(Error::BADF)
            }
            Self::Close(fd) => task.files.close(&task.cx, fd),
            Self::Socket { family, kind, protocol } => {
                let (file, flags) = sockets::open(task, family, kind, protocol)?;
                return Ok(opened(file, flags));
            }
            Self::Connect(ref address) => match socket?.connect(task, address, AT_ONCE) {
                Err(Error::INPROGRESS | Error::ALREADY) => Err(Error::AGAIN),
                outcome => outcome,
            },
            Self::Accept { address, length, flags } => {
                let taken = sockets::take_connection(task, file?, address, length, flags, AT_ONCE);
                return Ok(opened(taken?, flags));
            }
            Self::ShutDown(how) => sockets::shut_down(task, socket?, how),
            Self::Send(ref mut parcel, ref to) => return parcel.pass(task, socket?, Some(to)),
            Self::Receive(ref mut parcel) => return parcel.pass(task, socket?, None),
        }
        .map(|()| Outcome::Whole(0))
    }
}

impl Parcel {
    fn prepare(task: &Task, submission: &Submission) -> Result<(Other, Manner)> {
        let &Submission { opcode, offset, address, length, options, file_slot, .. } = submission;
        let flags = MessageFlags::from_bits_truncate(options) | MessageFlags::NO_SIGNAL;
        let contents = match opcode {
            op::SEND | op::RECV => {
                Contents::Plain([io::buffer(UserAddr(address), length as usize)?])
            }
            _ => Contents::Message(Message::read(task, UserAddr(address))?),
        };
        let to = match (opcode, &contents) {
            (op::SENDMSG, Contents::Message(message)) => Some(message.destination(task)?),
            (op::SEND, _) if offset == 0 => Some(Address::NONE),
            (op::SEND, _) => Some(Address::read(task, UserAddr(offset), file_slot & 0xffff)?),
            _ => None,
        };
        let (parcel, is_impatient) =
            (Self { contents, flags, done: 0 }, flags.contains(MessageFlags::DONT_WAIT));
        Ok(match to {
            Some(to) => (Other::Send(parcel, to), patient_unless(is_impatient, POLLOUT)),
            None => (Other::Receive(parcel), patient_unless(is_impatient, POLLIN)),
        })
    }

    /// Sends it if there is an address `to`, which may be empty, and otherwise receives it.
    fn pass(&mut self, task: &Task, socket: &Endpoint, to: Option<&Address>) -> Attempt {
        let wants_all = self.flags.contains(MessageFlags::WAIT_ALL);
        let is_persistent = wants_all
            && socket.kind == Kind::Stream
            && !self.flags.intersects(MessageFlags::DONT_WAIT | MessageFlags::PEEK);
        loop {
            let count = match self.pass_once(task, socket, to) {
                Ok(count) => count,
                Err(error) if error == Error::AGAIN || self.done == 0 => return Err(error),
                Err(_) => 0,
            };
            self.done += count;
            if let (Contents::Message(message), Some(_)) = (&mut self.contents, to) {
                message.drop_control();
            }
            match self.skip(count) {
                1.. if is_persistent && count != 0 => {}
                1.. if wants_all => return Ok(Outcome::Short(self.done as i32)),
                _ => return Ok(Outcome::Whole(self.done as i32)),
            }
        }
    }

    fn pass_once(&self, task: &Task, socket: &Endpoint, to: Option<&Address>) -> Result<usize> {
        let flags = self.flags;
        match (&self.contents, to) {
            (Contents::Message(message), Some(to)) => {
                message.send(task, socket, to, flags, AT_ONCE)
            }
            (Contents::Message(message), None) => message.receive(task, socket, flags, AT_ONCE),
            (Contents::Plain([Buffer { address, length }]), Some(to)) => {
                let data = [address.source(*length)];
                socket.send(task, to, Enclosures::plain(task), &data, flags, AT_ONCE)
            }
            (Contents::Plain(buffer), None) => {
                let incoming = socket.receive(task, Extras::default(), buffer, flags, AT_ONCE)?;
                Ok(reported_bytes(&incoming, flags))
            }
        }
    }

    /// Leaves out the first `count` bytes, and returns how many remain.
    fn skip(&mut self, mut count: usize) -> usize {
        let buffers = match &mut self.contents {
            Contents::Plain(buffer) => &mut buffer[..],
            Contents::Message(message) => &mut message.buffers,
        };
        for Buffer { address, length } in buffers.iter_mut() {
            let skipped = count.min(*length);
            (*address, *length, count) =
                (address.offset(skipped), *length - skipped, count - skipped);
        }
        total_bytes(buffers)
    }
}
