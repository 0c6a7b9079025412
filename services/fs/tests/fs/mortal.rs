//! The real `ext4` on a driver, either of which dies at seeded points and is replaced at once.
//!
//! A point is either side of a call to `ext4`, or before a request to the driver. Between two
//! `ext4` changes only its own memory, so a death anywhere else is the same as one at the next.

use crate::drive::Drive;
use mortise_ext4::{Peers, Server};
use mortise_interfaces::disks::{Disk, Disks, Geometry};
use mortise_interfaces::files::{Collision, Removal};
use mortise_interfaces::volumes::*;
use mortise_service::{Context, Error, Handle, Result, Service, Short, Sink, Source};
use mortise_testkit::Machine;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, OnceLock, RwLock};

/// What unwinds a thread out of an instance that has died.
struct Death;

thread_local! {
    /// The instance that the thread is in, and the call that it is serving.
    static INSIDE: Cell<Option<(u32, &'static str)>> = const { Cell::new(None) };
}

#[derive(Default)]
pub struct Fate {
    /// Chooses the next death. Without it there is only the one that `points_left` says.
    pub dice: Option<fastrand::Rng>,
    pub points_left: Option<u32>,
    /// How many there have been, by the call that `ext4` was serving, or as `driver`.
    pub deaths: BTreeMap<&'static str, u32>,
    /// New instances have no memory in which to resume a volume.
    pub is_starved: bool,
    /// Instances before this one have died.
    living: u32,
}

pub struct Mortal {
    machine: &'static Machine,
    pub drive: &'static Drive,
    pub fate: Mutex<Fate>,
    /// A new instance starts once every thread has left the last.
    instance: RwLock<Option<(u32, Server)>>,
    itself: OnceLock<&'static Self>,
}

impl Mortal {
    pub fn new(machine: &'static Machine, drive: &'static Drive) -> &'static Self {
        let (fate, instance, itself) = Default::default();
        let mortal = Box::leak(Box::new(Self { machine, drive, fate, instance, itself }));
        mortal.itself.get_or_init(|| mortal)
    }

    /// Has both die from now on, often in quick succession.
    pub fn doom(&self, seed: u64) {
        let mut fate = self.fate.lock().unwrap();
        (fate.dice, fate.points_left) = (Some(fastrand::Rng::with_seed(seed)), Some(0));
    }

    pub fn kill_ext4(&self) {
        self.fate.lock().unwrap().living += 1;
    }

    /// Passes a point. It unwinds if `ext4` has died, and fails if the driver does.
    fn pass(&self, is_in_driver: bool) -> Result<()> {
        let (mut guard, inside) = (self.fate.lock().unwrap(), INSIDE.get());
        let fate = &mut *guard;
        let Some((instance, call)) = inside else { return Ok(()) };
        if instance == fate.living && fate.points_left == Some(0) {
            let dice = fate.dice.as_mut();
            let next =
                dice.map(|dice| (dice.u32(..1 << 10) >> dice.u32(..16).min(5), dice.u8(..3) == 0));
            fate.points_left = next.map(|(points, _)| points);
            let takes_driver = is_in_driver && next.is_some_and(|(_, is_driver)| is_driver);
            *fate.deaths.entry(if takes_driver { "driver" } else { call }).or_default() += 1;
            if takes_driver {
                return Err(Error::RESTARTED_DELIVERED);
            }
            fate.living += 1;
        }
        if instance != fate.living {
            drop(guard);
            resume_unwind(Box::new(Death));
        }
        fate.points_left = fate.points_left.map(|points| points - 1);
        Ok(())
    }

    fn serve<T>(
        &self,
        cx: &Context,
        name: &'static str,
        call: impl FnOnce(&Server) -> Result<T>,
    ) -> Result<T> {
        if name == "resume" && self.fate.lock().unwrap().is_starved {
            return Err(Error::NOMEM);
        }
        let living = || self.fate.lock().unwrap().living;
        let is_stale = |it: &Option<(u32, _)>| it.as_ref().is_none_or(|it| it.0 != living());
        if is_stale(&self.instance.read().unwrap())
            && let mut instance = self.instance.write().unwrap()
            && is_stale(&instance)
        {
            self.machine.restart();
            let disks = *self.itself.get().unwrap();
            *instance = Some((living(), Server::start(cx, Peers { disks })?));
        }
        let instance = self.instance.read().unwrap();
        let (number, server) = instance.as_ref().unwrap();
        INSIDE.set(Some((*number, name)));
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let answer = self.pass(false).and_then(|()| call(server));
            self.pass(false).and(answer)
        }));
        INSIDE.set(None);
        outcome.unwrap_or_else(|cause| match cause.is::<Death>() {
            true => Err(Error::RESTARTED_DELIVERED),
            false => resume_unwind(cause),
        })
    }
}

impl Disks for Mortal {
    fn geometry(&self, cx: &Context, disk: Disk) -> Result<Geometry> {
        self.pass(true).and_then(|()| self.drive.geometry(cx, disk))
    }

    fn read(&self, cx: &Context, disk: Disk, offset: u64, into: Sink<'_>) -> Result<()> {
        self.pass(true).and_then(|()| Disks::read(self.drive, cx, disk, offset, into))
    }

    /// A death can leave the first half of the pages written.
    fn write(&self, cx: &Context, disk: Disk, offset: u64, from: Source<'_>) -> Result<()> {
        let half = from.len() / 8192 * 4096;
        if half != 0 {
            self.pass(true)?;
            Disks::write(self.drive, cx, disk, offset, from.take(half))?;
        }
        self.pass(true)?;
        Disks::write(self.drive, cx, disk, offset + half as u64, from.skip(half))
    }

    fn flush(&self, cx: &Context, disk: Disk) -> Result<()> {
        self.pass(true).and_then(|()| self.drive.flush(cx, disk))
    }
}

macro_rules! forward {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $answer:ty;)*) => {
        impl Volumes for Mortal {
            $(fn $name(&self, cx: &Context, $($argument: $kind),*) -> Result<$answer> {
                self.serve(cx, stringify!($name), |server| server.$name(cx, $($argument),*))
            })*
        }
    };
}

forward! {
    kind(index: usize) -> Option<Short<16>>;
    mount(kind: usize, disk: Disk, how: Writability) -> Mounted;
    copy_log(volume: Handle, log: Sink<'_>) -> Progress;
    resume(disk: Disk, how: Writability, progress: Progress, log: Source<'_>) -> Mounted;
    settle(volume: Handle) -> ();
    remount(volume: Handle, how: Writability) -> ();
    unmount(volume: Handle) -> ();
    sync(volume: Handle) -> ();
    usage(volume: Handle) -> Usage;
    attributes(file: Inode) -> Attributes;
    update(file: Inode, update: Update) -> ();
    look_up(parent: Inode, name: &[u8]) -> Attributes;
    list(parent: Inode, position: u64, into: Sink<'_>) -> Listed;
    create(parent: Inode, name: &[u8], file: NewFile, target: &[u8]) -> Attributes;
    create_unnamed(parent: Inode, file: NewFile) -> Attributes;
    link(parent: Inode, name: &[u8], file: Inode) -> ();
    remove(parent: Inode, name: &[u8], what: Removal) -> ();
    rename(parent: Inode, name: &[u8], to: Inode, new_name: &[u8], how: Collision) -> ();
    forget(file: Inode) -> ();
    read_link(link: Inode, into: Sink<'_>) -> usize;
    read(file: Inode, offset: u64, into: Sink<'_>) -> ();
    reserve(file: Inode, offset: u64, bytes: u64) -> u64;
    write(file: Inode, offset: u64, from: Source<'_>) -> ();
    resize(file: Inode, bytes: u64) -> ();
    allocate(file: Inode, offset: u64, bytes: u64, how: Allocation) -> ();
    seek(file: Inode, offset: u64, region: Region) -> u64;
    get_xattr(file: Inode, name: &[u8], into: Sink<'_>) -> usize;
    list_xattrs(file: Inode, into: Sink<'_>) -> usize;
    set_xattr(file: Inode, name: &[u8], value: Source<'_>, expect: Expect) -> ();
    remove_xattr(file: Inode, name: &[u8]) -> ();
}
