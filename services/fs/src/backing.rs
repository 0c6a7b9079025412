//! Files as mappings hold them, and the files that exist only in memory and have no name.

use crate::Server;
use crate::contents::{MAX_FILE_BYTES, PAGE};
use crate::entry::{Entry, Name, Place};
use crate::file::{Claim, Data, File};
use crate::location::Location;
use crate::node::{Attributes, Node, Role};
use core::sync::atomic::AtomicU32;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{FileKind, MappedFile, OpenFlags, Seals, SpaceChange};
use mortise_interfaces::pages::{Backing, Pages, Stores};
use mortise_service::system::{Frame, MAX_MAPPED_FRAMES};
use mortise_service::{Context, Error, Handle, Result, Sink, Source};
use zerocopy::IntoBytes;

/// What a [`Backing`] names.
pub struct Mapped {
    at: Location,
    stores: Stores,
    /// How many of the node's failed write-backs it has reported.
    reported: AtomicU32,
    _claim: Option<Claim>,
}

impl Mapped {
    fn new(cx: &Context, at: &Location, stores: Stores) -> Result<Self> {
        let claim = (stores == Stores::Shared).then(|| Claim::to_write(at)).transpose()?;
        if stores == Stores::Shared {
            let mut state = at.node().lock(cx);
            if state.seals.intersects(Seals::WRITE | Seals::FUTURE_WRITE) {
                return Err(Error::PERM);
            }
            state.storing_maps += 1;
        }
        Ok(Self { at: at.clone(), stores, reported: AtomicU32::new(0), _claim: claim })
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        if self.stores == Stores::Shared {
            let node = self.at.node();
            node.lock(&node.volume.kernel).storing_maps -= 1;
        }
    }
}

impl Server {
    /// An empty file in memory, which `/proc` shows as `/label (deleted)`.
    fn make_in_memory(&self, cx: &Context, label: &[u8], seals: Seals) -> Result<Location> {
        let directory = &self.anonymous;
        let mut attributes = Attributes::new(FileKind::Regular, 0o777, cx.date().into());
        let caller = cx.caller.identity;
        (attributes.links, attributes.user, attributes.group) = (0, caller.user, caller.group);
        let node = Node::new(&directory.node().volume, attributes, Role::Stored)?;
        node.lock(cx).seals = seals;
        let place = Place { removed: true, ..Place::new(&directory.entry, Name::new(label)?) };
        Ok(directory.beside(Entry::new(node, Some(place))?))
    }

    pub(crate) fn open_in_memory(
        &self,
        cx: &Context,
        label: &[u8],
        seals: Seals,
    ) -> Result<Handle> {
        let at = self.make_in_memory(cx, label, seals)?;
        let file = File::new(at, OpenFlags::READ | OpenFlags::WRITE, Data::Regular, None);
        self.files.insert(cx, Arc::new(file)?)
    }

    pub(crate) fn describe_mapped(
        &self,
        cx: &Context,
        backing: Backing,
        root: Option<Handle>,
        into: Sink<'_>,
    ) -> Result<MappedFile> {
        let at = &self.backings.get(cx, backing.0)?.at;
        let (volume, inode) = (at.node().volume.number, at.node().number);
        let Some(root) = root else { return Ok(MappedFile { volume, inode, path_bytes: 0 }) };
        let mut path: Vec<u8> = at.route_from(cx, &self.files.get(cx, root)?.at)?.text;
        if at.entry.is_removed(cx) {
            path.extend_from_slice(b" (deleted)")?;
        }
        let path = Source::from(&path[..]).take(into.len());
        cx.copy_all(into, path)?;
        Ok(MappedFile { volume, inode, path_bytes: path.len() })
    }

    fn add_backing(&self, cx: &Context, at: &Location, stores: Stores) -> Result<Backing> {
        self.backings.insert(cx, Arc::new(Mapped::new(cx, at, stores)?)?).map(Backing)
    }
}

impl File {
    /// Adds `new` to the file's seals, and returns them all.
    pub fn seal(&self, cx: &Context, new: Option<Seals>) -> Result<Seals> {
        let node = self.at.node();
        if new.is_some() && !self.flags.contains(OpenFlags::WRITE) {
            return Err(Error::PERM);
        }
        if !matches!(self.data, Data::Regular) || !node.volume.is_in_memory() {
            return Err(Error::INVAL);
        }
        let mut state = node.lock(cx);
        match new {
            None => {}
            Some(new) if !Seals::all().contains(new) => return Err(Error::INVAL),
            Some(_) if state.seals.contains(Seals::SEAL) => return Err(Error::PERM),
            Some(new) if new.contains(Seals::WRITE) && state.storing_maps != 0 => {
                return Err(Error::BUSY);
            }
            Some(new) => state.seals |= new,
        }
        Ok(state.seals)
    }
}

impl Pages for Server {
    fn retain(&self, cx: &Context, file: Handle, stores: Stores) -> Result<Backing> {
        let file = self.files.get(cx, file)?;
        match file.data {
            Data::Regular if stores == Stores::Shared && !file.flags.contains(OpenFlags::WRITE) => {
                Err(Error::ACCES)
            }
            Data::Regular => self.add_backing(cx, &file.at, stores),
            Data::Zero => self.retain_anonymous(cx, MAX_FILE_BYTES),
            _ => Err(Error::NODEV),
        }
    }

    fn retain_anonymous(&self, cx: &Context, bytes: u64) -> Result<Backing> {
        let at = self.make_in_memory(cx, b"dev/zero", Seals::SEAL)?;
        at.node().lock(cx).bytes = bytes;
        self.add_backing(cx, &at, Stores::Shared)
    }

    fn pages(
        &self,
        cx: &Context,
        backing: Backing,
        first: u64,
        needed: u64,
        into: Sink<'_>,
    ) -> Result<()> {
        let (mapped, mut frames) =
            (self.backings.get(cx, backing.0)?, [Frame::NONE; MAX_MAPPED_FRAMES]);
        let frames = frames.get_mut(..into.len() / size_of::<Frame>()).ok_or(Error::INVAL)?;
        let position = needed.checked_sub(first).filter(|&at| at < frames.len() as u64);
        let position = position.ok_or(Error::INVAL)? as usize;
        let node = mapped.at.node();
        if mapped.stores == Stores::Shared || !node.lend_unnoticed(cx, first, position, frames) {
            node.with_contents(cx, |contents| {
                frames[position] = contents.lend(needed, mapped.stores)?;
                contents.lend_present(first, mapped.stores, frames);
                Ok(())
            })?;
        }
        cx.copy_all(into, frames.as_bytes())
    }

    fn sync(&self, cx: &Context, backing: Backing, first_page: u64, pages: u64) -> Result<()> {
        let mapped = self.backings.get(cx, backing.0)?;
        mapped.at.node().flush(cx, first_page..first_page.saturating_add(pages), &mapped.reported)
    }

    fn punch(&self, cx: &Context, backing: Backing, first_page: u64, pages: u64) -> Result<()> {
        let mapped = self.backings.get(cx, backing.0)?;
        if mapped.stores != Stores::Shared {
            return Err(Error::ACCES);
        }
        let [start, end] =
            [0, pages].map(|page| first_page.saturating_add(page).saturating_mul(PAGE));
        mapped
            .at
            .node()
            .with_contents(cx, |file| file.change_space(start..end, SpaceChange::PunchHole))
    }

    fn presence(&self, cx: &Context, backing: Backing, first_page: u64) -> Result<u64> {
        let (mapped, mut bits) = (self.backings.get(cx, backing.0)?, 0u64);
        let range = first_page..first_page.saturating_add(u64::BITS.into());
        let note = |page: u64, _: &mut _, _| bits |= 1 << (page - first_page);
        mapped.at.node().lock(cx).pages.each_present(range, note);
        Ok(bits)
    }

    fn reclaim(&self, cx: &Context, frames: u64) -> Result<u64> {
        Ok(self.volumes.cache.reclaim(cx, frames))
    }

    fn release(&self, cx: &Context, backing: Backing) -> Result<()> {
        self.backings.remove(cx, backing.0).map(drop)
    }
}
