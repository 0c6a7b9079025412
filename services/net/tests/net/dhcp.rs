//! The DHCP client, against a server that is played on the other host's socket.

use crate::cable::Cable;
use crate::host::{ETH0, Host, Open, at};
use linux_raw_sys::net::{SO_BINDTOIFINDEX, SO_BROADCAST, SOL_SOCKET};
use mortise_interfaces::links::Offloads;
use mortise_interfaces::network::Network;
use mortise_interfaces::sockets::Kind;
use mortise_net::topology::Hints;
use mortise_service::Readiness;
use smoltcp::wire::{DhcpMessageType, DhcpPacket, DhcpRepr};
use std::net::Ipv4Addr;
use std::time::Duration;

const SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
const OFFERED: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 50);

/// Waits for a message of type `asked`, answers it, and returns how long the wait was.
fn answer(
    cable: &Cable,
    server: &Open<'_>,
    asked: DhcpMessageType,
    message_type: DhcpMessageType,
) -> u64 {
    let waited = cable.until(|| server.is(Readiness::READABLE));
    let bytes = server.receive(1000).unwrap();
    let packet = DhcpPacket::new_checked(&bytes[..]).unwrap();
    let request = DhcpRepr::parse(&packet).unwrap();
    assert_eq!(request.message_type, asked);
    let reply = DhcpRepr {
        message_type,
        your_ip: OFFERED,
        router: Some(SERVER),
        subnet_mask: Some(Ipv4Addr::new(255, 255, 255, 0)),
        server_identifier: Some(SERVER),
        dns_servers: Some([SERVER].into_iter().collect()),
        lease_duration: Some(1000),
        ..request
    };
    let mut bytes = vec![0; reply.buffer_len()];
    reply.emit(&mut DhcpPacket::new_unchecked(&mut bytes)).unwrap();
    server.send_to(at("255.255.255.255:68"), &bytes).unwrap();
    cable.run(Duration::from_millis(10));
    waited.as_secs_f64().round() as u64
}

#[test]
fn a_lease_is_taken_saved_renewed_and_given_up() {
    use DhcpMessageType::{Ack, Discover, Offer, Request};
    let cable =
        Cable::between([Host::bare(1, Offloads::empty()), Host::new(2, Offloads::empty())], 0);
    let (client, server) =
        (&cable.hosts[0], cable.hosts[1].bound(at("0.0.0.0:67"), Kind::Datagram));
    server.set(SOL_SOCKET, SO_BROADCAST, 1);
    server.set(SOL_SOCKET, SO_BINDTOIFINDEX, ETH0 as i32);
    let way_out = || {
        let path = client.call().topology().path([192, 0, 2, 1].into(), Hints::default());
        path.map(|path| (path.source, path.gateway)).ok()
    };
    client.call().start_dhcp(ETH0).unwrap();
    answer(&cable, &server, Discover, Offer);
    answer(&cable, &server, Request, Ack);
    assert_eq!(way_out(), Some((OFFERED.into(), Some(SERVER.into()))));
    assert_eq!(client.call().leases().unwrap()[0].name_servers[0], Some(SERVER));

    let successor = client.restarted(client.driver).unwrap();
    successor.server.restore(&client.cx, client.saved()[..].into()).unwrap();
    assert_eq!(successor.call().leases().unwrap()[..], client.call().leases().unwrap()[..]);

    assert_eq!(answer(&cable, &server, Request, Ack), 500);
    assert_eq!(cable.until(|| way_out().is_none()).as_secs_f64().round(), 1000.0);
    assert!(client.call().leases().unwrap().is_empty());
}
