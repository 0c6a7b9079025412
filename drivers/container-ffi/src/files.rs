//! The files of a mounted volume.

use crate::{Mount, Operation, Task, checked};
use core::ffi::{CStr, c_char, c_int, c_long, c_void};
use core::ptr::NonNull;
use mortise_interfaces::files::Removal;
use mortise_service::{Error, Result};

type Raw = NonNull<c_void>;

/// A reference to a file, under one of its names. It must be given to [`Task::put`].
pub struct Dentry(pub(crate) Raw);

// SAFETY: only Linux uses the pointer, and only from a task.
unsafe impl Send for Dentry {}

/// A file's attributes. Times are seconds and nanoseconds.
#[derive(Clone, Copy, Default)]
#[repr(C)]
#[expect(missing_docs, reason = "the fields are those of `stat`")]
pub struct Description {
    pub number: u64,
    pub bytes: u64,
    pub sectors: u64,
    pub mode: u32,
    pub links: u32,
    pub user: u32,
    pub group: u32,
    pub major: u32,
    pub minor: u32,
    pub accessed: [i64; 2],
    pub modified: [i64; 2],
    pub changed: [i64; 2],
}

/// A name in a directory.
#[derive(Clone, Copy)]
pub struct Name<'a>(pub &'a Dentry, pub &'a CStr);

#[repr(C)]
struct RawName(Raw, *const c_char);

impl Name<'_> {
    fn raw(self) -> RawName {
        RawName(self.0.0, self.1.as_ptr())
    }
}

/// Is given a name, its file's number and `DT_` type, and the next position. It says whether to go on.
type Lister<'a> = &'a mut dyn FnMut(&[u8], u64, u32, u64) -> bool;

unsafe extern "C" {
    fn mortise_put(file: Raw);
    fn mortise_describe(mount: Raw, file: Raw, into: &mut Description) -> c_int;
    fn mortise_update(mount: Raw, file: Raw, new: &Description) -> c_int;
    fn mortise_look_up(name: RawName, file: &mut *mut c_void) -> c_int;
    fn mortise_list(mount: Raw, directory: Raw, position: u64, lister: *mut c_void) -> c_int;
    fn mortise_create(
        name: RawName,
        new: &Description,
        target: *const c_char,
        file: &mut *mut c_void,
    ) -> c_int;
    fn mortise_link(name: RawName, file: Raw) -> c_int;
    fn mortise_remove(name: RawName, is_directory: bool) -> c_int;
    fn mortise_rename(from: RawName, to: RawName, flags: u32) -> c_int;
    fn mortise_read_link(link: Raw, into: *mut u8, bytes: usize) -> c_int;
    fn mortise_transfer(
        mount: Raw,
        file: Raw,
        operation: Operation,
        offset: u64,
        data: *mut u8,
        bytes: usize,
    ) -> c_long;
    fn mortise_allocate(mount: Raw, file: Raw, mode: u32, offset: u64, bytes: u64) -> c_int;
}

fn found(find: impl FnOnce(&mut *mut c_void) -> c_int) -> Result<Dentry> {
    let mut file = core::ptr::null_mut();
    checked(find(&mut file))?;
    NonNull::new(file).map(Dentry).ok_or(Error::IO)
}

impl Task {
    /// Gives up a reference.
    pub fn put(&self, file: Dentry) {
        // SAFETY: this is a task, and each `Dentry` is a reference.
        unsafe { mortise_put(file.0) }
    }

    /// Describes a file.
    pub fn describe(&self, mount: &Mount, file: &Dentry) -> Result<Description> {
        let mut description = Description::default();
        // SAFETY: this is a task, and both are alive.
        checked(unsafe { mortise_describe(mount.raw, file.0, &mut description) })
            .map(|_| description)
    }

    /// Sets its mode, owners, length and times.
    pub fn update(&self, mount: &Mount, file: &Dentry, new: &Description) -> Result<()> {
        // SAFETY: as above.
        checked(unsafe { mortise_update(mount.raw, file.0, new) }).map(drop)
    }

    /// Finds a file, or fails with `NOENT`.
    pub fn look_up(&self, name: Name<'_>) -> Result<Dentry> {
        // SAFETY: as above.
        found(|file| unsafe { mortise_look_up(name.raw(), file) })
    }

    /// Passes the entries from `position` on to `lister`.
    pub fn list(
        &self,
        mount: &Mount,
        directory: &Dentry,
        position: u64,
        mut lister: Lister<'_>,
    ) -> Result<()> {
        // SAFETY: as above, and `host_list_entry` knows the type of the last argument.
        checked(unsafe { mortise_list(mount.raw, directory.0, position, (&raw mut lister).cast()) })
            .map(drop)
    }

    /// Makes a file with the mode and the device of `new`.
    pub fn create(&self, name: Name<'_>, new: &Description, target: &CStr) -> Result<Dentry> {
        // SAFETY: this is a task, and the directory is alive.
        found(|file| unsafe { mortise_create(name.raw(), new, target.as_ptr(), file) })
    }

    /// Gives a file another name.
    pub fn link(&self, name: Name<'_>, file: &Dentry) -> Result<()> {
        // SAFETY: as above.
        checked(unsafe { mortise_link(name.raw(), file.0) }).map(drop)
    }

    /// Removes a name.
    pub fn remove(&self, name: Name<'_>, what: Removal) -> Result<()> {
        let is_directory = what == Removal::Directory;
        // SAFETY: as above.
        checked(unsafe { mortise_remove(name.raw(), is_directory) }).map(drop)
    }

    /// Moves a name, with the flags of `renameat2`.
    pub fn rename(&self, from: Name<'_>, to: Name<'_>, flags: u32) -> Result<()> {
        // SAFETY: as above.
        checked(unsafe { mortise_rename(from.raw(), to.raw(), flags) }).map(drop)
    }

    /// Copies what fits of a link's target, and returns how much.
    pub fn read_link(&self, link: &Dentry, into: &mut [u8]) -> Result<usize> {
        // SAFETY: this is a task, the link is alive, and Linux keeps within the buffer.
        checked(unsafe { mortise_read_link(link.0, into.as_mut_ptr(), into.len()) })
    }

    /// Reads or writes, and returns how much.
    pub fn transfer(
        &self,
        mount: &Mount,
        file: &Dentry,
        operation: Operation,
        offset: u64,
        data: &mut [u8],
    ) -> Result<usize> {
        // SAFETY: as above.
        checked(unsafe {
            mortise_transfer(mount.raw, file.0, operation, offset, data.as_mut_ptr(), data.len())
        })
    }

    /// Does what `fallocate` does.
    pub fn allocate(
        &self,
        mount: &Mount,
        file: &Dentry,
        mode: u32,
        offset: u64,
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: this is a task, and both are alive.
        checked(unsafe { mortise_allocate(mount.raw, file.0, mode, offset, bytes) }).map(drop)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn host_list_entry(
    lister: *mut c_void,
    name: *const u8,
    bytes: usize,
    number: u64,
    kind: u32,
    next: u64,
) -> bool {
    // SAFETY: the first is from `Task::list`, which has not returned, and Linux lends the name.
    unsafe {
        (*lister.cast::<Lister<'_>>())(core::slice::from_raw_parts(name, bytes), number, kind, next)
    }
}
