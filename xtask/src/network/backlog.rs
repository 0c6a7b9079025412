//! QEMU listens on a forwarded port with a backlog of one, and has no option for another. Of clients
//! that come together, most would wait for seconds or for ever. So this process borrows each such
//! socket from its child, and listens on it again.

use rustix::{
    net::{listen, sockopt::socket_acceptconn},
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};
use std::{
    fs, io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    thread,
    time::Duration,
};

const BACKLOG: i32 = 4096;
/// How often a QEMU that is still starting is looked at.
const INTERVAL: Duration = Duration::from_millis(20);

/// Lengthens the backlogs of `ports`, on a thread of its own, as soon as `qemu` listens on them.
pub fn lengthen(qemu: Pid, mut ports: Vec<u16>) {
    thread::spawn(move || {
        while !ports.is_empty() {
            thread::sleep(INTERVAL);
            match lengthen_present(qemu, &mut ports) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound => return,
                Err(_) if rustix::process::test_kill_process(qemu).is_err() => return,
                Err(error) => {
                    return eprintln!(
                        "warning: --forward will be slow to take many connections at once: {error}"
                    );
                }
            }
        }
    });
}

/// Removes from `ports` those that it has dealt with.
fn lengthen_present(qemu: Pid, ports: &mut Vec<u16>) -> io::Result<()> {
    let handle = pidfd_open(qemu, PidfdFlags::empty())?;
    for entry in fs::read_dir(format!("/proc/{}/fd", qemu.as_raw_nonzero()))? {
        let entry = entry?;
        let is_socket =
            fs::read_link(entry.path()).is_ok_and(|to| to.to_string_lossy().starts_with("socket:"));
        let number = entry.file_name().to_string_lossy().parse().ok().filter(|_| is_socket);
        let socket =
            match number.map(|number| pidfd_getfd(&handle, number, PidfdGetfdFlags::empty())) {
                None | Some(Err(rustix::io::Errno::BADF)) => continue,
                Some(socket) => TcpListener::from(socket?),
            };
        let address = socket.local_addr().ok().filter(|_| socket_acceptconn(&socket) == Ok(true));
        let is_it = |&port: &u16| address == Some(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        if let Some(place) = ports.iter().position(is_it) {
            listen(&socket, BACKLOG)?;
            ports.swap_remove(place);
        }
    }
    Ok(())
}
