//! The page cache, as the pager sees it.

use mortise_service::system::Frame;
use mortise_service::{Context, Handle, Result, Wire, interface};

/// A file's contents, kept alive for a mapping after the file has been closed or unlinked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire)]
pub struct Backing(pub Handle);

/// Lends the frames of the one page cache.
#[interface]
pub trait Pages {
    /// Keeps the contents of the open `file`, or fails with `NODEV` if it cannot be mapped.
    fn retain(&self, cx: &Context, file: Handle) -> Result<Backing>;

    /// Makes zeroed contents of `bytes` that have no name, for a shared anonymous mapping.
    fn retain_anonymous(&self, cx: &Context, bytes: u64) -> Result<Backing>;

    /// The frame of page `index`, filling a hole if need be; or `NXIO` past the end of the file.
    /// `fs` goes on holding it, so it can be stale by the time it is mapped. Ask again then.
    fn page(&self, cx: &Context, backing: Backing, index: u64) -> Result<Frame>;

    /// Ends `backing`.
    fn release(&self, cx: &Context, backing: Backing) -> Result<()>;
}
