//! From a path to what it names.
//!
//! A walk locks one directory at a time, and never recurses: symbolic links nest on the heap.

use crate::Server;
use crate::client::Client;
use crate::disk::Mark;
use crate::entry::Entry;
use crate::file::File;
use crate::location::Location;
use crate::node::{Node, Role};
use mortise_fallible::{Arc, OutOfMemory, Vec};
use mortise_interfaces::files::{
    Access, Answer, Link, Lookup, MAX_NAME_BYTES, MAX_PATH_BYTES, View,
};
use mortise_service::{Context, Error, Handle, Result, Wire};

/// How many links one path may pass through.
const MAX_LINKS: u8 = 40;

/// Why a walk, or the operation at its end, did not finish.
pub enum Stop {
    Failed(Error),
    Unknown(Link),
    Foreign(Link),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<OutOfMemory> for Stop {
    fn from(error: OutOfMemory) -> Self {
        Self::Failed(error.into())
    }
}

/// The last name of a path, and the directory to look for it in.
pub struct Tail<'p> {
    pub directory: Location,
    /// Empty if the path is only slashes.
    pub name: &'p [u8],
    /// Whether a slash follows the name, which asks for a directory.
    pub slash: bool,
}

impl Tail<'_> {
    /// Whether the name is one that a directory could gain or lose.
    pub fn is_plain(&self) -> bool {
        !matches!(self.name, b"" | b"." | b"..")
    }
}

/// The paths of one call.
pub struct Walk<'a> {
    pub server: &'a Server,
    pub client: Client<'a>,
    view: &'a View,
    root: Arc<File>,
    /// How many links the current path has passed through.
    followed: u8,
    /// Where the current path must not lead.
    limits: Lookup,
}

impl Server {
    /// Carries out an operation on paths, and turns its outcome into an answer.
    pub(crate) fn walk<T: Wire>(
        &self,
        cx: &Context,
        view: &View,
        operation: impl FnOnce(&mut Walk<'_>) -> Result<T, Stop>,
    ) -> Result<Answer<T>> {
        self.volumes.cache.limit_names(cx);
        let (client, root) = (self.client(cx), self.files.get(cx, view.root)?);
        match operation(&mut Walk {
            server: self,
            client,
            view,
            root,
            followed: 0,
            limits: Lookup::empty(),
        }) {
            Ok(value) => Ok(Answer::Done(value)),
            Err(Stop::Unknown(link)) => Ok(Answer::Unknown(link)),
            Err(Stop::Foreign(link)) => Ok(Answer::Foreign(link)),
            Err(Stop::Failed(error)) => Err(error),
        }
    }
}

impl Walk<'_> {
    pub fn root(&self) -> &Location {
        &self.root.at
    }

    /// The file that `path` names.
    pub fn resolve(&mut self, path: &[u8], lookup: Lookup) -> Result<Location, Stop> {
        self.resolve_with(path, lookup, |walk, tail| walk.step(&tail.directory, tail.name))
    }

    /// The same, with `last_step` to find the last name of the path, and of each link there.
    pub fn resolve_with(
        &mut self,
        path: &[u8],
        lookup: Lookup,
        mut last_step: impl FnMut(&Self, &Tail<'_>) -> Result<Location>,
    ) -> Result<Location, Stop> {
        if path.is_empty() && lookup.contains(Lookup::EMPTY) {
            return Ok(self.location_of(self.view.start)?);
        }
        self.limits = lookup;
        let mut start = self.begin(self.view.start, path)?;
        let mut symlink: Option<Arc<Node>> = None;
        let mut slash = false;
        loop {
            let tail = self.split(start, symlink.as_ref().map_or(path, |node| node.link_text()))?;
            slash |= tail.slash;
            let follow = slash || lookup.contains(Lookup::FOLLOW);
            let mut found = last_step(self, &tail)?;
            match found.node().role {
                Role::Symlink(_) if follow => {
                    start = self.enter_symlink(tail.directory, found.node())?;
                    symlink = Some(found.node().clone());
                    continue;
                }
                Role::Link(link) if follow => {
                    let foreign = if slash { Error::NOTDIR.into() } else { Stop::Foreign(link) };
                    found = self.follow(link)?.ok_or(foreign)?;
                }
                // Only the shim knows whether the link exists.
                Role::Link(link) => drop(self.view.links.get(link).ok_or(Stop::Unknown(link))?),
                _ => {}
            }
            return if slash { Ok(as_directory(found)?) } else { Ok(found) };
        }
    }

    /// Walks all of `path` but its last name.
    pub fn tail<'p>(&mut self, path: &'p [u8]) -> Result<Tail<'p>, Stop> {
        self.tail_from(self.view.start, path)
    }

    /// The same, for a second path with a start of its own.
    pub fn tail_from<'p>(&mut self, start: Handle, path: &'p [u8]) -> Result<Tail<'p>, Stop> {
        let start = self.begin(start, path)?;
        let tail = self.split(start, path)?;
        let directory = tail.directory.node().inspect(self.client.cx).attributes;
        self.client.check(&directory, Access::EXECUTE)?;
        if tail.name.len() > MAX_NAME_BYTES { Err(Error::NAMETOOLONG.into()) } else { Ok(tail) }
    }

    /// What `name` is in `directory`, without following it.
    pub fn step(&self, directory: &Location, name: &[u8]) -> Result<Location> {
        let (cx, node) = (self.client.cx, directory.node());
        if name.is_empty() {
            return Ok(directory.clone());
        }
        let child = {
            let state = node.inspect(cx);
            self.client.check(&state.attributes, Access::EXECUTE)?;
            match (state.children.get(name), name) {
                (Some(cached), _) => {
                    cached.node.mark(Mark::Used);
                    Some(cached.clone())
                }
                (None, b"." | b"..") => None,
                _ if name.len() > MAX_NAME_BYTES => return Err(Error::NAMETOOLONG),
                _ if node.volume.disk.is_none() => None,
                _ => {
                    drop(state);
                    Entry::find(cx, &directory.entry, &mut node.lock(cx), name)?
                }
            }
        };
        let child = match (child, name, &node.volume.driver) {
            (Some(child), ..) => child,
            (None, b".", _) => return Ok(directory.clone()),
            (None, b"..", _)
                if self.limits.contains(Lookup::BENEATH) && directory.is(self.root()) =>
            {
                return Err(Error::XDEV);
            }
            (None, b"..", _) => return self.go(directory, directory.up(cx, self.root())),
            (None, _, Some(driver)) => {
                driver.look_up(cx, self.view.thread, &directory.entry, name)?
            }
            (None, _, None) => return Err(Error::NOENT),
        };
        self.go(directory, directory.beside(child).enter_mounts(cx))
    }

    /// Checks that the walk may move from one place to the next.
    fn go(&self, from: &Location, to: Location) -> Result<Location> {
        let refused =
            self.limits.contains(Lookup::ONE_MOUNT) && !Arc::ptr_eq(&from.mount, &to.mount);
        if refused { Err(Error::XDEV) } else { Ok(to) }
    }

    /// Where a link into a process leads, or `None` if `fs` does not hold that file.
    pub fn follow(&mut self, link: Link) -> Result<Option<Location>, Stop> {
        self.count_link()?;
        if self.limits.contains(Lookup::NO_PROCESS_LINKS) {
            return Err(Error::LOOP.into());
        }
        if self.limits.intersects(Lookup::CONFINED | Lookup::ONE_MOUNT) {
            return Err(Error::XDEV.into());
        }
        let file = self.view.links.get(link).ok_or(Stop::Unknown(link))?;
        Ok(file.map(|file| self.location_of(file)).transpose()?)
    }

    fn location_of(&self, file: Handle) -> Result<Location> {
        Ok(self.server.files.get(self.client.cx, file)?.at.clone())
    }

    fn begin(&mut self, start: Handle, path: &[u8]) -> Result<Location> {
        self.followed = 0;
        match path.first() {
            None => Err(Error::NOENT),
            Some(_) if path.len() >= MAX_PATH_BYTES => Err(Error::NAMETOOLONG),
            Some(b'/') => Ok(self.root().clone()),
            Some(_) => as_directory(self.location_of(start)?),
        }
    }

    fn count_link(&mut self) -> Result<()> {
        self.followed += 1;
        if self.followed > MAX_LINKS || self.limits.contains(Lookup::NO_LINKS) {
            Err(Error::LOOP)
        } else {
            Ok(())
        }
    }

    /// Where the text of `symlink`, which is in `directory`, starts.
    fn enter_symlink(&mut self, directory: Location, symlink: &Node) -> Result<Location> {
        self.count_link()?;
        match symlink.link_text() {
            [b'/', ..] if self.limits.contains(Lookup::BENEATH) => Err(Error::XDEV),
            [b'/', ..] => self.go(&directory, self.root().clone()),
            _ => Ok(directory),
        }
    }

    fn split<'p>(&mut self, start: Location, path: &'p [u8]) -> Result<Tail<'p>, Stop> {
        let end = path.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1);
        let name = path[..end].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let directory = self.descend(start, &path[..name])?;
        Ok(Tail { directory, name: &path[name..end], slash: end < path.len() })
    }

    /// Walks `path`, in which every name must lead to a directory.
    fn descend(&mut self, mut here: Location, path: &[u8]) -> Result<Location, Stop> {
        // Each is a text, either `path` or a link's, and how much of it has been walked. The
        // caller's path is set aside in `resume`, so that one link deep costs no allocation.
        let mut current: (Option<Arc<Node>>, usize) = (None, 0);
        let mut outer = Vec::new();
        let mut resume = None;
        loop {
            let text = current.0.as_ref().map_or(path, |node| node.link_text());
            let Some(name) = next_name(text, &mut current.1) else {
                match outer.pop().or_else(|| resume.take()) {
                    Some(interrupted) => current = interrupted,
                    None => return Ok(here),
                }
                continue;
            };
            let found = self.step(&here, name)?;
            here = match found.node().role {
                Role::Symlink(_) => {
                    match core::mem::replace(&mut current, (Some(found.node().clone()), 0)) {
                        interrupted @ (None, _) => resume = Some(interrupted),
                        interrupted => outer.push(interrupted)?,
                    }
                    self.enter_symlink(here, found.node())?
                }
                Role::Link(link) => as_directory(self.follow(link)?.ok_or(Error::NOTDIR)?)?,
                _ => as_directory(found)?,
            };
        }
    }
}

/// The first name in `text` from `walked` on, which moves past it.
fn next_name<'t>(text: &'t [u8], walked: &mut usize) -> Option<&'t [u8]> {
    let start = *walked + text[*walked..].iter().position(|&byte| byte != b'/')?;
    let name = text[start..].split(|&byte| byte == b'/').next()?;
    *walked = start + name.len();
    Some(name)
}

fn as_directory(location: Location) -> Result<Location> {
    if location.node().is_directory() { Ok(location) } else { Err(Error::NOTDIR) }
}
