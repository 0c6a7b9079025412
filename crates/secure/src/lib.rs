//! What the kernel and its monitor service agree on in Arm's secure world.
//!
//! The kernel takes calls from the secure monitor and hands them to one service, without reading
//! them. What they mean is that service's business.

#![no_std]
#![forbid(unsafe_code)]

use mortise_service::system::Aperture;
use mortise_service::{Context, Result, Sink, Source, Wire, interface};

/// How many calls from the normal world can be under way at once.
pub const MAX_CALLS: usize = 8;
/// How many fast calls can have an answer.
pub const MAX_FAST_CALLS: usize = 16;
/// The room that the firmware leaves for the normal world's device tree.
pub const DEVICE_TREE_BYTES: u64 = 1 << 20;

/// Where things are. The image builder links the manifest's `[secure]` table into the kernel as this.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Secure RAM, which holds the image.
    pub memory: Aperture,
    /// The normal world's RAM in which it passes messages. No other is ever mapped after boot.
    pub shared: Aperture,
    /// Where the normal world's device tree is at boot.
    pub device_tree: u64,
    /// The PL011 for the system log.
    pub log: u64,
    /// The index of the service that implements [`Monitor`].
    pub monitor: u8,
    /// Registers that belong to a driver, each with the index of its unit.
    pub devices: &'static [(u8, Aperture)],
}

/// The first four registers of a call, or of its answer. Calls are of the 32-bit convention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Words(pub u32, pub u32, pub u32, pub u32);

/// A call that may not be interrupted, so that the kernel must have its answer at hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct FastCall {
    /// The function's identifier.
    pub function: u32,
    /// What it always returns.
    pub answer: Words,
}

/// The service that faces the normal world. Only the kernel calls it.
#[interface]
pub trait Monitor {
    /// Lends the normal world's device tree, once, before that world has run.
    fn boot(&self, cx: &Context, tree: Source<'_>, new_tree: Sink<'_>) -> Result<()>;

    /// Lists the fast calls, from `index` zero to the first `None`.
    fn fast_call(&self, cx: &Context, index: usize) -> Result<Option<FastCall>>;

    /// Serves a call that may be interrupted. Both leases are the whole of [`Layout::shared`],
    /// which the normal world can change at any time.
    fn call(&self, cx: &Context, call: Words, from: Source<'_>, to: Sink<'_>) -> Result<Words>;
}
