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
use mortise_interfaces::processes::Privileges;
use mortise_interfaces::sockets::{
    Envelope, Kind, MAX_BUFFER_BYTES, Queue, Receipt, Received, SendFlags, Sender, Side, Wish,
};
use mortise_service::{Error, Instant, Readiness, Result, Sink, Source};

/// The most of a stream that passes through the shim at a time.
const RELAY_BYTES: usize = 32 * 1024;
/// Pieces for a network that are longer than this on average cost less to pass on than to join.
const SHORT_PIECE_BYTES: usize = 2048;

bitflags::bitflags! {
    /// Linux's `MSG_*`. Those without a name here are hints.
    #[derive(Clone, Copy)]
    pub struct MessageFlags: u32 {
        const OUT_OF_BAND = net::MSG_OOB;
        const PEEK = net::MSG_PEEK;
        const DONT_ROUTE = net::MSG_DONTROUTE;
        const CONTROL_TRUNCATED = net::MSG_CTRUNC;
        /// Asks for the whole length of a message, or says that it was cut short. TCP drops the
        /// bytes that it would have copied.
        const TRUNCATED = net::MSG_TRUNC;
        const DONT_WAIT = net::MSG_DONTWAIT;
        const WAIT_ALL = net::MSG_WAITALL;
        const ERROR_QUEUE = net::MSG_ERRQUEUE;
        const NO_SIGNAL = net::MSG_NOSIGNAL;
        const MORE = net::MSG_MORE;
        const WAIT_FOR_ONE = 0x1_0000;
        const CLOSE_ON_EXEC = net::MSG_CMSG_CLOEXEC;
    }
}

impl MessageFlags {
    /// How long a call with these flags may wait.
    fn limit(self, deadline: Instant) -> Instant {
        if self.contains(Self::DONT_WAIT) { AT_ONCE } else { deadline }
    }
}

/// Where the things that come with the data go, if the program wants them.
#[derive(Default)]
pub struct Extras<'a> {
    /// The sender's address.
    pub from: Option<&'a mut Address>,
    /// Empty, or with room for any service's control messages.
    pub control: &'a mut [u8],
}

/// What was received.
#[derive(Default)]
pub struct Incoming {
    pub copied_bytes: usize,
    /// More than that if a message was cut short.
    pub message_bytes: usize,
    /// How much of [`Extras::control`] was filled.
    pub control_bytes: usize,
    pub(super) sender: Option<Sender>,
    pub(super) files: Option<Claim>,
}

impl Endpoint {
    /// Sends one message, or all of a stream's bytes unless the wait for room ends.
    pub fn send(
        &self,
        task: &Task,
        to: &Address,
        Enclosures { sender, mut files, control }: Enclosures,
        sources: &[Source<'_>],
        flags: MessageFlags,
        deadline: Instant,
    ) -> Result<usize> {
        let deadline = self.send_timeout.limit(&task.cx, flags.limit(deadline));
        let (is_stream, length) =
            (self.kind == Kind::Stream, sources.iter().map(Source::len).sum());
        let is_addressed = self.is_unix() && matches!(self.kind, Kind::Datagram | Kind::Raw);
        let node = if is_addressed { to.find(task)? } else { None };
        let most_joined =
            if self.is_unix() { RELAY_BYTES } else { sources.len() * SHORT_PIECE_BYTES };
        let (bytes, whole);
        let sources = match sources {
            [_] => sources,
            _ if is_stream && length > most_joined.min(RELAY_BYTES) => sources,
            _ => {
                bytes = gather(task, sources, length)?;
                whole = [bytes[..].into()];
                &whole
            }
        };
        let (mut total, node) = (0, node.as_ref().map(address::key));
        for mut rest in sources.iter().copied().filter(|piece| !piece.is_empty() || length == 0) {
            let mut how = SendFlags::from_bits_truncate(flags.bits());
            if total + rest.len() < length {
                how = how & SendFlags::DONT_ROUTE | SendFlags::MORE;
            }
            loop {
                let ticket = files.as_ref().map(|claim| claim.ticket);
                let sent = self.until_ready(task, deadline, || {
                    let envelope = Envelope { sender, ticket, node, flags: how };
                    self.service.send(&task.cx, self.handle(), envelope, to, &control, rest)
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
                    claim.entrust(self.token());
                }
                (rest, total) = (rest.skip(count), total + count);
                if rest.is_empty() {
                    break;
                }
                // If a page is missing and cannot be had, the next call says so.
                let was_cut = task.resolve_copy_fault().is_some();
                if count == 0 || !was_cut && deadline == AT_ONCE && !self.is_unix() {
                    return Ok(total);
                }
            }
        }
        if u32::from(self.family) == net::AF_NETLINK
            && task.credentials.has(Privileges::NET_ADMIN)
            && let Some(stack) = self.stack
        {
            // The request has been served, so this is not its failure. The next one tries again.
            let _ = task.shim.show_interfaces(&task.cx, stack);
            task.shim.save_network(&task.cx, stack);
        }
        Ok(total)
    }

    fn wish(&self, flags: MessageFlags) -> Wish {
        let queue = if flags.contains(MessageFlags::ERROR_QUEUE) && self.is_internet() {
            Queue::Errors
        } else if flags.contains(MessageFlags::OUT_OF_BAND) {
            Queue::Urgent
        } else {
            Queue::Data
        };
        let is_peek = flags.contains(MessageFlags::PEEK);
        Wish { queue, receipt: if is_peek { Receipt::Peek } else { Receipt::Take } }
    }

    /// Receives one message, or what a stream has.
    pub fn receive(
        &self,
        task: &Task,
        mut extras: Extras<'_>,
        buffers: &[Buffer],
        flags: MessageFlags,
        deadline: Instant,
    ) -> Result<Incoming> {
        let wish = self.wish(flags);
        let mut deadline = match wish.queue {
            Queue::Data => self.receive_timeout.limit(&task.cx, flags.limit(deadline)),
            Queue::Urgent | Queue::Errors => AT_ONCE,
        };
        let is_tcp = self.kind == Kind::Stream && !self.is_unix();
        let in_pieces = self.kind == Kind::Stream && wish == Wish::DATA;
        let is_dropped = is_tcp && flags.contains(MessageFlags::TRUNCATED);
        let is_relayed = is_dropped || buffers.len() > 1 && !(is_tcp && in_pieces);
        let (length, mut relay) = (io::total_bytes(buffers), Vec::new());
        if is_relayed {
            let most = if in_pieces { RELAY_BYTES } else { MAX_BUFFER_BYTES };
            relay.resize_with(length.min(most), || 0)?;
        }
        if is_tcp && flags.contains(MessageFlags::PEEK | MessageFlags::WAIT_ALL) {
            self.await_bytes(task, length, &mut deadline)?;
        }
        let mut incoming = Incoming::default();
        loop {
            let done = incoming.copied_bytes;
            let mut into = if is_relayed {
                Sink::from(&mut relay[..]).take(length - done)
            } else {
                piece_at(buffers, done)
            };
            let wanted = into.len();
            let outcome = self.until_ready(task, deadline, || {
                self.receive_once(task, wish, &mut extras, into.reborrow())
            });
            let received = match outcome {
                Ok(received) => received,
                Err(Error::IO) if self.has_ended(task) => return Ok(incoming),
                Err(error) => return io::partial(done, error).map(|_| incoming),
            };
            let count = received.copied_bytes;
            incoming.files = received.ticket.map(|ticket| Claim::new(task, ticket, wish.receipt));
            incoming.sender = incoming.sender.or(received.sender);
            incoming.copied_bytes += count;
            incoming.message_bytes = done.saturating_add(received.message_bytes);
            incoming.control_bytes = received.control_bytes;
            if is_relayed && !is_dropped {
                io::scatter(task, buffers, done, &relay[..count])?;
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
            // The next call is to report an error that ends the stream.
            if is_tcp && self.has_only_an_error(task) {
                return Ok(incoming);
            }
        }
    }

    fn has_only_an_error(&self, task: &Task) -> bool {
        self.readiness(task).contains(Readiness::ERROR) && self.unread_bytes(&task.cx) == 0
    }

    /// Waits until a stream has `length` bytes or will get no more. If the wait is cut short while
    /// it has some, those are to be taken.
    fn await_bytes(&self, task: &Task, length: usize, deadline: &mut Instant) -> Result<()> {
        let waited = self.until_ready(task, *deadline, || {
            let has_ended =
                self.readiness(task).intersects(Readiness::READ_HANG_UP | Readiness::HANG_UP);
            let queued = self.service.queued_bytes(&task.cx, self.handle(), Side::Local);
            if has_ended || !queued.is_ok_and(|queued| queued < length) {
                Ok(())
            } else {
                Err(Error::AGAIN)
            }
        });
        *deadline = AT_ONCE;
        waited.or_else(|error| io::partial(self.unread_bytes(&task.cx), error).map(drop))
    }

    /// One attempt to receive, which closes the files that come with the data.
    pub(super) fn receive_plain(&self, task: &Task, mut into: Sink<'_>) -> Result<usize> {
        let received = self.until_ready(task, AT_ONCE, || {
            self.receive_once(task, Wish::DATA, &mut Extras::default(), into.reborrow())
        })?;
        drop(received.ticket.map(|ticket| Claim::new(task, ticket, Receipt::Take)));
        Ok(received.copied_bytes)
    }

    fn receive_once(
        &self,
        task: &Task,
        wish: Wish,
        Extras { from, control }: &mut Extras<'_>,
        into: Sink<'_>,
    ) -> Result<Received> {
        let (handle, length) = (self.handle(), into.len());
        let address = from.as_deref_mut().map_or([].as_mut_slice().into(), Address::sink);
        let mut received =
            self.service.receive(&task.cx, handle, wish, address, (&mut **control).into(), into)?;
        io::within(received.copied_bytes, length)?;
        received.control_bytes = received.control_bytes.min(control.len());
        // Only Unix sockets are trusted with files.
        received.ticket = received.ticket.filter(|_| self.is_unix());
        from.as_deref_mut().map_or(Ok(()), |from| from.set_length(received.address_bytes))?;
        Ok(received)
    }
}

/// The rest of the buffer in which byte `offset` of them all is.
fn piece_at(buffers: &[Buffer], mut offset: usize) -> Sink<'static> {
    for buffer in buffers {
        if offset < buffer.length {
            return buffer.address.sink(buffer.length).skip(offset);
        }
        offset -= buffer.length;
    }
    [].as_mut_slice().into()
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
