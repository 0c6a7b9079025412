//! The format of the payload that follows the kernel in a boot image.
//!
//! The payload starts at the page-aligned end of the kernel's memory: a [`Header`], the encoded
//! [`Board`], padding to a page, and the [`root`] archive. An image carries its own kernel, so
//! the two always agree and the format needs no migrations.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod root;
pub mod symbols;

use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub use postcard::Error;

/// The unit of alignment in a payload.
pub const PAGE_BYTES: usize = 4096;

/// What the kernel needs to know before it has a heap.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// Always [`Header::MAGIC`].
    pub magic: [u8; 8],
    /// The length of the encoded [`Board`], which follows the header.
    pub board_bytes: u64,
    /// Where the root archive starts, from the start of the payload. A multiple of a page.
    pub root_offset: u64,
    /// The length of the whole payload. A multiple of a page.
    pub total_bytes: u64,
    /// The serial port that carries the system log. Port 0 is also the console.
    pub log_port: u64,
}

impl Header {
    /// Marks a payload.
    pub const MAGIC: [u8; 8] = *b"MORTISE\0";
}

/// A system, as its manifest describes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Board<'a> {
    /// The board's name.
    pub name: &'a str,
    /// Unit 0 is the kernel.
    #[serde(borrow)]
    pub units: Vec<Unit<'a>>,
    /// In starting order: the supervisor, then every callee before its callers. A service's index
    /// is its endpoint.
    #[serde(borrow)]
    pub services: Vec<Service<'a>>,
    /// Which of the kernel's short cuts are on.
    pub mechanisms: Mechanisms,
    /// Which further protections are on.
    pub hardening: Hardening,
    /// What each core draws while it runs a thread, in milliwatts.
    pub power_mw: [u32; 8],
}

/// The short cuts that a manifest can turn off, to measure what they gain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mechanisms {
    /// Kernel objects are mapped into the units that use them.
    pub address_tokens: bool,
    /// The kernel serves anonymous faults itself. It needs address tokens.
    pub kernel_paging: bool,
}

/// The protections that a manifest can turn on, on AArch64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardening {
    /// A monitor at EL2 guards the code of the kernel and of domains.
    pub monitor: bool,
    /// Domains sign their return addresses, and have landing pads for indirect branches.
    pub branch_protection: bool,
}

/// The size of a unit's pool of stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stacks {
    /// How many it keeps however idle it is, if that is more than the kernel would.
    pub ready: u16,
    /// How many it may grow to.
    pub most: u16,
}

/// What one link produces and one fault takes down.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unit<'a> {
    /// The service that hosts the others, or `kernel`.
    pub name: &'a str,
    /// Where it runs.
    pub placement: Placement,
    /// The address at which calls enter. Zero for the kernel.
    pub entry: u64,
    /// Its pool. The kernel has none.
    pub stacks: Stacks,
    /// What to load. Empty for the kernel.
    #[serde(borrow)]
    pub segments: Vec<Segment<'a>>,
    /// Its functions, made by [`symbols::encode`].
    pub symbols: &'a [u8],
}

/// Where a unit runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    /// Linked into the kernel.
    Kernel,
    /// In the kernel's mode, behind a gate, in this domain slot.
    Domain(u8),
    /// In user mode, in this process slot.
    Process(u8),
}

/// A page-aligned part of a unit's image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment<'a> {
    /// Where it is mapped.
    pub address: u64,
    /// Its size in memory. What `data` does not cover is zero.
    pub bytes: u64,
    /// How it is mapped.
    pub kind: SegmentKind,
    /// Its contents.
    pub data: &'a [u8],
}

/// How a segment is mapped. None is both writable and executable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SegmentKind {
    /// Readable and executable.
    Code,
    /// Readable.
    Constants,
    /// Readable and writable.
    Data,
}

/// A service and its authority.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service<'a> {
    /// Its name in the manifest.
    pub name: &'a str,
    /// The index of the unit that contains it.
    pub unit: u8,
    /// The indices of the services that it may call.
    pub calls: Vec<u8>,
    /// What it may ask of the kernel.
    pub grants: Grants,
    /// Whether it can be started again. If not, its death stops the system.
    pub restartable: bool,
    /// Whether it is a trusted application.
    pub is_application: bool,
}

bitflags::bitflags! {
    /// Kernel requests that need authority.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Grants: u32 {
        /// Allocate frames.
        const FRAMES = 1;
        /// Create programs' address spaces, and map frames into them.
        const SPACES = 1 << 1;
        /// Take the pages of the root archive.
        const ROOT = 1 << 2;
        /// Drive the console's serial port.
        const CONSOLE = 1 << 3;
        /// Start, stop and inspect services, and read the log.
        const SUPERVISE = 1 << 4;
        /// Run programs. Only a service placed in the kernel can.
        const PROGRAMS = 1 << 5;
        /// Reach any device's registers, and allot interrupts.
        const DEVICES = 1 << 6;
        /// Start more threads of its own.
        const THREADS = 1 << 7;
    }
}

impl<'a> Board<'a> {
    /// Reads the board that follows a [`Header`].
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Error> {
        postcard::from_bytes(bytes)
    }

    /// Makes a whole payload of this board and an archive from [`root::encode`].
    pub fn payload(&self, root: &[u8], log_port: u8) -> Result<Vec<u8>, Error> {
        let board = postcard::to_allocvec(self)?;
        let root_offset = (size_of::<Header>() + board.len()).next_multiple_of(PAGE_BYTES);
        let total_bytes = (root_offset + root.len()).next_multiple_of(PAGE_BYTES);
        let header = Header {
            magic: Header::MAGIC,
            board_bytes: board.len() as u64,
            root_offset: root_offset as u64,
            total_bytes: total_bytes as u64,
            log_port: log_port.into(),
        };
        let mut payload = [header.as_bytes(), &board].concat();
        payload.resize(root_offset, 0);
        payload.extend_from_slice(root);
        payload.resize(total_bytes, 0);
        Ok(payload)
    }
}
