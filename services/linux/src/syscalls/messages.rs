//! Sending and receiving on sockets.

use super::Argument;
use super::io::{buffer, buffers};
use crate::descriptor::Fd;
use crate::io::{self, Buffer};
use crate::socket::{Address, Ancillary, Enclosures, Endpoint, Extras, Incoming, MessageFlags};
use crate::task::Task;
use crate::time::Timespec;
use crate::user::UserAddr;
use core::mem::offset_of;
use linux_raw_sys::general::UIO_MAXIOV;
use mortise_fallible::Vec;
use mortise_interfaces::control::MAX_CONTROL_BYTES;
use mortise_interfaces::sockets::{Kind, MAX_ADDRESS_BYTES};
use mortise_service::{Error, Instant, Result};
use zerocopy::{FromBytes, IntoBytes};

/// `struct msghdr`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Header {
    address: UserAddr,
    address_bytes: i32,
    _gap: u32,
    vector: UserAddr,
    count: usize,
    control: UserAddr,
    control_bytes: usize,
    flags: u32,
    _end: u32,
}

/// The size of `struct mmsghdr`: a [`Header`], and the length of its message.
const ENTRY_BYTES: usize = size_of::<Header>() + size_of::<u64>();

impl Header {
    /// How long an address is, or may be.
    fn address_bytes(&self) -> Result<u32> {
        let length = if self.address.is_null() { 0 } else { self.address_bytes };
        Ok(u32::try_from(length).map_err(|_| Error::INVAL)?.min(MAX_ADDRESS_BYTES as u32))
    }

    fn buffers(&self, task: &Task) -> Result<Vec<Buffer>> {
        let count = u32::try_from(self.count).ok().filter(|&count| count <= UIO_MAXIOV);
        buffers(task, self.vector, count.ok_or(Error::MSGSIZE)?)
    }

    fn control(&self) -> Buffer {
        Buffer { address: self.control, length: self.control_bytes }
    }
}

/// A [`Header`] and its vector, as they were read.
pub(super) struct Message {
    at: UserAddr,
    header: Header,
    pub buffers: Vec<Buffer>,
}

impl Argument for MessageFlags {
    fn decode(word: u64) -> Self {
        Self::from_bits_truncate(word as u32)
    }
}

pub fn sendto(
    task: &mut Task,
    fd: Fd,
    from: UserAddr,
    length: usize,
    flags: MessageFlags,
    to: UserAddr,
    to_bytes: u32,
) -> Result<usize> {
    let data = from.source(buffer(from, length)?.length);
    task.with_socket(fd, |socket, deadline| {
        let to = if to.is_null() { &Address::NONE } else { &Address::read(task, to, to_bytes)? };
        socket.send(task, to, Enclosures::plain(task), &[data], flags, deadline)
    })
}

pub fn recvfrom(
    task: &mut Task,
    fd: Fd,
    into: UserAddr,
    length: usize,
    flags: MessageFlags,
    from: UserAddr,
    from_bytes: UserAddr,
) -> Result<usize> {
    let into = buffer(into, length)?;
    task.with_socket(fd, |socket, deadline| {
        let mut address = (!from.is_null()).then_some(Address::NONE);
        let extras = Extras { from: address.as_mut(), control: &mut [] };
        let incoming = socket.receive(task, extras, &[into], flags, deadline)?;
        address.map_or(Ok(()), |address| address.write(task, from, from_bytes))?;
        Ok(reported_bytes(&incoming, flags))
    })
}

pub(super) fn reported_bytes(incoming: &Incoming, flags: MessageFlags) -> usize {
    if flags.contains(MessageFlags::TRUNCATED) {
        incoming.message_bytes
    } else {
        incoming.copied_bytes
    }
}

pub fn sendmsg(task: &mut Task, fd: Fd, header: UserAddr, flags: MessageFlags) -> Result<usize> {
    task.with_socket(fd, |socket, deadline| Ok(send(task, socket, header, flags, deadline)?.0))
}

pub fn recvmsg(task: &mut Task, fd: Fd, header: UserAddr, flags: MessageFlags) -> Result<usize> {
    task.with_socket(fd, |socket, deadline| receive(task, socket, header, flags, deadline))
}

pub fn sendmmsg(
    task: &mut Task,
    fd: Fd,
    entries: UserAddr,
    count: u32,
    flags: MessageFlags,
) -> Result<usize> {
    task.with_socket(fd, |socket, deadline| {
        each_entry(task, entries, count, |header| {
            let (sent, wanted) = send(task, socket, header, flags, deadline)?;
            Ok((sent, if sent == wanted { Next::Go } else { Next::Stop }))
        })
    })
}

/// As on Linux, the time-out is looked at only after each message.
pub fn recvmmsg(
    task: &mut Task,
    fd: Fd,
    entries: UserAddr,
    count: u32,
    mut flags: MessageFlags,
    timeout: UserAddr,
) -> Result<usize> {
    let time = task.read_optional::<Timespec>(timeout)?.map(Timespec::duration).transpose()?;
    let end = time.map_or(Instant::NEVER, |time| task.cx.now() + time);
    let received = task.with_socket(fd, |socket, deadline| {
        each_entry(task, entries, count, |header| {
            let length = receive(task, socket, header, flags, deadline)?;
            if flags.contains(MessageFlags::WAIT_FOR_ONE) {
                flags |= MessageFlags::DONT_WAIT;
            }
            Ok((length, if task.cx.now() < end { Next::Go } else { Next::Stop }))
        })
    })?;
    task.write_optional(timeout, &Timespec::from(end.since(task.cx.now()))).map(|()| received)
}

/// Whether another message of a batch follows.
enum Next {
    Go,
    Stop,
}

/// Has `transfer` serve each `struct mmsghdr`, notes the lengths, and returns how many it served.
fn each_entry(
    task: &Task,
    entries: UserAddr,
    count: u32,
    mut transfer: impl FnMut(UserAddr) -> Result<(usize, Next)>,
) -> Result<usize> {
    let count = count.min(UIO_MAXIOV) as usize;
    for index in 0..count {
        let header = entries.offset(index * ENTRY_BYTES);
        let outcome = transfer(header).and_then(|(length, next)| {
            task.write(header.offset(size_of::<Header>()), &(length as u32)).map(|()| next)
        });
        match outcome {
            Ok(Next::Go) => {}
            Ok(Next::Stop) => return Ok(index + 1),
            Err(error) => return io::partial(index, error),
        }
    }
    Ok(count)
}

/// Returns how much was sent, and how much there was.
fn send(
    task: &Task,
    socket: &Endpoint,
    header: UserAddr,
    flags: MessageFlags,
    deadline: Instant,
) -> Result<(usize, usize)> {
    let message = Message::read(task, header)?;
    let sent = message.send(task, socket, &message.destination(task)?, flags, deadline)?;
    Ok((sent, io::total_bytes(&message.buffers)))
}

fn receive(
    task: &Task,
    socket: &Endpoint,
    header: UserAddr,
    flags: MessageFlags,
    deadline: Instant,
) -> Result<usize> {
    Message::read(task, header)?.receive(task, socket, flags, deadline)
}

impl Message {
    #[inline]
    pub fn read(task: &Task, at: UserAddr) -> Result<Self> {
        let header = task.read::<Header>(at)?;
        header.address_bytes()?;
        Ok(Self { at, buffers: header.buffers(task)?, header })
    }

    #[inline]
    pub fn destination(&self, task: &Task) -> Result<Address> {
        Address::read(task, self.header.address, self.header.address_bytes()?)
    }

    /// Leaves control messages out from here on.
    pub fn drop_control(&mut self) {
        self.header.control_bytes = 0;
    }

    #[inline]
    pub fn send(
        &self,
        task: &Task,
        socket: &Endpoint,
        to: &Address,
        flags: MessageFlags,
        deadline: Instant,
    ) -> Result<usize> {
        let sources =
            Vec::collect(self.buffers.iter().map(|buffer| buffer.address.source(buffer.length)))?;
        let enclosures = Enclosures::read(task, socket, self.header.control())?;
        socket.send(task, to, enclosures, &sources, flags, deadline)
    }

    #[inline]
    pub fn receive(
        &self,
        task: &Task,
        socket: &Endpoint,
        flags: MessageFlags,
        deadline: Instant,
    ) -> Result<usize> {
        let &Self { at, ref header, ref buffers } = self;
        let mut from = (!header.address.is_null()).then_some(Address::NONE);
        let mut messages = socket.is_internet().then_some([0; MAX_CONTROL_BYTES]);
        let control = messages.as_mut().map_or(&mut [][..], |bytes| bytes);
        let extras = Extras { from: from.as_mut(), control };
        let incoming = socket.receive(task, extras, buffers, flags, deadline)?;
        if let Some(from) = from {
            from.write(task, header.address, at.offset(offset_of!(Header, address_bytes)))?;
        }
        let messages = &control[..incoming.control_bytes];
        let ancillary = Ancillary::write(task, header.control(), &incoming, messages, flags)?;
        let mut outcome = flags & MessageFlags::CLOSE_ON_EXEC;
        if socket.is_internet() {
            outcome |= flags & MessageFlags::ERROR_QUEUE;
            outcome.set(
                MessageFlags::OUT_OF_BAND,
                flags.contains(MessageFlags::OUT_OF_BAND) && socket.kind == Kind::Stream,
            );
        }
        outcome.set(MessageFlags::TRUNCATED, incoming.message_bytes > incoming.copied_bytes);
        outcome.set(MessageFlags::CONTROL_TRUNCATED, ancillary.truncated);
        task.write(at.offset(offset_of!(Header, flags)), &outcome.bits())?;
        task.write(at.offset(offset_of!(Header, control_bytes)), &ancillary.used_bytes)?;
        Ok(reported_bytes(&incoming, flags))
    }
}
