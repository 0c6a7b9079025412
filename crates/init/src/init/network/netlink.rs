//! The three changes that init makes through rtnetlink.

use alloc::vec::Vec;
use core::net::IpAddr;
use linux_raw_sys::{
    net::{AF_INET, AF_INET6, AF_NETLINK, SOCK_RAW, net_device_flags::IFF_UP},
    netlink::{self, IFA_ADDRESS, IFA_LOCAL, IFLA_IFNAME, rtattr_type_t as route},
};
use mortise_guest::{Errno, Fd, Result, network};
use mortise_init::Address;

const HEADER_BYTES: usize = size_of::<netlink::nlmsghdr>();
const RT_TABLE_MAIN: u8 = netlink::rt_class_t::RT_TABLE_MAIN as u8;

pub struct Netlink(pub Fd);

impl Netlink {
    pub fn open() -> Result<Self> {
        network::socket(AF_NETLINK, SOCK_RAW).map(Self)
    }

    /// Names the interface numbered `index`, which is down.
    pub fn rename(&self, index: u32, name: &str) -> Result<()> {
        let link = [0, index, 0, 0].map(u32::to_ne_bytes);
        let name = [name.as_bytes(), &[0]].concat();
        self.ask(netlink::RTM_SETLINK as u16, link.as_flattened(), &[(IFLA_IFNAME as u16, &name)])
    }

    pub fn bring_up(&self, index: u32) -> Result<()> {
        let link = [0, index, IFF_UP as u32, IFF_UP as u32].map(u32::to_ne_bytes);
        self.ask(netlink::RTM_SETLINK as u16, link.as_flattened(), &[])
    }

    pub fn add_address(&self, index: u32, Address { ip, prefix_bits }: Address) -> Result<()> {
        let (family, ip) = encode(ip);
        // An address that is still being checked for duplicates cannot be bound.
        let flags = if ip.len() > 4 { netlink::IFA_F_NODAD as u8 } else { 0 };
        let address = [[family, prefix_bits, flags, 0], index.to_ne_bytes()];
        let attributes = [(IFA_LOCAL as u16, &ip[..]), (IFA_ADDRESS as u16, &ip)];
        self.ask(netlink::RTM_NEWADDR as u16, address.as_flattened(), &attributes)
    }

    /// Of several default routes, that of the first NIC wins.
    pub fn add_default_route(&self, index: u32, gateway: IpAddr) -> Result<()> {
        let (family, gateway) = encode(gateway);
        let kind = [RT_TABLE_MAIN, netlink::RTPROT_BOOT as u8, 0, netlink::RTN_UNICAST as u8];
        let index = index.to_ne_bytes();
        let attributes = [
            (route::RTA_GATEWAY as u16, &gateway[..]),
            (route::RTA_OIF as u16, &index),
            (route::RTA_PRIORITY as u16, &index),
        ];
        let fixed = [[family, 0, 0, 0], kind, [0; 4]];
        self.ask(netlink::RTM_NEWROUTE as u16, fixed.as_flattened(), &attributes)
    }

    fn ask(&self, kind: u16, fixed: &[u8], attributes: &[(u16, &[u8])]) -> Result<()> {
        let flags = (netlink::NLM_F_REQUEST | netlink::NLM_F_ACK | netlink::NLM_F_CREATE) as u16;
        let mut message =
            [&[0; 4], &kind.to_ne_bytes()[..], &flags.to_ne_bytes(), &[0; 8], fixed].concat();
        for (kind, value) in attributes {
            message.extend([4 + value.len() as u16, *kind].map(u16::to_ne_bytes).as_flattened());
            message.extend(*value);
            message.resize(message.len().next_multiple_of(4), 0);
        }
        let length = message.len() as u32;
        message[..4].copy_from_slice(&length.to_ne_bytes());
        self.0.write_all(&message)?;
        match self
            .0
            .read(&mut [0; HEADER_BYTES + 4])?
            .last_chunk()
            .map(|&code| i32::from_ne_bytes(code))
        {
            Some(0) => Ok(()),
            code => Err(code.map_or(Errno::EIO, |code| Errno::new(-code))),
        }
    }
}

fn encode(ip: IpAddr) -> (u8, Vec<u8>) {
    match ip {
        IpAddr::V4(ip) => (AF_INET as u8, ip.octets().into()),
        IpAddr::V6(ip) => (AF_INET6 as u8, ip.octets().into()),
    }
}
