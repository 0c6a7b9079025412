//! The interfaces, each method in terms of a walk or an open file.

use crate::Server;
use crate::client::Client;
use crate::file::{Data, File};
use crate::names::Blueprint;
use crate::node::Role;
use crate::volumes::{Kind, Options};
use crate::walk::Stop;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{
    Access, Advice, Answer, Change, Collision, DeviceNumber, Events, FileKind, Files, Listing,
    Lookup, MAX_PATH_BYTES, MappedFile, Metadata, MountFlags, OpenFlags, OpenedFile, Removal,
    Seals, SpaceChange, Subject, Unmount, View, VolumeUsage,
};
use mortise_interfaces::pages::Backing;
use mortise_interfaces::processes::{Pid, Privileges};
use mortise_service::{Context, Error, Handle, Result, Sink, Source};

impl Server {
    pub(crate) fn client<'a>(&self, cx: &'a Context) -> Client<'a> {
        Client { cx, proc: self.peers.proc }
    }

    pub(crate) fn check_root(&self, cx: &Context) -> Result<()> {
        self.client(cx).require(Privileges::SYS_ADMIN)
    }
}

impl Files for Server {
    fn root(&self, cx: &Context) -> Result<Handle> {
        let root = File::new(self.mounts.root(), OpenFlags::SEARCH, Data::Elsewhere, None);
        self.files.insert(cx, Arc::new(root)?)
    }

    fn open(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        flags: OpenFlags,
        mode: u16,
    ) -> Result<Answer<OpenedFile>> {
        self.walk(cx, &view, |walk| walk.open(path, lookup, flags, mode))
    }

    fn open_memory(&self, cx: &Context, label: &[u8], seals: Seals) -> Result<Handle> {
        self.open_in_memory(cx, label, seals)
    }

    fn seal(&self, cx: &Context, file: Handle, new: Option<Seals>) -> Result<Seals> {
        self.files.get(cx, file)?.seal(cx, new)
    }

    fn describe_backing(
        &self,
        cx: &Context,
        backing: Backing,
        root: Option<Handle>,
        path: Sink<'_>,
    ) -> Result<MappedFile> {
        self.describe_mapped(cx, backing, root, path)
    }

    fn stat(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
    ) -> Result<Answer<Metadata>> {
        self.walk(cx, &view, |walk| Ok(walk.resolve(path, lookup)?.metadata(cx)))
    }

    fn process_of(&self, cx: &Context, file: Handle) -> Result<Pid> {
        match self.files.get(cx, file)?.at.node().role {
            Role::Process(Subject { pid, thread: None }) => Ok(pid),
            _ => Err(Error::BADF),
        }
    }

    #[inline(always)]
    fn describe(&self, cx: &Context, file: Handle) -> Result<Metadata> {
        Ok(self.files.get(cx, file)?.at.metadata(cx))
    }

    fn usage(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
    ) -> Result<Answer<VolumeUsage>> {
        self.walk(cx, &view, |walk| {
            let file = walk.resolve(path, lookup)?;
            Ok(file.node().volume.usage(cx, file.mount.flags())?)
        })
    }

    fn cached_pages(&self, _: &Context) -> Result<u64> {
        Ok(self.volumes.cached_pages())
    }

    fn evictable_pages(&self, cx: &Context) -> Result<u64> {
        Ok(self.volumes.cache.disk_pages(cx))
    }

    fn dirty_pages(&self, _: &Context) -> Result<u64> {
        Ok(self.volumes.cache.dirty_pages())
    }

    fn access(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        access: Access,
    ) -> Result<Answer<()>> {
        self.walk(cx, &view, |walk| {
            Ok(self.client(cx).check_access(&walk.resolve(path, lookup)?, access)?)
        })
    }

    fn change(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        change: Change,
    ) -> Result<Answer<()>> {
        self.walk(cx, &view, |walk| {
            Ok(self.client(cx).change(&walk.resolve(path, lookup)?, change)?)
        })
    }

    fn resize(&self, cx: &Context, file: Handle, bytes: u64) -> Result<()> {
        let file = self.files.get(cx, file)?;
        if !(matches!(file.data, Data::Regular) && file.flags.contains(OpenFlags::WRITE)) {
            return Err(Error::INVAL);
        }
        file.at.resize(cx, bytes)
    }

    fn flush(&self, cx: &Context, file: Handle) -> Result<()> {
        self.files.get(cx, file)?.flush(cx)
    }

    fn flush_volumes(&self, cx: &Context, file: Option<Handle>) -> Result<()> {
        if let Some(file) = file {
            let file = self.files.get(cx, file)?;
            return file.at.node().volume.disk.as_ref().map_or(Ok(()), |disk| disk.sync(cx));
        }
        let mut outcome = Ok(());
        self.volumes.cache.for_each_disk(cx, |disk| outcome = outcome.and(disk.sync(cx)));
        outcome
    }

    fn change_space(
        &self,
        cx: &Context,
        file: Handle,
        offset: u64,
        bytes: u64,
        how: SpaceChange,
    ) -> Result<()> {
        self.files.get(cx, file)?.change_space(cx, offset..offset.saturating_add(bytes), how)
    }

    fn advise(
        &self,
        cx: &Context,
        file: Handle,
        offset: u64,
        bytes: u64,
        advice: Advice,
    ) -> Result<()> {
        self.files.get(cx, file)?.advise(cx, offset..offset.saturating_add(bytes), advice)
    }

    fn read_link(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        into: Sink<'_>,
    ) -> Result<Answer<usize>> {
        self.walk(cx, &view, |walk| {
            let file = walk.resolve(path, Lookup::EMPTY)?;
            let mut route;
            let text = match &file.node().role {
                Role::Symlink(text) => text,
                &Role::Link(link) => {
                    let target = walk.follow(link)?.ok_or(Stop::Foreign(link))?;
                    route = target.route_from(cx, walk.root())?;
                    if target.entry.is_removed(cx) {
                        route.text.extend_from_slice(b" (deleted)")?;
                    }
                    &route.text
                }
                _ => return Err(if path.is_empty() { Error::NOENT } else { Error::INVAL }.into()),
            };
            let text = Source::from(&text[..]).take(into.len());
            cx.copy_all(into, text)?;
            Ok(text.len())
        })
    }

    fn path(&self, cx: &Context, root: Handle, file: Handle, into: Sink<'_>) -> Result<usize> {
        let file = self.files.get(cx, file)?;
        let route = file.at.route_from(cx, &self.files.get(cx, root)?.at)?;
        if !route.reachable || file.at.entry.is_removed(cx) {
            return Err(Error::NOENT);
        }
        if route.text.len() > into.len() {
            return Err(Error::RANGE);
        }
        cx.copy_all(into, &route.text[..]).map(|()| route.text.len())
    }

    fn list(&self, cx: &Context, directory: Handle, into: Sink<'_>) -> Result<Listing> {
        let directory = self.files.get(cx, directory)?;
        directory.list(cx, into).inspect(|_| directory.at.entry.report(cx, Events::ACCESS))
    }

    fn make(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        kind: FileKind,
        mode: u16,
        device: DeviceNumber,
    ) -> Result<Answer<()>> {
        let role = match kind {
            FileKind::Symlink => return Err(Error::INVAL),
            FileKind::Character | FileKind::Block => Role::Device(device),
            _ => Role::Stored,
        };
        self.walk(cx, &view, |walk| {
            let tail = walk.tail(path)?;
            Ok(walk.make(&tail, Blueprint { kind, mode, role }).map(drop)?)
        })
    }

    fn symlink(&self, cx: &Context, view: View, path: &[u8], target: &[u8]) -> Result<Answer<()>> {
        let role = match target.len() {
            0 => return Err(Error::NOENT),
            MAX_PATH_BYTES.. => return Err(Error::NAMETOOLONG),
            _ => Role::Symlink(Vec::from_slice(target)?),
        };
        self.walk(cx, &view, |walk| {
            let tail = walk.tail(path)?;
            Ok(walk
                .make(&tail, Blueprint { kind: FileKind::Symlink, mode: 0o777, role })
                .map(drop)?)
        })
    }

    fn link(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        new_start: Handle,
        new_path: &[u8],
    ) -> Result<Answer<()>> {
        self.walk(cx, &view, |walk| {
            let (file, tail) = (walk.resolve(path, lookup)?, walk.tail_from(new_start, new_path)?);
            Ok(walk.link(&file, &tail)?)
        })
    }

    fn remove(&self, cx: &Context, view: View, path: &[u8], what: Removal) -> Result<Answer<()>> {
        self.walk(cx, &view, |walk| {
            let tail = walk.tail(path)?;
            Ok(walk.remove(&tail, what)?)
        })
    }

    fn rename(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        new_start: Handle,
        new_path: &[u8],
        collision: Collision,
    ) -> Result<Answer<()>> {
        self.walk(cx, &view, |walk| {
            let (from, to) = (walk.tail(path)?, walk.tail_from(new_start, new_path)?);
            Ok(walk.rename(&from, &to, collision)?)
        })
    }

    fn mount(
        &self,
        cx: &Context,
        point: Handle,
        source: &[u8],
        kind: &[u8],
        flags: MountFlags,
        options: &[u8],
    ) -> Result<()> {
        self.check_root(cx)?;
        let point = self.files.get(cx, point)?.at.clone();
        let tree = self.volumes.create(cx, Kind::named(kind)?, options)?;
        self.mounts.mount(cx, point, tree, source, flags)
    }

    fn mount_disk(
        &self,
        cx: &Context,
        point: Handle,
        source: &[u8],
        kind: &[u8],
        device: Handle,
        flags: MountFlags,
        options: &[u8],
    ) -> Result<()> {
        self.check_root(cx)?;
        let (point, device) = (self.files.get(cx, point)?.at.clone(), self.files.get(cx, device)?);
        let tree = self.volumes.open_disk(cx, &self.storage, kind, &device.at, flags, options)?;
        self.mounts.mount(cx, point, tree, source, flags)
    }

    fn remount(
        &self,
        cx: &Context,
        point: Handle,
        flags: MountFlags,
        options: &[u8],
    ) -> Result<()> {
        self.check_root(cx)?;
        let point = &self.files.get(cx, point)?.at;
        if !point.is_mount_root() {
            return Err(Error::INVAL);
        }
        let volume = &point.node().volume;
        if let Some(disk) = &volume.disk {
            crate::disk::check_options(options)?;
            disk.remount(cx, flags)?;
            return self.mounts.set_flags(cx, &point.mount, flags);
        }
        let options = Options::parse(cx, volume.kind, options)?;
        volume.check_limits(&options)?;
        self.mounts.set_flags(cx, &point.mount, flags)?;
        volume.set_limits(&options);
        Ok(())
    }

    fn unmount(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        how: Unmount,
    ) -> Result<Answer<()>> {
        self.check_root(cx)?;
        self.walk(cx, &view, |walk| {
            Ok(self.mounts.unmount(cx, walk.resolve(path, lookup)?, how)?)
        })
    }
}
