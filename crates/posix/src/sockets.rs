//! Making, connecting and configuring sockets.

use crate::descriptors;
use crate::file::{Direction, File, Object, Served, Shared};
use crate::link::CX;
use crate::wait;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use linux_raw_sys::general::{O_CLOEXEC, O_NONBLOCK, O_RDWR};
use linux_raw_sys::net::{self, AF_UNIX};
use mortise_interfaces::files::FileKind;
use mortise_interfaces::network::Network;
use mortise_interfaces::sockets::{Kind, MAX_ADDRESS_BYTES, Shutdown, Side, Socket, Sockets};
use mortise_native::Endpoint;
use mortise_service::{Error, Handle, Remote, Result};
use zerocopy::{FromBytes, IntoBytes};

const FLAGS: u32 = O_CLOEXEC | O_NONBLOCK;

/// The size of a `struct ifreq`.
pub const INTERFACE_BYTES: usize = 40;

/// Room for an address or an option, and where to say how long that is.
pub struct Room<'a> {
    pub bytes: &'a mut [u8],
    pub length: &'a mut u32,
}

impl Room<'_> {
    pub fn fill(self, whole: &[u8]) {
        self.bytes.iter_mut().zip(whole).for_each(|(to, from)| *to = *from);
        *self.length = whole.len() as u32;
    }
}

impl File {
    pub(crate) fn socket(&self) -> Result<(Remote, Handle)> {
        let served = self.served().filter(|it| it.socket.is_some()).ok_or(Error::NOTSOCK)?;
        Ok((served.endpoint.remote(), served.handle))
    }
}

fn with<T>(fd: i32, call: impl FnOnce(Remote, Handle, &Shared) -> Result<T>) -> Result<T> {
    let file = descriptors::get(fd)?;
    let (service, socket) = file.socket()?;
    call(service, socket, &file)
}

fn decode(family: u32, kind: u32) -> Result<(u16, Kind)> {
    let kind = match kind & !FLAGS {
        net::SOCK_STREAM => Kind::Stream,
        net::SOCK_DGRAM => Kind::Datagram,
        net::SOCK_SEQPACKET => Kind::Sequenced,
        net::SOCK_RAW => Kind::Raw,
        _ => return Err(Error::INVAL),
    };
    Ok((family.try_into().or(Err(Error::AFNOSUPPORT))?, kind))
}

fn served(endpoint: Endpoint, nature: (u16, Kind), socket: Socket) -> Served {
    let like = Served::in_fs(socket.handle, FileKind::Socket);
    Served { endpoint, socket: Some(nature), ..like }.offspring(socket)
}

pub fn socket(family: u32, flags: u32, protocol: u32) -> Result<i32> {
    let nature @ (family, kind) = decode(family, flags)?;
    let socket = Endpoint::Net.remote().socket(CX, family, kind, protocol)?;
    descriptors::install_socket(served(Endpoint::Net, nature, socket), flags)
}

pub fn pair(family: u32, flags: u32, protocol: u32, fds: &mut [i32; 2]) -> Result<()> {
    if family != AF_UNIX {
        return Err(Error::OPNOTSUPP);
    }
    let nature @ (family, kind) = decode(family, flags)?;
    let ends: [_; 2] = Endpoint::Unix.remote().socket_pair(CX, family, kind, protocol)?.into();
    let object = |end| Object::Served(served(Endpoint::Unix, nature, end));
    let files = ends.map(|end| File::new(object(end), O_RDWR | flags & O_NONBLOCK));
    descriptors::install_pair(files, flags).map(|pair| *fds = pair)
}

pub fn checked(address: &[u8]) -> Result<&[u8]> {
    if address.len() <= MAX_ADDRESS_BYTES { Ok(address) } else { Err(Error::INVAL) }
}

pub fn bind(fd: i32, address: &[u8]) -> Result<()> {
    with(fd, |service, socket, _| service.bind(CX, socket, checked(address)?, None))
}

pub fn listen(fd: i32, backlog: u32) -> Result<()> {
    with(fd, |service, socket, _| service.listen(CX, socket, backlog))
}

pub fn accept(fd: i32, peer: Option<Room>, flags: u32) -> Result<i32> {
    if flags & !FLAGS != 0 {
        return Err(Error::INVAL);
    }
    let (listener, file) = descriptors::served(fd).map_err(not_a_socket)?;
    let ((service, socket), mut address) = (file.socket()?, [0; MAX_ADDRESS_BYTES]);
    let accept = || service.accept(CX, socket, (&mut address[..]).into());
    let (accepted, length) = file.blocking(Direction::In, accept)?;
    peer.into_iter().for_each(|room| room.fill(&address[..length.min(address.len())]));
    descriptors::install_socket(listener.offspring(accepted), flags)
}

fn not_a_socket(error: Error) -> Error {
    if error == Error::INVAL { Error::NOTSOCK } else { error }
}

pub fn connect(fd: i32, address: &[u8]) -> Result<()> {
    with(fd, |service, socket, file| {
        let connect = || service.connect(CX, socket, checked(address)?, None);
        match (connect(), file.token()?) {
            (Err(Error::INPROGRESS | Error::ALREADY), Some(token)) if !file.has(O_NONBLOCK) => {
                wait::until(token, || match connect() {
                    Err(Error::ALREADY) => Ok(None),
                    outcome => outcome.map(Some),
                })
            }
            (outcome, _) => outcome,
        }
    })
}

pub fn shut_down(fd: i32, how: u32) -> Result<()> {
    let directions = [Shutdown::RECEIVE, Shutdown::SEND, Shutdown::all()];
    let directions = *directions.get(how as usize).ok_or(Error::INVAL)?;
    with(fd, |service, socket, _| service.shut_down(CX, socket, directions))
}

pub fn address(fd: i32, side: Side, room: Option<Room>) -> Result<()> {
    let Room { bytes, length } = room.ok_or(Error::FAULT)?;
    let whole = with(fd, |service, socket, _| service.address(CX, socket, side, bytes.into()))?;
    *length = whole as u32;
    Ok(())
}

/// Time-outs are the library's, since it does the waiting.
fn patience(level: u32, name: u32) -> Option<Direction> {
    match (level, name) {
        (net::SOL_SOCKET, net::SO_RCVTIMEO_OLD) => Some(Direction::In),
        (net::SOL_SOCKET, net::SO_SNDTIMEO_OLD) => Some(Direction::Out),
        _ => None,
    }
}

pub fn option(fd: i32, level: u32, name: u32, room: Option<Room>) -> Result<()> {
    let room = room.ok_or(Error::FAULT)?;
    with(fd, |service, socket, file| {
        if let Some(direction) = patience(level, name) {
            let time = Duration::from_nanos(file.patience_ns[direction as usize].load(Relaxed));
            room.fill([time.as_secs(), time.subsec_micros().into()].as_bytes());
        } else {
            *room.length = service.option(CX, socket, level, name, room.bytes.into())? as u32;
        }
        Ok(())
    })
}

pub fn set_option(fd: i32, level: u32, name: u32, value: &[u8]) -> Result<()> {
    with(fd, |service, socket, file| {
        let Some(direction) = patience(level, name) else {
            return service.set_option(CX, socket, level, name, value);
        };
        let ([seconds, micros], _) = <[u64; 2]>::read_from_prefix(value).or(Err(Error::INVAL))?;
        if micros >= 1_000_000 {
            return Err(Error::DOM);
        }
        let time = seconds.saturating_mul(1_000_000_000).saturating_add(micros * 1000);
        file.patience_ns[direction as usize].store(time, Relaxed);
        Ok(())
    })
}

/// An `ioctl` whose argument is a `struct ifreq`.
pub fn configure(family: u16, request: u32, argument: &mut [u8; INTERFACE_BYTES]) -> Result<()> {
    let (question, net) = (*argument, Endpoint::Net.remote());
    Network::configure(&net, CX, family, request, &question, (&mut argument[..]).into()).map(drop)
}
