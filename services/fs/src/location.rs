//! Places in the whole tree, and the steps between them.

use crate::entry::Entry;
use crate::mount::Mount;
use crate::node::Node;
use core::sync::atomic::Ordering::Acquire;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{MAX_PATH_BYTES, MountFlags};
use mortise_service::{Context, Error, Result};

/// An entry, as seen through a mount. Holding one keeps the mount busy.
#[derive(Clone)]
pub struct Location {
    // The entry is dropped first, while the mount still holds its tree.
    pub entry: Arc<Entry>,
    pub mount: Arc<Mount>,
}

/// The way to a location, as text.
pub struct Route {
    pub text: Vec<u8>,
    /// Whether it starts at the root that was asked for, and not at the top of some other tree.
    pub reachable: bool,
}

impl Location {
    pub fn root_of(mount: Arc<Mount>) -> Self {
        Self { entry: mount.root.clone(), mount }
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.entry.node
    }

    /// Another entry of the same mount.
    pub fn beside(&self, entry: Arc<Entry>) -> Self {
        Self { entry, mount: self.mount.clone() }
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.entry, &other.entry) && Arc::ptr_eq(&self.mount, &other.mount)
    }

    pub fn is_mount_root(&self) -> bool {
        Arc::ptr_eq(&self.entry, &self.mount.root)
    }

    pub fn check_writable(&self) -> Result<()> {
        let frozen = self.node().volume.disk.as_ref().is_some_and(|disk| !disk.is_writable());
        if frozen || self.mount.flags().contains(MountFlags::READ_ONLY) {
            Err(Error::ROFS)
        } else {
            Ok(())
        }
    }

    /// The root of the topmost mount here, or else this location.
    #[inline]
    pub fn enter_mounts(mut self, cx: &Context) -> Self {
        while self.entry.covers.load(Acquire) != 0
            && let Some(mount) = self.mount.child_at(cx, &self.entry)
        {
            self = Self::root_of(mount);
        }
        self
    }

    /// Where `..` leads.
    pub fn up(&self, cx: &Context, root: &Self) -> Self {
        let above = self.clone().leave_mounts(cx, root).and_then(|here| {
            let parent = here.entry.parent(cx).filter(|parent| here.mount.shows(cx, parent))?;
            Some(here.beside(parent))
        });
        above.unwrap_or_else(|| self.clone()).enter_mounts(cx)
    }

    /// The entry that gives this location its name, or `None` at `root`.
    fn leave_mounts(mut self, cx: &Context, root: &Self) -> Option<Self> {
        while !self.is(root) {
            match self.is_mount_root().then(|| self.mount.point(cx)).flatten() {
                Some(point) => self = point,
                None => return Some(self),
            }
        }
        None
    }

    /// The path from `root`, or `NAMETOOLONG`.
    pub fn route_from(&self, cx: &Context, root: &Self) -> Result<Route> {
        // Built back to front. The limit also ends a climb that renames keep prolonging.
        let mut text = Vec::new();
        let mut next = self.clone().leave_mounts(cx, root);
        while let Some(here) = &next
            && !here.is_mount_root()
            && let Some(place) = here.entry.place(cx)
        {
            let start = text.len();
            text.extend_from_slice(&place.name)?;
            text[start..].reverse();
            text.push(b'/')?;
            if text.len() >= MAX_PATH_BYTES {
                return Err(Error::NAMETOOLONG);
            }
            next = here.beside(place.parent).leave_mounts(cx, root);
        }
        if text.is_empty() {
            text.push(b'/')?;
        }
        text.reverse();
        Ok(Route { text, reachable: next.is_none() })
    }
}
