//! TCP carries streams whole.

use crate::cable::{Cable, Weather};
use crate::host::{Host, Open, at};
use fastrand::Rng;
use linux_raw_sys::net::{SO_RCVBUF, SO_SNDBUF, SOL_SOCKET};
use mortise_interfaces::links::Offloads;
use mortise_net::counters::Counter;
use mortise_net::socket::Listing;
use mortise_service::{Error, Readiness};
use std::time::Duration;

/// One direction of a connection, driven as an event loop would: only when a socket is ready.
struct Transfer<'a> {
    from: &'a Open<'a>,
    to: &'a Open<'a>,
    bytes: Vec<u8>,
    sent: usize,
    received: usize,
    is_over: bool,
    random: Rng,
}

impl<'a> Transfer<'a> {
    fn new(from: &'a Open<'a>, to: &'a Open<'a>, length: usize, seed: u64) -> Self {
        let (mut random, mut bytes) = (Rng::with_seed(seed), vec![0; length]);
        random.fill(&mut bytes);
        Self { from, to, bytes, sent: 0, received: 0, is_over: false, random }
    }

    /// From one byte to several buffers.
    fn size(&mut self) -> usize {
        let most = 1 << self.random.u32(..18);
        self.random.usize(1..=most)
    }

    fn write(&mut self) -> bool {
        let can = self.sent < self.bytes.len() && self.from.is(Readiness::WRITABLE);
        if can {
            let end = (self.sent + self.size()).min(self.bytes.len());
            self.sent += self.from.send(&self.bytes[self.sent..end]).unwrap();
            if self.sent == self.bytes.len() {
                self.from.finish();
            }
        }
        can
    }

    fn read(&mut self) -> bool {
        let can = !self.is_over && self.to.is(Readiness::READABLE);
        if can {
            let bytes = self.to.receive(self.size()).unwrap();
            assert!(
                self.bytes[self.received..].starts_with(&bytes),
                "wrong after {}",
                self.received
            );
            self.received += bytes.len();
            self.is_over = bytes.is_empty();
            assert!(!self.is_over || self.received == self.bytes.len());
        }
        can
    }

    fn advance(&mut self) -> bool {
        while self.write() | self.read() {}
        self.is_over
    }
}

/// Sends `length` bytes each way, and returns how long that took.
pub fn exchange(cable: &Cable, [a, b]: &[Open<'_>; 2], length: usize, seed: u64) -> Duration {
    let (mut there, mut back) =
        (Transfer::new(a, b, length, seed), Transfer::new(b, a, length, !seed));
    cable.until(|| there.advance() & back.advance())
}

#[test]
fn a_stream_arrives_whole_over_a_link_that_drops_duplicates_and_reorders() {
    for seed in 0..40 {
        let cable = Cable::new(seed);
        let address = at(["10.0.0.2:7000", "[fd00::2]:7000"][seed as usize % 2]);
        let ends = cable.connect(address);
        cable.weather.set(Weather { lost: 1 + seed as u8 % 10, repeated: 5, delayed: 10 });
        if seed % 3 == 0 {
            ends[0].set(SOL_SOCKET, SO_SNDBUF, 8000);
            ends[1].set(SOL_SOCKET, SO_RCVBUF, 3000);
        }
        exchange(&cable, &ends, 300_000, seed);
        drop(ends);
        cable.run(Duration::from_secs(1000));
        for host in &cable.hosts {
            assert!(host.count(Counter::TcpRetransSegs) > 0, "seed {seed}");
            assert!(host.call().summaries(Listing::Tcp).unwrap().is_empty(), "seed {seed}");
            assert_eq!(host.machine.tokens_in_use(), 1, "only that of the settings is left");
        }
    }
}

#[test]
fn a_connection_opens_though_its_first_segments_are_lost() {
    for seed in 0..20 {
        let cable = Cable::new(seed);
        drop(cable.connect(at("10.0.0.2:7000")));
        cable.weather.set(Weather { lost: 25, repeated: 20, delayed: 20 });
        let ends = cable.connect(at("10.0.0.2:7001"));
        cable.weather.set(Weather::default());
        exchange(&cable, &ends, 100, seed);
    }
}

#[test]
fn a_clean_link_needs_no_time_out_and_no_retransmission() {
    for offloads in [Offloads::empty(), Offloads::CHECKSUM, Offloads::all()] {
        let cable = Cable::between([1, 2].map(|number| Host::new(number, offloads)), 0);
        let time = exchange(&cable, &cable.connect(at("10.0.0.2:7000")), 3 << 20, 1);
        assert!(time < Duration::from_millis(200), "{time:?}");
        assert_eq!(cable.hosts.each_ref().map(|host| host.count(Counter::TcpRetransSegs)), [0; 2]);
    }
}

#[test]
fn one_loss_is_repaired_without_a_time_out() {
    let cable = Cable::new(0);
    let [client, server] = cable.connect(at("10.0.0.2:7000"));
    assert_eq!(client.send(&[7; 1460 * 9]), Ok(1460 * 9));
    cable.hosts[0].driver.outgoing.lock().unwrap().remove(2);
    let mut received = 0;
    let time = cable.until(|| {
        received += server.receive(20_000).map_or(0, |bytes| bytes.len());
        received == 1460 * 9
    });
    assert!(time < Duration::from_millis(10), "{time:?}");
    assert_eq!(cable.hosts[0].count(Counter::TcpRetransSegs), 1);
}

#[test]
fn congestion_limits_what_is_sent_at_first_and_after_a_time_out() {
    let cable = Cable::new(0);
    let [client, _server] = cable.connect(at("10.0.0.2:7000"));
    cable.weather.set(Weather::CUT);
    cable.record.take();
    client.send(&[0; 100_000]).unwrap();
    cable.run(Duration::from_millis(100));
    assert_eq!(cable.record.take().len(), 10);
    cable.run(Duration::from_millis(200));
    assert_eq!(cable.record.take().len(), 1);
}

#[test]
fn loopback_carries_a_stream_without_the_thread_or_the_clock() {
    for seed in 0..20 {
        let cable = Cable::new(seed);
        let ends = cable.connect(at(["127.0.0.1:7000", "[::1]:7000"][seed as usize % 2]));
        let mut transfer = Transfer::new(&ends[0], &ends[1], 6 << 20, seed);
        while !transfer.is_over {
            let (writes, reads) = (transfer.random.u32(1..300), transfer.random.u32(1..300));
            let wrote = (0..writes).filter(|_| transfer.write()).count();
            assert!(wrote + (0..reads).filter(|_| transfer.read()).count() > 0, "seed {seed}");
        }
    }
}

#[test]
fn threads_at_both_ends_of_one_connection_do_not_deadlock() {
    let host = &Host::new(1, Offloads::empty());
    let listener = host.listen(at("127.0.0.1:7000"), 1);
    let ends = [host.dial(at("127.0.0.1:7000")), listener.accept().unwrap()];
    let ends = &ends;
    std::thread::scope(|scope| {
        for side in 0..2 {
            scope.spawn(move || {
                let thread = host.as_user(0);
                let [from, to] = [side, 1 - side].map(|side| thread.borrow(&ends[side]));
                let mut transfer = Transfer::new(&from, &to, 4 << 20, side as u64);
                while !transfer.advance() {
                    std::thread::yield_now();
                }
            });
        }
    });
}

#[test]
fn a_refusal_and_a_reset_cross_the_link() {
    let cable = Cable::new(0);
    let refused = cable.hosts[0].dial(at("10.0.0.2:7000"));
    cable.until(|| refused.is(Readiness::ERROR));
    assert_eq!(refused.connect(at("10.0.0.2:7000")), Err(Error::CONNREFUSED));

    let [client, server] = cable.connect(at("10.0.0.2:7000"));
    client.send(b"unread").unwrap();
    cable.until(|| server.is(Readiness::READABLE));
    drop(server);
    cable.until(|| client.is(Readiness::ERROR));
    assert_eq!(client.receive(1), Err(Error::CONNRESET));
    assert_eq!(client.send(b"more"), Err(Error::PIPE));
}
