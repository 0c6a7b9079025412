//! Mounting in steps, through descriptors: describe a volume, make a mount of it that is in no
//! tree, and move that into place.

use super::mounts::{open_disk, set_propagation};
use crate::Server;
use crate::descriptor::{Fd, FileRef, Kind, Label, Object, OnExec, OpenFlags};
use crate::paths::{PathBuffer, lookup_from};
use crate::task::Task;
use crate::user::{PATH_MAX, UserAddr};
use linux_raw_sys::general::{self as linux, fsconfig_command as command};
use mortise_fallible::Vec;
use mortise_interfaces::files::{self, Lookup, MountFlags};
use mortise_interfaces::mounting::Extent;
use mortise_interfaces::stream::Opened;
use mortise_service::{Context, Error, Handle, Mutex, Result};

/// The longest key or value, with its NUL.
const WORD_BYTES: usize = 256;
/// The flag of `fsopen`, `fspick` and `fsmount` for a descriptor that `exec` closes.
const CLOSE_ON_EXEC: u32 = 1;

/// A description of a volume, under construction.
struct Draft(Mutex<Terms>);

#[derive(Default)]
struct Terms {
    stage: Stage,
    kind: Vec<u8>,
    source: Option<Vec<u8>>,
    /// As `mount` takes them.
    options: Vec<u8>,
    flags: MountFlags,
}

/// A handle is open at the root of a mount.
#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Describing,
    Made(Handle),
    /// Its mount has been handed out.
    Spent,
    Changing(Handle),
}

impl Kind for Draft {
    fn label(&self) -> Label {
        Label::Anonymous("[fscontext]")
    }

    fn close(&self, shim: &'static Server, cx: &Context) {
        if let Stage::Made(mount) | Stage::Changing(mount) = self.0.lock(cx).stage {
            // It fails only with `fs`.
            let _ = shim.peers.fs.close(cx, mount);
        }
    }
}

fn on_exec(flags: u32, flag: u32) -> OnExec {
    if flags & flag == 0 { OnExec::Keep } else { OnExec::Close }
}

fn new_draft(task: &Task, terms: Terms) -> Result<FileRef> {
    let draft = Object::other(task, Draft(Mutex::new(terms)))?;
    FileRef::new(task.shim, &task.cx, draft, None, OpenFlags::READ_WRITE)
}

fn terms_of(file: &FileRef) -> Result<&Mutex<Terms>> {
    file.object().downcast().map(|Draft(terms)| terms).ok_or(Error::INVAL)
}

fn install_mount(task: &Task, handle: Handle, on_exec: OnExec) -> Result<Fd> {
    let root = Object::File(Opened { handle, token: None });
    task.install(&FileRef::new(task.shim, &task.cx, root, None, OpenFlags::PATH)?, on_exec)
}

fn place(task: &Task, directory: Fd, path: UserAddr, lookup: Lookup) -> Result<FileRef> {
    let mut buffer = PathBuffer::new();
    task.open_in_fs(directory, buffer.read(task, path)?, lookup, files::OpenFlags::empty())
}

fn node_of(place: &FileRef) -> Result<Handle> {
    place.node().ok_or(Error::INVAL)
}

fn lookup(follows: bool, may_be_empty: bool) -> Lookup {
    let only_if = |wanted, flag| if wanted { flag } else { Lookup::empty() };
    only_if(follows, Lookup::FOLLOW) | only_if(may_be_empty, Lookup::EMPTY)
}

fn extent(flags: u32) -> Extent {
    if flags & linux::AT_RECURSIVE == 0 { Extent::Single } else { Extent::Recursive }
}

/// Reads `MOUNT_ATTR_*`.
fn attributes(bits: u64) -> Result<MountFlags> {
    let mut rest = u32::try_from(bits).map_err(|_| Error::INVAL)?;
    let mut flags = MountFlags::empty();
    for (bit, flag) in [
        (linux::MOUNT_ATTR_RDONLY, MountFlags::READ_ONLY),
        (linux::MOUNT_ATTR_NOSUID, MountFlags::NO_SET_ID),
        (linux::MOUNT_ATTR_NODEV, MountFlags::NO_DEVICES),
        (linux::MOUNT_ATTR_NOEXEC, MountFlags::NO_EXECUTE),
    ] {
        flags.set(flag, rest & bit != 0);
        rest &= !bit;
    }
    if rest == 0 { Ok(flags) } else { Err(Error::INVAL) }
}

pub fn fsopen(task: &mut Task, kind: UserAddr, flags: u32) -> Result<Fd> {
    task.require_privilege()?;
    if flags & !CLOSE_ON_EXEC != 0 {
        return Err(Error::INVAL);
    }
    let kind = Vec::from_slice(PathBuffer::new().read(task, kind)?)?;
    task.shim.peers.fs.check_kind(&task.cx, &kind)?;
    task.install(
        &new_draft(task, Terms { kind, ..Terms::default() })?,
        on_exec(flags, CLOSE_ON_EXEC),
    )
}

pub fn fspick(task: &mut Task, directory: Fd, path: UserAddr, flags: u32) -> Result<Fd> {
    task.require_privilege()?;
    let has = |flag| flags & flag != 0;
    if has(!(CLOSE_ON_EXEC
        | linux::FSPICK_SYMLINK_NOFOLLOW
        | linux::FSPICK_NO_AUTOMOUNT
        | linux::FSPICK_EMPTY_PATH))
    {
        return Err(Error::INVAL);
    }
    let lookup = lookup(!has(linux::FSPICK_SYMLINK_NOFOLLOW), has(linux::FSPICK_EMPTY_PATH));
    let (cx, fs, root) = (&task.cx, task.shim.peers.fs, place(task, directory, path, lookup)?);
    let draft = new_draft(
        task,
        Terms { flags: fs.describe(cx, node_of(&root)?)?.mount, ..Terms::default() },
    )?;
    terms_of(&draft)?.lock(cx).stage = Stage::Changing(fs.hold(cx, node_of(&root)?)?);
    task.install(&draft, on_exec(flags, CLOSE_ON_EXEC))
}

impl Terms {
    /// Options are checked by their volume, when it is made or changed.
    fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        match (key, value) {
            (b"ro" | b"rw", _) => self.flags.set(MountFlags::READ_ONLY, key == b"ro"),
            (b"source", Some(value)) if self.source.is_none() => {
                self.source = Some(Vec::from_slice(value)?)
            }
            (b"source" | b"", _) => return Err(Error::INVAL),
            _ => {
                let equals: &[u8] = if value.is_some() { b"=" } else { b"" };
                let parts = [key, equals, value.unwrap_or_default()];
                let bytes = self.options.len() + parts.iter().map(|part| part.len()).sum::<usize>();
                if bytes + 1 >= PATH_MAX || parts.iter().any(|part| part.contains(&b',')) {
                    return Err(Error::INVAL);
                }
                self.options.reserve(bytes + 1)?;
                parts.iter().try_for_each(|part| self.options.extend_from_slice(part))?;
                self.options.push(b',')?;
            }
        }
        Ok(())
    }

    fn make(&mut self, task: &Task) -> Result<()> {
        let source = self.source.as_deref().unwrap_or_default();
        let disk = open_disk(task, &self.kind, source)?;
        let device = disk.as_ref().and_then(|disk| disk.node());
        let mount = task.shim.peers.fs.make_loose(
            &task.cx,
            source,
            &self.kind,
            device,
            self.flags,
            &self.options,
        )?;
        self.stage = Stage::Made(mount);
        Ok(())
    }
}

pub fn fsconfig(
    task: &mut Task,
    fd: Fd,
    order: u32,
    key: UserAddr,
    value: UserAddr,
    extra: i32,
) -> Result<()> {
    const FLAG: u32 = command::FSCONFIG_SET_FLAG as u32;
    const STRING: u32 = command::FSCONFIG_SET_STRING as u32;
    const BINARY: u32 = command::FSCONFIG_SET_BINARY as u32;
    const PATH: u32 = command::FSCONFIG_SET_PATH as u32;
    const PATH_OR_EMPTY: u32 = command::FSCONFIG_SET_PATH_EMPTY as u32;
    const FILE: u32 = command::FSCONFIG_SET_FD as u32;
    const MAKE: u32 = command::FSCONFIG_CMD_CREATE as u32;
    const CHANGE: u32 = command::FSCONFIG_CMD_RECONFIGURE as u32;
    const MAKE_NEW: u32 = command::FSCONFIG_CMD_CREATE_EXCL as u32;
    match (order, !key.is_null(), !value.is_null(), extra) {
        _ if fd.0 < 0 => return Err(Error::INVAL),
        (FLAG, true, false, 0)
        | (STRING, true, true, 0)
        | (BINARY, true, true, 1..)
        | (PATH | PATH_OR_EMPTY, true, true, linux::AT_FDCWD | 0..)
        | (FILE, true, false, 0..)
        | (MAKE | CHANGE | MAKE_NEW, false, false, 0) => {}
        (..=MAKE_NEW, ..) => return Err(Error::INVAL),
        _ => return Err(Error::OPNOTSUPP),
    }
    let file = task.file(fd)?;
    let [mut first, mut second] = [[0; WORD_BYTES]; 2];
    let word = |address: UserAddr, buffer| match address.is_null() {
        true => Ok(None),
        false => task.read_path(address, buffer).map(Some).map_err(too_long_is_invalid),
    };
    let (key, value) = (word(key, &mut first[..])?, word(value, &mut second[..])?);
    let terms = &mut *terms_of(&file)?.lock(&task.cx);
    match (order, key, terms.stage) {
        (FLAG | STRING, Some(key), Stage::Describing | Stage::Changing(_)) => terms.set(key, value),
        // No option of any volume takes such a value.
        (BINARY..=FILE, ..) => Err(Error::OPNOTSUPP),
        (MAKE | MAKE_NEW, _, Stage::Describing) => terms.make(task),
        (CHANGE, _, Stage::Changing(mount)) => {
            let options = core::mem::take(&mut terms.options);
            task.shim.peers.fs.remount(&task.cx, mount, terms.flags, &options)
        }
        _ => Err(Error::BUSY),
    }
}

fn too_long_is_invalid(error: Error) -> Error {
    if error == Error::NAMETOOLONG { Error::INVAL } else { error }
}

pub fn fsmount(task: &mut Task, fd: Fd, flags: u32, wanted: u32) -> Result<Fd> {
    task.require_privilege()?;
    let wanted = attributes(wanted.into())
        .ok()
        .filter(|_| flags & !CLOSE_ON_EXEC == 0)
        .ok_or(Error::INVAL)?;
    let file = task.file(fd)?;
    let mut terms = terms_of(&file)?.lock(&task.cx);
    let mount = match terms.stage {
        Stage::Made(mount) => mount,
        Stage::Describing => return Err(Error::INVAL),
        Stage::Spent | Stage::Changing(_) => return Err(Error::BUSY),
    };
    task.shim.peers.fs.restrict(&task.cx, mount, Extent::Single, wanted, MountFlags::empty())?;
    terms.stage = Stage::Spent;
    drop(terms);
    install_mount(task, mount, on_exec(flags, CLOSE_ON_EXEC))
}

pub fn open_tree(task: &mut Task, directory: Fd, path: UserAddr, flags: u32) -> Result<Fd> {
    let others =
        linux::OPEN_TREE_CLONE | linux::O_CLOEXEC | linux::AT_NO_AUTOMOUNT | linux::AT_RECURSIVE;
    let (lookup, copies) = (lookup_from(flags, others)?, flags & linux::OPEN_TREE_CLONE != 0);
    if extent(flags) == Extent::Recursive && !copies {
        return Err(Error::INVAL);
    }
    let (original, on_exec) =
        (place(task, directory, path, lookup)?, on_exec(flags, linux::O_CLOEXEC));
    if !copies {
        return task.install(&original, on_exec);
    }
    install_mount(
        task,
        task.shim.peers.fs.copy_loose(&task.cx, node_of(&original)?, extent(flags))?,
        on_exec,
    )
}

pub fn move_mount(
    task: &mut Task,
    from_directory: Fd,
    from: UserAddr,
    to_directory: Fd,
    to: UserAddr,
    flags: u32,
) -> Result<()> {
    const FROM: u32 = linux::MOVE_MOUNT_F_SYMLINKS
        | linux::MOVE_MOUNT_F_AUTOMOUNTS
        | linux::MOVE_MOUNT_F_EMPTY_PATH;
    const TO: u32 = linux::MOVE_MOUNT_T_SYMLINKS
        | linux::MOVE_MOUNT_T_AUTOMOUNTS
        | linux::MOVE_MOUNT_T_EMPTY_PATH;
    task.require_privilege()?;
    let has = |flag| flags & flag != 0;
    if has(!(FROM | TO)) {
        return Err(Error::INVAL);
    }
    let from_lookup =
        lookup(has(linux::MOVE_MOUNT_F_SYMLINKS), has(linux::MOVE_MOUNT_F_EMPTY_PATH));
    let to_lookup = lookup(has(linux::MOVE_MOUNT_T_SYMLINKS), has(linux::MOVE_MOUNT_T_EMPTY_PATH));
    let mount = place(task, from_directory, from, from_lookup)?;
    let point = place(task, to_directory, to, to_lookup)?;
    task.shim.peers.fs.relocate(&task.cx, node_of(&mount)?, node_of(&point)?)
}

pub fn mount_setattr(
    task: &mut Task,
    directory: Fd,
    path: UserAddr,
    flags: u32,
    request: UserAddr,
    bytes: usize,
) -> Result<()> {
    let lookup = lookup_from(flags, linux::AT_NO_AUTOMOUNT | linux::AT_RECURSIVE)?;
    if bytes < linux::MOUNT_ATTR_SIZE_VER0 as usize {
        return Err(Error::INVAL);
    }
    task.require_privilege()?;
    let [set, clear, propagation, _namespace]: [u64; 4] = task.read_extensible(request, bytes)?;
    let (set, clear) = (attributes(set)?, attributes(clear)?);
    let root = place(task, directory, path, lookup)?;
    if propagation != 0 {
        let propagation = propagation.try_into().map_err(|_| Error::INVAL)?;
        set_propagation(task, node_of(&root)?, extent(flags), propagation)?;
    }
    task.shim.peers.fs.restrict(&task.cx, node_of(&root)?, extent(flags), set, clear)
}
