//! What is known about files and volumes.

use core::time::Duration;
use mortise_service::{Wire, wire_flags};

/// The kinds of file. The values are Linux's `DT_*`, and the top four bits of a mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum FileKind {
    /// A named pipe.
    Fifo = 1,
    /// A character device.
    Character = 2,
    /// A directory.
    Directory = 4,
    /// A block device.
    Block = 6,
    /// A regular file.
    Regular = 8,
    /// A symbolic link.
    Symlink = 10,
    /// A socket.
    Socket = 12,
}

/// Names a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct DeviceNumber {
    /// Its driver.
    pub major: u32,
    /// Which of the driver's it is.
    pub minor: u32,
}

impl DeviceNumber {
    /// As Linux's `dev_t`: twelve bits of major, between the low eight and the rest of the minor.
    pub const fn encode(self) -> u32 {
        self.minor & 0xff | (self.major & 0xfff) << 8 | (self.minor & !0xff) << 12
    }

    /// The inverse of [`DeviceNumber::encode`].
    pub const fn decode(word: u32) -> Self {
        Self { major: word >> 8 & 0xfff, minor: word & 0xff | word >> 12 & !0xff }
    }
}

/// A date.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Wire)]
pub struct Timestamp {
    /// Whole seconds since 1970.
    pub seconds: i64,
    /// Nanoseconds after those.
    pub nanoseconds: u32,
}

impl From<Duration> for Timestamp {
    fn from(date: Duration) -> Self {
        Self { seconds: date.as_secs().cast_signed(), nanoseconds: date.subsec_nanos() }
    }
}

/// A file, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metadata {
    /// The volume that holds it.
    pub volume: DeviceNumber,
    /// Its number there.
    pub inode: u64,
    /// What it is.
    pub kind: FileKind,
    /// Its permission bits, with set-user, set-group and sticky.
    pub mode: u16,
    /// How many names it has.
    pub links: u32,
    /// Its owner.
    pub user: u32,
    /// Its group.
    pub group: u32,
    /// The device that it stands for, if it is one.
    pub device: DeviceNumber,
    /// Its length.
    pub bytes: u64,
    /// The pages that it takes.
    pub pages: u64,
    /// When it was last read, as `relatime` counts.
    pub accessed: Timestamp,
    /// When its contents last changed.
    pub modified: Timestamp,
    /// When it or its attributes last changed.
    pub changed: Timestamp,
    /// The flags of the mount through which it was reached.
    pub mount: MountFlags,
}

/// Two fields to a word, because every `stat` carries one.
impl Wire for Metadata {
    const WORDS: usize = 13;

    #[inline(always)]
    fn put(&self, words: &mut [u64]) {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        self.kind.put(words);
        words[1..].copy_from_slice(&[
            self.inode,
            self.bytes,
            self.pages,
            self.accessed.seconds.cast_unsigned(),
            self.modified.seconds.cast_unsigned(),
            self.changed.seconds.cast_unsigned(),
            pair(self.accessed.nanoseconds, self.modified.nanoseconds),
            pair(self.changed.nanoseconds, self.links),
            pair(self.user, self.group),
            pair(self.volume.major, self.volume.minor),
            pair(self.device.major, self.device.minor),
            pair(self.mode.into(), self.mount.bits().into()),
        ]);
    }

    #[inline(always)]
    fn take(words: &[u64]) -> Option<Self> {
        let (low, high) = (|at: usize| words[at] as u32, |at: usize| (words[at] >> 32) as u32);
        let time =
            |at: usize, nanoseconds| Timestamp { seconds: words[at].cast_signed(), nanoseconds };
        Some(Self {
            kind: FileKind::take(words)?,
            inode: words[1],
            bytes: words[2],
            pages: words[3],
            accessed: time(4, low(7)),
            modified: time(5, high(7)),
            changed: time(6, low(8)),
            links: high(8),
            user: low(9),
            group: high(9),
            volume: DeviceNumber { major: low(10), minor: high(10) },
            device: DeviceNumber { major: low(11), minor: high(11) },
            mode: low(12) as u16,
            mount: MountFlags::from_bits_retain(high(12) as u8),
        })
    }
}

/// What to do with one of a file's times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum NewTime {
    /// Leave it.
    Keep,
    /// Set it to the present.
    Now,
    /// Set it to this.
    At(Timestamp),
}

/// A change to a file's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Change {
    /// New permission bits.
    Mode(u16),
    /// A new owner, a new group, both or neither.
    Owner {
        /// The owner.
        user: Option<u32>,
        /// The group.
        group: Option<u32>,
    },
    /// New times.
    Times {
        /// Of the last read.
        accessed: NewTime,
        /// Of the last write.
        modified: NewTime,
    },
    /// A new length, in bytes.
    Size(u64),
}

bitflags::bitflags! {
    /// What a mount forbids. The bits are those of Linux's `mount` and `statfs`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct MountFlags: u8 {
        /// Changes.
        const READ_ONLY = 1;
        /// Honouring set-user and set-group bits.
        const NO_SET_ID = 2;
        /// Opening devices.
        const NO_DEVICES = 4;
        /// Running programs.
        const NO_EXECUTE = 8;
    }
}

bitflags::bitflags! {
    /// What can no longer be done to a file in memory. The bits are Linux's `F_SEAL_*`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Seals: u32 {
        /// Adding seals.
        const SEAL = 1;
        /// Making it shorter.
        const SHRINK = 2;
        /// Making it longer.
        const GROW = 4;
        /// Changing its contents.
        const WRITE = 8;
        /// The same, except through the mappings that it already has.
        const FUTURE_WRITE = 0x10;
    }
}

wire_flags!(MountFlags, Seals);

/// The file behind a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct MappedFile {
    /// The volume that holds it.
    pub volume: DeviceNumber,
    /// Its number there.
    pub inode: u64,
    /// How much of its path was copied.
    pub path_bytes: usize,
}

/// A volume, at one moment. A volume without a limit counts zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct VolumeUsage {
    /// Linux's magic number for its type.
    pub magic: u32,
    /// Its own number.
    pub volume: DeviceNumber,
    /// How many pages it may hold.
    pub pages: u64,
    /// How many more it has room for.
    pub free_pages: u64,
    /// How many of those only root may take.
    pub withheld_pages: u64,
    /// How many files it may hold.
    pub inodes: u64,
    /// How many more it has room for.
    pub free_inodes: u64,
    /// The flags of the mount through which it was reached.
    pub mount: MountFlags,
}

/// An entry of a directory. It is listed as Linux's `struct linux_dirent64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DirectoryRecord<'a> {
    /// The file's number.
    pub inode: u64,
    /// The offset from which the listing goes on after it.
    pub next: u64,
    /// What the file is.
    pub kind: FileKind,
    /// Its name, of at most [`MAX_NAME_BYTES`](super::MAX_NAME_BYTES).
    pub name: &'a [u8],
}

impl DirectoryRecord<'_> {
    /// Writes the record at the start of `into` and returns its length, if it fits.
    pub fn encode(&self, into: &mut [u8]) -> Option<usize> {
        const HEADER_BYTES: usize = 19;
        let length = (HEADER_BYTES + self.name.len() + 1).next_multiple_of(8);
        let (header, rest) = into.get_mut(..length)?.split_at_mut(HEADER_BYTES);
        header[..8].copy_from_slice(&self.inode.to_ne_bytes());
        header[8..16].copy_from_slice(&self.next.to_ne_bytes());
        header[16..18].copy_from_slice(&u16::try_from(length).ok()?.to_ne_bytes());
        header[18] = self.kind as u8;
        let (name, padding) = rest.split_at_mut(self.name.len());
        name.copy_from_slice(self.name);
        padding.fill(0);
        Some(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_of_metadata_has_a_place_of_its_own() {
        let time = |seconds, nanoseconds| Timestamp { seconds, nanoseconds };
        let metadata = Metadata {
            volume: DeviceNumber { major: 1, minor: 2 },
            inode: u64::MAX,
            kind: FileKind::Socket,
            mode: 0o7654,
            links: 3,
            user: u32::MAX,
            group: 5,
            device: DeviceNumber { major: 6, minor: 7 },
            bytes: 8 << 40,
            pages: 9,
            accessed: time(-10, 11),
            modified: time(12, 13),
            changed: time(14, 999_999_999),
            mount: MountFlags::READ_ONLY,
        };
        let mut words = [0; Metadata::WORDS];
        metadata.put(&mut words);
        assert_eq!(Metadata::take(&words), Some(metadata));
    }
}
