//! UDP and ICMP across a link.

use crate::cable::{Cable, Weather};
use crate::host::at;
use mortise_interfaces::sockets::Kind;
use mortise_net::counters::Counter;
use mortise_service::{Error, Readiness};
use std::time::Duration;

#[test]
fn a_datagram_of_any_size_arrives_whole_though_its_fragments_are_shuffled() {
    let cable = Cable::new(3);
    for (address, longest) in [
        ("10.0.0.2:7000", 65_507),
        ("[fd00::2]:7000", 65_527),
        ("[fe80::ff:fe00:2%2]:7000", 65_527),
    ] {
        let address = at(address);
        let server = cable.hosts[1].bound(address, Kind::Datagram);
        let client = cable.hosts[0].open(address, Kind::Datagram, 0).unwrap();
        cable.weather.set(Weather { delayed: 30, ..Weather::default() });
        for length in [0, 1, 1452, 1453, 1472, 1473, 9000, longest] {
            let bytes: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
            assert_eq!(client.send_to(address, &bytes), Ok(length));
            cable.until(|| server.is(Readiness::READABLE));
            assert!(server.receive(70_000) == Ok(bytes), "{length} bytes to {address}");
        }
        assert_eq!(client.send_to(address, &vec![0; longest + 1]), Err(Error::MSGSIZE));
    }
}

#[test]
fn udp_lite_has_ports_of_its_own() {
    let (cable, address) = (Cable::new(0), at("10.0.0.2:7000"));
    let plain = cable.hosts[1].bound(address, Kind::Datagram);
    let [client, server] =
        cable.hosts.each_ref().map(|host| host.open(address, Kind::Datagram, 136).unwrap());
    server.bind(address);
    client.send_to(address, b"light").unwrap();
    cable.until(|| server.is(Readiness::READABLE));
    assert_eq!((server.receive(9), plain.receive(9)), (Ok(b"light".into()), Err(Error::AGAIN)));
}

#[test]
fn fragments_without_the_rest_are_given_up() {
    let cable = Cable::new(0);
    drop(cable.connect(at("10.0.0.2:7000")));
    let client = cable.hosts[0].open(at("10.0.0.2:7000"), Kind::Datagram, 0).unwrap();
    for _ in 0..100 {
        client.send_to(at("10.0.0.2:7000"), &[0; 2000]).unwrap();
        cable.hosts[0].driver.outgoing.lock().unwrap().pop_back();
        cable.run(Duration::from_millis(10));
    }
    assert_eq!(cable.hosts[1].count(Counter::IpReasmFails), 100 - 64);
    cable.run(Duration::from_secs(30));
    assert_eq!(cable.hosts[1].count(Counter::IpReasmFails), 100);
}

#[test]
fn a_socket_with_a_peer_hears_that_the_port_is_closed() {
    let cable = Cable::new(0);
    for address in ["10.0.0.2:7000", "[fd00::2]:7000"].map(at) {
        let client = cable.hosts[0].open(address, Kind::Datagram, 0).unwrap();
        client.connect(address).unwrap();
        client.send(b"anyone?").unwrap();
        cable.until(|| client.is(Readiness::ERROR));
        assert_eq!(client.receive(1), Err(Error::CONNREFUSED));
        assert_eq!(client.receive(1), Err(Error::AGAIN));
    }
}

#[test]
fn an_echo_is_answered_and_a_raw_socket_sees_it_too() {
    let cable = Cable::new(0);
    for (address, protocol, request, reply, header) in
        [("10.0.0.2:0", 1, 8, 0, 20), ("[fd00::2]:0", 58, 128, 129, 0)]
    {
        let [ping, raw] = [Kind::Datagram, Kind::Raw]
            .map(|kind| cable.hosts[0].open(at(address), kind, protocol).unwrap());
        ping.send_to(at(address), &[request, 0, 0, 0, 0, 0, 0, 1, 42]).unwrap();
        cable.until(|| ping.is(Readiness::READABLE));
        let answer = ping.receive(100).unwrap();
        assert_eq!((answer[0], &answer[6..]), (reply, &[0, 1, 42][..]));
        assert_eq!(std::iter::from_fn(|| raw.receive(100).ok()).last().unwrap()[header..], answer);
    }
}
