//! Virtio over PCI: starting a device, and its split queues.
//!
//! A queue lies in frames that the driver holds, and is reached through kernel requests.

#![no_std]
#![forbid(unsafe_code)]

mod queue;
mod transport;

pub use queue::{Completion, Descriptor, MAX_ENTRIES, Queue, Writer};
pub use transport::{EVENT_INDEX, Transport, claim_each};
