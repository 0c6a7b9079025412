//! Linux's three ways to see and change the topology: netlink, `ioctl`s, and the files of `/proc`
//! and `/sys`. A change needs `CAP_NET_ADMIN`. What has no counterpart here gives `OPNOTSUPP`.

mod interfaces;
mod ioctl;
mod netlink;
mod reports;

pub(crate) use netlink::{NetlinkSocket, Stations};
