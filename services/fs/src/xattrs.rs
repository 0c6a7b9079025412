//! Extended attributes: who may use which, and where they are kept.

use crate::Server;
use crate::client::Client;
use crate::disk::Mark;
use crate::entry::Name;
use crate::location::Location;
use crate::node::{Attributes, STICKY, State};
use mortise_fallible::Vec;
use mortise_interfaces::files::{
    Access, Answer, Events, FileKind, Lookup, MAX_XATTR_BYTES, View, Xattrs,
};
use mortise_interfaces::processes::Privileges;
use mortise_interfaces::volumes::Expect;
use mortise_service::{Context, Error, Result, Sink, Source};

/// The most that the names and values of one file in memory take together.
const MAX_TOTAL_BYTES: usize = 2 * MAX_XATTR_BYTES;

const TRUSTED: &[u8] = b"trusted.";

/// The attributes of a file in memory.
#[derive(Default)]
pub struct XattrList(Vec<(Name, Vec<u8>)>);

impl XattrList {
    fn position(&self, name: &[u8]) -> Result<usize> {
        self.0.iter().position(|(known, _)| **known == *name).ok_or(Error::NODATA)
    }

    fn set(&mut self, name: &[u8], value: Vec<u8>, expect: Expect) -> Result<()> {
        let others = self.0.iter().filter(|(known, _)| **known != *name);
        let taken: usize = others.map(|(name, value)| name.len() + value.len()).sum();
        match (self.position(name), expect) {
            (Ok(_), Expect::Absent) => return Err(Error::EXIST),
            (Err(error), Expect::Present) => return Err(error),
            _ if taken + name.len() + value.len() > MAX_TOTAL_BYTES => return Err(Error::NOSPC),
            (Ok(index), _) => self.0[index].1 = value,
            (Err(_), _) => self.0.push((Name::new(name)?, value))?,
        }
        Ok(())
    }
}

impl Client<'_> {
    fn check_xattr(
        self,
        at: &Location,
        file: &Attributes,
        name: &[u8],
        access: Access,
    ) -> Result<()> {
        let writes = access == Access::WRITE;
        let hidden = if writes { Error::PERM } else { Error::NODATA };
        if writes {
            at.check_writable()?;
            file.check_unprotected()?;
        }
        let dot = name.iter().position(|&byte| byte == b'.').ok_or(Error::OPNOTSUPP)?;
        match name.split_at(dot + 1) {
            _ if at.node().volume.driver.is_some() => Err(Error::OPNOTSUPP),
            (b"user." | b"security." | TRUSTED, b"") => Err(Error::INVAL),
            (b"user.", _) => match file.kind {
                FileKind::Directory if writes && file.mode & STICKY != 0 && !self.owns(file) => {
                    Err(Error::PERM)
                }
                FileKind::Regular | FileKind::Directory => self.check(file, access),
                _ => Err(hidden),
            },
            (b"security.", _) if !writes => Ok(()),
            (b"security." | TRUSTED, _) if self.may(Privileges::SYS_ADMIN) => Ok(()),
            (b"security." | TRUSTED, _) => Err(hidden),
            _ => Err(Error::OPNOTSUPP),
        }
    }

    /// Makes `change` to the attribute `name`, if the caller may.
    fn change_xattr(
        self,
        at: &Location,
        name: &[u8],
        change: impl FnOnce(&mut State) -> Result<()>,
    ) -> Result<()> {
        let mut state = at.node().lock(self.cx);
        self.check_xattr(at, &state.attributes, name, Access::WRITE)?;
        change(&mut state)?;
        (state.attributes.changed, state.disk.sectors) = (self.now(), None);
        at.node().mark(Mark::Dirty);
        at.entry.report(self.cx, Events::ATTRIBUTES);
        Ok(())
    }
}

fn buffer(bytes: usize) -> Result<Vec<u8>> {
    if bytes > MAX_XATTR_BYTES {
        return Err(Error::TOOBIG);
    }
    let mut buffer = Vec::new();
    Ok(buffer.resize_with(bytes, || 0).map(|()| buffer)?)
}

/// Asks a volume for a length, and then for that much.
fn fetch(ask: impl Fn(Sink<'_>) -> Result<usize>) -> Result<Vec<u8>> {
    let mut bytes = buffer(ask((&mut [][..]).into())?)?;
    let count = ask((&mut bytes[..]).into())?;
    bytes.truncate(count);
    Ok(bytes)
}

fn deliver(cx: &Context, bytes: &[u8], into: Sink<'_>) -> Result<usize> {
    match into.len() {
        0 => Ok(bytes.len()),
        room if room < bytes.len() => Err(Error::RANGE),
        _ => cx.copy_all(into, bytes).map(|()| bytes.len()),
    }
}

impl Xattrs for Server {
    fn get_xattr(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        name: &[u8],
        into: Sink<'_>,
    ) -> Result<Answer<usize>> {
        self.walk(cx, &view, |walk| {
            let at = walk.resolve(path, lookup)?;
            let state = at.node().lock(cx);
            walk.client.check_xattr(&at, &state.attributes, name, Access::READ)?;
            Ok(match at.node().on_disk() {
                Some((disk, inode)) => {
                    let value = disk.session.ask(cx, inode, |service, file| {
                        fetch(|into| service.get_xattr(cx, file, name, into))
                    });
                    deliver(cx, &value?, into)
                }
                None => deliver(cx, &state.xattrs.0[state.xattrs.position(name)?].1, into),
            }?)
        })
    }

    fn list_xattrs(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        into: Sink<'_>,
    ) -> Result<Answer<usize>> {
        self.walk(cx, &view, |walk| {
            let (at, mut names) = (walk.resolve(path, lookup)?, Vec::new());
            let state = at.node().lock(cx);
            let stored = match at.node().on_disk() {
                Some((disk, inode)) => disk.session.ask(cx, inode, |service, file| {
                    fetch(|into| service.list_xattrs(cx, file, into))
                })?,
                None => Vec::new(),
            };
            // A disk may also hold access control lists, which are not enforced.
            let stored = stored.split(|&byte| byte == 0);
            let stored = stored.filter(|name| !name.is_empty() && !name.starts_with(b"system."));
            for name in stored.chain(state.xattrs.0.iter().map(|(name, _)| &**name)) {
                if !name.starts_with(TRUSTED) || walk.client.may(Privileges::SYS_ADMIN) {
                    names.extend_from_slice(name).and_then(|()| names.push(0))?;
                }
            }
            Ok(deliver(cx, &names, into)?)
        })
    }

    fn set_xattr(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        name: &[u8],
        value: Source<'_>,
        expect: Expect,
    ) -> Result<Answer<()>> {
        let mut copy = buffer(value.len())?;
        cx.copy_all(&mut copy[..], value)?;
        self.walk(cx, &view, |walk| {
            let at = walk.resolve(path, lookup)?;
            Ok(walk.client.change_xattr(&at, name, |state| match at.node().on_disk() {
                Some((disk, inode)) => disk.session.change(cx, inode, |service, file| {
                    service.set_xattr(cx, file, name, copy[..].into(), expect)
                }),
                None => state.xattrs.set(name, copy, expect),
            })?)
        })
    }

    fn remove_xattr(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        name: &[u8],
    ) -> Result<Answer<()>> {
        self.walk(cx, &view, |walk| {
            let at = walk.resolve(path, lookup)?;
            Ok(walk.client.change_xattr(&at, name, |state| match at.node().on_disk() {
                Some((disk, inode)) => disk
                    .session
                    .change(cx, inode, |service, file| service.remove_xattr(cx, file, name)),
                None => state.xattrs.position(name).map(|index| drop(state.xattrs.0.remove(index))),
            })?)
        })
    }
}
