//! The traits through which services call each other. Each is the one description of its protocol.
//!
//! Calls go down: the shim calls every service, `mem` calls `fs`, and `fs` calls `proc`. Any call
//! can fail because its callee died (`Error::is_restart`).

#![no_std]
#![forbid(unsafe_code)]

pub mod bus;
pub mod characters;
pub mod control;
pub mod disks;
pub mod files;
pub mod iommu;
pub mod ipc;
pub mod links;
pub mod locks;
pub mod mounting;
pub mod network;
pub mod nodes;
pub mod pager;
pub mod pages;
pub mod pipes;
pub mod processes;
pub mod routing;
pub mod sockets;
pub mod splicing;
pub mod stream;
pub mod supervisor;
pub mod terminal;
pub mod twins;
pub mod volumes;
