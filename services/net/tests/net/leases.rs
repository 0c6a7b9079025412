//! The DHCP server.

use crate::host::{ETH0, Open, at};
use crate::site::{LAN, NAT, Site};
use fastrand::Rng;
use linux_raw_sys::net::{SO_BINDTOIFINDEX, SO_BROADCAST, SOL_SOCKET};
use mortise_interfaces::routing::{Pool, Rule};
use mortise_interfaces::sockets::Kind;
use smoltcp::wire::DhcpMessageType::{self, Ack, Decline, Discover, Nak, Offer, Release, Request};
use smoltcp::wire::{DhcpPacket, DhcpRepr};
use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::Duration;

const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 53);

/// A site that lends 192.168.1.100 to .102, for 100 s.
fn site() -> Site {
    let ([first, last], site) =
        ([100, 102].map(|last| Ipv4Addr::new(192, 168, 1, last)), Site::bare(NAT));
    let name_servers = [Some(NAME_SERVER), None];
    site.add_rule(LAN, Rule::Lend(Pool { first, last, lease_seconds: 100, name_servers }));
    site
}

fn socket(site: &Site) -> Open<'_> {
    let socket = site.inner.bound(at("0.0.0.0:68"), Kind::Datagram);
    socket.set(SOL_SOCKET, SO_BROADCAST, 1);
    socket.set(SOL_SOCKET, SO_BINDTOIFINDEX, ETH0 as i32);
    socket
}

/// What a `station` says about 192.168.1.`last`, with an identifier that is not its address.
fn message(kind: DhcpMessageType, station: u8, last: u8) -> Vec<u8> {
    let mut bytes = vec![0; 236];
    bytes[..3].copy_from_slice(&[1, 1, 6]);
    bytes[28..34].copy_from_slice(&[2, 0, 0, 0, 1, station]);
    bytes.extend([
        99,
        130,
        83,
        99,
        53,
        1,
        kind.into(),
        50,
        4,
        192,
        168,
        1,
        last,
        61,
        2,
        255,
        9,
        255,
    ]);
    bytes
}

/// The kind of the answer to `message`, and the last byte of its address.
fn ask(site: &Site, message: &[u8]) -> Option<(DhcpMessageType, u8)> {
    let socket = socket(site);
    socket.send_to(at("255.255.255.255:67"), message).unwrap();
    site.settle();
    let bytes = socket.receive(1000).ok()?;
    let packet = DhcpPacket::new_checked(&bytes[..]).unwrap();
    DhcpRepr::parse(&packet).map(|reply| (reply.message_type, reply.your_ip.octets()[3])).ok()
}

#[test]
fn a_host_gets_a_lease_that_leads_outside_and_keeps_it() {
    let site = site();
    site.inner.call().start_dhcp(ETH0).unwrap();
    site.settle();
    let lease = site.inner.call().leases().unwrap()[0];
    assert_eq!(
        (lease.address.prefix.address, lease.address.prefix.length),
        ([192, 168, 1, 100].into(), 24)
    );
    assert_eq!(lease.name_servers, [Some(NAME_SERVER), None, None]);
    for _ in 0..30 {
        site.run(Duration::from_secs(11));
        assert_eq!(site.inner.call().leases().unwrap()[..], [lease]);
    }
    let address = at("10.0.0.2:7");
    assert!(site.connect(&site.inner, address, &site.outer.listen(address, 1)).is_some());
}

#[test]
fn a_pool_runs_out_and_fills_again() {
    let mut site = site();
    let say = |site: &Site, kind, station, last| ask(site, &message(kind, station, last));
    assert_eq!(say(&site, Request, 1, 7), Some((Nak, 0)));
    for station in 0..3 {
        assert_eq!(say(&site, Discover, station, 0), Some((Offer, 100 + station)));
        assert_eq!(say(&site, Request, station, 100 + station), Some((Ack, 100 + station)));
    }
    site.restart();
    assert_eq!(say(&site, Discover, 9, 100), None);
    assert_eq!([(9, 100), (1, 101)].map(|(who, last)| say(&site, Release, who, last)), [None; 2]);
    assert_eq!(say(&site, Discover, 9, 100), Some((Offer, 101)));
    assert_eq!([Decline, Discover].map(|kind| say(&site, kind, 9, 101)), [None; 2]);
    site.run(Duration::from_secs(101));
    assert_eq!(say(&site, Discover, 2, 0), Some((Offer, 102)));
}

#[test]
fn no_address_is_lent_twice_whatever_stations_say() {
    let (site, mut random, mut holders, mut grants) =
        (site(), Rng::with_seed(1), HashMap::new(), 0);
    for _ in 0..5000 {
        let (kind, station) =
            (random.choice([Discover, Request, Request]).unwrap(), random.u8(..5));
        let mut bytes = message(kind, station, random.u8(99..104));
        match random.u8(..4) {
            0 => bytes.truncate(random.usize(..bytes.len())),
            // All but the kind, and the station's address.
            1 => {
                bytes[random
                    .choice((0..28).chain(236..242).chain(243..254).collect::<Vec<_>>())
                    .unwrap()] = random.u8(..)
            }
            _ => {}
        }
        let now = site.router.cx.now();
        if let Some((Ack, last)) = ask(&site, &bytes) {
            holders.retain(|_, (holder, end)| *holder != station && *end > now);
            assert!((100..103).contains(&last));
            assert_eq!(holders.insert(last, (station, now + Duration::from_secs(100))), None);
            grants += 1;
        }
        site.run(Duration::from_secs(random.u64(..10)));
    }
    assert!(grants > 200, "{grants}");
}
