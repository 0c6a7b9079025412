//! `RTM_*LINK`.

use super::message::{Body, Request};
use crate::Call;
use crate::admin::interfaces::{self, QUEUE_PACKETS, Status};
use crate::topology::{Interface, Topology};
use linux_raw_sys::netlink::*;
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `struct ifinfomsg`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Fixed {
    family: u16,
    hardware_type: u16,
    index: u32,
    flags: u32,
    changed_flags: u32,
}

/// How many numbers a `struct rtnl_link_stats` has.
const STATISTICS: usize = 24;

pub fn describe(call: &Call, interface: &Interface) -> Result<Body> {
    let (device, status) = (&interface.device, Status::of(call, interface));
    let Status { hardware_type, flags, .. } = status;
    let fixed = Fixed { family: 0, hardware_type, index: device.index, flags, changed_flags: 0 };
    let mut body = Body::new(&fixed)?;
    body.put_text(IFLA_IFNAME as u16, &interface.name)?;
    body.put(IFLA_TXQLEN as u16, &QUEUE_PACKETS)?;
    body.put(IFLA_OPERSTATE as u16, &(status.operation as u8))?;
    body.put(IFLA_LINKMODE as u16, &0u8)?;
    body.put(IFLA_MTU as u16, &(interface.mtu as u32))?;
    body.put(IFLA_MAX_MTU as u16, &(device.max_mtu as u32))?;
    body.put(IFLA_GROUP as u16, &0u32)?;
    body.put_text(IFLA_QDISC as u16, b"noqueue")?;
    body.put(IFLA_CARRIER as u16, &u8::from(status.has_carrier))?;
    body.put(IFLA_ADDRESS as u16, &device.hardware)?;
    body.put(IFLA_BROADCAST as u16, &status.broadcast)?;
    let mut numbers = [0; STATISTICS];
    numbers.iter_mut().zip(interfaces::statistics(device)).for_each(|(to, from)| *to = from);
    body.put(IFLA_STATS64 as u16, &numbers)?;
    body.put(IFLA_STATS as u16, &numbers.map(|number| number as u32))?;
    Ok(body)
}

/// The interface that a request is about, by its index or else by its name.
pub fn find<'a>(topology: &'a Topology, request: &Request) -> Result<&'a Interface> {
    match request.parse::<Fixed>()? {
        (Fixed { index: 0, .. }, attributes) => topology.named(interfaces::until_zero(
            attributes.bytes(IFLA_IFNAME as u16).unwrap_or_default(),
        )),
        (Fixed { index, .. }, _) => topology.interface(index),
    }
}

/// No kind of interface can be made.
pub fn change(topology: &mut Topology, request: &Request) -> Result<()> {
    let is_new = request.header.kind == RTM_NEWLINK as u16;
    let index = match find(topology, request) {
        Err(Error::NODEV) if is_new && request.has(NLM_F_CREATE) => return Err(Error::OPNOTSUPP),
        Ok(_) if is_new && request.has(NLM_F_EXCL) => return Err(Error::EXIST),
        found => found?.device.index,
    };
    let (Fixed { flags, changed_flags, .. }, attributes) = request.parse()?;
    attributes.allow_only(&[IFLA_IFNAME as u16, IFLA_MTU as u16, IFLA_EXT_MASK as u16])?;
    if let Some(mtu) = attributes.get::<u32>(IFLA_MTU as u16)? {
        topology.set_mtu(index, mtu as usize)?;
    }
    if let Some(name) = attributes.bytes(IFLA_IFNAME as u16) {
        interfaces::rename(topology, index, name)?;
    }
    match (flags, changed_flags) {
        (0, 0) => Ok(()),
        (_, 0) => interfaces::set_flags(topology, index, flags, u32::MAX),
        _ => interfaces::set_flags(topology, index, flags, changed_flags),
    }
}
