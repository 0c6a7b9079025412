//! The three sets of features in a superblock, under the names that `mke2fs` gives them.

use bitflags::{Flags, bitflags};
use core::fmt;

bitflags! {
    /// Features that an implementation may ignore.
    #[derive(Clone, Copy)]
    pub struct Compatible: u32 {
        const HAS_JOURNAL = 0x4;
        const EXT_ATTR = 0x8;
        const DIR_INDEX = 0x20;
        const SPARSE_SUPER2 = 0x200;
        const ORPHAN_FILE = 0x1000;
    }

    /// Features that it must know in order to read.
    #[derive(Clone, Copy)]
    pub struct Incompatible: u32 {
        const COMPRESSION = 0x1;
        const FILETYPE = 0x2;
        const NEEDS_RECOVERY = 0x4;
        const JOURNAL_DEV = 0x8;
        const META_BG = 0x10;
        const EXTENT = 0x40;
        /// `64bit`.
        const WIDE = 0x80;
        const MMP = 0x100;
        const FLEX_BG = 0x200;
        const EA_INODE = 0x400;
        const DIRDATA = 0x1000;
        const METADATA_CSUM_SEED = 0x2000;
        const LARGE_DIR = 0x4000;
        const INLINE_DATA = 0x8000;
        const ENCRYPT = 0x1_0000;
        const CASEFOLD = 0x2_0000;
    }

    /// Features that it must know in order to write.
    #[derive(Clone, Copy)]
    pub struct ForWriting: u32 {
        const SPARSE_SUPER = 0x1;
        const LARGE_FILE = 0x2;
        const HUGE_FILE = 0x8;
        const UNINIT_BG = 0x10;
        const DIR_NLINK = 0x20;
        const EXTRA_ISIZE = 0x40;
        const QUOTA = 0x100;
        const BIGALLOC = 0x200;
        const METADATA_CSUM = 0x400;
        const READ_ONLY = 0x1000;
        const PROJECT = 0x2000;
        const SHARED_BLOCKS = 0x4000;
        const VERITY = 0x8000;
        const ORPHAN_PRESENT = 0x1_0000;
    }
}

impl Incompatible {
    pub const SUPPORTED: Self = Self::FILETYPE
        .union(Self::NEEDS_RECOVERY)
        .union(Self::META_BG)
        .union(Self::EXTENT)
        .union(Self::WIDE)
        .union(Self::FLEX_BG)
        .union(Self::METADATA_CSUM_SEED)
        .union(Self::LARGE_DIR);
}

impl ForWriting {
    pub const SUPPORTED: Self = Self::SPARSE_SUPER
        .union(Self::LARGE_FILE)
        .union(Self::HUGE_FILE)
        .union(Self::UNINIT_BG)
        .union(Self::DIR_NLINK)
        .union(Self::EXTRA_ISIZE)
        .union(Self::METADATA_CSUM)
        .union(Self::ORPHAN_PRESENT);
}

/// Shows a set of features, each after a space: by name, or by bit where it has none.
pub struct Names<F>(pub F);

impl<F: Flags<Bits = u32>> fmt::Display for Names<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, _) in self.0.iter_names() {
            f.write_str(" ")?;
            name.chars().try_for_each(|letter| write!(f, "{}", letter.to_ascii_lowercase()))?;
        }
        match self.0.bits() & !F::all().bits() {
            0 => Ok(()),
            unknown => write!(f, " {unknown:#x}"),
        }
    }
}
