//! What TCP does when time passes.

use crate::cable::{Cable, Weather};
use crate::host::at;
use linux_raw_sys::net::*;
use mortise_interfaces::sockets::SendFlags;
use mortise_net::socket::Listing;
use mortise_service::{Error, Instant, Readiness};
use std::time::Duration;

const SERVER: &str = "10.0.0.2:7000";
const TIME_WAIT: u8 = 6;

#[test]
fn an_idle_connection_has_no_timer() {
    let cable = Cable::new(0);
    let all = [SERVER, "127.0.0.1:7000"].map(|address| cable.connect(at(address)));
    for [client, _] in &all {
        client.send(b"once").unwrap();
    }
    cable.run(Duration::from_secs(60));
    assert!(cable.hosts.iter().all(|host| host.server.poll(&host.cx) == Instant::NEVER));
}

#[test]
fn a_station_that_does_not_answer_is_unreachable_after_three_seconds() {
    let cable = Cable::new(0);
    for address in ["10.0.0.9:7000", "[fd00::9]:7000"].map(at) {
        let socket = cable.hosts[0].dial(address);
        assert_eq!(cable.until(|| socket.is(Readiness::ERROR)).as_secs(), 3);
        assert_eq!(socket.connect(address), Err(Error::HOSTUNREACH));
    }
}

#[test]
fn keep_alive_finds_that_the_peer_has_gone() {
    let cable = Cable::new(0);
    let [client, _server] = cable.connect(at(SERVER));
    for (name, value) in [(TCP_KEEPIDLE, 5), (TCP_KEEPINTVL, 1), (TCP_KEEPCNT, 3)] {
        client.set(SOL_TCP, name, value);
    }
    client.set(SOL_SOCKET, SO_KEEPALIVE, 1);
    cable.run(Duration::from_secs(11));
    assert!(!client.is(Readiness::ERROR));
    cable.weather.set(Weather::CUT);
    assert_eq!(cable.until(|| client.is(Readiness::ERROR)).as_secs(), 4 + 3);
    assert_eq!(client.receive(1), Err(Error::TIMEDOUT));
}

#[test]
fn data_that_is_never_acknowledged_ends_the_connection() {
    for (limit, seconds) in [(0, 900..1000), (2000, 2..4)] {
        let cable = Cable::new(0);
        let [client, _server] = cable.connect(at(SERVER));
        client.set(SOL_TCP, TCP_USER_TIMEOUT, limit);
        cable.weather.set(Weather::CUT);
        client.send(b"lost").unwrap();
        let time = cable.until(|| client.is(Readiness::ERROR));
        assert!(seconds.contains(&time.as_secs()), "{time:?}");
    }
}

#[test]
fn a_closed_window_is_probed_for_as_long_as_the_peer_answers() {
    let cable = Cable::new(0);
    let [client, server] = cable.connect(at(SERVER));
    let mut left = 0;
    for _ in 0..10 {
        left += client.send(&[1; 100_000]).unwrap_or(0);
        cable.run(Duration::from_secs(300));
    }
    // The news that the window is open again is lost.
    cable.weather.set(Weather::CUT);
    left -= server.receive(1 << 20).unwrap().len();
    cable.run(Duration::from_secs(1));
    cable.weather.set(Weather::default());
    assert!(left > 0);
    cable.until(|| {
        left -= server.receive(1 << 20).map_or(0, |bytes| bytes.len());
        left == 0
    });
}

#[test]
fn a_promise_of_more_holds_data_back_for_a_fifth_of_a_second() {
    let cable = Cable::new(0);
    for address in [SERVER, "127.0.0.1:7000"] {
        let [client, server] = cable.connect(at(address));
        client.send_with(SendFlags::MORE, &[], b"held").unwrap();
        assert_eq!(cable.until(|| server.is(Readiness::READABLE)).as_millis() / 10, 20);
    }
}

#[test]
fn small_writes_wait_for_an_acknowledgement_unless_told_not_to() {
    for (no_delay, packets) in [(0, 1), (1, 5)] {
        let cable = Cable::new(0);
        let [client, _server] = cable.connect(at(SERVER));
        client.set(SOL_TCP, TCP_NODELAY, no_delay);
        (0..5).for_each(|_| assert_eq!(client.send(b"x"), Ok(1)));
        assert_eq!(cable.hosts[0].driver.outgoing.lock().unwrap().len(), packets);
    }
}

#[test]
fn the_end_that_closes_first_waits_for_a_minute() {
    let cable = Cable::new(0);
    let states = || {
        let summaries =
            cable.hosts.iter().flat_map(|host| host.call().summaries(Listing::Tcp).unwrap());
        summaries.map(|summary| summary.state).collect::<Vec<_>>()
    };
    let [client, server] = cable.connect(at(SERVER));
    drop(client);
    cable.until(|| server.is(Readiness::READ_HANG_UP));
    drop(server);
    cable.run(Duration::from_secs(59));
    assert_eq!(states(), [TIME_WAIT]);
    cable.run(Duration::from_secs(2));
    assert_eq!(states(), []);
}

#[test]
fn a_connection_that_a_full_backlog_refused_is_made_later() {
    let cable = Cable::new(0);
    for (host, address) in [(1, SERVER), (0, "127.0.0.1:7000")] {
        let listener = cable.hosts[host].listen(at(address), 1);
        let clients = [(); 5].map(|()| cable.hosts[0].dial(at(address)));
        cable.run(Duration::from_millis(500));
        let mut accepted: Vec<_> = std::iter::from_fn(|| listener.accept().ok()).collect();
        assert_eq!(accepted.len(), 2);
        cable.until(|| {
            accepted.extend(listener.accept());
            accepted.len() == clients.len()
        });
    }
}
