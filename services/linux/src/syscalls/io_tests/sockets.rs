//! What `/proc` says of Unix sockets.

use super::rig::{Rig, put};
use super::std::vec::Vec;
use crate::syscalls::descriptors::dup;
use crate::syscalls::sockets::{bind, connect, listen, socket};
use linux_raw_sys::net::{AF_UNIX, SOCK_STREAM};

#[test]
fn each_unix_socket_is_listed_once_with_its_state_and_name() {
    let (_rig, task) = Rig::boot();
    let name = put(task, b"\x01\0\0web");
    let [listener, client] = [(); 2].map(|()| socket(task, AF_UNIX, SOCK_STREAM, 0).unwrap());
    bind(task, listener, name, 6).unwrap();
    listen(task, listener, 1).unwrap();
    connect(task, client, name, 6).unwrap();
    dup(task, client).unwrap();

    let mut text = mortise_fallible::Vec::new();
    crate::socket::list_unix(task, &mut text).unwrap();
    let rows = str::from_utf8(&text).unwrap().lines().skip(1).map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        [&fields[3..6], &fields[7..]].concat().join(" ")
    });
    assert_eq!(Vec::from_iter(rows), ["00010000 0001 01 @web", "00000000 0001 03"]);
}
