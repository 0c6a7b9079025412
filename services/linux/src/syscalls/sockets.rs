//! Making sockets, connecting them, and their options.

use crate::descriptor::{Fd, FileRef, OpenFile, OpenFlags};
use crate::io;
use crate::socket::{Address, Endpoint, Fate, Recipe, Species, Step, Timeout};
use crate::task::Task;
use crate::time::Timeval;
use crate::user::UserAddr;
use core::time::Duration;
use linux_raw_sys::net::*;
use mortise_interfaces::sockets::{Kind, Shutdown, Side, Sockets};
use mortise_service::{Error, Instant, Result, Short};
use zerocopy::{FromBytes, IntoBytes};

/// The bits of a `type` argument that are not flags.
const TYPE_MASK: u32 = 0xf;
/// One more than the highest type that Linux has.
const TYPES: u32 = 11;
/// No option that a service knows has a longer value.
const OPTION_BYTES: usize = 288;

/// Checks the arguments of `socket` and `socketpair`.
fn decode(task: &Task, family: u32, kind: u32) -> Result<(Species, OpenFlags)> {
    let flags = file_flags(kind & !TYPE_MASK)?;
    let stack = match (family, kind & TYPE_MASK) {
        (..AF_MAX, TYPES..) => return Err(Error::INVAL),
        (AF_UNIX, _) => None,
        (AF_INET | AF_INET6 | AF_NETLINK, _) => Some(task.stack().ok_or(Error::AFNOSUPPORT)?),
        _ => return Err(Error::AFNOSUPPORT),
    };
    let kind = match kind & TYPE_MASK {
        SOCK_STREAM => Kind::Stream,
        SOCK_DGRAM => Kind::Datagram,
        SOCK_SEQPACKET => Kind::Sequenced,
        SOCK_RAW => Kind::Raw,
        _ => return Err(Error::SOCKTNOSUPPORT),
    };
    let service = stack.map_or::<&dyn Sockets, _>(task.shim.peers.pipe, |stack| stack.service);
    Ok((Species { service, stack, family: family as u16, kind }, flags))
}

/// `SOCK_CLOEXEC` and `SOCK_NONBLOCK` are the flags of `open`.
pub(super) fn file_flags(bits: u32) -> Result<OpenFlags> {
    OpenFlags::for_new(bits, OpenFlags::CLOSE_ON_EXEC | OpenFlags::NONBLOCK)
}

pub fn socket(task: &mut Task, family: u32, kind: u32, protocol: u32) -> Result<Fd> {
    let (file, flags) = open(task, family, kind, protocol)?;
    task.install(&file, flags.into())
}

/// Makes a socket, and returns it with the flags for its descriptor.
pub(super) fn open(
    task: &Task,
    family: u32,
    kind: u32,
    protocol: u32,
) -> Result<(FileRef, OpenFlags)> {
    let (species @ Species { service, stack, family, kind }, flags) = decode(task, family, kind)?;
    let make = || service.socket(&task.cx, family, kind, protocol).map(|socket| [socket]);
    let [socket] = task.shim.steward(stack).make(task, make)?;
    let fate = match family.into() {
        // Its program may be waiting for answers that are lost.
        AF_NETLINK => Fate::OTHER,
        _ => Fate::Revived(Recipe::new(task.cx.caller.identity, protocol)),
    };
    Ok((Endpoint::open(task, species, socket, fate, flags)?, flags))
}

pub fn socketpair(
    task: &mut Task,
    family: u32,
    kind: u32,
    protocol: u32,
    into: UserAddr,
) -> Result<()> {
    let (species @ Species { service, stack, family, kind }, flags) = decode(task, family, kind)?;
    let make = || service.socket_pair(&task.cx, family, kind, protocol).map(<[_; 2]>::from);
    let pair = task.shim.steward(stack).make(task, make)?;
    let [first, second] =
        pair.map(|socket| Endpoint::open(task, species, socket, Fate::CONNECTION, flags));
    let (first, second) = (first?, second?);
    let undo = |fd| _ = task.files.close(&task.cx, fd);
    let first = task.install(&first, flags.into())?;
    let second = task.install(&second, flags.into()).inspect_err(|_| undo(first))?;
    task.write(into, &[first.0, second.0])
        .inspect_err(|_| [first, second].into_iter().for_each(undo))
}

pub fn bind(task: &mut Task, fd: Fd, address: UserAddr, length: u32) -> Result<()> {
    task.with_socket(fd, |socket, _| socket.bind(task, &Address::read(task, address, length)?))
}

pub fn listen(task: &mut Task, fd: Fd, backlog: u32) -> Result<()> {
    task.with_socket(fd, |open, _| open.listen(task, backlog))
}

pub fn connect(task: &mut Task, fd: Fd, address: UserAddr, length: u32) -> Result<()> {
    let file = task.file(fd)?;
    let address = Address::read(task, address, length)?;
    Endpoint::of(&file)?.connect(task, &address, io::deadline(&file))
}

pub fn accept(task: &mut Task, fd: Fd, address: UserAddr, length: UserAddr) -> Result<Fd> {
    accept4(task, fd, address, length, 0)
}

pub fn accept4(
    task: &mut Task,
    fd: Fd,
    address: UserAddr,
    length: UserAddr,
    flags: u32,
) -> Result<Fd> {
    let (listener, flags) = (task.file(fd)?, file_flags(flags)?);
    let file = take_connection(task, &listener, address, length, flags, io::deadline(&listener))?;
    task.install(&file, flags.into())
}

#[inline]
pub(super) fn take_connection(
    task: &Task,
    listener: &OpenFile,
    address: UserAddr,
    length: UserAddr,
    flags: OpenFlags,
    deadline: Instant,
) -> Result<FileRef> {
    let mut peer = Address::NONE;
    let file = Endpoint::of(listener)?.accept(task, &mut peer, flags, deadline)?;
    if !address.is_null() {
        peer.write(task, address, length)?;
    }
    Ok(file)
}

pub fn shutdown(task: &mut Task, fd: Fd, how: u32) -> Result<()> {
    task.with_socket(fd, |open, _| shut_down(task, open, how))
}

pub(super) fn shut_down(task: &Task, open: &Endpoint, how: u32) -> Result<()> {
    let directions = match how {
        SHUT_RD => Shutdown::RECEIVE,
        SHUT_WR => Shutdown::SEND,
        SHUT_RDWR => Shutdown::all(),
        _ => return Err(Error::INVAL),
    };
    let note = |fate: &mut Fate| {
        if let Fate::Revived(_) = fate {
            *fate = Fate::OTHER;
        }
    };
    open.change(task, |handle| open.service.shut_down(&task.cx, handle, directions), note)
}

pub fn getsockname(task: &mut Task, fd: Fd, into: UserAddr, length: UserAddr) -> Result<()> {
    task.with_socket(fd, |open, _| open.address(task, Side::Local)?.write(task, into, length))
}

pub fn getpeername(task: &mut Task, fd: Fd, into: UserAddr, length: UserAddr) -> Result<()> {
    task.with_socket(fd, |open, _| open.address(task, Side::Peer)?.write(task, into, length))
}

pub fn getsockopt(
    task: &mut Task,
    fd: Fd,
    level: u32,
    name: u32,
    into: UserAddr,
    length: UserAddr,
) -> Result<()> {
    task.with_socket(fd, |open, _| {
        let room = usize::try_from(task.read::<i32>(length)?).map_err(|_| Error::INVAL)?;
        let mut bytes = [0; OPTION_BYTES];
        let value = &mut bytes[..room.min(OPTION_BYTES)];
        let count = match timeout(open, level, name) {
            Some(timeout) => task
                .cx
                .copy(&mut *value, Timeval::from(timeout.get().unwrap_or_default()).as_bytes()),
            None => match open.call(task, |handle| {
                open.service.option(&task.cx, handle, level, name, (&mut *value).into())
            }) {
                // That is how a program learns why a poll has reported an error.
                Err(error @ (Error::CONNRESET | Error::IO))
                    if (level, name) == (SOL_SOCKET, SO_ERROR) =>
                {
                    task.cx.copy(&mut *value, u32::from(error.errno()).as_bytes())
                }
                count => count?,
            },
        };
        task.write_bytes(into, value.get(..count).ok_or(Error::IO)?)?;
        task.write(length, &(count as u32))
    })
}

pub fn setsockopt(
    task: &mut Task,
    fd: Fd,
    level: u32,
    name: u32,
    from: UserAddr,
    length: i32,
) -> Result<()> {
    task.with_socket(fd, |open, _| {
        let length = usize::try_from(length).map_err(|_| Error::INVAL)?;
        let Some(timeout) = timeout(open, level, name) else {
            let value = &mut [0; OPTION_BYTES][..length.min(OPTION_BYTES)];
            task.read_bytes(from, value)?;
            open.change(
                task,
                |handle| open.service.set_option(&task.cx, handle, level, name, value),
                |fate| fate.record(|_| Ok(Step::Set { level, name, value: Short::new(value) })),
            )?;
            if (level, name) == (SOL_SOCKET, SO_LINGER)
                && open.is_internet()
                && open.kind == Kind::Stream
            {
                let ([is_on, seconds], _) =
                    <[u32; 2]>::read_from_prefix(value).map_err(|_| Error::INVAL)?;
                open.linger
                    .set((is_on != 0 && seconds != 0).then(|| Duration::from_secs(seconds.into())));
            }
            return Ok(());
        };
        if length < size_of::<Timeval>() {
            return Err(Error::INVAL);
        }
        let time = task.read::<Timeval>(from)?;
        timeout.set(match (time.seconds, time.microseconds) {
            (_, ..0 | 1_000_000..) => return Err(Error::DOM),
            (0, 0) => None,
            (..0, _) => Some(Duration::ZERO),
            _ => Some(time.duration()?),
        });
        Ok(())
    })
}

/// The time-out that an option names, if it is one of those that the shim keeps.
fn timeout(open: &Endpoint, level: u32, name: u32) -> Option<&Timeout> {
    match (level, name) {
        (SOL_SOCKET, SO_RCVTIMEO_OLD | SO_RCVTIMEO_NEW) => Some(&open.receive_timeout),
        (SOL_SOCKET, SO_SNDTIMEO_OLD | SO_SNDTIMEO_NEW) => Some(&open.send_timeout),
        _ => None,
    }
}
