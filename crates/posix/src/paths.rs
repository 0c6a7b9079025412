//! Where paths start, and the operations on names.

use crate::descriptors;
use crate::file::{File, Object, Served, Shared};
use crate::link::{CX, FS};
use crate::lock::Lock;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{
    Access, Answer, Collision, DeviceNumber, FileKind, Lookup, MAX_PATH_BYTES, OpenFlags, Removal,
    View,
};
use mortise_interfaces::processes::Pid;
use mortise_service::{Error, Result};

#[derive(Clone)]
pub struct Places {
    pub root: Shared,
    pub directory: Shared,
    pub umask: u16,
}

/// The entry point fills it.
pub static PLACES: Lock<Option<Places>> = Lock::new(None);

pub fn places() -> Result<Places> {
    PLACES.lock().clone().ok_or(Error::NOENT)
}

fn change_places<T>(change: impl FnOnce(&mut Places) -> T) -> Result<T> {
    PLACES.lock().as_mut().map(change).ok_or(Error::NOENT)
}

/// A path, and the descriptor that it starts from if it is relative.
#[derive(Clone, Copy)]
pub struct Path<'a> {
    pub from: i32,
    pub text: &'a [u8],
}

impl<'a> Path<'a> {
    pub fn plain(text: &'a [u8]) -> Self {
        Self { from: linux::AT_FDCWD, text }
    }

    /// Calls `call` with a view whose handles stay open meanwhile.
    pub fn with_view<T>(self, call: impl FnOnce(View) -> Result<T>) -> Result<T> {
        if self.text.len() >= MAX_PATH_BYTES {
            return Err(Error::NAMETOOLONG);
        }
        let Places { root, directory, .. } = places()?;
        let is_anchored = self.from == linux::AT_FDCWD || self.text.starts_with(b"/");
        let start = if is_anchored { directory } else { descriptors::get(self.from)? };
        let (root, start) = (root.node()?, start.node().or(Err(Error::NOTDIR))?);
        call(View { root, start, links: Default::default(), thread: Pid::NONE })
    }

    /// The same for a call that may meet a link into a process, which leads nowhere without the shim.
    pub fn walk<T: mortise_service::Wire>(
        self,
        call: impl FnOnce(View) -> Result<Answer<T>>,
    ) -> Result<T> {
        match self.with_view(call)? {
            Answer::Done(result) => Ok(result),
            Answer::Unknown(_) | Answer::Foreign(_) => Err(Error::NOENT),
        }
    }

    /// Opens it as a place, and not for its contents.
    pub fn place(self, lookup: Lookup, purpose: OpenFlags) -> Result<Shared> {
        let opened = self.walk(|view| FS.open(CX, view, self.text, lookup, purpose, 0))?;
        Ok(File::new(Object::Served(Served::in_fs(opened.handle, opened.kind)), linux::O_PATH))
    }

    fn directory(self) -> Result<Shared> {
        self.place(Lookup::FOLLOW, OpenFlags::SEARCH | OpenFlags::DIRECTORY)
    }
}

/// The meaning of the `AT_*` flags, of a call that follows links unless it is told not to.
pub fn lookup(flags: u32) -> Result<Lookup> {
    if flags & !(linux::AT_SYMLINK_NOFOLLOW | linux::AT_EMPTY_PATH | linux::AT_NO_AUTOMOUNT) != 0 {
        return Err(Error::INVAL);
    }
    let mut lookup = Lookup::empty();
    lookup.set(Lookup::FOLLOW, flags & linux::AT_SYMLINK_NOFOLLOW == 0);
    lookup.set(Lookup::EMPTY, flags & linux::AT_EMPTY_PATH != 0);
    Ok(lookup)
}

pub fn masked(mode: u32) -> Result<u16> {
    change_places(|places| mode as u16 & 0o7777 & !places.umask)
}

pub fn umask(mask: u32) -> Result<u32> {
    change_places(|places| core::mem::replace(&mut places.umask, mask as u16 & 0o777).into())
}

pub fn change_directory(path: Path) -> Result<()> {
    let directory = path.directory()?;
    change_places(|places| places.directory = directory)
}

pub fn change_root(path: Path) -> Result<()> {
    let root = path.directory()?;
    change_places(|places| places.root = root)
}

pub fn working_directory(into: &mut [u8]) -> Result<usize> {
    let Places { root, directory, .. } = places()?;
    let length = FS.path(CX, root.node()?, directory.node()?, (&mut *into).into())?;
    *into.get_mut(length).ok_or(Error::RANGE)? = 0;
    Ok(length + 1)
}

pub fn access(path: Path, mode: u32) -> Result<()> {
    let access = u8::try_from(mode).ok().and_then(Access::from_bits).ok_or(Error::INVAL)?;
    path.walk(|view| FS.access(CX, view, path.text, Lookup::FOLLOW, access))
}

pub fn make_directory(path: Path, mode: u32) -> Result<()> {
    let (mode, device) = (masked(mode & 0o1777)?, DeviceNumber::default());
    path.walk(|view| FS.make(CX, view, path.text, FileKind::Directory, mode, device))
}

pub fn remove(path: Path, flags: u32) -> Result<()> {
    let what = match flags {
        0 => Removal::File,
        linux::AT_REMOVEDIR => Removal::Directory,
        _ => return Err(Error::INVAL),
    };
    path.walk(|view| FS.remove(CX, view, path.text, what))
}

pub fn rename(old: Path, new: Path) -> Result<()> {
    let rename =
        |from, to: View| FS.rename(CX, from, old.text, to.start, new.text, Collision::Replace);
    old.walk(|from| new.with_view(|to| rename(from, to)))
}

pub fn link(old: Path, new: Path, flags: u32) -> Result<()> {
    let lookup = match flags {
        0 => Lookup::empty(),
        linux::AT_SYMLINK_FOLLOW => Lookup::FOLLOW,
        _ => return Err(Error::INVAL),
    };
    old.walk(|from| new.with_view(|to| FS.link(CX, from, old.text, lookup, to.start, new.text)))
}

pub fn symlink(target: &[u8], path: Path) -> Result<()> {
    if target.len() >= MAX_PATH_BYTES {
        return Err(Error::NAMETOOLONG);
    }
    path.walk(|view| FS.symlink(CX, view, path.text, target))
}

pub fn read_link(path: Path, into: &mut [u8]) -> Result<usize> {
    path.walk(|view| FS.read_link(CX, view, path.text, into.into()))
}
