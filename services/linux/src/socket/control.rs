//! The `ioctl`s of sockets. Those about interfaces work on a socket of any family, as on Linux,
//! and go to the caller's own stack, whichever the socket has.

use super::Endpoint;
use crate::io;
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::ioctl::*;
use linux_raw_sys::net::AF_INET6;
use mortise_interfaces::network::{MAX_NAME_BYTES, START_DHCP};
use mortise_interfaces::routing::ADD_RULE;
use mortise_interfaces::sockets::Side;
use mortise_service::{Error, Result};

const SIOCOUTQNSD: u32 = 0x894b;

// The sizes of `struct ifreq`, `in6_ifreq`, `rtentry`, `in6_rtmsg` and `arpreq`.
const INTERFACE_BYTES: usize = 40;
const ADDRESS6_BYTES: usize = 24;
const ROUTE_BYTES: usize = 120;
const ROUTE6_BYTES: usize = 80;
const NEIGHBOUR_BYTES: usize = 68;
/// Where a `struct rtentry` points to the name of its interface.
const ROUTE_NAME_OFFSET: usize = 88;

impl Endpoint {
    pub(super) fn control(&self, task: &Task, request: u32, argument: UserAddr) -> Result<()> {
        let cx = &task.cx;
        let queued = |side| self.call(task, |handle| self.service.queued_bytes(cx, handle, side));
        let count = match request {
            FIONREAD => queued(Side::Local)? as u32,
            TIOCOUTQ => queued(Side::Peer)? as u32,
            SIOCATMARK | SIOCOUTQNSD
                if self.is_internet()
                    && let Some(stack) = self.stack =>
            {
                self.call(task, |handle| stack.service.inquire(cx, handle, request))?
            }
            SIOCGIFCONF => return self.list_addresses(task, argument),
            _ => return self.configure(task, request, argument),
        };
        task.write(argument, &count)
    }

    fn configure(&self, task: &Task, request: u32, argument: UserAddr) -> Result<()> {
        let is_v6 = u32::from(self.family) == AF_INET6;
        let mut length = match request {
            SIOCADDRT | SIOCDELRT if is_v6 => ROUTE6_BYTES,
            SIOCADDRT | SIOCDELRT => ROUTE_BYTES,
            SIOCSIFADDR | SIOCDIFADDR if is_v6 => ADDRESS6_BYTES,
            SIOCDARP | SIOCGARP | SIOCSARP => NEIGHBOUR_BYTES,
            SIOCGIFNAME..=SIOCSIFMAP | START_DHCP | ADD_RULE => INTERFACE_BYTES,
            _ => return Err(Error::NOTTY),
        };
        let mut bytes = [0; ROUTE_BYTES + MAX_NAME_BYTES + 1];
        task.read_bytes(argument, &mut bytes[..length])?;
        if length == ROUTE_BYTES {
            let name: UserAddr = task.read(argument.offset(ROUTE_NAME_OFFSET))?;
            if !name.is_null() {
                let unknown =
                    |error| if error == Error::NAMETOOLONG { Error::NODEV } else { error };
                length += task.read_path(name, &mut bytes[ROUTE_BYTES..]).map_err(unknown)?.len();
            }
        }
        let stack = task.stack().ok_or(Error::NODEV)?;
        let (net, mut answer) = (stack.service, [0; NEIGHBOUR_BYTES]);
        let count = stack.steward.ask(task, || {
            let into = answer.as_mut_slice().into();
            net.configure(&task.cx, self.family, request, &bytes[..length], into)
        })?;
        task.shim.save_network(&task.cx, stack);
        if request == SIOCSIFNAME {
            task.shim.show_interfaces(&task.cx, stack)?;
        }
        task.write_bytes(
            argument,
            answer.get(..count).filter(|_| count <= length).ok_or(Error::IO)?,
        )
    }

    /// Fills the array that a `struct ifconf` points to, or says how long it would be.
    fn list_addresses(&self, task: &Task, argument: UserAddr) -> Result<()> {
        let room = usize::try_from(task.read::<i32>(argument)?).unwrap_or(0);
        let array: UserAddr = task.read(argument.offset(size_of::<UserAddr>()))?;
        let room = if array.is_null() { 0 } else { room - room % INTERFACE_BYTES };
        let stack = task.stack().ok_or(Error::NODEV)?;
        let net = stack.service;
        let list = || net.configure(&task.cx, self.family, SIOCGIFCONF, &[], array.sink(room));
        let whole = stack.steward.ask(task, || task.with_paging(list))?;
        let length = if array.is_null() { whole } else { whole.min(room) };
        task.write(argument, &(io::within(length, i32::MAX as usize)? as u32))
    }
}
