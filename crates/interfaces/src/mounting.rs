//! Showing again, and moving, what is mounted. Every mount is private: none passes events on.

use crate::files::MountFlags;
use mortise_service::{Context, Handle, Result, Sink, Wire, interface};

/// How much of the tree an operation is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Extent {
    /// One mount.
    Single,
    /// That, and the mounts below it.
    Recursive,
}

/// Whether a mount may be the source of [`Mounting::bind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Binding {
    /// It may.
    Allowed,
    /// It gives `INVAL`, and a recursive bind leaves it out.
    Refused,
}

/// Changes take root. Where a handle stands for a `mount`, it must be open at that mount's root,
/// or the error is `INVAL`.
#[interface]
pub trait Mounting {
    /// Shows `source` at `point` too. Both are directories, or neither is.
    fn bind(&self, cx: &Context, source: Handle, point: Handle, extent: Extent) -> Result<()>;

    /// Whether `kind` takes a disk. It fails with `NODEV` unless it is in `/proc/filesystems`.
    fn check_kind(&self, cx: &Context, kind: &[u8]) -> Result<bool>;

    /// Makes a loose mount, which is in no tree, and opens its root. A disk needs its `device`.
    fn make_loose(
        &self,
        cx: &Context,
        source: &[u8],
        kind: &[u8],
        device: Option<Handle>,
        flags: MountFlags,
        options: &[u8],
    ) -> Result<Handle>;

    /// The same for one that shows `source`. No mount can lie on a loose one, so an `extent` that
    /// takes in another gives `INVAL`.
    fn copy_loose(&self, cx: &Context, source: Handle, extent: Extent) -> Result<Handle>;

    /// Opens the root of `mount` once more.
    fn hold(&self, cx: &Context, mount: Handle) -> Result<Handle>;

    /// Moves a mount, which may be loose, with those below it, to `point`.
    fn relocate(&self, cx: &Context, mount: Handle, point: Handle) -> Result<()>;

    /// Takes the flags in `clear` from mounts and gives them those in `set`, up to the first that
    /// refuses. It leaves their volumes as they are.
    fn restrict(
        &self,
        cx: &Context,
        mount: Handle,
        extent: Extent,
        set: MountFlags,
        clear: MountFlags,
    ) -> Result<()>;

    /// Says whether a mount can be bound.
    fn set_binding(
        &self,
        cx: &Context,
        mount: Handle,
        extent: Extent,
        binding: Binding,
    ) -> Result<()>;

    /// Copies as much as fits of the text of `mountinfo`, for a process whose root is `root`, and
    /// returns its whole length.
    fn mount_info(&self, cx: &Context, root: Handle, into: Sink<'_>) -> Result<usize>;
}
