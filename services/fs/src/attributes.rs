//! Reading and changing what is known about a file.

use crate::client::Client;
use crate::contents::{Contents, PAGE};
use crate::file::Claim;
use crate::location::Location;
use crate::node::{Attributes, MODE_BITS, Role, SET_GROUP, State};
use mortise_interfaces::files::{
    Access, Change, DeviceNumber, Events, FileKind, Metadata, MountFlags, NewTime, Timestamp,
};
use mortise_interfaces::processes::Privileges;
use mortise_interfaces::volumes::InodeFlags;
use mortise_service::{Context, Error, Result};

/// What Linux's tmpfs adds to the size of a directory for each entry.
const ENTRY_BYTES: u64 = 20;

impl Location {
    /// Sets the length of a regular file.
    pub fn resize(&self, cx: &Context, bytes: u64) -> Result<()> {
        Contents::lock(cx, self.node())
            .resize(bytes)
            .map(|()| self.entry.report(cx, Events::MODIFY))
    }

    #[inline(always)]
    pub fn metadata(&self, cx: &Context) -> Metadata {
        let node = self.node();
        let state = node.inspect(cx);
        if state.disk.sectors.is_none() && node.volume.disk.is_some() {
            drop(state);
            return self.recounted(cx);
        }
        self.describe(&state)
    }

    #[cold]
    fn recounted(&self, cx: &Context) -> Metadata {
        let mut state = self.node().lock(cx);
        self.node().recount(cx, &mut state);
        self.describe(&state)
    }

    #[inline(always)]
    fn describe(&self, state: &State) -> Metadata {
        let node = self.node();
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
        self.check(&file.node().inspect(self.cx).attributes, access)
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
        let touches = change == Change::Times { accessed: NewTime::Now, modified: NewTime::Now };
        if !touches || attributes.flags.contains(InodeFlags::IMMUTABLE) {
            attributes.check_unprotected()?;
        }
        match change {
            Change::Mode(_) if node.kind == FileKind::Symlink => return Err(Error::OPNOTSUPP),
            Change::Mode(mode) if owner => {
                attributes.mode = mode & MODE_BITS;
                if mode & SET_GROUP != 0 && !self.speaks_for(attributes.group) {
                    attributes.mode &= !SET_GROUP;
                }
            }
            Change::Owner { user, group } => {
                let own = self.user() == attributes.user;
                let may_join = |group| own && (group == attributes.group || self.is_in(group));
                if !(user.is_none_or(|user| own && user == attributes.user)
                    && group.is_none_or(may_join))
                {
                    self.require(Privileges::CHOWN)?;
                }
                let mode = if node.is_directory() {
                    attributes.mode
                } else {
                    self.unprivileged_mode(attributes)
                };
                if mode != attributes.mode && !owner {
                    return Err(Error::PERM);
                }
                attributes.mode = mode;
                attributes.user = user.unwrap_or(attributes.user);
                attributes.group = group.unwrap_or(attributes.group);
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
        node.set_attributes(self.cx, &mut state, *attributes)?;
        let event = match change {
            Change::Times { accessed: NewTime::Keep, .. } => Events::MODIFY,
            Change::Times { modified: NewTime::Keep, .. } => Events::ACCESS,
            _ => Events::ATTRIBUTES,
        };
        file.entry.report(self.cx, event);
        Ok(())
    }

    /// Serves `chattr`.
    pub fn set_flags(self, file: &Location, flags: InodeFlags) -> Result<()> {
        file.check_writable()?;
        let mut state = file.node().lock(self.cx);
        if !self.owns(&state.attributes) {
            return Err(Error::PERM);
        }
        if (flags ^ state.attributes.flags).intersects(InodeFlags::IMMUTABLE | InodeFlags::APPEND) {
            self.require(Privileges::LINUX_IMMUTABLE)?;
        }
        let attributes = Attributes { flags, changed: self.now(), ..state.attributes };
        file.node().set_attributes(self.cx, &mut state, attributes)
    }

    fn truncate(self, file: &Location, bytes: u64) -> Result<()> {
        match (file.node().kind, &file.node().role) {
            (FileKind::Regular, Role::Stored) => self.check_access(file, Access::WRITE)?,
            (FileKind::Directory, _) => return Err(Error::ISDIR),
            _ => return Err(Error::INVAL),
        }
        let _claim = Claim::to_write(file)?;
        file.resize(self.cx, bytes)
    }
}

fn set_time(time: &mut Timestamp, new: NewTime, now: Timestamp) {
    match new {
        NewTime::Keep => {}
        NewTime::Now => *time = now,
        NewTime::At(given) => *time = given,
    }
}
