//! Sending and receiving. A service takes one range at a time, so a message that is spread over
//! several buffers passes through one of the shim's own.

use super::flight::Claim;
use super::{Address, Enclosures, Endpoint, address};
use crate::io::wait::AT_ONCE;
use crate::io::{self, Buffer};
use crate::signal::Signal;
use crate::task::Task;
use linux_raw_sys::net;
use mortise_fallible::Vec;
use mortise_interfaces::sockets::{
    Envelope, Kind, MAX_BUFFER_BYTES, Receipt, Received, SendFlags, Sender, Wish,
};
use mortise_service::{Error, Instant, Result, Sink, Source};

/// The most of a stream that passes through the shim at a time.
const RELAY_BYTES: usize = 32 * 1024;

bitflags::bitflags! {
    /// Linux's `MSG_*`. Those without a name here mean nothing to Unix sockets.
    #[derive(Clone, Copy)]
    pub struct MessageFlags: u32 {
        const OUT_OF_BAND = net::MSG_OOB;
        const PEEK = net::MSG_PEEK;
        const CONTROL_TRUNCATED = net::MSG_CTRUNC;
        /// Asks for the whole length of a message, or says that it was cut short.
        const TRUNCATED = net::MSG_TRUNC;
        const DONT_WAIT = net::MSG_DONTWAIT;
        const WAIT_ALL = net::MSG_WAITALL;
        const NO_SIGNAL = net::MSG_NOSIGNAL;
        const WAIT_FOR_ONE = 0x1_0000;
        const CLOSE_ON_EXEC = net::MSG_CMSG_CLOEXEC;
    }
}

impl MessageFlags {
    /// How long a call with these flags may wait.
    fn limit(self, deadline: Instant) -> Result<Instant> {
        if self.contains(Self::OUT_OF_BAND) {
            return Err(Error::OPNOTSUPP);
        }
        Ok(if self.contains(Self::DONT_WAIT) { AT_ONCE } else { deadline })
    }
}

/// What was received.
#[derive(Default)]
pub struct Incoming {
    pub copied_bytes: usize,
    /// More than that if a message was cut short.
    pub message_bytes: usize,
    pub(super) sender: Option<Sender>,
    pub(super) files: Option<Claim>,
}

impl Endpoint {
    /// Sends one message, or all of a stream's bytes unless the wait for room ends.
    pub fn send(
        &self,
        task: &Task,
        to: &Address,
        Enclosures { sender, mut files }: Enclosures,
        sources: &[Source<'_>],
        flags: MessageFlags,
        deadline: Instant,
    ) -> Result<usize> {
        let deadline = self.send_timeout.limit(&task.cx, flags.limit(deadline)?);
        let (is_stream, length) =
            (self.kind == Kind::Stream, sources.iter().map(Source::len).sum());
        let node = if self.kind == Kind::Datagram { to.find(task)? } else { None };
        let (bytes, whole);
        let sources = match sources {
            [_] => sources,
            _ if is_stream && length > RELAY_BYTES => sources,
            _ => {
                bytes = gather(task, sources, length)?;
                whole = [bytes[..].into()];
                &whole
            }
        };
        let (mut total, node) = (0, node.as_ref().map(address::key));
        for mut rest in sources.iter().copied() {
            loop {
                let ticket = files.as_ref().map(|claim| claim.ticket);
                let sent = self.until_ready(task, deadline, || {
                    let envelope = Envelope { sender, ticket, node, flags: SendFlags::empty() };
                    self.service.send(&task.cx, self.socket.handle, envelope, to, &[], rest)
                });
                let count = match sent.and_then(|count| io::within(count, rest.len())) {
                    Ok(count) => count,
                    Err(error) => {
                        let signals = is_stream && !flags.contains(MessageFlags::NO_SIGNAL);
                        if error == Error::PIPE && total == 0 && signals {
                            task.raise(Signal::PIPE);
                        }
                        return io::partial(total, error);
                    }
                };
                if let Some(claim) = files.take_if(|_| count > 0 || !is_stream) {
                    claim.entrust(self.socket.token);
                }
                (rest, total) = (rest.skip(count), total + count);
                if rest.is_empty() || count == 0 {
                    break;
                }
                // If a page is missing and cannot be had, the next call says so.
                let _ = task.resolve_copy_fault();
            }
        }
        Ok(total)
    }

    /// Receives one message, or what a stream has. It sets `from` to the sender's address.
    pub fn receive(
        &self,
        task: &Task,
        mut from: Option<&mut Address>,
        buffers: &[Buffer],
        flags: MessageFlags,
        deadline: Instant,
    ) -> Result<Incoming> {
        let mut deadline = self.receive_timeout.limit(&task.cx, flags.limit(deadline)?);
        let receipt =
            if flags.contains(MessageFlags::PEEK) { Receipt::Peek } else { Receipt::Take };
        let in_pieces = self.kind == Kind::Stream && receipt == Receipt::Take;
        let length: usize = buffers.iter().map(|buffer| buffer.length).sum();
        let mut relay = Vec::new();
        if buffers.len() > 1 {
            let most = if in_pieces { RELAY_BYTES } else { MAX_BUFFER_BYTES };
            relay.resize_with(length.min(most), || 0)?;
        }
        let mut incoming = Incoming::default();
        loop {
            let done = incoming.copied_bytes;
            let mut into = match buffers {
                [buffer] => buffer.address.sink(length).skip(done),
                _ => Sink::from(&mut relay[..]).take(length - done),
            };
            let wanted = into.len();
            let outcome = self.until_ready(task, deadline, || {
                self.receive_once(task, receipt, from.as_deref_mut(), into.reborrow())
            });
            let received = match outcome {
                Ok(received) => received,
                Err(error) => return io::partial(done, error).map(|_| incoming),
            };
            let count = received.copied_bytes;
            incoming.files = received.ticket.map(|ticket| Claim::new(task, ticket, receipt));
            incoming.sender = incoming.sender.or(received.sender);
            incoming.copied_bytes += count;
            incoming.message_bytes = done.saturating_add(received.message_bytes);
            if buffers.len() > 1 {
                scatter(task, &relay[..count], buffers, done)?;
            }
            if !in_pieces || count == 0 || done + count == length || incoming.files.is_some() {
                return Ok(incoming);
            }
            let was_cut = count == wanted || task.resolve_copy_fault() == Some(Ok(()));
            match flags.contains(MessageFlags::WAIT_ALL) {
                true => {}
                false if was_cut => deadline = AT_ONCE,
                false => return Ok(incoming),
            }
        }
    }

    /// One attempt to receive, which closes the files that come with the data.
    pub(super) fn receive_plain(&self, task: &Task, into: Sink<'_>) -> Result<usize> {
        let received = self.receive_once(task, Receipt::Take, None, into)?;
        drop(received.ticket.map(|ticket| Claim::new(task, ticket, Receipt::Take)));
        Ok(received.copied_bytes)
    }

    fn receive_once(
        &self,
        task: &Task,
        receipt: Receipt,
        mut from: Option<&mut Address>,
        into: Sink<'_>,
    ) -> Result<Received> {
        let (handle, length) = (self.socket.handle, into.len());
        let address = from.as_deref_mut().map_or([].as_mut_slice().into(), Address::sink);
        let (wish, control) = (Wish { receipt, ..Wish::DATA }, [].as_mut_slice().into());
        let received = self.service.receive(&task.cx, handle, wish, address, control, into)?;
        io::within(received.copied_bytes, length)?;
        from.map_or(Ok(()), |from| from.set_length(received.address_bytes))?;
        Ok(received)
    }
}

/// Joins `sources`, whose lengths add up to `length`.
fn gather(task: &Task, sources: &[Source<'_>], length: usize) -> Result<Vec<u8>> {
    if length > MAX_BUFFER_BYTES {
        return Err(Error::MSGSIZE);
    }
    let (mut bytes, mut done) = (Vec::new(), 0);
    bytes.resize_with(length, || 0)?;
    for &source in sources {
        task.with_paging(|| task.cx.copy_all(&mut bytes[done..], source))?;
        done += source.len();
    }
    Ok(bytes)
}

/// Spreads `bytes` over `buffers`, leaving out the first `offset` bytes of those.
fn scatter(task: &Task, mut bytes: &[u8], buffers: &[Buffer], mut offset: usize) -> Result<()> {
    for buffer in buffers {
        let skipped = offset.min(buffer.length);
        let (piece, rest) = bytes.split_at(bytes.len().min(buffer.length - skipped));
        task.write_bytes(buffer.address.offset(skipped), piece)?;
        (bytes, offset) = (rest, offset - skipped);
    }
    Ok(())
}
