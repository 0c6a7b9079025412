//! How init is to set up the machine's network interfaces.

use alloc::{string::String, vec::Vec};
use core::{ffi::CStr, net::IpAddr};
use mortise_interfaces::routing::RULE_BYTES;
use serde::{Deserialize, Serialize};

/// The settings of one NIC.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    /// What programs call it.
    pub name: String,
    /// The index of the network stack that has it.
    pub stack: u8,
    /// Whether it asks for an address.
    pub dhcp: bool,
    /// Those that it is given.
    pub addresses: Vec<Address>,
    /// Where its default routes lead.
    pub gateways: Vec<IpAddr>,
    /// For `/etc/resolv.conf`.
    pub name_servers: Vec<IpAddr>,
    /// What it does as a router's, each an encoded [`Rule`](mortise_interfaces::routing::Rule).
    pub rules: Vec<[u8; RULE_BYTES]>,
}

impl Interface {
    /// What `udhcpc` runs, where the kernel has no DHCP client.
    pub const DHCP_SCRIPT: &CStr = c"/etc/init.dhcp";
    /// What applies the rules of all interfaces, where the kernel does not know them.
    pub const ROUTER_SCRIPT: &CStr = c"/etc/init.router/start";
}

/// An address, and the network that it is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// The interface's own.
    pub ip: IpAddr,
    /// How many of its first bits its neighbours share.
    pub prefix_bits: u8,
}

impl Address {
    /// Whether `other` is on its network.
    pub fn reaches(&self, other: IpAddr) -> bool {
        let common_bits = match (self.ip, other) {
            (IpAddr::V4(ours), IpAddr::V4(other)) => {
                (ours.to_bits() ^ other.to_bits()).leading_zeros()
            }
            (IpAddr::V6(ours), IpAddr::V6(other)) => {
                (ours.to_bits() ^ other.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        common_bits >= self.prefix_bits.into()
    }
}
