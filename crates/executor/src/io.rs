//! The calls that a task can wait for. Each owns its buffer, so dropping it at any time is safe.

use crate::call::call;
use alloc::{vec, vec::Vec};
use mortise_interfaces::files::Files;
use mortise_interfaces::sockets::{Envelope, SendFlags, Socket, Sockets, Wish};
use mortise_interfaces::stream::{Position, Stream};
use mortise_native::{Endpoint, NOBODY, Runner};
use mortise_posix::direct::{CX, RUNNER, Served, Shared, install_socket, served};
use mortise_service::{Context, Error, Result, Sink};

struct Transfer {
    file: Served,
    open: Shared,
    position: Position,
    bytes: Vec<u8>,
    /// How many of them have been written.
    done: usize,
}

impl Transfer {
    fn new(fd: i32, position: Position, bytes: Vec<u8>) -> Result<Self> {
        let (file, open) = served(fd)?;
        if file.token.is_some() && position != Position::Current {
            return Err(Error::SPIPE);
        }
        Ok(Self { file, open, position, bytes, done: 0 })
    }

    fn read(cx: &Context, this: &mut Self) -> Result<usize> {
        let (Served { endpoint, handle, .. }, into) = (this.file, (&mut this.bytes[..]).into());
        if this.file.socket.is_none() {
            return endpoint.remote().read(cx, handle, this.position, into);
        }
        let received =
            endpoint.remote().receive(cx, handle, Wish::DATA, nothing(), nothing(), into);
        received.map(|it| it.copied_bytes)
    }

    fn write(cx: &Context, this: &mut Self) -> Result<usize> {
        let (Served { endpoint, handle, .. }, from) = (this.file, this.bytes[this.done..].into());
        if this.file.socket.is_none() {
            return endpoint.remote().write(cx, handle, this.position, from);
        }
        let envelope =
            Envelope { sender: NOBODY, ticket: None, node: None, flags: SendFlags::empty() };
        endpoint.remote().send(cx, handle, envelope, &[], &[], from)
    }

    async fn read_once(self) -> Result<Vec<u8>> {
        let (Self { mut bytes, .. }, count) = call(self.file.token, self, Self::read).await?;
        bytes.truncate(count);
        Ok(bytes)
    }

    async fn write_all(mut self) -> Result<()> {
        loop {
            let count;
            (self, count) = call(self.file.token, self, Self::write).await?;
            self.done += count;
            if let Position::At(offset) = &mut self.position {
                *offset += count as u64;
            }
            if self.done >= self.bytes.len() {
                return Ok(());
            } else if count == 0 {
                return Err(Error::IO);
            }
        }
    }
}

fn nothing() -> Sink<'static> {
    (&mut [][..]).into()
}

/// Reads up to `most` bytes, once there are any. None is the end of the file.
pub async fn read(fd: i32, most: usize) -> Result<Vec<u8>> {
    Transfer::new(fd, Position::Current, vec![0; most])?.read_once().await
}

/// The same from `offset` of a regular file.
pub async fn read_at(fd: i32, offset: u64, most: usize) -> Result<Vec<u8>> {
    Transfer::new(fd, Position::At(offset), vec![0; most])?.read_once().await
}

/// Writes all of `bytes`. If it fails or is dropped, some may have been written.
pub async fn write(fd: i32, bytes: Vec<u8>) -> Result<()> {
    let mut transfer = Transfer::new(fd, Position::Current, bytes)?;
    if transfer.open.appends() {
        transfer.position = Position::End;
    }
    transfer.write_all().await
}

/// The same at `offset` of a regular file.
pub async fn write_at(fd: i32, offset: u64, bytes: Vec<u8>) -> Result<()> {
    Transfer::new(fd, Position::At(offset), bytes)?.write_all().await
}

/// Makes what was written to a regular file durable.
pub async fn flush(fd: i32) -> Result<()> {
    let open = Some(served(fd)?).filter(|it| it.0.endpoint == Endpoint::Fs).ok_or(Error::INVAL)?;
    call(None, open, |cx, (file, _)| Endpoint::Fs.remote().flush(cx, file.handle)).await.map(drop)
}

fn socket(fd: i32) -> Result<(Served, Shared)> {
    served(fd)
        .and_then(|it| if it.0.endpoint == Endpoint::Net { Ok(it) } else { Err(Error::NOTSOCK) })
}

/// A connection that is closed unless somebody takes it.
struct Arrival(Option<Socket>);

impl Drop for Arrival {
    fn drop(&mut self) {
        let _ = self.0.map(|socket| Runner::close(&RUNNER, CX, Endpoint::Net, socket.handle));
    }
}

/// Takes a connection from a listening socket, and returns its descriptor.
pub async fn accept(fd: i32) -> Result<i32> {
    let (listener, open) = socket(fd)?;
    let accept = |cx: &Context, (listener, _): &mut (Served, Shared)| {
        Endpoint::Net.remote().accept(cx, listener.handle, nothing()).map(|it| Arrival(Some(it.0)))
    };
    let (_, mut arrival) = call(listener.token, (listener, open), accept).await?;
    install_socket(listener.offspring(arrival.0.take().ok_or(Error::IO)?), 0)
}

/// Connects a socket to `address`, which is a `struct sockaddr`.
pub async fn connect(fd: i32, address: Vec<u8>) -> Result<()> {
    let (file, open) = socket(fd)?;
    let connected = call(file.token, (file, address, open), |cx, (file, address, _)| {
        Endpoint::Net.remote().connect(cx, file.handle, address, None)
    });
    connected.await.map(drop)
}
