//! What peers and programs can make the service hold is bounded.

use crate::cable::{Cable, Weather};
use crate::host::{Host, Open, at};
use mortise_interfaces::links::Offloads;
use mortise_interfaces::sockets::Kind;
use mortise_net::counters::Counter;
use mortise_net::socket::Listing;
use mortise_service::{Error, Readiness};
use std::time::Duration;

#[test]
fn half_open_connections_are_bounded_and_expire() {
    let cable = Cable::new(0);
    drop(cable.connect(at("10.0.0.2:7001")));
    cable.run(Duration::from_secs(61));
    let ([client, server], address) = (&cable.hosts, at("10.0.0.2:7000"));
    let _listener = server.listen(address, 5);
    let held = || server.call().summaries(Listing::Tcp).unwrap().len() - 1;
    for _ in 0..300 {
        drop(client.dial(address));
        server
            .driver
            .incoming
            .lock()
            .unwrap()
            .extend(client.driver.outgoing.lock().unwrap().drain(..));
        server.server.poll(&server.cx);
        server.driver.outgoing.lock().unwrap().clear();
    }
    assert_eq!(held(), 128);
    // A few requests come from a port that has been used already.
    assert!(server.count(Counter::TcpListenDrops) > 160);
    cable.weather.set(Weather::CUT);
    assert!(cable.until(|| held() == 0) < Duration::from_secs(65));
}

/// Connects to `listener` and writes until that is refused, and returns how much was taken.
fn stuff<'a>(host: &'a Host, listener: &Open<'a>, ends: &mut Vec<Open<'a>>) -> usize {
    let client = host.dial(at("127.0.0.1:7000"));
    let taken = std::iter::from_fn(|| client.send(&[0; 1 << 16]).ok()).sum();
    assert!(!client.is(Readiness::WRITABLE));
    ends.extend([client, listener.accept().unwrap()]);
    taken
}

#[test]
fn a_user_who_fills_buffers_leaves_room_for_others_and_still_makes_progress() {
    let root = Host::new(1, Offloads::empty());
    let user = root.as_user(1000);
    let (listener, mut ends) = (user.listen(at("127.0.0.1:7000"), 1), Vec::new());
    let taken: Vec<_> = (0..40).map(|_| stuff(&user, &listener, &mut ends)).collect();
    // The machine has 256 MiB: a quarter is for sockets, and a user has half of that.
    assert!((16 << 20..32 << 20).contains(&taken.iter().sum::<usize>()), "{taken:?}");
    assert!((1..=8192).contains(&taken[39]));
    assert!(stuff(&root, &listener, &mut ends) > 1 << 20);

    let cable = Cable::between([user.as_user(1000), Host::new(2, Offloads::empty())], 0);
    let pair = cable.connect(at("127.0.0.1:7001"));
    let (mut sent, mut received) = (0, 0);
    let time = cable.until(|| {
        while received < 100_000
            && pair[0].is(Readiness::WRITABLE) | pair[1].is(Readiness::READABLE)
        {
            sent += pair[0].send(&[0; 10_000]).unwrap_or(0);
            received += pair[1].receive(10_000).map_or(0, |bytes| bytes.len());
        }
        received >= 100_000
    });
    assert!(sent >= received && time < Duration::from_secs(60), "{time:?}");
}

#[test]
fn a_socket_that_is_not_read_drops_and_counts_datagrams() {
    let host = Host::new(1, Offloads::empty());
    let socket = host.bound(at("127.0.0.1:7000"), Kind::Datagram);
    (0..1000).for_each(|_| assert_eq!(socket.send_to(at("127.0.0.1:7000"), &[0; 1000]), Ok(1000)));
    let kept = std::iter::from_fn(|| socket.receive(1000).ok()).count() as u64;
    assert!((90..210).contains(&kept));
    assert_eq!(host.count(Counter::UdpRcvbufErrors), 1000 - kept);
    assert_eq!(socket.receive(1), Err(Error::AGAIN));
}
