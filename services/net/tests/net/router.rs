//! Forwarding, translation and the filter.

use crate::host::{Open, at};
use crate::site::{FORWARD, LAN, NAT, Site, WAN, add_address};
use fastrand::Rng;
use linux_raw_sys::net::{IP_MTU_DISCOVER, IP_PMTUDISC_DO, IP_PMTUDISC_DONT, IP_RECVERR, IP_TTL};
use mortise_interfaces::network::Network;
use mortise_interfaces::routing::{Mode, Protocol, RULE_BYTES, Rule};
use mortise_interfaces::sockets::Kind;
use mortise_net::counters::Counter;
use mortise_service::Error;
use smoltcp::wire::{Icmpv4Packet, IpProtocol, Ipv4Packet, TcpPacket, UdpPacket};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

const OUTER: &str = "10.0.0.2:7";
const INNER: &str = "192.168.1.2:7";
const MASK: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const PING: [u8; 10] = [8, 0, 0, 0, 0, 0, 0, 1, b'h', b'i'];

fn packets(frames: &[Vec<u8>]) -> impl DoubleEndedIterator<Item = Ipv4Packet<&[u8]>> {
    frames
        .iter()
        .filter(|it| it[12..14] == [8, 0])
        .map(|it| Ipv4Packet::new_checked(&it[14..]).unwrap())
}

impl Site {
    /// The source of the last datagram that went outwards.
    fn last_source(&self) -> SocketAddr {
        let sent = self.sent.borrow();
        let packet = packets(&sent[0]).rfind(|it| it.next_header() == IpProtocol::Udp).unwrap();
        (packet.src_addr(), UdpPacket::new_unchecked(packet.payload()).src_port()).into()
    }

    /// An inner socket that is connected to `address`, and hears of every error.
    fn caller(&self, address: &str) -> Open<'_> {
        let socket = self.inner.open(at(address), Kind::Datagram, 0).unwrap();
        socket.set(0, IP_RECVERR, 1);
        socket.connect(at(address)).map(|()| socket).unwrap()
    }

    /// Whether a datagram gets from one socket to another, which is at `address`.
    fn carries(&self, from: &Open, address: SocketAddr, to: &Open) -> bool {
        from.send_to(address, b"word").unwrap();
        self.settle();
        to.receive(9) == Ok(b"word".into())
    }

    fn transfer(&self, from: &Open, to: &Open) {
        let bytes: Vec<u8> = (0..300_000).map(|index| (index % 251) as u8).collect();
        let (mut sent, mut received) = (0, Vec::new());
        for _ in 0..100 {
            sent += from.send(&bytes[sent..]).unwrap_or(0);
            self.run(Duration::from_millis(50));
            received.extend(to.receive(1 << 20).unwrap_or_default());
        }
        assert!(received == bytes, "{} bytes arrived", received.len());
    }
}

#[test]
fn a_stream_crosses_both_ways_and_only_nat_hides_its_address() {
    for (mode, seen) in [(FORWARD, Ipv4Addr::new(192, 168, 1, 2)), (NAT, MASK)] {
        let site = Site::new(mode);
        let [client, server] =
            site.connect(&site.inner, at(OUTER), &site.outer.listen(at(OUTER), 1)).unwrap();
        site.transfer(&client, &server);
        site.transfer(&server, &client);
        assert!(
            packets(&site.sent.borrow()[0]).all(|it| (it.src_addr(), it.hop_limit()) == (seen, 63))
        );
        assert!(site.router.count(Counter::IpForwDatagrams) > 400);
        assert_eq!([&site.inner, &site.outer].map(|it| it.count(Counter::TcpRetransSegs)), [0; 2]);
    }
}

#[test]
fn nothing_crosses_unless_both_interfaces_forward() {
    for interface in [WAN, LAN] {
        let site = Site::new(FORWARD);
        site.add_rule(interface, Rule::Mode(Mode::default()));
        let (inner, outer) = (
            site.inner.bound(at(INNER), Kind::Datagram),
            site.outer.bound(at(OUTER), Kind::Datagram),
        );
        assert!(
            !site.carries(&inner, at(OUTER), &outer) && !site.carries(&outer, at(INNER), &inner)
        );
    }
}

#[test]
fn pings_are_answered_through_nat_and_from_behind_the_filter() {
    let site = Site::new(NAT);
    let answer = |host: &crate::host::Host, address| {
        let socket = host.open(at(address), Kind::Datagram, 1).unwrap();
        socket.send_to(at(address), &PING).unwrap();
        site.settle();
        socket.receive(99).map(|reply| reply[8..].to_vec())
    };
    assert_eq!(
        [&site.inner, &site.router].map(|host| answer(host, OUTER)),
        [Ok(b"hi".into()), Ok(b"hi".into())]
    );
    assert_eq!(answer(&site.outer, "10.0.0.1:0"), Err(Error::AGAIN));
    site.add_rule(WAN, Rule::Admit(Protocol::Ping, "0.0.0.0:0".parse().unwrap()));
    assert_eq!(answer(&site.outer, "10.0.0.1:0"), Ok(b"hi".into()));
    assert_eq!(answer(&site.outer, INNER), Err(Error::AGAIN));
}

#[test]
fn the_filter_lets_in_only_answers_and_what_it_is_told_to() {
    for mode in [NAT, Mode { translates: false, ..NAT }] {
        let site = Site::new(mode);
        let listeners =
            [&site.inner, &site.router, &site.outer].map(|it| it.listen(at("[::]:7"), 9));
        let reaches = |address, index: usize| {
            site.connect(&site.outer, at(address), &listeners[index]).is_some()
        };
        let tries =
            [(INNER, 0), ("10.0.0.1:7", 1), ("192.168.1.1:7", 1), ("[fe80::ff:fe00:1%2]:7", 1)];
        assert_eq!(tries.map(|(address, index)| reaches(address, index)), [false; 4]);
        assert_eq!(packets(&site.sent.borrow()[0]).count(), 0, "it has betrayed itself");
        assert!(site.connect(&site.router, at(OUTER), &listeners[2]).is_some());

        site.add_rule(WAN, Rule::Admit(Protocol::Tcp, "0.0.0.0:7".parse().unwrap()));
        assert_eq!(
            tries.map(|(address, index)| reaches(address, index)),
            [false, true, true, false]
        );
        site.add_rule(WAN, Rule::Admit(Protocol::Tcp, INNER.parse().unwrap()));
        assert!(reaches(INNER, 0));

        let (caller, server) = (site.caller(OUTER), site.outer.bound(at(OUTER), Kind::Datagram));
        assert!(site.carries(&caller, at(OUTER), &server));
        let (source, stranger) =
            (site.last_source(), site.outer.bound(at("10.0.0.2:8"), Kind::Datagram));
        let inwards = site.sent.borrow()[1].len();
        assert!(
            !site.carries(&stranger, source, &caller) && site.sent.borrow()[1].len() == inwards
        );
        assert!(site.carries(&server, source, &caller));
    }
}

#[test]
fn a_forwarded_port_leads_inside_also_after_a_restart() {
    let mut site = Site::new(NAT);
    for protocol in [Protocol::Tcp, Protocol::Udp] {
        site.add_rule(WAN, Rule::Redirect(protocol, 8080, INNER.parse().unwrap()));
    }
    site.restart();
    let (door, listener) = (at("10.0.0.1:8080"), site.inner.listen(at(INNER), 1));
    let [client, server] = site.connect(&site.outer, door, &listener).unwrap();
    site.transfer(&server, &client);
    assert!(site.connect(&site.outer, at("10.0.0.1:8081"), &listener).is_none());
    assert!(site.connect(&site.outer, at(INNER), &listener).is_none());

    let caller = site.outer.open(door, Kind::Datagram, 0).unwrap();
    caller.connect(door).and_then(|()| caller.send(b"anyone?")).unwrap();
    site.settle();
    assert_eq!(caller.receive(9), Err(Error::CONNREFUSED));
    assert!(packets(&site.sent.borrow()[0]).all(|packet| packet.src_addr() == MASK));
}

#[test]
fn errors_find_their_way_back_through_nat() {
    let site = Site::new(NAT);
    site.router.call().reconfigure(|it| it.set_mtu(WAN, 1000)).unwrap();
    for (address, ttl, bytes, error) in [
        (OUTER, 64, 1, Error::CONNREFUSED),
        (OUTER, 1, 1, Error::HOSTUNREACH),
        (OUTER, 64, 1200, Error::MSGSIZE),
        ("10.0.0.99:7", 64, 1, Error::HOSTUNREACH),
        ("172.16.0.1:7", 64, 1, Error::NETUNREACH),
    ] {
        let caller = site.caller(address);
        caller.set(0, IP_TTL, ttl);
        caller.set(0, IP_MTU_DISCOVER, IP_PMTUDISC_DO as i32);
        caller.send(&vec![0; bytes]).unwrap();
        site.run(Duration::from_secs(4));
        assert_eq!(caller.receive(9), Err(error), "{address}, {ttl} hops, {bytes} bytes");
    }
    let [client, server] =
        site.connect(&site.inner, at(OUTER), &site.outer.listen(at(OUTER), 1)).unwrap();
    site.transfer(&client, &server);
    assert!(packets(&site.sent.borrow()[0]).all(|packet| packet.total_len() <= 1000));
}

#[test]
fn fragments_are_translated_and_cut_to_fit() {
    let site = Site::new(NAT);
    site.router.call().reconfigure(|it| it.set_mtu(WAN, 600)).unwrap();
    let (caller, server) = (site.caller(OUTER), site.outer.bound(at(OUTER), Kind::Datagram));
    caller.set(0, IP_MTU_DISCOVER, IP_PMTUDISC_DONT as i32);
    assert!(site.carries(&caller, at(OUTER), &server));
    let source = site.last_source();
    for length in [573, 1472, 1473, 9000, 65_507] {
        let bytes: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
        caller.send(&bytes).and(server.send_to(source, &bytes)).unwrap();
        site.settle();
        assert!(
            [&server, &caller].iter().all(|end| end.receive(70_000).as_ref() == Ok(&bytes)),
            "{length}"
        );
    }
    assert!(packets(&site.sent.borrow()[0]).all(|packet| packet.total_len() <= 600));
}

#[test]
fn a_full_table_refuses_new_flows_and_keeps_the_old_ones() {
    let site = Site::new(Mode { max_flows: 3, ..NAT });
    let [client, stream] =
        site.connect(&site.inner, at(OUTER), &site.outer.listen(at(OUTER), 1)).unwrap();
    let (server, callers) =
        (site.outer.bound(at(OUTER), Kind::Datagram), [(); 9].map(|()| site.caller(OUTER)));
    for _ in 0..2 {
        let passed = callers.iter().map(|caller| site.carries(caller, at(OUTER), &server));
        assert!(passed.eq((0..9).map(|index| index < 2)));
    }
    assert_eq!(site.router.count(Counter::IpOutDiscards), 14);
    site.run(Duration::from_secs(40));
    assert!(site.carries(&callers[8], at(OUTER), &server));
    site.transfer(&stream, &client);
}

#[test]
fn a_flow_lasts_as_long_as_its_state_deserves() {
    let site = Site::new(Mode { max_flows: 1, ..NAT });
    let (caller, server) = (site.caller(OUTER), site.outer.bound(at(OUTER), Kind::Datagram));
    assert!(site.carries(&caller, at(OUTER), &server));
    let source = site.last_source();
    for (seconds, is_open) in [(25, true), (115, true), (130, false)] {
        site.run(Duration::from_secs(seconds));
        assert_eq!(site.carries(&server, source, &caller), is_open, "{seconds}");
    }
    let ends = site.connect(&site.inner, at(OUTER), &site.outer.listen(at(OUTER), 1)).unwrap();
    site.run(Duration::from_secs(7000));
    site.transfer(&ends[1], &ends[0]);
    drop(ends);
    for (seconds, has_room) in [(110, false), (20, true)] {
        site.run(Duration::from_secs(seconds));
        assert_eq!(site.carries(&caller, at(OUTER), &server), has_room, "{seconds}");
    }
}

#[test]
fn a_flow_follows_the_outer_address() {
    let site = Site::new(NAT);
    let (caller, server) = (site.caller(OUTER), site.outer.bound(at(OUTER), Kind::Datagram));
    assert!(site.carries(&caller, at(OUTER), &server));
    site.router.call().reconfigure(|it| it.remove_address(WAN, MASK.into())).unwrap();
    add_address(&site.router, WAN, [10, 0, 0, 9]);
    assert!(site.carries(&caller, at(OUTER), &server));
    assert_eq!(site.last_source().ip(), Ipv4Addr::new(10, 0, 0, 9));
    assert!(site.carries(&server, site.last_source(), &caller));
}

#[test]
fn settings_stay_with_their_link_when_an_earlier_one_has_gone() {
    let site = Site::new(NAT);
    let new = site.router.restarted(site.lan).unwrap();
    new.server.restore(&new.cx, site.router.saved()[..].into()).unwrap();
    let topology = new.call().topology();
    assert_eq!(topology.named(b"eth1").map(|it| (it.device.index, it.mode)), Ok((2, FORWARD)));
    assert_eq!(
        [[192, 168, 1, 1], MASK.octets()].map(|it| topology.owner(it.into())),
        [Some(2), None]
    );
}

#[test]
fn a_rule_is_taken_only_in_its_one_encoding() {
    let (site, mut random, mut taken) = (Site::new(NAT), Rng::with_seed(1), 0);
    let to = SocketAddrV4::new(MASK, 9);
    let rules =
        [Rule::Mode(NAT), Rule::Admit(Protocol::Udp, to), Rule::Redirect(Protocol::Tcp, 1, to)];
    for _ in 0..2000 {
        let mut bytes = random.choice(rules).unwrap().encode();
        bytes[random.usize(..RULE_BYTES)] = random.u8(..) >> random.u32(..8);
        let rule = Rule::decode(bytes).inspect(|rule| assert_eq!(rule.encode(), bytes));
        assert_eq!(site.add_encoded(WAN, &bytes), rule.map(|_| 0).ok_or(Error::INVAL));
        taken += usize::from(rule.is_some());
    }
    assert!((200..1800).contains(&taken), "{taken}");
}

/// Whether the checksum of the payload of `packet` is right, if it has one.
fn is_intact(packet: &Ipv4Packet<&[u8]>) -> Option<bool> {
    let (source, target, payload) =
        (packet.src_addr().into(), packet.dst_addr().into(), packet.payload());
    Some(match packet.next_header() {
        IpProtocol::Tcp => TcpPacket::new_checked(payload).ok()?.verify_checksum(&source, &target),
        IpProtocol::Udp => UdpPacket::new_checked(payload).ok()?.verify_checksum(&source, &target),
        _ => Icmpv4Packet::new_checked(payload).ok()?.verify_checksum(),
    })
}

#[test]
fn damaged_packets_leak_no_inner_address_and_are_not_made_whole() {
    let (site, mut random) = (Site::new(Mode { max_flows: 100_000, ..NAT }), Rng::with_seed(2));
    site.add_rule(WAN, Rule::Redirect(Protocol::Udp, 9, "192.168.1.2:9".parse().unwrap()));
    let [client, server] =
        site.connect(&site.inner, at(OUTER), &site.outer.listen(at(OUTER), 1)).unwrap();
    // What the hosts send is caught on its way to the router.
    let (ping, caller) =
        (site.inner.open(at(OUTER), Kind::Datagram, 1).unwrap(), site.caller(OUTER));
    ping.send_to(at(OUTER), &PING).and(caller.send(b"word")).and(client.send(b"word")).unwrap();
    site.outer.bound(at(OUTER), Kind::Datagram).send_to(at("10.0.0.1:9"), b"word").unwrap();
    let (cables, mut samples) =
        ([(&site.outer, site.router.driver), (&site.inner, site.lan)], Vec::new());
    for _ in 0..3 {
        for (host, link) in cables {
            host.server.poll(&host.cx);
            let frames = std::mem::take(&mut *host.driver.outgoing.lock().unwrap());
            samples.extend(
                frames.iter().filter(|it| it[12..14] == [8, 0]).map(|it| (link, it.clone())),
            );
            link.incoming.lock().unwrap().extend(frames);
            site.router.server.poll(&site.router.cx);
            host.driver.incoming.lock().unwrap().extend(link.outgoing.lock().unwrap().drain(..));
        }
    }
    assert!(samples.len() >= 7, "{}", samples.len());

    let mut passed = 0;
    for _ in 0..30_000 {
        let (link, mut frame) = random.choice(&samples).unwrap().clone();
        for _ in 0..random.u8(1..3) {
            let place = random.usize(14..frame.len());
            frame[place] = random.u8(..) >> random.u32(..8);
        }
        if frame[14] == 0x45 {
            Ipv4Packet::new_unchecked(&mut frame[14..]).fill_checksum();
        }
        link.incoming.lock().unwrap().push_back(frame.clone());
        let forwarded = site.router.count(Counter::IpForwDatagrams);
        site.router.server.poll(&site.router.cx);
        let [outwards, inwards] =
            cables.map(|(_, link)| Vec::from(std::mem::take(&mut *link.outgoing.lock().unwrap())));
        assert!(packets(&outwards).all(|packet| packet.src_addr() == MASK));
        let after = packets(&outwards).chain(packets(&inwards)).next();
        if let Some(after) =
            after.filter(|_| site.router.count(Counter::IpForwDatagrams) > forwarded)
        {
            let before = Ipv4Packet::new_checked(&frame[14..]).unwrap();
            assert!(after.verify_checksum());
            // A datagram that claims another length has its checksum over other bytes.
            let is_whole = before.next_header() != IpProtocol::Udp
                || usize::from(UdpPacket::new_unchecked(before.payload()).len())
                    == before.payload().len();
            assert!(!is_whole || is_intact(&before) == is_intact(&after), "{frame:x?}");
            passed += 1;
        }
    }
    assert!(passed > 5000, "{passed}");
    site.settle();
    assert_eq!(server.receive(9), Ok(b"word".into()));
}
