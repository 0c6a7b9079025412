//! The page cache, as the pager sees it.

use mortise_service::{Context, Handle, Result, Sink, Wire, interface};

/// A file's contents, kept alive for a mapping after the file has been closed or unlinked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire)]
pub struct Backing(pub Handle);

/// Whether a mapping can ever change its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Stores {
    /// No: it is private, or can never be made writable.
    Never,
    /// Yes: it is shared, and is writable or may become so.
    Shared,
}

/// Lends the frames of the one page cache. `fs` takes a frame back by recalling it from every
/// address space, so a mapped page of a file can fault again at any time.
#[interface]
pub trait Pages {
    /// Keeps the contents of the open `file`, or fails with `NODEV` if it cannot be mapped.
    /// [`Stores::Shared`] fails with `ACCES` unless the file is open for writing, and with `PERM`
    /// if it is sealed against writes.
    fn retain(&self, cx: &Context, file: Handle, stores: Stores) -> Result<Backing>;

    /// Makes zeroed contents of `bytes` that have no name, for a shared anonymous mapping.
    fn retain_anonymous(&self, cx: &Context, bytes: u64) -> Result<Backing>;

    /// Fills `frames` with those of the pages from `first` on, at most `MAX_MAPPED_FRAMES`. The page
    /// `needed` among them is read in or made, and fails with `NXIO` past the end of the file. Of
    /// the others, each that is not at hand is `Frame::NONE`.
    ///
    /// `fs` goes on holding them, so they can be stale by the time they are mapped. Ask again then.
    fn pages(
        &self,
        cx: &Context,
        backing: Backing,
        first: u64,
        needed: u64,
        frames: Sink<'_>,
    ) -> Result<()>;

    /// Returns once `pages` pages from `first_page` on are as durable as their volume can make them.
    fn sync(&self, cx: &Context, backing: Backing, first_page: u64, pages: u64) -> Result<()>;

    /// Turns `pages` pages from `first_page` on into a hole.
    fn punch(&self, cx: &Context, backing: Backing, first_page: u64, pages: u64) -> Result<()>;

    /// Which of the 64 pages from `first_page` on are in memory, one bit each.
    fn presence(&self, cx: &Context, backing: Backing, first_page: u64) -> Result<u64>;

    /// Tries to free `frames` frames whose contents a disk can keep, and returns how many it let
    /// go of. It may wait for the disk.
    fn reclaim(&self, cx: &Context, frames: u64) -> Result<u64>;

    /// Ends `backing`.
    fn release(&self, cx: &Context, backing: Backing) -> Result<()>;
}
