//! `/proc/net/unix`: the Unix sockets that processes have descriptors of.

use super::Endpoint;
use crate::Server;
use crate::task::Task;
use core::fmt::Write;
use linux_raw_sys::net::{SO_ACCEPTCONN, SO_TYPE, SOL_SOCKET};
use mortise_fallible::{HashMap, Vec};
use mortise_interfaces::sockets::Side;
use mortise_service::{Context, Result};
use zerocopy::IntoBytes;

// Linux's `__SO_ACCEPTCON`, `SS_UNCONNECTED` and `SS_CONNECTED`.
const LISTENS: u32 = 1 << 16;
const UNCONNECTED: u8 = 1;
const CONNECTED: u8 = 3;

/// Calls `visit`, under no lock, for each descriptor of a process that names a socket.
pub(super) fn each_socket(
    shim: &'static Server,
    cx: &Context,
    mut visit: impl FnMut(&Endpoint) -> Result<()>,
) -> Result<()> {
    let processes = Vec::collect(shim.family(cx).all())?;
    for process in &processes {
        // A file may close with the last of these, which takes place under no lock.
        let files = process.resources.lock(cx).as_ref().map(|own| {
            let fds = own.files.in_use(cx, 0..=own.files.extent(cx));
            Vec::collect(fds.filter_map(|fd| own.files.get(cx, fd).ok()))
        });
        let files = files.transpose()?.unwrap_or_default();
        files.iter().filter_map(|file| Endpoint::of(file).ok()).try_for_each(&mut visit)?;
    }
    Ok(())
}

pub fn list_unix(task: &Task, text: &mut Vec<u8>) -> Result<()> {
    let mut listed = HashMap::new();
    writeln!(text, "Num       RefCount Protocol Flags    Type St Inode Path")?;
    each_socket(task.shim, &task.cx, |open| {
        if open.is_unix()
            && listed.insert(open.inode, ())?.is_none()
            // It is left out if its service has died.
            && let Ok(line) = open.line(task)
        {
            text.extend_from_slice(&line)?;
        }
        Ok(())
    })
}

impl Endpoint {
    fn line(&self, task: &Task) -> Result<Vec<u8>> {
        let option = |name| {
            let mut value = 0u32;
            let into = value.as_mut_bytes().into();
            self.service.option(&task.cx, self.handle(), SOL_SOCKET, name, into).map(|_| value)
        };
        let (flags, kind) = (option(SO_ACCEPTCONN)? * LISTENS, option(SO_TYPE)?);
        let state = self.address(task, Side::Peer).map_or(UNCONNECTED, |_| CONNECTED);
        let (mut line, inode) = (Vec::new(), self.inode);
        write!(line, "{:016}: 00000002 00000000 {flags:08X} {kind:04X} {state:02X} {inode:5}", 0)?;
        let address = self.address(task, Side::Local)?;
        if let name @ [_, ..] =
            address.path().or(address.get(size_of::<u16>()..)).unwrap_or_default()
        {
            line.push(b' ')?;
            name.iter().try_for_each(|&byte| line.push(if byte == 0 { b'@' } else { byte }))?;
        }
        line.push(b'\n')?;
        Ok(line)
    }
}
