//! The driver of virtio block devices on PCI.
//!
//! A device only ever sees the driver's own frames; data is copied between those and the caller's
//! lease.

#![no_std]
#![forbid(unsafe_code)]

mod drive;

pub use mortise_partitions::Peers;

const NAME: &str = "virtio-blk";

/// The service.
pub type Server = mortise_partitions::Drives<drive::Drive>;
