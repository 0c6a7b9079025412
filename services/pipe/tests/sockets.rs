//! Unix sockets, through their interface.

#![allow(clippy::disallowed_types)]

use mortise_interfaces::sockets::{
    Envelope, Kind, SendFlags, Sender, Shutdown, Side, Socket, Sockets, Ticket, Wish,
};
use mortise_pipe::{Peers, Server};
use mortise_service::{Context, Error, Identity, Readiness, Result, Service, Sink};
use mortise_testkit::Machine;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::VecDeque;

const UNIX: u16 = 1;
const ADDRESS: &[u8] = b"\x01\0\0name";

struct Rig {
    machine: &'static Machine,
    cx: Context,
    server: Server,
}

impl Rig {
    fn new() -> Self {
        let machine = Machine::new();
        let cx = machine.context(Identity::default());
        Self { machine, cx, server: Server::start(&cx, Peers {}).unwrap() }
    }

    fn socket(&self, kind: Kind) -> Socket {
        self.server.socket(&self.cx, UNIX, kind, 0).unwrap()
    }

    fn pair(&self, kind: Kind) -> (Socket, Socket) {
        self.server.socket_pair(&self.cx, UNIX, kind, 0).unwrap()
    }

    fn bound(&self, kind: Kind) -> Socket {
        let socket = self.socket(kind);
        self.server.bind(&self.cx, socket.handle, ADDRESS, None).unwrap();
        socket
    }

    fn connected(&self, kind: Kind) -> Socket {
        let socket = self.socket(kind);
        self.server.connect(&self.cx, socket.handle, ADDRESS, None).unwrap();
        socket
    }

    fn send(&self, socket: Socket, bytes: &[u8], ticket: Option<Ticket>) -> Result<usize> {
        let sender = Sender { process: 1, user: 0, group: 0 };
        let envelope = Envelope { sender, ticket, node: None, flags: SendFlags::empty() };
        self.server.send(&self.cx, socket.handle, envelope, b"", b"", bytes.into())
    }

    fn receive(&self, socket: Socket, most: usize) -> Result<(Vec<u8>, Option<Ticket>)> {
        let mut bytes = vec![0; most];
        let (none, into) = (|| Sink::from(&mut [][..]), bytes.as_mut_slice().into());
        let received =
            self.server.receive(&self.cx, socket.handle, Wish::DATA, none(), none(), into)?;
        Ok((bytes[..received.copied_bytes].to_vec(), received.ticket))
    }

    fn release(&self, socket: Socket) -> Vec<Ticket> {
        std::iter::from_fn(|| self.server.release(&self.cx, socket.handle).unwrap()).collect()
    }

    fn is(&self, socket: Socket, ready: Readiness) -> bool {
        self.machine.sequence(socket.token).readiness().contains(ready)
    }

    /// Sends until it is refused, and returns how often that took.
    fn fill(&self, socket: Socket, bytes: &[u8]) -> usize {
        (0..).take_while(|_| self.send(socket, bytes, None) != Err(Error::AGAIN)).count()
    }
}

#[test]
fn empty_messages_fill_a_queue_too() {
    let rig = Rig::new();
    assert_eq!(rig.fill(rig.pair(Kind::Datagram).0, b""), 832);
}

#[test]
fn a_refused_send_wakes_nobody_and_a_shutdown_wakes_the_sender() {
    let rig = Rig::new();
    let (near, far) = rig.pair(Kind::Stream);
    rig.fill(near, &[0; 5000]);
    for closer in [far, near] {
        let before = rig.machine.sequence(near.token);
        assert!(rig.send(near, b"x", None).is_err());
        assert_eq!(rig.machine.sequence(near.token), before);
        rig.server.shut_down(&rig.cx, closer.handle, Shutdown::RECEIVE).unwrap();
        assert_ne!(rig.machine.sequence(near.token), before);
        assert_eq!(rig.send(near, b"x", None), Err(Error::PIPE));
    }
}

#[test]
fn every_sender_to_a_full_queue_is_woken_when_it_drains() {
    let rig = Rig::new();
    let inbox = rig.bound(Kind::Datagram);
    let senders = [(); 3].map(|()| rig.connected(Kind::Datagram));
    senders.iter().for_each(|&sender| _ = rig.fill(sender, &[0; 1000]));
    assert!(senders.iter().all(|&sender| !rig.is(sender, Readiness::WRITABLE)));
    rig.release(senders[0]);
    while rig.receive(inbox, 1).is_ok() {}
    assert!(senders[1..].iter().all(|&sender| rig.is(sender, Readiness::WRITABLE)));
}

#[test]
fn a_listener_hands_back_the_tickets_of_what_it_never_accepted() {
    let rig = Rig::new();
    let listener = rig.bound(Kind::Stream);
    rig.server.listen(&rig.cx, listener.handle, 9).unwrap();
    let clients = [1, 2].map(|_| rig.connected(Kind::Stream));
    for (client, ticket) in [(0, 1), (0, 2), (1, 3)] {
        rig.send(clients[client], b"x", Some(Ticket(ticket))).unwrap();
    }
    let mut room = [0; 64];
    assert_eq!(rig.server.tickets(&rig.cx, listener.handle, room.as_mut_slice().into()), Ok(3));
    assert_eq!(rig.release(listener), [1, 2, 3].map(Ticket));
    assert_eq!(rig.receive(clients[1], 1), Err(Error::CONNRESET));
    assert_eq!(rig.server.release(&rig.cx, listener.handle), Err(Error::BADF));
    assert_eq!(rig.machine.tokens_in_use(), clients.len());
}

#[test]
fn an_abstract_name_belongs_to_one_socket_of_each_kind() {
    let rig = Rig::new();
    let (listener, _datagram) = (rig.bound(Kind::Stream), rig.bound(Kind::Datagram));
    rig.server.listen(&rig.cx, listener.handle, 0).unwrap();
    rig.connected(Kind::Stream);
    rig.release(rig.server.accept(&rig.cx, listener.handle, [].as_mut_slice().into()).unwrap().0);
    let other = rig.socket(Kind::Stream).handle;
    assert_eq!(rig.server.bind(&rig.cx, other, ADDRESS, None), Err(Error::ADDRINUSE));
    rig.release(listener);
    assert_eq!(rig.server.bind(&rig.cx, other, ADDRESS, None), Ok(()));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The model is a queue of bytes, each with the ticket of the send that brought it.
    #[test]
    fn a_stream_keeps_order_and_a_read_ends_after_its_one_ticket(
        steps in prop::collection::vec((0..3u8, 1..600usize), 1..80),
    ) {
        let rig = Rig::new();
        let (near, far) = rig.pair(Kind::Stream);
        let mut model = VecDeque::<(u8, Option<Ticket>)>::new();
        for (index, (action, length)) in steps.into_iter().enumerate() {
            if action < 2 {
                let ticket = (action == 1).then_some(Ticket(index as u64));
                let bytes: Vec<u8> = (index..index + length).map(|byte| byte as u8).collect();
                prop_assert_eq!(rig.send(near, &bytes, ticket), Ok(length));
                model.extend(bytes.into_iter().map(|byte| (byte, ticket)));
                continue;
            }
            let (mut bytes, mut met) = (Vec::new(), None);
            while let Some(&(byte, ticket)) = model.front()
                && bytes.len() < length
                && (met.is_none() || met == ticket)
            {
                bytes.push(byte);
                met = ticket;
                model.pop_front();
            }
            model.iter_mut().for_each(|(_, ticket)| _ = ticket.take_if(|held| Some(*held) == met));
            let expected = if bytes.is_empty() { Err(Error::AGAIN) } else { Ok((bytes, met)) };
            prop_assert_eq!(rig.receive(far, length), expected);
            prop_assert_eq!(rig.is(far, Readiness::READABLE), !model.is_empty());
        }
        let mut left: Vec<_> = model.into_iter().filter_map(|(_, ticket)| ticket).collect();
        left.dedup();
        prop_assert_eq!(rig.release(far), left);
    }

    #[test]
    fn an_address_is_refused_or_reads_back_as_it_was_given(
        family in 0..3u16,
        name in prop::collection::vec(0..3u8, 1..120),
    ) {
        let rig = Rig::new();
        let (socket, given) = (rig.socket(Kind::Stream), [&family.to_ne_bytes()[..], &name].concat());
        let is_valid = family == UNIX && name[0] == 0 && name.len() <= 108;
        let outcome = rig.server.bind(&rig.cx, socket.handle, &given, None);
        prop_assert_eq!(outcome, if is_valid { Ok(()) } else { Err(Error::INVAL) });
        let mut seen = [0; 128];
        let length = rig.server.address(&rig.cx, socket.handle, Side::Local, seen.as_mut_slice().into());
        prop_assert_eq!(&seen[..length.unwrap()], if is_valid { &given[..] } else { &ADDRESS[..2] });
    }
}
