//! Netlink and the `ioctl`s, beyond what the tools in the whole-system tests ask of them.

use crate::host::{ETH0, Host, Open};
use fastrand::Rng;
use mortise_interfaces::links::Offloads;
use mortise_interfaces::network::{Network, Report};
use mortise_interfaces::sockets::{Kind, Sockets};
use mortise_service::Error;

const NEW_ADDRESS: u16 = 20;
const GET_ADDRESS: u16 = 22;
const DONE: u16 = 3;
const REQUEST: u16 = 0x1;
const DUMP: u16 = 0x300;

fn netlink(host: &Host) -> Open<'_> {
    Open { host, socket: host.server.socket(&host.cx, 16, Kind::Raw, 0).unwrap() }
}

fn message(kind: u16, flags: u16, payload: &[u8]) -> Vec<u8> {
    let length = (16 + payload.len() as u32).to_ne_bytes();
    [&length[..], &kind.to_ne_bytes(), &(REQUEST | flags).to_ne_bytes(), &[0; 8], payload].concat()
}

fn new_address(address: [u8; 4]) -> Vec<u8> {
    let payload = [[2, 32, 0, 0], ETH0.to_ne_bytes(), [8, 0, 2, 0], address];
    message(NEW_ADDRESS, 0, payload.as_flattened())
}

/// The type of each message in `datagram`, which they must fill exactly.
fn kinds(mut datagram: &[u8]) -> Vec<u16> {
    let mut kinds = Vec::new();
    while let Some(&[a, b, c, d, e, f]) = datagram.first_chunk() {
        kinds.push(u16::from_ne_bytes([e, f]));
        datagram = &datagram[u32::from_ne_bytes([a, b, c, d]) as usize..];
    }
    assert!(datagram.is_empty());
    kinds
}

#[test]
fn a_long_dump_comes_whole_in_datagrams_of_a_page() {
    let host = Host::bare(1, Offloads::empty());
    let socket = netlink(&host);
    let batch: Vec<u8> = (1..=200).flat_map(|last| new_address([10, 1, 0, last])).collect();
    socket.send(&batch).unwrap();
    socket.send(&message(GET_ADDRESS, DUMP, &[2])).unwrap();
    let datagrams = std::iter::from_fn(|| socket.receive(4096).ok());
    let all: Vec<u16> = datagrams.flat_map(|datagram| kinds(&datagram)).collect();
    assert_eq!(all, [vec![NEW_ADDRESS; 201], vec![DONE]].concat());
}

#[test]
fn a_socket_that_does_not_read_loses_answers_and_is_told() {
    let host = Host::bare(1, Offloads::empty());
    let socket = netlink(&host);
    for _ in 0..2000 {
        socket.send(&message(GET_ADDRESS, DUMP, &[0])).unwrap();
    }
    assert_eq!(socket.receive(4096), Err(Error::NOBUFS));
    let kept: usize =
        std::iter::from_fn(|| socket.receive(4096).ok()).map(|bytes| bytes.len()).sum();
    assert!((200 << 10..220 << 10).contains(&kept), "{kept}");
}

/// Mostly small numbers, which are what lengths, families, indices and types are made of.
fn noise(rng: &mut Rng, most_words: usize) -> Vec<u8> {
    let word = |rng: &mut Rng| match rng.u8(..5) {
        0 => [0; 4],
        1 => [*rng.choice(&[1, 2, 10]).unwrap(), 0, 0, 0],
        2 => [*rng.choice(&[2, 10]).unwrap(), rng.u8(..140), 0, 0],
        3 => [*rng.choice(&[0, 4, 8, 10, 20]).unwrap(), 0, rng.u8(..8), 0],
        _ => rng.u32(..).to_ne_bytes(),
    };
    (0..rng.usize(..most_words)).flat_map(|_| word(rng)).collect()
}

#[test]
fn no_request_stops_the_service_or_spoils_a_report() {
    let (host, rng) = (Host::new(1, Offloads::empty()), &mut Rng::with_seed(1));
    let socket = netlink(&host);
    for _ in 0..20_000 {
        let mut request = message(rng.u16(14..34), rng.u16(..0x1000) | 4, &noise(rng, 10));
        request.truncate(request.len() - rng.usize(..40).saturating_sub(36));
        assert_eq!(socket.send(&request), Ok(request.len()));
        while let Ok(datagram) = socket.receive(4096) {
            assert!(!kinds(&datagram).is_empty());
        }
        let name: &[u8] = if rng.bool() { b"eth0\0\0\0\0\0\0\0\0\0\0\0\0" } else { b"" };
        let (family, argument) =
            (if rng.bool() { 2 } else { 10 }, [name, &noise(rng, 40)].concat());
        let into = [].as_mut_slice().into();
        let _ = host.server.configure(&host.cx, family, rng.u32(0x890b..0x8956), &argument, into);
    }
    for &(report, path) in Report::ALL {
        assert!(host.server.report(&host.cx, report, [].as_mut_slice().into()).is_ok(), "{path}");
    }
}
