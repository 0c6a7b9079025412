//! Binding and moving mounts.

use super::{Mount, Mounts};
use crate::Server;
use crate::entry::Entry;
use crate::file::{Data, File};
use crate::location::Location;
use crate::volumes::Kind;
use core::sync::atomic::Ordering::SeqCst;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{MountFlags, OpenFlags};
use mortise_interfaces::mounting::{Binding, Extent, Mounting};
use mortise_service::{Context, Error, Handle, Result, Sink, Source};

/// A bind gives `NOSPC` if it could lead to more mounts than this. Each recursive one can double them.
const MAX_MOUNTS: usize = 4096;

impl Mount {
    /// A mount like this one, which shows the tree from `root`.
    fn copy(&self, root: &Arc<Entry>, serial: &mut u64) -> Result<Arc<Self>> {
        *serial += 1;
        Self::new(self.tree.clone(), Some(root.clone()), *serial, &self.source, self.flags())
    }

    /// `top`, and those below it that `extent` takes in. The caller holds `Mounts::changes`.
    fn within(cx: &Context, top: Arc<Self>, extent: Extent) -> Result<Vec<Arc<Self>>> {
        match extent {
            Extent::Single => Ok(Vec::collect([top])?),
            Extent::Recursive => Self::family(cx, top),
        }
    }

    fn is_bindable(&self) -> bool {
        !self.unbindable.load(SeqCst)
    }
}

impl Mounts {
    fn bind(&self, cx: &Context, source: &Location, point: Location, extent: Extent) -> Result<()> {
        let serial = &mut *self.changes.lock(cx);
        if !source.mount.is_bindable() || !self.holds(cx, &source.mount) {
            return Err(Error::INVAL);
        }
        let room = MAX_MOUNTS.saturating_sub(Mount::family(cx, self.root.clone())?.len());
        // Each original, its copy, and where that goes. None is attached before all are known,
        // since the copies may come to lie among the originals.
        let top = source.mount.copy(&source.entry, serial)?;
        let mut copies =
            Vec::collect([(source.mount.clone(), top.clone(), point.enter_mounts(cx))])?;
        let mut visited = 0;
        while extent == Extent::Recursive
            && let Some((original, copy, _)) = copies.get(visited).cloned()
        {
            let children = Vec::from_slice(&original.children.lock(cx))?;
            for (entry, child) in children {
                if child.is_bindable() && Entry::contains(cx, &copy.root, &entry) {
                    let new = child.copy(&child.root, serial)?;
                    copies.push((child, new, Location { entry, mount: copy.clone() }))?;
                }
            }
            visited += 1;
        }
        if copies.len() > room {
            return Err(Error::NOSPC);
        }
        let attached = copies.iter().try_for_each(|(_, copy, point)| self.attach(cx, copy, point));
        attached
            .inspect_err(|_| copies.iter().rev().for_each(|(_, copy, _)| Mount::detach(cx, copy)))
    }

    fn relocate(&self, cx: &Context, mount: &Arc<Mount>, point: Location) -> Result<()> {
        let _changes = self.changes.lock(cx);
        let (old, point) = (mount.point(cx), point.enter_mounts(cx));
        let mut above =
            core::iter::successors(Some(point.mount.clone()), |one| Some(one.point(cx)?.mount));
        if above.any(|ancestor| Arc::ptr_eq(&ancestor, mount)) {
            return Err(Error::LOOP);
        }
        if point.node().is_directory() != mount.root.node.is_directory() {
            return Err(Error::INVAL);
        }
        self.attach(cx, mount, &point)?;
        old.inspect(|old| Mount::uncover(cx, old));
        Ok(())
    }
}

impl Server {
    /// Where `file` is, for a caller who may change mounts.
    fn place_to_change(&self, cx: &Context, file: Handle) -> Result<Location> {
        self.check_root(cx)?;
        Ok(self.files.get(cx, file)?.at.clone())
    }

    fn open_root(&self, cx: &Context, mount: Arc<Mount>) -> Result<Handle> {
        let root = File::new(Location::root_of(mount), OpenFlags::empty(), Data::Elsewhere, None);
        self.files.insert(cx, Arc::new(root)?)
    }

    fn mount_to_change(&self, cx: &Context, root: Handle) -> Result<Arc<Mount>> {
        let at = self.place_to_change(cx, root)?;
        if at.is_mount_root() { Ok(at.mount) } else { Err(Error::INVAL) }
    }
}

impl Mounting for Server {
    fn bind(&self, cx: &Context, source: Handle, point: Handle, extent: Extent) -> Result<()> {
        let (source, point) = (self.place_to_change(cx, source)?, self.place_to_change(cx, point)?);
        self.mounts.bind(cx, &source, point, extent)
    }

    fn check_kind(&self, _: &Context, kind: &[u8]) -> Result<bool> {
        if self.storage.kinds().any(|name| *name == *kind) {
            Ok(true)
        } else {
            Kind::named(kind).map(|_| false)
        }
    }

    fn make_loose(
        &self,
        cx: &Context,
        source: &[u8],
        kind: &[u8],
        device: Option<Handle>,
        flags: MountFlags,
        options: &[u8],
    ) -> Result<Handle> {
        self.check_root(cx)?;
        let tree = match device.map(|device| self.files.get(cx, device)).transpose()? {
            Some(device) => {
                self.volumes.open_disk(cx, &self.storage, kind, &device.at, flags, options)?
            }
            None => self.volumes.create(cx, Kind::named(kind)?, options)?,
        };
        let mut serial = self.mounts.changes.lock(cx);
        *serial += 1;
        self.open_root(cx, Mount::new(tree, None, *serial, source, flags)?)
    }

    fn copy_loose(&self, cx: &Context, source: Handle, extent: Extent) -> Result<Handle> {
        let Location { entry, mount } = self.place_to_change(cx, source)?;
        let serial = &mut *self.mounts.changes.lock(cx);
        let children = Vec::from_slice(&mount.children.lock(cx))?;
        let has_more = children.iter().any(|(point, _)| Entry::contains(cx, &entry, point));
        if !mount.is_bindable()
            || !self.mounts.holds(cx, &mount)
            || extent == Extent::Recursive && has_more
        {
            return Err(Error::INVAL);
        }
        self.open_root(cx, mount.copy(&entry, serial)?)
    }

    fn hold(&self, cx: &Context, mount: Handle) -> Result<Handle> {
        self.open_root(cx, self.mount_to_change(cx, mount)?)
    }

    fn relocate(&self, cx: &Context, mount: Handle, point: Handle) -> Result<()> {
        self.mounts.relocate(
            cx,
            &self.mount_to_change(cx, mount)?,
            self.place_to_change(cx, point)?,
        )
    }

    fn restrict(
        &self,
        cx: &Context,
        mount: Handle,
        extent: Extent,
        set: MountFlags,
        clear: MountFlags,
    ) -> Result<()> {
        let top = self.mount_to_change(cx, mount)?;
        let changes = self.mounts.changes.lock(cx);
        let mounts = Mount::within(cx, top, extent)?;
        drop(changes);
        mounts
            .iter()
            .try_for_each(|mount| self.mounts.set_flags(cx, mount, (mount.flags() - clear) | set))
    }

    fn set_binding(
        &self,
        cx: &Context,
        mount: Handle,
        extent: Extent,
        binding: Binding,
    ) -> Result<()> {
        let top = self.mount_to_change(cx, mount)?;
        let _changes = self.mounts.changes.lock(cx);
        let mounts = Mount::within(cx, top, extent)?;
        mounts.iter().for_each(|mount| mount.unbindable.store(binding == Binding::Refused, SeqCst));
        Ok(())
    }

    fn mount_info(&self, cx: &Context, root: Handle, into: Sink<'_>) -> Result<usize> {
        let text = self.mounts.info(cx, &self.files.get(cx, root)?.at)?;
        let fitting = Source::from(&text[..]).take(into.len());
        cx.copy_all(into, fitting).map(|()| text.len())
    }
}
