//! Where a process stands in the file tree, and how its paths reach `fs`.

mod open;
mod resolve;
mod socket;
mod text;

pub use open::{PATH_FLAGS, open_executable};
pub use resolve::{Reached, lookup_from};
pub use socket::SocketNode;
pub use text::PathBuffer;

use crate::Server;
use crate::descriptor::{FileRef, Object, OpenFile, OpenFlags};
use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::Arc;
use mortise_interfaces::stream::Opened;
use mortise_service::{Context, Error, Mutex, Result};

/// The umask of the first process.
const FIRST_UMASK: u16 = 0o022;

/// The two directories that a process resolves paths from.
#[derive(Clone, Copy)]
pub enum Anchor {
    Root,
    WorkingDirectory,
}

/// A process's root, working directory and umask. Its last user must call [`Paths::release`].
///
/// The directories are open files that a child shares, so `fork` makes no call to `fs`.
pub struct Paths {
    shim: &'static Server,
    /// By [`Anchor`]. The lock is innermost: files are closed only after it has been released.
    anchors: Mutex<[Option<Arc<OpenFile>>; 2]>,
    umask: AtomicU16,
}

impl Paths {
    /// Those of the first process, which stands at the root of the whole tree.
    pub fn new(shim: &'static Server, cx: &Context) -> Result<Arc<Self>> {
        let root = Object::File(Opened { handle: shim.peers.fs.root(cx)?, token: None });
        let root = FileRef::new(shim, cx, root, None, OpenFlags::PATH)?;
        let paths = Self::unanchored(shim, FIRST_UMASK)?;
        paths.set(cx, Anchor::Root, &root);
        paths.set(cx, Anchor::WorkingDirectory, &root);
        Ok(paths)
    }

    /// A copy, for a child.
    pub fn fork(&self, cx: &Context) -> Result<Arc<Self>> {
        let child = Self::unanchored(self.shim, self.umask())?;
        let anchors = self.anchors.lock(cx).clone();
        *child.anchors.lock(cx) = anchors;
        Ok(child)
    }

    fn unanchored(shim: &'static Server, umask: u16) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { shim, anchors: Mutex::default(), umask: umask.into() })?)
    }

    /// Lets go of both directories.
    pub fn release(&self, cx: &Context) {
        let anchors = core::mem::take(&mut *self.anchors.lock(cx));
        anchors.into_iter().for_each(|directory| self.close(cx, directory));
    }

    /// The directory, or `NOENT` once it has been released.
    #[inline]
    pub fn get(&self, cx: &Context, anchor: Anchor) -> Result<FileRef> {
        let directory = self.anchors.lock(cx)[anchor as usize].clone();
        Ok(FileRef::adopt(self.shim, cx, directory.ok_or(Error::NOENT)?))
    }

    pub fn set(&self, cx: &Context, anchor: Anchor, directory: &FileRef) {
        let old = self.anchors.lock(cx)[anchor as usize].replace(directory.share());
        self.close(cx, old);
    }

    pub fn umask(&self) -> u16 {
        self.umask.load(Relaxed)
    }

    /// Sets the umask, and returns the old one.
    pub fn set_umask(&self, umask: u16) -> u16 {
        self.umask.swap(umask & 0o777, Relaxed)
    }

    fn close(&self, cx: &Context, directory: Option<Arc<OpenFile>>) {
        drop(directory.map(|directory| FileRef::adopt(self.shim, cx, directory)));
    }
}
