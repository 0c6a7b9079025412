//! A caller of `fs`, with short forms of its calls.

use crate::drive::Drive;
use mortise_image::root;
use mortise_interfaces::disks::Disks;
use mortise_interfaces::files::*;
use mortise_interfaces::pages::{Backing, Pages};
use mortise_interfaces::processes::{Pid, Processes};
use mortise_interfaces::stream::{Position, Stream};
use mortise_interfaces::volumes::Volumes;
use mortise_service::system::Frame;
use mortise_service::{Context, Handle, Identity, Result, Service, Wire};
use mortise_testkit::Machine;
use zerocopy::IntoBytes;

pub const FOLLOW: Lookup = Lookup::FOLLOW;
pub const CREATE: OpenFlags = OpenFlags::CREATE.union(OpenFlags::READ).union(OpenFlags::WRITE);

#[derive(Clone, Copy)]
pub struct Process {
    pub machine: &'static Machine,
    pub proc: &'static dyn Processes,
    pub fs: &'static mortise_fs::Server,
    pub cx: Context,
    pub view: View,
}

pub fn done<T: Wire + std::fmt::Debug>(answer: Result<Answer<T>>) -> Result<T> {
    answer.map(|answer| match answer {
        Answer::Done(value) => value,
        redirect => panic!("unexpected {redirect:?}"),
    })
}

impl Process {
    /// The first process, with an empty root.
    pub fn boot() -> Self {
        Self::boot_from(Machine::new(), &root::encode([]).unwrap()).unwrap()
    }

    /// The frame of one page of a mapping.
    pub fn page(&self, backing: Backing, index: u64) -> Result<Frame> {
        let mut frame = Frame::NONE;
        self.fs.pages(&self.cx, backing, index, index, frame.as_mut_bytes().into()).map(|()| frame)
    }

    pub fn boot_from(machine: &'static Machine, archive: &[u8]) -> Result<Self> {
        Self::boot_with(machine, archive, Drive::holding(Vec::new()))
    }

    pub fn boot_with(
        machine: &'static Machine,
        archive: &[u8],
        disks: &'static Drive,
    ) -> Result<Self> {
        let system = machine.context(Identity::default());
        let ext4 = mortise_ext4::Server::start(&system, mortise_ext4::Peers { disks })?;
        Self::boot_on(machine, archive, Box::leak(Box::new(ext4)), disks)
    }

    pub fn boot_on(
        machine: &'static Machine,
        archive: &[u8],
        ext4: &'static dyn Volumes,
        disks: &'static dyn Disks,
    ) -> Result<Self> {
        machine.set_root(archive);
        let system = machine.context(Identity::default());
        let proc =
            Box::leak(Box::new(mortise_proc::Server::start(&system, mortise_proc::Peers {})?));
        let (volumes, disks) = (Box::leak(Box::new([ext4])), Box::leak(Box::new([disks])));
        let peers = mortise_fs::Peers { proc, volumes, disks, drivers_of_volumes: &[Some(0)] };
        let fs = Box::leak(Box::new(mortise_fs::Server::start(&system, peers)?));
        let cx = machine.context(Identity { client: proc.fork(&system)?.0, ..Identity::default() });
        let root = fs.root(&cx)?;
        let view = View { root, start: root, links: KnownLinks::default(), thread: Pid::INIT };
        Ok(Self { machine, proc, fs, cx, view })
    }

    /// The same process on another thread, as `user` and the group of that number.
    pub fn acting_as(&self, user: u32) -> Self {
        let identity = Identity { user, group: user, ..self.cx.caller.identity };
        Self { cx: self.machine.context(identity), ..*self }
    }

    pub fn working_in(&self, path: &str) -> Self {
        let start = self.open(path, OpenFlags::SEARCH).unwrap();
        Self { view: View { start, ..self.view }, ..*self }
    }

    pub fn frames(&self) -> u64 {
        self.cx.frame_counts().programs
    }

    pub fn open_fully(&self, path: &str, flags: OpenFlags) -> Result<OpenedFile> {
        done(self.fs.open(&self.cx, self.view, path.as_bytes(), FOLLOW, flags, 0o644))
    }

    pub fn open(&self, path: &str, flags: OpenFlags) -> Result<Handle> {
        self.open_fully(path, flags).map(|opened| opened.handle)
    }

    pub fn close(&self, file: Handle) {
        self.fs.close(&self.cx, file).unwrap();
    }

    pub fn write_at(&self, file: Handle, offset: u64, bytes: &[u8]) -> Result<usize> {
        self.fs.write(&self.cx, file, Position::At(offset), bytes.into())
    }

    pub fn read_at(&self, file: Handle, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0xee; length];
        let count = self.fs.read(&self.cx, file, Position::At(offset), (&mut bytes[..]).into())?;
        bytes.truncate(count);
        Ok(bytes)
    }

    pub fn put(&self, path: &str, text: &str) -> Result<()> {
        let file = self.open(path, CREATE | OpenFlags::TRUNCATE)?;
        let written = self.write_at(file, 0, text.as_bytes());
        self.close(file);
        written.map(|count| assert_eq!(count, text.len()))
    }

    pub fn get(&self, path: &str) -> Result<String> {
        let file = self.open(path, OpenFlags::READ)?;
        let bytes = self.read_at(file, 0, 1 << 16);
        self.close(file);
        bytes.map(|bytes| String::from_utf8(bytes).unwrap())
    }

    pub fn stat(&self, path: &str) -> Result<Metadata> {
        done(self.fs.stat(&self.cx, self.view, path.as_bytes(), FOLLOW))
    }

    pub fn lstat(&self, path: &str) -> Result<Metadata> {
        done(self.fs.stat(&self.cx, self.view, path.as_bytes(), Lookup::empty()))
    }

    pub fn usage(&self, path: &str) -> VolumeUsage {
        done(self.fs.usage(&self.cx, self.view, path.as_bytes(), FOLLOW)).unwrap()
    }

    pub fn change(&self, path: &str, change: Change) -> Result<()> {
        done(self.fs.change(&self.cx, self.view, path.as_bytes(), FOLLOW, change))
    }

    pub fn make(&self, path: &str, kind: FileKind, device: DeviceNumber) -> Result<()> {
        done(self.fs.make(&self.cx, self.view, path.as_bytes(), kind, 0o755, device))
    }

    pub fn mkdir(&self, path: &str) -> Result<()> {
        self.make(path, FileKind::Directory, DeviceNumber::default())
    }

    pub fn symlink(&self, target: &str, path: &str) -> Result<()> {
        done(self.fs.symlink(&self.cx, self.view, path.as_bytes(), target.as_bytes()))
    }

    pub fn read_link(&self, path: &str) -> Result<String> {
        let mut text = [0; MAX_PATH_BYTES];
        let into = (&mut text[..]).into();
        let count = done(self.fs.read_link(&self.cx, self.view, path.as_bytes(), into))?;
        Ok(String::from_utf8(text[..count].to_vec()).unwrap())
    }

    pub fn link(&self, from: &str, to: &str) -> Result<()> {
        let (from, to, view) = (from.as_bytes(), to.as_bytes(), self.view);
        done(self.fs.link(&self.cx, view, from, Lookup::empty(), view.start, to))
    }

    pub fn unlink(&self, path: &str) -> Result<()> {
        done(self.fs.remove(&self.cx, self.view, path.as_bytes(), Removal::File))
    }

    pub fn rmdir(&self, path: &str) -> Result<()> {
        done(self.fs.remove(&self.cx, self.view, path.as_bytes(), Removal::Directory))
    }

    pub fn rename(&self, from: &str, to: &str, collision: Collision) -> Result<()> {
        let (from, to, view) = (from.as_bytes(), to.as_bytes(), self.view);
        done(self.fs.rename(&self.cx, view, from, view.start, to, collision))
    }

    pub fn cwd(&self) -> Result<String> {
        let mut text = [0; MAX_PATH_BYTES];
        let count =
            self.fs.path(&self.cx, self.view.root, self.view.start, (&mut text[..]).into())?;
        Ok(String::from_utf8(text[..count].to_vec()).unwrap())
    }

    /// Mounts on `path`, which it makes if need be.
    pub fn mount(&self, kind: &str, path: &str, flags: MountFlags, options: &str) -> Result<()> {
        let _ = self.mkdir(path);
        let (point, kind) = (self.open(path, OpenFlags::empty())?, kind.as_bytes());
        let outcome = self.fs.mount(&self.cx, point, kind, kind, flags, options.as_bytes());
        self.close(point);
        outcome
    }

    pub fn unmount(&self, path: &str, how: Unmount) -> Result<()> {
        done(self.fs.unmount(&self.cx, self.view, path.as_bytes(), FOLLOW, how))
    }

    /// The names that the next `bytes` of a listing hold.
    pub fn list_some(&self, directory: Handle, bytes: usize) -> Result<Vec<String>> {
        let mut buffer = vec![0; bytes];
        let Listing::Written(count) =
            self.fs.list(&self.cx, directory, (&mut buffer[..]).into())?
        else {
            panic!("unexpected redirect");
        };
        let (mut rest, mut names) = (&buffer[..count], Vec::new());
        while !rest.is_empty() {
            let record;
            (record, rest) = rest.split_at(u16::from_ne_bytes([rest[16], rest[17]]).into());
            let name = std::ffi::CStr::from_bytes_until_nul(&record[19..]).unwrap();
            names.push(name.to_str().unwrap().to_owned());
        }
        Ok(names)
    }

    /// Every name in a directory but `.` and `..`, sorted.
    pub fn list(&self, path: &str) -> Result<Vec<String>> {
        let directory = self.open(path, OpenFlags::READ | OpenFlags::DIRECTORY)?;
        let batches = std::iter::repeat_with(|| self.list_some(directory, 280).unwrap());
        let mut names: Vec<_> = batches.take_while(|batch| !batch.is_empty()).flatten().collect();
        self.close(directory);
        assert_eq!(names.drain(..2).as_slice(), [".", ".."]);
        names.sort();
        Ok(names)
    }
}
