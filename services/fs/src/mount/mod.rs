//! Which tree is shown where.

mod bind;
mod table;

use crate::entry::{Entry, Tree};
use crate::location::Location;
use crate::node::Role;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{MountFlags, Unmount};
use mortise_service::{Context, Error, Mutex, Result, SharedMutex};

/// A tree, or a part of one, shown at one point.
pub struct Mount {
    /// The top of what it shows. It is dropped before the tree.
    pub root: Arc<Entry>,
    pub tree: Arc<Tree>,
    /// How many handles may write through it.
    pub writers: AtomicU32,
    /// Rises in the order of mounting.
    serial: u64,
    source: Vec<u8>,
    flags: AtomicU8,
    unbindable: AtomicBool,
    /// `None` for the first mount, and for one that has been detached.
    point: Mutex<Option<Location>>,
    /// The mounts on its entries. An idle mount has no other reference than the one in here.
    children: SharedMutex<Vec<(Arc<Entry>, Arc<Mount>)>>,
}

impl Mount {
    fn new(
        tree: Arc<Tree>,
        root: Option<Arc<Entry>>,
        serial: u64,
        source: &[u8],
        flags: MountFlags,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            root: root.unwrap_or_else(|| tree.root.clone()),
            tree,
            unbindable: AtomicBool::new(false),
            writers: AtomicU32::new(0),
            serial,
            source: Vec::from_slice(source)?,
            flags: AtomicU8::new(flags.bits()),
            point: Mutex::new(None),
            children: SharedMutex::new(Vec::new()),
        })?)
    }

    pub fn flags(&self) -> MountFlags {
        MountFlags::from_bits_truncate(self.flags.load(SeqCst))
    }

    pub fn point(&self, cx: &Context) -> Option<Location> {
        self.point.lock(cx).clone()
    }

    #[inline]
    pub fn child_at(&self, cx: &Context, entry: &Arc<Entry>) -> Option<Arc<Self>> {
        let children = self.children.read(cx);
        children.iter().find(|(point, _)| Arc::ptr_eq(point, entry)).map(|(_, child)| child.clone())
    }

    /// `top` and the mounts below it. The caller holds `Mounts::changes`.
    fn family(cx: &Context, top: Arc<Self>) -> Result<Vec<Arc<Self>>> {
        let mut all = Vec::collect([top])?;
        let mut visited = 0;
        while let Some(mount) = all.get(visited).cloned() {
            mount.children.lock(cx).iter().try_for_each(|(_, child)| all.push(child.clone()))?;
            visited += 1;
        }
        Ok(all)
    }

    /// Takes what is mounted at `point` out of its parent. The caller has a reference to it.
    fn uncover(cx: &Context, point: &Location) {
        point.mount.children.lock(cx).retain(|(entry, _)| !Arc::ptr_eq(entry, &point.entry));
        point.entry.covers.fetch_sub(1, SeqCst);
    }

    /// Undoes [`Mounts::attach`], if that was done.
    fn detach(cx: &Context, mount: &Arc<Self>) {
        let point = mount.point.lock(cx).take();
        point.inspect(|point| Self::uncover(cx, point));
    }

    /// Whether `entry` is still below its root, from where a rename may have moved it.
    pub fn shows(&self, cx: &Context, entry: &Arc<Entry>) -> bool {
        Arc::ptr_eq(&self.root, &self.tree.root) || Entry::contains(cx, &self.root, entry)
    }

    /// Lets go of the point, once the parent has let go of this mount.
    fn uproot(&self, cx: &Context) {
        let point = self.point.lock(cx).take();
        if let Some(point) = point {
            point.entry.covers.fetch_sub(1, SeqCst);
        }
    }
}

/// Every mount.
pub struct Mounts {
    root: Arc<Mount>,
    /// The last serial number. Its lock orders changes to the mounts; a walk does not take it.
    changes: Mutex<u64>,
}

impl Mounts {
    pub fn new(root: Arc<Tree>) -> Result<Self> {
        Ok(Self {
            root: Mount::new(root, None, 1, b"rootfs", MountFlags::empty())?,
            changes: Mutex::new(1),
        })
    }

    pub fn root(&self) -> Location {
        Location::root_of(self.root.clone())
    }

    pub fn mount(
        &self,
        cx: &Context,
        point: Location,
        tree: Arc<Tree>,
        source: &[u8],
        flags: MountFlags,
    ) -> Result<()> {
        let mut serial = self.changes.lock(cx);
        *serial += 1;
        self.attach(cx, &Mount::new(tree, None, *serial, source, flags)?, &point.enter_mounts(cx))
    }

    /// Whether `mount` is in the tree. The caller holds `changes`.
    fn holds(&self, cx: &Context, mount: &Arc<Mount>) -> bool {
        Arc::ptr_eq(mount, &self.root) || mount.point(cx).is_some()
    }

    /// Shows `mount` at `point`, where nothing is mounted. The caller holds `changes`.
    fn attach(&self, cx: &Context, mount: &Arc<Mount>, point: &Location) -> Result<()> {
        if point.node().is_directory() != mount.root.node.is_directory() {
            return Err(Error::NOTDIR);
        }
        // A driver's entries are made afresh for each walk, so none would find the mount again.
        let is_fleeting =
            point.node().volume.driver.is_some() && !matches!(point.node().role, Role::Stored);
        if !self.holds(cx, &point.mount) || is_fleeting {
            return Err(Error::INVAL);
        }
        let state = point.node().lock(cx);
        if state.attributes.links == 0 || point.entry.is_removed(cx) {
            return Err(Error::NOENT);
        }
        // With room made first, no walk can enter a mount that does not know its point.
        point.mount.children.lock(cx).reserve(1)?;
        *mount.point.lock(cx) = Some(point.clone());
        point.mount.children.lock(cx).push((point.entry.clone(), mount.clone()))?;
        point.entry.covers.fetch_add(1, SeqCst);
        Ok(())
    }

    pub fn set_flags(&self, cx: &Context, mount: &Mount, flags: MountFlags) -> Result<()> {
        let _changes = self.changes.lock(cx);
        // A writer counts itself and then reads the flags, so one of us sees the other.
        let old = mount.flags.swap(flags.bits(), SeqCst);
        if flags.contains(MountFlags::READ_ONLY) && mount.writers.load(SeqCst) != 0 {
            mount.flags.store(old, SeqCst);
            return Err(Error::BUSY);
        }
        Ok(())
    }

    pub fn unmount(&self, cx: &Context, at: Location, how: Unmount) -> Result<()> {
        let _changes = self.changes.lock(cx);
        let at = at.enter_mounts(cx);
        let point = at.mount.point(cx).filter(|_| at.is_mount_root()).ok_or(Error::INVAL)?;
        let detached = match how {
            Unmount::IfIdle => Vec::new(),
            Unmount::Detach => Mount::family(cx, at.mount.clone())?,
        };
        drop(at);
        let mount = {
            let mut children = point.mount.children.lock(cx);
            let index = children.iter().position(|(entry, _)| Arc::ptr_eq(entry, &point.entry));
            let index = index.ok_or(Error::INVAL)?;
            if how == Unmount::IfIdle && !Arc::is_unique(&children[index].1) {
                return Err(Error::BUSY);
            }
            children.swap_remove(index).1
        };
        mount.uproot(cx);
        for member in &detached {
            member.children.lock(cx).clear();
            member.uproot(cx);
        }
        Ok(())
    }
}
