//! Packets that are wrong are dropped and counted, and none stops the service.

use crate::cable::Cable;
use crate::host::{ETH0, Host, Open, at};
use crate::streams::exchange;
use fastrand::Rng;
use mortise_interfaces::sockets::Kind;
use mortise_net::counters::Counter;
use smoltcp::wire::*;
use std::time::Duration;

fn inject(host: &Host, frame: Vec<u8>) {
    host.driver.incoming.lock().unwrap().push_back(frame);
    host.server.poll(&host.cx);
}

/// Makes the checksums of `frame` right, so that what is wrong with it gets past them.
fn reseal(frame: &mut [u8]) -> Option<()> {
    let packet = frame.get_mut(ETHERNET_HEADER_LEN..)?;
    let (source, target, protocol, start, end): (IpAddress, IpAddress, _, _, _) =
        match packet.first()? >> 4 {
            4 => {
                let mut ip = Ipv4Packet::new_checked(&mut *packet).ok()?;
                ip.fill_checksum();
                (
                    ip.src_addr().into(),
                    ip.dst_addr().into(),
                    ip.next_header(),
                    ip.header_len().into(),
                    ip.total_len().into(),
                )
            }
            _ => {
                let ip = Ipv6Packet::new_checked(&*packet).ok()?;
                (
                    ip.src_addr().into(),
                    ip.dst_addr().into(),
                    ip.next_header(),
                    ip.header_len(),
                    ip.total_len(),
                )
            }
        };
    let payload = &mut packet[start..end];
    let pseudo = checksum::pseudo_header(&source, &target, protocol, payload.len() as u32);
    let (offset, pseudo) = match protocol {
        IpProtocol::Tcp => (16, pseudo),
        IpProtocol::Udp => (6, pseudo),
        IpProtocol::Icmpv6 => (2, pseudo),
        _ => (2, 0),
    };
    payload.get_mut(offset..offset + 2)?.fill(0);
    let sum = !checksum::combine(&[pseudo, checksum::data(payload)]);
    payload[offset..offset + 2].copy_from_slice(&sum.to_be_bytes());
    Some(())
}

#[test]
fn each_kind_of_damage_is_counted_and_nothing_is_delivered() {
    let cable = Cable::new(0);
    let ([client, server], receiver) = (cable.connect(at("10.0.0.2:7000")), &cable.hosts[1]);
    client.send(b"intact").unwrap();
    let frame = cable.hosts[0].driver.outgoing.lock().unwrap().pop_back().unwrap();
    let changed = |offset: usize, bytes: &[u8]| {
        [&frame[..offset], bytes, &frame[offset + bytes.len()..]].concat()
    };
    let sealed = |mut frame: Vec<u8>| {
        reseal(&mut frame);
        frame
    };
    let cases = [
        (frame[..10].to_vec(), Counter::IpInHdrErrors),
        (frame[..40].to_vec(), Counter::IpInHdrErrors),
        (changed(22, &[1]), Counter::IpInHdrErrors),
        (changed(14, &[0x44]), Counter::IpInHdrErrors),
        (sealed(changed(26, &[127, 0, 0, 1])), Counter::IpInAddrErrors),
        (sealed(changed(26, &[224, 0, 0, 1])), Counter::IpInAddrErrors),
        (sealed(changed(20, &[0x3f, 0xff])), Counter::IpReasmFails),
        (changed(55, b"X"), Counter::TcpInErrs),
        (sealed(changed(46, &[0xf0])), Counter::TcpInErrs),
        (sealed(changed(23, &[17])), Counter::UdpInErrors),
    ];
    for (index, (frame, counter)) in cases.into_iter().enumerate() {
        let before = receiver.count(counter);
        inject(receiver, frame);
        assert_eq!(receiver.count(counter), before + 1, "case {index}");
        let errors =
            receiver.call().topology().interface(ETH0).unwrap().device.received.errors.get();
        assert_eq!(errors, index as u64 + 1);
        assert!(server.receive(10).is_err());
    }
    inject(receiver, frame);
    assert_eq!(server.receive(10).unwrap(), b"intact");
}

/// Has every kind of packet cross the cable.
fn converse(cable: &Cable) -> Vec<Open<'_>> {
    let mut sockets = Vec::new();
    for (address, icmp, echo) in [("10.0.0.2:7000", 1, 8), ("[fd00::2]:7000", 58, 128)] {
        let ([client, server], address) = (&cable.hosts, at(address));
        sockets.extend(cable.connect(address));
        sockets.iter().rev().take(2).for_each(|end| assert_eq!(end.send(&[1; 4000]), Ok(4000)));
        let [udp, ping] =
            [0, icmp].map(|protocol| client.open(address, Kind::Datagram, protocol).unwrap());
        udp.send_to(address, &[2; 20]).unwrap();
        udp.send_to(address, &[2; 2000]).unwrap();
        ping.send_to(address, &[echo, 0, 0, 0, 0, 0, 0, 0]).unwrap();
        let listener = server.listen((address.ip(), 7001).into(), 5);
        sockets.extend([udp, ping, listener, client.dial((address.ip(), 7001).into())]);
        sockets.push(server.open(address, Kind::Raw, icmp).unwrap());
    }
    cable.hosts[0].call().start_dhcp(ETH0).unwrap();
    cable.run(Duration::from_millis(100));
    sockets
}

#[test]
fn the_service_outlives_random_changes_to_every_kind_of_packet() {
    for seed in 0..8 {
        let (cable, mut random) = (Cable::new(seed), Rng::with_seed(seed));
        let sockets = converse(&cable);
        let samples = cable.record.take();
        for _ in 0..10_000 {
            let (sender, mut frame) = random.choice(&samples).unwrap().clone();
            for _ in 0..random.u8(..4) {
                let offset = random.usize(12..frame.len().min(110));
                frame[offset] = [0, 0xff, frame[offset] ^ 1 << random.u8(..8), random.u8(..)]
                    [random.usize(..4)];
            }
            if random.u8(..8) == 0 {
                frame.truncate(random.usize(..frame.len()));
            }
            reseal(&mut frame);
            inject(&cable.hosts[1 - sender], frame);
            let socket = random.choice(&sockets).unwrap();
            let _ = (
                socket.send(&[3; 2000][..random.usize(..2000)]),
                socket.receive(random.usize(..4000)),
            );
            if random.u8(..16) == 0 {
                cable.run(Duration::from_millis(random.u64(..5)));
            }
        }
        drop(sockets);
        cable.run(Duration::from_secs(1000));
        exchange(&cable, &cable.connect(at("10.0.0.2:7002")), 10_000, seed);
        assert!(cable.hosts[1].count(Counter::IpInHdrErrors) > 100);
    }
}

/// An input is frames. Each follows its length, and a byte that has its sender and a pause.
#[test]
fn fuzzed_frames_never_stop_the_service() {
    let recorded = Cable::new(0);
    drop(converse(&recorded));
    let sample = |(sender, frame): &(usize, Vec<u8>)| {
        let frame = &frame[..frame.len().min(255)];
        [&[frame.len() as u8, *sender as u8], frame].concat()
    };
    let samples: Vec<_> = recorded.record.take().iter().map(sample).collect();
    mortise_testkit::fuzz(&samples, 8000, |mut input| {
        let cable = Cable::new(0);
        let sockets = converse(&cable);
        while let [length, choice, rest @ ..] = input {
            let frame;
            (frame, input) = rest.split_at(rest.len().min((*length).into()));
            let mut frame = frame.to_vec();
            reseal(&mut frame);
            inject(&cable.hosts[usize::from(!choice % 2)], frame);
            cable.run(Duration::from_millis(u64::from(choice / 2).pow(2)));
        }
        for socket in sockets {
            let _ = (socket.send(&[3; 100]), socket.receive(4000));
        }
        cable.run(Duration::from_secs(200));
        cable.record.take();
    });
}
