//! Sending and receiving on sockets. No message has control data.

use crate::file::{Direction, File};
use crate::link::CX;
use crate::sockets::{self, Room};
use crate::{descriptors, io, signals};
use linux_raw_sys::net;
use mortise_interfaces::sockets::{
    Envelope, Kind, MAX_ADDRESS_BYTES, MAX_BUFFER_BYTES, Queue, Receipt, Received, SendFlags,
    Sockets, Wish,
};
use mortise_native::NOBODY;
use mortise_service::Result;

fn is_stream(file: &File) -> bool {
    matches!(file.served().and_then(|it| it.socket), Some((_, Kind::Stream)))
}

fn unless_told<T>(
    file: &File,
    flags: u32,
    direction: Direction,
    mut call: impl FnMut() -> Result<T>,
) -> Result<T> {
    if flags & net::MSG_DONTWAIT != 0 { call() } else { file.blocking(direction, call) }
}

pub fn send(file: &File, from: &[u8], flags: u32, address: &[u8]) -> Result<usize> {
    let ((service, socket), address) = (file.socket()?, sockets::checked(address)?);
    let how = SendFlags::from_bits_truncate(flags);
    let envelope = Envelope { sender: NOBODY, ticket: None, node: None, flags: how };
    let sent = io::in_steps(from.len(), |done| {
        let send = || service.send(CX, socket, envelope, address, &[], from[done..].into());
        unless_told(file, flags, Direction::Out, send)
    });
    if flags & net::MSG_NOSIGNAL == 0 && is_stream(file) {
        return sent.inspect_err(signals::raise_if_broken);
    }
    sent
}

/// `address` is empty, or has room for the longest.
pub fn receive(file: &File, into: &mut [u8], flags: u32, address: &mut [u8]) -> Result<Received> {
    let ((service, socket), has) = (file.socket()?, |flag| flags & flag != 0);
    let (queue, flags) = match () {
        () if has(net::MSG_ERRQUEUE) => (Queue::Errors, flags | net::MSG_DONTWAIT),
        () if has(net::MSG_OOB) => (Queue::Urgent, flags | net::MSG_DONTWAIT),
        () => (Queue::Data, flags),
    };
    let wish =
        Wish { queue, receipt: if has(net::MSG_PEEK) { Receipt::Peek } else { Receipt::Take } };
    let wants_all = has(net::MSG_WAITALL) && wish == Wish::DATA && is_stream(file);
    let (total, mut last) = (if wants_all { into.len() } else { 0 }, Received::default());
    let copied_bytes = io::in_steps(total, |done| {
        last = unless_told(file, flags, Direction::In, || {
            let (address, control) = ((&mut *address).into(), (&mut [][..]).into());
            service.receive(CX, socket, wish, address, control, (&mut into[done..]).into())
        })?;
        Ok(last.copied_bytes)
    })?;
    Ok(Received { copied_bytes, message_bytes: last.message_bytes.max(copied_bytes), ..last })
}

pub fn send_pieces(fd: i32, pieces: &[&[u8]], flags: u32, address: &[u8]) -> Result<usize> {
    let file = descriptors::get(fd)?;
    io::gather(pieces, |from| send(&file, from, flags, address))
}

/// Returns the count, and the flags for `msg_flags`.
pub fn receive_pieces(
    fd: i32,
    pieces: &mut [&mut [u8]],
    flags: u32,
    sender: Option<Room>,
) -> Result<(usize, u32)> {
    let (file, mut address) = (descriptors::get(fd)?, [0; MAX_ADDRESS_BYTES]);
    let address = if sender.is_some() { &mut address[..] } else { &mut [] };
    let most = if flags & net::MSG_WAITALL == 0 { MAX_BUFFER_BYTES } else { usize::MAX };
    let mut got = Received::default();
    io::scatter(pieces, most, |into| {
        got = receive(&file, into, flags, address)?;
        Ok(got.copied_bytes)
    })?;
    sender.into_iter().for_each(|room| room.fill(&address[..got.address_bytes.min(address.len())]));
    let count = if flags & net::MSG_TRUNC == 0 { got.copied_bytes } else { got.message_bytes };
    Ok((count, if got.message_bytes > got.copied_bytes { net::MSG_TRUNC } else { 0 }))
}
