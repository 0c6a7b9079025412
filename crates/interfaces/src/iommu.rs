//! Confining what devices reach by DMA.

use mortise_service::{Context, Result, Wire, interface};

/// A function on the first PCI bus: its slot times eight, and its number there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Requester(pub u8);

/// An IOMMU. Each function has a domain of its own, which starts empty, and sees a page at its
/// physical address. The caller keeps a frame from being reused while it is in a domain.
#[interface]
pub trait Iommu {
    /// Adds `frames`, a list of `Frame`s, to the domain. If it fails, some may have been added.
    fn map(&self, cx: &Context, requester: Requester, frames: &[u8]) -> Result<()>;

    /// Lets the function raise interrupts by storing at `address`.
    fn allow_messages(&self, cx: &Context, requester: Requester, address: u64) -> Result<()>;

    /// Empties the domain. When it returns, the hardware has forgotten the pages too.
    fn clear(&self, cx: &Context, requester: Requester) -> Result<()>;
}
