//! One end of a connection: a machine, and all that it holds in the rest of the service.

use super::Flow;
use super::connection::Grip;
use super::listener::Listener;
use super::machine::{Distance, Machine, Payload, State};
use super::segment::{Flags, Segment, Seq};
use crate::Call;
use crate::counters::Counter;
use crate::ip::Header;
use crate::memory::{Account, Charge, Queue, Shelf};
use crate::ports::Binding;
use crate::socket::{Family, Identity, Options, Summary};
use crate::topology::Path;
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::{Arc, Box, try_box};
use mortise_service::{Error, Readiness, Result, Token};
use smoltcp::wire::TCP_HEADER_LEN;

/// What an end costs its owner without its data, with its entries in the tables.
const END_BYTES: usize = 2 << 10;

/// The most ends in `TIME_WAIT`. Any more skip that state.
const MAX_WAITING: usize = 8192;

pub struct End {
    pub machine: Machine,
    pub flow: Flow,
    pub path: Path,
    pub family: Family,
    /// Its hold on its port, until it is over.
    pub binding: Option<Binding>,
    /// The listener that counts it as half-open.
    listener: Option<Arc<Listener>>,
    /// The token of its socket, and what was last published there.
    beacon: Option<(Token, Readiness)>,
    inode: u64,
    /// The state for which its holdings were last brought up to date.
    reviewed: State,
    charge: Charge,
}

/// Whose a new end is, and where its buffers come from.
pub struct Owner<'a> {
    pub account: &'a Arc<Account>,
    pub family: Family,
    pub shelf: Shelf,
}

impl End {
    /// An end that is about to connect, and holds nothing yet. Its local port may still change.
    pub fn new(
        call: &Call,
        owner: Owner,
        options: Options,
        flow: Flow,
        path: Path,
    ) -> Result<Box<Self>> {
        let Owner { account, family, shelf } = owner;
        let charge = Charge::new(account, END_BYTES)?;
        let distance = if path.is_local() { Distance::Local } else { Distance::Remote };
        let headers = Header::len_for(path.target) + TCP_HEADER_LEN;
        let max_segment = path.mtu.min(u16::MAX.into()).saturating_sub(headers).max(1);
        // As RFC 6528 has it, if the flow is known: a secret for the flow, and a clock.
        let first = match distance {
            Distance::Remote if flow.local.port != 0 => {
                call.net.secret.hash(flow).wrapping_add(call.now().0 >> 6)
            }
            _ => call.net.secret.draw(),
        };
        let queue = Queue::new(account, shelf);
        let machine = Machine::new(options, distance, Seq(first as u32), max_segment, queue);
        let (binding, listener, beacon, reviewed) = (None, None, None, machine.state);
        Ok(try_box(Self {
            machine,
            flow,
            path,
            family,
            binding,
            listener,
            beacon,
            inode: 0,
            reviewed,
            charge,
        })?)
    }

    /// The end at `grip` with which `listener` answers `request`, if it has room.
    pub fn answer(
        call: &Call,
        listener: &Arc<Listener>,
        grip: &Grip,
        flow: Flow,
        path: Path,
        request: &Segment,
    ) -> Result<Box<Self>> {
        let make = |options| {
            let end = Self::new(
                call,
                Owner { account: listener.account(), family: listener.family, shelf: grip.shelf() },
                options,
                flow,
                path,
            )?;
            call.list_flow(flow, grip)?.then_some(end).ok_or(Error::ADDRINUSE)
        };
        let mut end =
            listener.invite(call, make).inspect_err(|_| call.count(Counter::TcpListenDrops))?;
        call.count(Counter::TcpPassiveOpens);
        end.machine.answer(request);
        end.binding = call.net.tcp.ports.share(call, &listener.binding);
        end.listener = Some(listener.clone());
        Ok(end)
    }

    pub fn is_local(&self) -> bool {
        self.machine.distance == Distance::Local
    }

    /// The size of the usual headers of IP and TCP.
    pub fn header_bytes(&self) -> usize {
        Header::len_for(self.path.target) + TCP_HEADER_LEN
    }

    /// Finds its path again if the topology has changed, and says whether there is one.
    #[inline]
    pub fn refresh_path(&mut self, call: &Call) -> bool {
        call.is_current(&self.path) || self.find_path(call)
    }

    #[cold]
    fn find_path(&mut self, call: &Call) -> bool {
        let mut hints = self.path.hints();
        hints.interface = hints.interface.max(self.machine.options.interface());
        match call.topology().path(self.path.target, hints) {
            Ok(path) if path.is_local() == self.is_local() => {
                let (fitting, sender) =
                    (path.mtu.saturating_sub(self.header_bytes()), &mut self.machine.sender);
                (sender.max_segment, self.path) = (sender.max_segment.min(fitting.max(1)), path);
                true
            }
            outcome => {
                self.machine.suspicion = outcome.err();
                false
            }
        }
    }

    /// Takes a segment. `grip` gives a reference to this end.
    #[inline]
    pub fn receive(
        &mut self,
        call: &Call,
        grip: impl FnOnce() -> Grip,
        segment: &Segment,
        payload: Payload,
    ) {
        if self.listener.is_none() {
            self.machine.receive(call, segment, payload);
        } else {
            self.receive_half_open(call, grip(), segment, payload);
        }
    }

    /// While its listener has no room, it does not hear the segment that would establish it.
    fn receive_half_open(&mut self, call: &Call, grip: Grip, segment: &Segment, payload: Payload) {
        let (Some(listener), machine) = (&self.listener, &mut self.machine) else { return };
        let is_bare = segment.end() == segment.seq;
        if !segment.has(Flags::SYN | Flags::RST)
            && (is_bare && machine.is_deferred(call) || listener.is_full(call))
        {
            return;
        }
        machine.receive(call, segment, payload);
        if !matches!(machine.state, State::SynReceived | State::Closed)
            && self.listener.take().is_some_and(|listener| !listener.admit(call, grip))
        {
            machine.is_orphan = true;
            machine.abort(call, None);
        }
    }

    pub fn has_moved(&self) -> bool {
        self.machine.state != self.reviewed
    }

    /// Lets go of what its new state does not need.
    pub fn review(&mut self, call: &Call, grip: &Grip) {
        let tables = &call.net.tcp;
        if self.machine.state == State::TimeWait {
            self.reviewed = State::TimeWait;
            if self.is_local() {
                grip.give_way();
            }
            if tables.waiting.fetch_add(1, Relaxed) >= MAX_WAITING {
                self.machine.end(call, None);
            }
        }
        if self.machine.state == State::Closed {
            if self.reviewed == State::TimeWait {
                tables.waiting.fetch_sub(1, Relaxed);
            }
            call.unlist_flow(&self.flow, grip);
            self.binding.take().into_iter().for_each(|binding| tables.ports.release(call, binding));
            if let Some(listener) = self.listener.take() {
                listener.withdraw(call);
                self.machine.is_orphan = true;
            }
        }
        self.reviewed = self.machine.state;
    }

    /// Makes it that of `socket`, and has its readiness published in any case.
    pub fn attach(&mut self, socket: &Identity) {
        (self.beacon, self.inode) = (Some((socket.token, Readiness::empty())), socket.inode);
        self.machine.has_news = true;
    }

    /// Parts it from its socket.
    pub fn detach(&mut self) {
        (self.beacon, self.inode, self.machine.is_orphan) = (None, 0, true);
    }

    #[inline]
    pub fn publish(&mut self, call: &Call) {
        let Some((token, published)) = &mut self.beacon else { return };
        let readiness = self.machine.readiness();
        if core::mem::take(&mut self.machine.has_news) || readiness != *published {
            *published = readiness;
            call.cx.publish(*token, readiness);
        }
    }

    pub fn summary(&self) -> Summary {
        Summary {
            family: self.family,
            local: self.flow.local,
            remote: self.flow.remote,
            state: self.machine.state as u8,
            sending_bytes: self.machine.sender.queue.len(),
            receiving_bytes: self.machine.receiver.queue.len(),
            user: self.charge.account().user,
            inode: self.inode,
        }
    }
}
