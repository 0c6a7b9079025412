//! Files as mappings hold them, and the files that exist only in memory and have no name.

use crate::Server;
use crate::contents::{Contents, MAX_FILE_BYTES};
use crate::entry::{Entry, Name, Place};
use crate::file::{Claim, Data, File};
use crate::location::Location;
use crate::node::{Attributes, Node, Role};
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{FileKind, MappedFile, OpenFlags, Seals};
use mortise_interfaces::pages::{Backing, Pages, Stores};
use mortise_service::system::Frame;
use mortise_service::{Context, Error, Handle, Result, Sink, Source};

/// What a [`Backing`] names.
pub struct Mapped {
    at: Location,
    stores: Stores,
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
        Ok(Self { at: at.clone(), stores, _claim: claim })
    }

    /// Undoes what `new` counted.
    fn end(&self, cx: &Context) {
        if self.stores == Stores::Shared {
            self.at.node().lock(cx).storing_maps -= 1;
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
        root: Handle,
        into: Sink<'_>,
    ) -> Result<MappedFile> {
        let at = &self.backings.get(cx, backing.0)?.at;
        let mut path: Vec<u8> = at.route_from(cx, &self.files.get(cx, root)?.at)?.text;
        if at.entry.is_removed(cx) {
            path.extend_from_slice(b" (deleted)")?;
        }
        let path = Source::from(&path[..]).take(into.len());
        cx.copy_all(into, path)?;
        let node = at.node();
        Ok(MappedFile { volume: node.volume.number, inode: node.number, path_bytes: path.len() })
    }

    fn add_backing(&self, cx: &Context, at: &Location, stores: Stores) -> Result<Backing> {
        let mapped = Mapped::new(cx, at, stores)?;
        let handle = Arc::new(mapped).map_err(Error::from);
        handle.and_then(|mapped| self.backings.insert(cx, mapped)).map(Backing).inspect_err(|_| {
            Mapped { at: at.clone(), stores, _claim: None }.end(cx);
        })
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

    fn page(&self, cx: &Context, backing: Backing, index: u64) -> Result<Frame> {
        let mapped = self.backings.get(cx, backing.0)?;
        Contents::lock(cx, mapped.at.node()).page(index)
    }

    fn sync(&self, cx: &Context, backing: Backing, _first_page: u64, _pages: u64) -> Result<()> {
        self.backings.get(cx, backing.0).map(drop)
    }

    fn reclaim(&self, _: &Context, _frames: u64) -> Result<u64> {
        Ok(0)
    }

    fn release(&self, cx: &Context, backing: Backing) -> Result<()> {
        self.backings.remove(cx, backing.0).map(|mapped| mapped.end(cx))
    }
}
