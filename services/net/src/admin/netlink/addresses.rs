//! `RTM_*ADDR`. An address lasts until it is removed.

use super::message::{Body, Request, family};
use crate::admin::interfaces::Scope;
use crate::topology::{Address, Prefix, Topology};
use core::net::{IpAddr, Ipv4Addr};
use linux_raw_sys::netlink::*;
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `struct ifaddrmsg`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Fixed {
    family: u8,
    prefix_length: u8,
    flags: u8,
    scope: u8,
    index: u32,
}

/// The `struct ifa_cacheinfo` of an address that does not expire.
const FOR_EVER: [u32; 4] = [u32::MAX, u32::MAX, 0, 0];

pub fn describe(
    topology: &Topology,
    &Address { interface, prefix, broadcast }: &Address,
) -> Result<Body> {
    let Prefix { address, length: prefix_length, .. } = prefix;
    let (flags, scope) = (IFA_F_PERMANENT as u8, Scope::of(address) as u8);
    let mut body = Body::new(&Fixed {
        family: family(address),
        prefix_length,
        flags,
        scope,
        index: interface,
    })?;
    body.put_address(IFA_ADDRESS as u16, address)?;
    if address.is_ipv4() {
        body.put_address(IFA_LOCAL as u16, address)?;
        body.put_address(IFA_BROADCAST as u16, broadcast.map(IpAddr::from))?;
        body.put_text(IFA_LABEL as u16, &topology.interface(interface)?.name)?;
    }
    body.put(IFA_FLAGS as u16, &IFA_F_PERMANENT)?;
    body.put(IFA_CACHEINFO as u16, &FOR_EVER)?;
    Ok(body)
}

fn parse(request: &Request) -> Result<Address> {
    let (Fixed { family, prefix_length, index, .. }, attributes) = request.parse()?;
    let known = [IFA_ADDRESS, IFA_LOCAL, IFA_BROADCAST, IFA_LABEL, IFA_FLAGS, IFA_CACHEINFO];
    attributes.allow_only(&known.map(|kind| kind as u16))?;
    let peer = attributes.address(IFA_ADDRESS as u16, family)?;
    let own = attributes.address(IFA_LOCAL as u16, family)?.or(peer).ok_or(Error::INVAL)?;
    let expires =
        attributes.get::<[u32; 4]>(IFA_CACHEINFO as u16)?.is_some_and(|times| times[1] != u32::MAX);
    if peer.is_some_and(|peer| peer != own) || expires {
        return Err(Error::OPNOTSUPP);
    }
    let broadcast = attributes.get::<[u8; 4]>(IFA_BROADCAST as u16)?.map(Ipv4Addr::from);
    let broadcast = broadcast.filter(|_| own.is_ipv4());
    Ok(Address { interface: index, prefix: Prefix::new(own, prefix_length)?, broadcast })
}

pub fn add(topology: &mut Topology, request: &Request) -> Result<()> {
    let address = parse(request)?;
    match topology.add_address(address) {
        Err(Error::EXIST) if request.has(NLM_F_REPLACE) && !request.has(NLM_F_EXCL) => {
            if topology.addresses().contains(&address) {
                return Ok(());
            }
            topology.remove_address(address.interface, address.prefix.address)?;
            topology.add_address(address)
        }
        outcome => outcome,
    }
}

pub fn remove(topology: &mut Topology, request: &Request) -> Result<()> {
    let Address { interface, prefix, .. } = parse(request)?;
    topology.interface(interface)?;
    topology.remove_address(interface, prefix.address)
}
