//! Opening: finding or making a file, checking access, and deciding who serves it.

use crate::disk::device::Device;
use crate::entry::{Entry, Name, Place};
use crate::file::{Claim, Data, File};
use crate::location::Location;
use crate::names::Blueprint;
use crate::node::{Node, Role};
use crate::volumes::{self, devices};
use crate::walk::{Stop, Walk};
use core::fmt::Write;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{
    Access, Events, FileKind, Lookup, MountFlags, OpenFlags, OpenedFile, Target,
};
use mortise_interfaces::pipes::FifoKey;
use mortise_service::{Error, Result, Short};

/// How an open came by its file. The maker of a file may use it whatever its mode says.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Found,
    Made,
}

impl Walk<'_> {
    pub fn open(
        &mut self,
        path: &[u8],
        lookup: Lookup,
        flags: OpenFlags,
        mode: u16,
    ) -> Result<OpenedFile, Stop> {
        let (at, origin) = if flags.contains(OpenFlags::CREATE) {
            self.find_or_make(path, lookup, flags, mode)?
        } else if flags.contains(OpenFlags::UNNAMED) {
            let directory = self.resolve(path, lookup)?;
            (self.make_unnamed(&directory, flags, mode)?, Origin::Made)
        } else {
            (self.resolve(path, lookup)?, Origin::Found)
        };
        let (cx, kind) = (self.client.cx, at.node().kind);
        let (file, target) = self.open_at(at, flags, origin)?;
        let handle = self.server.files.insert(cx, Arc::new(file)?)?;
        Ok(OpenedFile { handle, kind, target })
    }

    fn find_or_make(
        &mut self,
        path: &[u8],
        lookup: Lookup,
        flags: OpenFlags,
        mode: u16,
    ) -> Result<(Location, Origin), Stop> {
        let exclusive = flags.contains(OpenFlags::EXCLUSIVE);
        let mut origin = Origin::Found;
        let at = self.resolve_with(path, lookup, |walk, tail| {
            if tail.slash && tail.is_plain() {
                return Err(Error::ISDIR);
            }
            // It goes round again only if somebody else made the name between the two steps.
            loop {
                match walk.step(&tail.directory, tail.name) {
                    Ok(_) if exclusive => return Err(Error::EXIST),
                    Err(Error::NOENT) => {}
                    other => return other,
                }
                match walk
                    .make(tail, Blueprint { kind: FileKind::Regular, mode, role: Role::Stored })
                {
                    Err(Error::EXIST) => {}
                    made => {
                        origin = Origin::Made;
                        return made;
                    }
                }
            }
        })?;
        if at.node().is_directory() { Err(Error::ISDIR.into()) } else { Ok((at, origin)) }
    }

    fn make_unnamed(&self, directory: &Location, flags: OpenFlags, mode: u16) -> Result<Location> {
        let cx = self.client.cx;
        if !directory.node().is_directory() {
            return Err(Error::NOTDIR);
        }
        let parent = directory.node().lock(cx).attributes;
        self.client.check_addition(directory, &parent)?;
        let mut attributes = self.client.new_attributes(&parent, FileKind::Regular, mode);
        attributes.links = 0;
        let node = Node::unnamed(cx, directory.node(), attributes)?;
        node.lock(cx).awaits_name = !flags.contains(OpenFlags::EXCLUSIVE);
        let mut label = Short::<24>::default();
        write!(label, "#{}", node.number)?;
        let place = Place { removed: true, ..Place::new(&directory.entry, Name::new(&label)?) };
        Ok(directory.beside(Entry::new(node, Some(place))?))
    }

    fn open_at(&self, at: Location, flags: OpenFlags, origin: Origin) -> Result<(File, Target)> {
        let node = at.node();
        let mut access = Access::from_bits_truncate(flags.bits() as u8);
        if flags.contains(OpenFlags::TRUNCATE) {
            access |= Access::WRITE;
        }
        if flags.intersects(OpenFlags::DIRECTORY | OpenFlags::SEARCH) && !node.is_directory() {
            return Err(Error::NOTDIR);
        }
        if flags.contains(OpenFlags::SEARCH) {
            self.client.check_access(&at, Access::EXECUTE)?;
        }
        match node.kind {
            _ if access.is_empty() => {
                return Ok((File::new(at, flags, Data::Elsewhere, None), Target::Files));
            }
            FileKind::Symlink => return Err(Error::LOOP),
            FileKind::Regular => {}
            _ if access.contains(Access::EXECUTE) => return Err(Error::ACCES),
            FileKind::Directory if access.contains(Access::WRITE) => return Err(Error::ISDIR),
            _ => {}
        }
        if origin == Origin::Found {
            self.client.check_access(&at, access)?;
        }
        if access.contains(Access::WRITE) || flags.contains(OpenFlags::NO_ACCESS_TIME) {
            let file = node.inspect(self.client.cx).attributes;
            if access.contains(Access::WRITE) && !flags.contains(OpenFlags::APPEND) {
                file.check_unprotected()?;
            }
            if flags.contains(OpenFlags::NO_ACCESS_TIME) && !self.client.owns(&file) {
                return Err(Error::PERM);
            }
        }
        let (data, target) = self.choose_server(&at)?;
        let claim = match data {
            Data::Regular if access.contains(Access::WRITE) => Some(Claim::to_write(&at)?),
            Data::Regular if access.contains(Access::EXECUTE) => Some(Claim::to_run(&at)?),
            _ => None,
        };
        at.entry.report(self.client.cx, Events::OPEN);
        if claim.is_some() && flags.contains(OpenFlags::TRUNCATE) && origin == Origin::Found {
            at.resize(self.client.cx, 0)?;
        }
        Ok((File::new(at, flags, data, claim), target))
    }

    fn choose_server(&self, at: &Location) -> Result<(Data, Target)> {
        let node = at.node();
        let here = |data| Ok((data, Target::Files));
        let elsewhere = |target| Ok((Data::Elsewhere, target));
        match (node.kind, &node.role) {
            (_, Role::Device(_)) if at.mount.flags().contains(MountFlags::NO_DEVICES) => {
                Err(Error::ACCES)
            }
            (FileKind::Character, &Role::Device(number)) => {
                Ok((devices::data_of(number), Target::Device(number)))
            }
            (FileKind::Block, &Role::Device(number)) => {
                here(Data::Disk(Device::open(self.client.cx, &self.server.storage, number)?))
            }
            (_, &Role::Redirect(target)) => elsewhere(target),
            (_, Role::MountTable) => {
                here(Data::Text(self.server.mounts.table(self.client.cx, self.root())?))
            }
            (_, Role::KindTable) => here(Data::Text(volumes::kind_table(&self.server.storage)?)),
            (_, Role::NumberOf(number)) => {
                let mut text = Vec::new();
                writeln!(text, "{}:{}", number.major, number.minor).map_err(Error::from)?;
                here(Data::Text(text))
            }
            (FileKind::Regular, _) => here(Data::Regular),
            (FileKind::Directory, _) => here(Data::Directory),
            (FileKind::Fifo, _) => {
                let device = node.volume.number.encode().into();
                elsewhere(Target::Fifo(FifoKey { device, inode: node.number }))
            }
            _ => Err(Error::NXIO),
        }
    }
}
