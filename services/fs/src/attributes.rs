//! Reading and changing what is known about a file.

use crate::client::Client;
use crate::contents::{Contents, PAGE};
use crate::file::Claim;
use crate::location::Location;
use crate::node::{MODE_BITS, Role, SET_GROUP};
use mortise_interfaces::files::{
    Access, Change, DeviceNumber, FileKind, Metadata, MountFlags, NewTime, Timestamp,
};
use mortise_service::{Context, Error, Result};

/// What Linux's tmpfs adds to the size of a directory for each entry.
const ENTRY_BYTES: u64 = 20;

impl Location {
    pub fn metadata(&self, cx: &Context) -> Metadata {
        let node = self.node();
        let mut state = node.lock(cx);
        if state.disk.sectors.is_none() {
            node.recount(cx, &mut state);
        }
        let attributes = &state.attributes;
        Metadata {
            volume: node.volume.number,
            inode: node.number,
            kind: node.kind,
            mode: attributes.mode,
            links: attributes.links,
            user: attributes.user,
            group: attributes.group,
            device: if let Role::Device(number) = node.role {
                number
            } else {
                DeviceNumber::default()
            },
            bytes: match &node.role {
                Role::Symlink(text) => text.len() as u64,
                Role::Stored if node.is_directory() && node.volume.disk.is_none() => {
                    (state.children.len() as u64 + 2) * ENTRY_BYTES
                }
                _ => state.bytes,
            },
            pages: state
                .disk
                .sectors
                .map_or(state.pages.count(), |sectors| sectors.div_ceil(PAGE / 512)),
            accessed: attributes.accessed,
            modified: attributes.modified,
            changed: attributes.changed,
            mount: self.mount.flags(),
        }
    }
}

impl Client<'_> {
    /// Checks that both the file and its mount allow `access`.
    pub fn check_access(self, file: &Location, access: Access) -> Result<()> {
        let kind = file.node().kind;
        let forbidden = file.mount.flags().contains(MountFlags::NO_EXECUTE);
        if access.contains(Access::EXECUTE) && kind == FileKind::Regular && forbidden {
            return Err(Error::ACCES);
        }
        // Writing to a device or a FIFO does not change its volume.
        let stored = matches!(kind, FileKind::Regular | FileKind::Directory | FileKind::Symlink);
        if access.contains(Access::WRITE) && stored {
            file.check_writable()?;
        }
        self.check(&file.node().lock(self.cx).attributes, access)
    }

    pub fn change(self, file: &Location, change: Change) -> Result<()> {
        let node = file.node();
        if let Change::Size(bytes) = change {
            return self.truncate(file, bytes);
        }
        file.check_writable()?;
        if node.volume.driver.is_some() && node.kind != FileKind::Character {
            return Err(Error::PERM);
        }
        let now = self.now();
        let mut state = node.lock(self.cx);
        let attributes = &mut { state.attributes };
        let owner = self.owns(attributes);
        match change {
            Change::Mode(_) if node.kind == FileKind::Symlink => return Err(Error::OPNOTSUPP),
            Change::Mode(mode) if owner => {
                attributes.mode = mode & MODE_BITS;
                if mode & SET_GROUP != 0 && !self.speaks_for(attributes.group) {
                    attributes.mode &= !SET_GROUP;
                }
            }
            Change::Owner { user, group } => {
                let may_give = |user| self.is_root() || (owner && user == attributes.user);
                let may_join =
                    |group| owner && (group == attributes.group || self.speaks_for(group));
                let mut new = *attributes;
                if !node.is_directory() {
                    new.drop_privileges();
                }
                if !(user.is_none_or(may_give) && group.is_none_or(may_join))
                    || (!owner && new.mode != attributes.mode)
                {
                    return Err(Error::PERM);
                }
                (new.user, new.group) = (user.unwrap_or(new.user), group.unwrap_or(new.group));
                *attributes = new;
            }
            Change::Times { accessed, modified } => {
                match (accessed, modified) {
                    _ if owner => {}
                    (NewTime::Now, NewTime::Now) => self.check(attributes, Access::WRITE)?,
                    _ => return Err(Error::PERM),
                }
                set_time(&mut attributes.accessed, accessed, now);
                set_time(&mut attributes.modified, modified, now);
            }
            Change::Mode(_) | Change::Size(_) => return Err(Error::PERM),
        }
        attributes.changed = now;
        node.set_attributes(self.cx, &mut state, *attributes)
    }

    fn truncate(self, file: &Location, bytes: u64) -> Result<()> {
        match (file.node().kind, &file.node().role) {
            (FileKind::Regular, Role::Stored) => self.check_access(file, Access::WRITE)?,
            (FileKind::Directory, _) => return Err(Error::ISDIR),
            _ => return Err(Error::INVAL),
        }
        let _claim = Claim::to_write(file)?;
        Contents::lock(self.cx, file.node()).resize(bytes)
    }
}

fn set_time(time: &mut Timestamp, new: NewTime, now: Timestamp) {
    match new {
        NewTime::Keep => {}
        NewTime::Now => *time = now,
        NewTime::At(given) => *time = given,
    }
}
