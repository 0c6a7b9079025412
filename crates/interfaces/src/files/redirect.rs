//! What `fs` hands back to the shim because the facts live elsewhere.

use super::{DeviceNumber, FileKind, Report};
use crate::pipes::FifoKey;
use crate::processes::Pid;
use crate::supervisor;
use mortise_service::{Error, Handle, Result, Wire};

/// The outcome of an operation on a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Answer<T: Wire> {
    /// It was carried out.
    Done(T),
    /// The walk met this link. Add it to the [`KnownLinks`], and call again.
    Unknown(Link),
    /// The path ends at the file behind this link, which `fs` does not hold.
    Foreign(Link),
}

/// One of the links in `/proc/PID` that lead straight to something a process has open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// The process.
    pub pid: Pid,
    /// Which of its links.
    pub kind: LinkKind,
}

/// Where a [`Link`] leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    /// `exe`.
    Executable,
    /// `cwd`.
    WorkingDirectory,
    /// `root`.
    Root,
    /// `fd/N`, where N is below 2^31.
    Descriptor(u32),
}

/// The directories of `/proc/PID` whose names are numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Numbered {
    /// `fd`.
    Descriptors,
    /// `fdinfo`.
    DescriptorDetails,
    /// `task`.
    Threads,
}

impl Numbered {
    /// The kind and the inode number of one of its names, which both `fs` and the shim report.
    pub fn member(self, pid: Pid, number: u32) -> (FileKind, u64) {
        let (process, number) = (u64::from(pid.0) << 32, u64::from(number));
        match self {
            Self::Descriptors => (FileKind::Symlink, process | 1 << 31 | number),
            Self::DescriptorDetails => (FileKind::Regular, process | 1 << 30 | number),
            Self::Threads => (FileKind::Directory, number << 32 | 1 << 29),
        }
    }
}

/// One word, which is not zero, since no process has that id.
impl Wire for Link {
    const WORDS: usize = 1;

    fn put(&self, words: &mut [u64]) {
        let kind = match self.kind {
            LinkKind::Executable => 0,
            LinkKind::WorkingDirectory => 1,
            LinkKind::Root => 2,
            LinkKind::Descriptor(number) => number.saturating_add(3),
        };
        words[0] = u64::from(self.pid.0) << 32 | u64::from(kind);
    }

    fn take(words: &[u64]) -> Option<Self> {
        let kind = match words[0] as u32 {
            0 => LinkKind::Executable,
            1 => LinkKind::WorkingDirectory,
            2 => LinkKind::Root,
            other => LinkKind::Descriptor(other - 3),
        };
        Some(Self { pid: Pid((words[0] >> 32) as u32), kind })
    }
}

/// A link and where it leads, in two words, because every [`View`](super::View) has room for
/// several. No link and no handle is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct KnownLink {
    link: u64,
    file: u64,
}

impl Wire for KnownLink {
    const WORDS: usize = 2;

    #[inline]
    fn put(&self, words: &mut [u64]) {
        (self.link, self.file).put(words);
    }

    #[inline]
    fn take(words: &[u64]) -> Option<Self> {
        Some(Self { link: words[0], file: words[1] })
    }

    fn handles(&self, visit: &mut dyn FnMut(Handle)) {
        Handle::take(&[self.file]).filter(|_| self.file != 0).handles(visit);
    }
}

fn word_of(value: impl Wire) -> u64 {
    let mut words = [0];
    value.put(&mut words);
    words[0]
}

/// Where the links that one operation has met lead. It holds three.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct KnownLinks(KnownLink, KnownLink, KnownLink);

impl KnownLinks {
    /// Records that `link` leads to `file`, or with `None` to a file that `fs` does not hold. It
    /// fails with `LOOP` when there is no more room.
    pub fn add(&mut self, link: Link, file: Option<Handle>) -> Result<()> {
        let slots = [&mut self.0, &mut self.1, &mut self.2];
        *slots.into_iter().find(|slot| slot.link == 0).ok_or(Error::LOOP)? =
            KnownLink { link: word_of(link), file: file.map_or(0, word_of) };
        Ok(())
    }

    /// What was recorded for `link`, if anything.
    pub fn get(&self, link: Link) -> Option<Option<Handle>> {
        let known = [self.0, self.1, self.2].into_iter().find(|it| it.link == word_of(link))?;
        Some(Handle::take(&[known.file]).filter(|_| known.file != 0))
    }
}

/// Who reads and writes an open file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Target {
    /// `fs` itself.
    Files,
    /// Whoever drives this character device.
    Device(DeviceNumber),
    /// `pipe`.
    Fifo(FifoKey),
    /// The shim, which writes its text.
    Report(Report),
    /// The supervisor.
    Supervisor(supervisor::Report),
}
