//! Volumes: the kinds of file system, their limits, and the seam behind the cache.
//!
//! Entries, nodes and frames are a cache. A tmpfs is that cache with nothing behind it. Behind any
//! other kind stands a [`Disk`] or a [`Driver`], which is asked for what the cache does not hold.

mod announced;
mod archive;
pub mod devices;
mod fixed;
mod groups;
mod options;
mod processes;
mod quota;

pub use groups::Groups;
pub use options::Options;

use crate::contents::MAX_FILE_BYTES;
use crate::disk::{self, Cache, Disk, Storage};
use crate::entry::{Entry, Tree};
use crate::location::Location;
use crate::node::{Attributes, Node, Role};
use crate::watch::WatchTable;
use core::fmt::Write;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};
use mortise_fallible::{Arc, Box, Vec, try_box};
use mortise_interfaces::files::{DeviceNumber, DirectoryRecord, FileKind, MountFlags, VolumeUsage};
use mortise_interfaces::processes::{Pid, Processes};
use mortise_service::system::Frame;
use mortise_service::{Context, Error, Mutex, PAGE_BYTES, Result};
use quota::Quota;

/// What stands behind the cache of a volume, usually as a client of another service. It is called
/// with no node locked. Programs cannot change the names or attributes of such a volume.
pub trait Driver: Send + Sync {
    /// Finds a name that `directory` does not hold in memory, for the caller's `thread`.
    fn look_up(
        &self,
        cx: &Context,
        thread: Pid,
        directory: &Arc<Entry>,
        name: &[u8],
    ) -> Result<Arc<Entry>>;

    /// Passes those names to `emit`, from `position` on, until it fails. Positions are the
    /// driver's own, start at zero, and stay below 2^62.
    fn list(
        &self,
        cx: &Context,
        directory: &Node,
        position: u64,
        emit: &mut dyn FnMut(DirectoryRecord<'_>) -> Result<()>,
    ) -> Result<()>;
}

/// The types that `mount` knows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Tmpfs,
    Proc,
    Devtmpfs,
    Devpts,
    Sysfs,
    Cgroup2,
    /// Any that another service reads from a disk, and has the name and the magic number of.
    Disk,
}

impl Kind {
    const ALL: [Self; 6] =
        [Self::Tmpfs, Self::Proc, Self::Devtmpfs, Self::Devpts, Self::Sysfs, Self::Cgroup2];

    pub fn named(name: &[u8]) -> Result<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().as_bytes() == name).ok_or(Error::NODEV)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Tmpfs => "tmpfs",
            Self::Proc => "proc",
            Self::Devtmpfs => "devtmpfs",
            Self::Devpts => "devpts",
            Self::Sysfs => "sysfs",
            Self::Cgroup2 => "cgroup2",
            Self::Disk => "",
        }
    }

    fn magic(self) -> u32 {
        use linux_raw_sys::general as linux;
        match self {
            Self::Tmpfs | Self::Devtmpfs => linux::TMPFS_MAGIC,
            Self::Proc => linux::PROC_SUPER_MAGIC,
            Self::Devpts => linux::DEVPTS_SUPER_MAGIC,
            Self::Sysfs => linux::SYSFS_MAGIC,
            Self::Cgroup2 => linux::CGROUP2_SUPER_MAGIC,
            Self::Disk => 0,
        }
    }

    /// Whether the system chooses its names. Such a volume has no options.
    pub fn is_synthetic(self) -> bool {
        matches!(self, Self::Proc | Self::Devpts | Self::Sysfs | Self::Cgroup2)
    }
}

/// The text of `/proc/filesystems`.
pub fn kind_table(storage: &Storage) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    Kind::ALL.iter().try_for_each(|kind| writeln!(text, "nodev\t{}", kind.name()))?;
    storage.kinds().try_for_each(|name| writeln!(text, "\t{name}"))?;
    Ok(text)
}

/// What the files of one file system share.
pub struct Volume {
    pub kind: Kind,
    pub number: DeviceNumber,
    pub driver: Option<Box<dyn Driver>>,
    pub disk: Option<Disk>,
    pub cache: Arc<Cache>,
    pub watches: WatchTable,
    pub proc: &'static dyn Processes,
    pub inodes: Quota,
    /// Held to move a name between directories, so that ancestry stands still.
    pub renaming: Mutex<()>,
    /// The way to the kernel for destructors, which are given none.
    pub kernel: Context,
    pages: Quota,
    last_number: AtomicU64,
}

/// What each new volume needs.
struct Census {
    /// How many have been given a number of their own.
    made: AtomicU32,
    proc: &'static dyn Processes,
    cache: Arc<Cache>,
}

impl Volume {
    fn new(
        cx: &Context,
        census: &Census,
        kind: Kind,
        driver: Option<Box<dyn Driver>>,
    ) -> Result<Arc<Self>> {
        let number =
            DeviceNumber { major: 0, minor: census.made.fetch_add(1, Relaxed).wrapping_add(1) };
        Ok(Arc::new(Self { driver, ..Self::bare(cx, census, kind, number) })?)
    }

    fn bare(cx: &Context, census: &Census, kind: Kind, number: DeviceNumber) -> Self {
        Self {
            kind,
            number,
            driver: None,
            disk: None,
            cache: census.cache.clone(),
            watches: WatchTable::default(),
            proc: census.proc,
            inodes: Quota::default(),
            renaming: Mutex::new(()),
            kernel: *cx,
            pages: Quota::default(),
            last_number: AtomicU64::new(0),
        }
    }

    /// Its type, as `mount` spells it.
    pub fn kind_name(&self) -> &[u8] {
        self.disk.as_ref().map_or(self.kind.name().as_bytes(), |disk| &disk.session.format.name)
    }

    pub fn max_file_bytes(&self) -> u64 {
        self.disk.as_ref().map_or(MAX_FILE_BYTES, Disk::max_file_bytes)
    }

    /// How many frames hold its files.
    pub fn page_count(&self) -> u64 {
        self.pages.used()
    }

    /// Whether its limit and the machine allow it `pages` more frames.
    pub fn has_room_for(&self, pages: u64) -> bool {
        (self.pages.limit() == 0 || pages <= self.pages.free())
            && pages < self.kernel.frame_counts().total
    }

    /// Whether the cache is all the storage that it has.
    pub fn is_in_memory(&self) -> bool {
        self.driver.is_none() && self.disk.is_none()
    }

    pub fn next_number(&self) -> u64 {
        self.last_number.fetch_add(1, Relaxed) + 1
    }

    /// A zeroed frame for a file, or `NOSPC`.
    pub fn new_frame(&self) -> Result<Frame> {
        self.pages.take()?;
        let frame = self.kernel.frame_new().inspect_err(|_| self.pages.give_back())?;
        self.cache.count_frame();
        Ok(frame)
    }

    /// Takes page `page` of the root archive for a file, whatever the limit.
    fn adopt_frame(&self, page: u64) -> Result<Frame> {
        let frame = self.kernel.root_frame(page)?;
        self.pages.adopt();
        self.cache.count_frame();
        Ok(frame)
    }

    pub fn release_frame(&self, frame: Frame) {
        if let Err(error) = self.kernel.frame_release(frame) {
            self.kernel.log("fs", format_args!("cannot release {frame:?}: {error}"));
        }
        self.pages.give_back();
        self.cache.pages.fetch_sub(1, Relaxed);
    }

    pub fn usage(&self, cx: &Context, mount: MountFlags) -> Result<VolumeUsage> {
        let usage = VolumeUsage {
            withheld_pages: 0,
            magic: self.kind.magic(),
            volume: self.number,
            pages: self.pages.limit(),
            free_pages: self.pages.free(),
            inodes: self.inodes.limit(),
            free_inodes: self.inodes.free(),
            mount,
        };
        self.disk.as_ref().map_or(Ok(usage), |disk| disk.usage(cx, usage))
    }

    /// Fails with `INVAL` if the volume already holds more than `options` allow.
    pub fn check_limits(&self, options: &Options) -> Result<()> {
        let fits = options.pages.is_none_or(|limit| self.pages.fits(limit))
            && options.inodes.is_none_or(|limit| self.inodes.fits(limit));
        if fits { Ok(()) } else { Err(Error::INVAL) }
    }

    pub fn set_limits(&self, options: &Options) {
        options.pages.inspect(|&limit| self.pages.set_limit(limit));
        options.inodes.inspect(|&limit| self.inodes.set_limit(limit));
    }

    /// Appends its limits, as options that would set them.
    pub fn write_options(&self, text: &mut Vec<u8>) -> core::fmt::Result {
        if !self.is_in_memory() {
            return Ok(());
        }
        let kib = self.pages.limit() * (PAGE_BYTES as u64 / 1024);
        write!(text, ",size={kib}k,nr_inodes={}", self.inodes.limit())
    }
}

/// Makes volumes.
pub struct Volumes {
    census: Census,
    pub cache: Arc<Cache>,
    /// Every mount of `devtmpfs` shows this one tree.
    devices: Arc<Tree>,
    /// The same for `devpts`.
    terminals: Arc<Tree>,
    /// The same for `sysfs`.
    system: Arc<Tree>,
    /// The same for `cgroup2`.
    group_tree: Arc<Tree>,
    groups: Arc<Groups>,
}

impl Volumes {
    pub fn new(cx: &Context, proc: &'static dyn Processes) -> Result<Self> {
        let cache = Arc::new(Cache::new(cx)?)?;
        let census = Census { made: AtomicU32::new(0), proc, cache: cache.clone() };
        let options = Options { mode: Some(0o755), ..Options::default() };
        let devices = in_memory(cx, &Volume::new(cx, &census, Kind::Devtmpfs, None)?, &options)?;
        devices::populate(cx, &devices.root)?;
        let fixed = |kind| Volume::new(cx, &census, kind, Some(try_box(fixed::Fixed)?));
        let terminals = fixed::terminals(cx, &fixed(Kind::Devpts)?)?;
        let system = fixed::system(cx, &fixed(Kind::Sysfs)?)?;
        let groups = Arc::new(Groups::default())?;
        let group_tree = Groups::plant(&groups, cx, &fixed(Kind::Cgroup2)?)?;
        Ok(Self { group_tree, groups, census, cache, devices, terminals, system })
    }

    pub fn cached_pages(&self) -> u64 {
        self.cache.pages.load(Relaxed)
    }

    /// The tree for a new mount.
    pub fn create(&self, cx: &Context, kind: Kind, options: &[u8]) -> Result<Arc<Tree>> {
        let options = Options::parse(cx, kind, options)?;
        match kind {
            Kind::Tmpfs => in_memory(cx, &Volume::new(cx, &self.census, kind, None)?, &options),
            Kind::Disk => Err(Error::NOTBLK),
            Kind::Devtmpfs => Ok(self.devices.clone()),
            Kind::Devpts => Ok(self.terminals.clone()),
            Kind::Sysfs => Ok(self.system.clone()),
            Kind::Cgroup2 => Ok(self.group_tree.clone()),
            Kind::Proc => {
                let driver = try_box(processes::ProcessTree { proc: self.census.proc })?;
                processes::tree(cx, &Volume::new(cx, &self.census, kind, Some(driver))?)
            }
        }
    }

    /// Gives each disk its node in `/dev`.
    pub fn add_disks(&self, cx: &Context, storage: &Storage) -> Result<()> {
        disk::device::populate(cx, storage, &self.devices.root)
    }

    /// The tree for a new mount of the block device at `device`.
    pub fn open_disk(
        &self,
        cx: &Context,
        storage: &Arc<Storage>,
        kind: &[u8],
        device: &Location,
        flags: MountFlags,
        options: &[u8],
    ) -> Result<Arc<Tree>> {
        disk::check_options(options)?;
        let (FileKind::Block, &Role::Device(number)) = (device.node().kind, &device.node().role)
        else {
            return Err(Error::NOTBLK);
        };
        if device.mount.flags().contains(MountFlags::NO_DEVICES) {
            return Err(Error::ACCES);
        }
        let disk = Some(Disk::mount(cx, storage, kind, disk::device::disk(number)?, flags)?);
        let volume = Volume { disk, ..Volume::bare(cx, &self.census, Kind::Disk, number) };
        Tree::on_disk(cx, &Arc::new(volume)?)
    }

    /// A tmpfs that holds the root archive.
    pub fn unpack_root(&self, cx: &Context) -> Result<Arc<Tree>> {
        let tree = self.create(cx, Kind::Tmpfs, b"mode=755")?;
        archive::unpack(cx, &tree.root).map(|()| tree)
    }

    /// A volume with no names and no limits.
    pub fn anonymous(&self, cx: &Context) -> Result<Arc<Tree>> {
        self.create(cx, Kind::Tmpfs, b"size=0,nr_inodes=0")
    }
}

/// An empty tmpfs. Unless `options` say otherwise, it may take half of the machine's frames.
fn in_memory(cx: &Context, volume: &Arc<Volume>, options: &Options) -> Result<Arc<Tree>> {
    let half = cx.frame_counts().total / 2;
    volume.pages.set_limit(options.pages.unwrap_or(half));
    volume.inodes.set_limit(options.inodes.unwrap_or(half));
    let mut root =
        Attributes::new(FileKind::Directory, options.mode.unwrap_or(0o1777), cx.date().into());
    (root.user, root.group) = (options.user.unwrap_or(0), options.group.unwrap_or(0));
    Tree::new(volume, root, Role::Stored)
}
