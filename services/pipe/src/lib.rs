//! Pipes, FIFOs and Unix sockets.
//!
//! This file gives pipes their names: handles for ends, and keys for FIFOs. The lock on the FIFOs
//! is taken before a pipe's own, and that of the handles last.

#![no_std]
#![forbid(unsafe_code)]

mod pipe;
mod ring;
mod unix;

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::ioctl::FIONREAD;
use mortise_fallible::{Arc, HashMap};
use mortise_interfaces::pipes::{Direction, End, FifoKey, Pipes, Unread};
use mortise_interfaces::stream::{Opened, Position, Seek, Stream};
use mortise_service::{
    Context, Error, Handle, HandleTable, Mutex, Result, Service, Sink, Source, Token,
};
use pipe::Pipe;

/// The service.
pub struct Server {
    ends: HandleTable<OpenEnd>,
    /// The FIFOs that have an open end.
    fifos: Mutex<HashMap<FifoKey, Arc<Shared>>>,
    sockets: unix::Registry,
    next_id: AtomicU64,
}

/// It calls nobody.
pub struct Peers {}

/// A pipe and its names.
struct Shared {
    id: u64,
    fifo: Option<FifoKey>,
    pipe: Mutex<Pipe>,
}

struct OpenEnd {
    shared: Arc<Shared>,
    direction: Direction,
    token: Token,
}

impl Service for Server {
    type Interface = dyn Pipes;
    type Peers = Peers;

    fn start(cx: &Context, _: Peers) -> Result<Self> {
        Ok(Self {
            ends: HandleTable::new(cx),
            fifos: Mutex::new(HashMap::new()),
            sockets: unix::Registry::new(cx),
            // Descriptors of earlier instances may still be open, and keep their ids.
            next_id: AtomicU64::new(u64::from(cx.generation().saturating_sub(1)) << 40 | 1),
        })
    }
}

impl Server {
    fn new_pipe(&self, fifo: Option<FifoKey>) -> Result<Arc<Shared>> {
        let id = self.next_id.fetch_add(1, Relaxed);
        Ok(Arc::new(Shared { id, fifo, pipe: Mutex::new(Pipe::new()) })?)
    }

    fn open(
        &self,
        cx: &Context,
        shared: &Arc<Shared>,
        direction: Direction,
        unread: Unread,
    ) -> Result<End> {
        let token = shared.pipe.lock(cx).join(cx, direction, unread)?;
        let handle = Arc::new(OpenEnd { shared: shared.clone(), direction, token })
            .map_err(Error::from)
            .and_then(|end| self.ends.insert(cx, end))
            .inspect_err(|_| shared.pipe.lock(cx).leave(cx, token))?;
        Ok(End { opened: Opened { handle, token: Some(token) }, pipe: shared.id })
    }

    /// Closes an end, or fails with `BUSY` if it is `needed`.
    fn close_unless(
        &self,
        cx: &Context,
        file: Handle,
        needed: impl FnOnce(&Pipe, Token) -> bool,
    ) -> Result<()> {
        let end = self.ends.get(cx, file)?;
        let fifo = end.shared.fifo.map(|key| (key, self.fifos.lock(cx)));
        let mut pipe = end.shared.pipe.lock(cx);
        if needed(&pipe, end.token) {
            return Err(Error::BUSY);
        }
        self.ends.remove(cx, file)?;
        pipe.leave(cx, end.token);
        if let Some((key, mut fifos)) = fifo
            && pipe.is_abandoned()
        {
            fifos.remove(&key);
        }
        Ok(())
    }

    fn with_pipe<T>(
        &self,
        cx: &Context,
        file: Handle,
        act: impl FnOnce(&OpenEnd, &mut Pipe) -> Result<T>,
    ) -> Result<T> {
        let end = self.ends.get(cx, file)?;
        act(&end, &mut end.shared.pipe.lock(cx))
    }
}

impl Pipes for Server {
    fn create(&self, cx: &Context) -> Result<(End, End)> {
        let shared = self.new_pipe(None)?;
        let reader = self.open(cx, &shared, Direction::Read, Unread::Open)?;
        match self.open(cx, &shared, Direction::Write, Unread::Open) {
            Ok(writer) => Ok((reader, writer)),
            Err(error) => self.close(cx, reader.opened.handle).and(Err(error)),
        }
    }

    fn open_fifo(
        &self,
        cx: &Context,
        key: FifoKey,
        direction: Direction,
        unread: Unread,
    ) -> Result<End> {
        let mut fifos = self.fifos.lock(cx);
        if let Some(shared) = fifos.get(&key) {
            return self.open(cx, shared, direction, unread);
        }
        fifos.reserve(1)?;
        let shared = self.new_pipe(Some(key))?;
        let end = self.open(cx, &shared, direction, unread)?;
        fifos.insert(key, shared)?;
        Ok(end)
    }

    fn reopen(&self, cx: &Context, file: Handle, direction: Direction) -> Result<End> {
        let shared = &self.ends.get(cx, file)?.shared;
        match shared.fifo {
            Some(key) => self.open_fifo(cx, key, direction, Unread::Open),
            None => {
                let end = self.open(cx, shared, direction, Unread::Open)?;
                shared.pipe.lock(cx).introduce_all(cx);
                Ok(end)
            }
        }
    }

    fn rendezvous(&self, cx: &Context, file: Handle) -> Result<()> {
        self.with_pipe(
            cx,
            file,
            |end, pipe| {
                if pipe.has_met(end.token) { Ok(()) } else { Err(Error::AGAIN) }
            },
        )
    }

    fn withdraw(&self, cx: &Context, file: Handle) -> Result<()> {
        self.close_unless(cx, file, Pipe::has_met)
    }

    fn capacity(&self, cx: &Context, file: Handle) -> Result<usize> {
        self.with_pipe(cx, file, |_, pipe| Ok(pipe.capacity()))
    }

    fn set_capacity(&self, cx: &Context, file: Handle, bytes: usize) -> Result<usize> {
        self.with_pipe(cx, file, |_, pipe| pipe.set_capacity(cx, bytes))
    }
}

impl Stream for Server {
    fn read(
        &self,
        cx: &Context,
        file: Handle,
        position: Position,
        into: Sink<'_>,
    ) -> Result<usize> {
        self.with_pipe(cx, file, |end, pipe| match position {
            Position::At(_) => Err(Error::SPIPE),
            _ if !pipe::reads(end.direction) => Err(Error::BADF),
            _ => pipe.read(cx, into),
        })
    }

    fn write(
        &self,
        cx: &Context,
        file: Handle,
        position: Position,
        from: Source<'_>,
    ) -> Result<usize> {
        self.with_pipe(cx, file, |end, pipe| match position {
            Position::At(_) => Err(Error::SPIPE),
            _ if !pipe::writes(end.direction) => Err(Error::BADF),
            _ => pipe.write(cx, from),
        })
    }

    fn seek(&self, _: &Context, _: Handle, _: Seek) -> Result<u64> {
        Err(Error::SPIPE)
    }

    fn control(
        &self,
        cx: &Context,
        file: Handle,
        request: u32,
        _: u64,
        _: Source<'_>,
        output: Sink<'_>,
    ) -> Result<u64> {
        if request != FIONREAD {
            return Err(Error::NOTTY);
        }
        let count = self.with_pipe(cx, file, |_, pipe| Ok(pipe.unread_bytes() as u32))?;
        cx.copy_all(output, &count.to_ne_bytes()[..]).map(|()| 0)
    }

    fn close(&self, cx: &Context, file: Handle) -> Result<()> {
        self.close_unless(cx, file, |_, _| false)
    }
}
