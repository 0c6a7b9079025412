//! `RTM_*NEIGH`. The neighbours that a program adds are permanent.

use super::message::{Body, Request, family};
use crate::Call;
use crate::link::{Neighbour, Reachability};
use linux_raw_sys::netlink::*;
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `struct ndmsg`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Fixed {
    family: u8,
    _gap: [u8; 3],
    index: u32,
    state: u16,
    flags: u8,
    kind: u8,
}

pub fn describe(index: u32, neighbour: &Neighbour) -> Result<Body> {
    let state = match neighbour.state {
        Reachability::Asked if neighbour.hardware.is_none() => NUD_INCOMPLETE,
        Reachability::Asked => NUD_PROBE,
        Reachability::Reachable => NUD_REACHABLE,
        Reachability::Stale => NUD_STALE,
        Reachability::Permanent => NUD_PERMANENT,
    };
    let (family, state, kind) = (family(neighbour.address), state as u16, RTN_UNICAST as u8);
    let mut body = Body::new(&Fixed { family, _gap: [0; 3], index, state, flags: 0, kind })?;
    body.put_address(NDA_DST as u16, neighbour.address)?;
    neighbour.hardware.map_or(Ok(()), |hardware| body.put(NDA_LLADDR as u16, &hardware))?;
    Ok(body)
}

pub fn change(call: &Call, request: &Request) -> Result<()> {
    let (Fixed { family, index, state, flags, .. }, attributes) = request.parse()?;
    let address = attributes.address(NDA_DST as u16, family)?.ok_or(Error::INVAL)?;
    let topology = call.topology();
    let device = &topology.interface(index)?.device;
    if request.header.kind == RTM_DELNEIGH as u16 {
        return device.forget_neighbour(call, address);
    }
    if (u32::from(state), flags) != (NUD_PERMANENT, 0) {
        return Err(Error::OPNOTSUPP);
    }
    match device.neighbours(call)?.iter().any(|known| known.address == address) {
        true if request.has(NLM_F_EXCL) => Err(Error::EXIST),
        false if !request.has(NLM_F_CREATE) => Err(Error::NOENT),
        _ => device.fix_neighbour(
            call,
            address,
            attributes.get(NDA_LLADDR as u16)?.ok_or(Error::INVAL)?,
        ),
    }
}
