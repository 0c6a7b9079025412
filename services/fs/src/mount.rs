//! Which tree is shown where.

use crate::entry::{Entry, Tree};
use crate::location::Location;
use core::fmt::Write;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU8, AtomicU32};
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{MountFlags, Unmount};
use mortise_service::{Context, Error, Mutex, Result};

/// A tree, shown at one point.
pub struct Mount {
    pub tree: Arc<Tree>,
    /// How many handles may write through it.
    pub writers: AtomicU32,
    /// Rises in the order of mounting.
    serial: u64,
    source: Vec<u8>,
    flags: AtomicU8,
    /// `None` for the first mount, and for one that has been detached.
    point: Mutex<Option<Location>>,
    /// The mounts on its entries. An idle mount has no other reference than the one in here.
    children: Mutex<Vec<(Arc<Entry>, Arc<Mount>)>>,
}

impl Mount {
    fn new(tree: Arc<Tree>, serial: u64, source: &[u8], flags: MountFlags) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            tree,
            writers: AtomicU32::new(0),
            serial,
            source: Vec::from_slice(source)?,
            flags: AtomicU8::new(flags.bits()),
            point: Mutex::new(None),
            children: Mutex::new(Vec::new()),
        })?)
    }

    pub fn flags(&self) -> MountFlags {
        MountFlags::from_bits_truncate(self.flags.load(SeqCst))
    }

    pub fn point(&self, cx: &Context) -> Option<Location> {
        self.point.lock(cx).clone()
    }

    pub fn child_at(&self, cx: &Context, entry: &Arc<Entry>) -> Option<Arc<Self>> {
        let children = self.children.lock(cx);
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
            root: Mount::new(root, 0, b"rootfs", MountFlags::empty())?,
            changes: Mutex::new(0),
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
        let point = point.enter_mounts(cx);
        let parent = &point.mount;
        if !point.node().is_directory() {
            return Err(Error::NOTDIR);
        }
        // A driver's entries are made afresh for each walk, so none would find the mount again.
        let detached = !Arc::ptr_eq(parent, &self.root) && parent.point(cx).is_none();
        if detached || point.node().volume.driver.is_some() {
            return Err(Error::INVAL);
        }
        *serial += 1;
        let mount = Mount::new(tree, *serial, source, flags)?;
        *mount.point.lock(cx) = Some(point.clone());
        let directory = point.node().lock(cx);
        if directory.attributes.links == 0 {
            return Err(Error::NOENT);
        }
        parent.children.lock(cx).push((point.entry.clone(), mount))?;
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

    /// The text of `/proc/mounts`, for a reader whose root is `root`.
    pub fn table(&self, cx: &Context, root: &Location) -> Result<Vec<u8>> {
        const FLAGS: [(MountFlags, &str); 3] = [
            (MountFlags::NO_SET_ID, ",nosuid"),
            (MountFlags::NO_DEVICES, ",nodev"),
            (MountFlags::NO_EXECUTE, ",noexec"),
        ];
        let _changes = self.changes.lock(cx);
        let mut mounts = Mount::family(cx, self.root.clone())?;
        mounts.sort_unstable_by_key(|mount| mount.serial);
        let mut text = Vec::new();
        for mount in &mounts {
            let route = Location::root_of(mount.clone()).route_from(cx, root)?;
            if !route.reachable {
                continue;
            }
            let (volume, flags) = (mount.tree.volume(), mount.flags());
            append_field(&mut text, if mount.source.is_empty() { b"none" } else { &mount.source })?;
            append_field(&mut text, &route.text)?;
            let access = if flags.contains(MountFlags::READ_ONLY) { "ro" } else { "rw" };
            write!(text, "{} {access}", volume.kind.name())?;
            for (_, word) in FLAGS.iter().filter(|(flag, _)| flags.contains(*flag)) {
                text.write_str(word)?;
            }
            text.write_str(",relatime")?;
            volume.write_options(&mut text)?;
            text.write_str(" 0 0\n")?;
        }
        Ok(text)
    }
}

/// Appends a field and a space, escaped as `getmntent` expects.
fn append_field(text: &mut Vec<u8>, field: &[u8]) -> Result<()> {
    for &byte in field {
        match byte {
            b' ' | b'\t' | b'\n' | b'\\' => write!(text, "\\{byte:03o}")?,
            _ => text.push(byte)?,
        }
    }
    Ok(text.push(b' ')?)
}
