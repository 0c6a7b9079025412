//! A container of Linux's unmodified drivers. `docs/containers.md` describes it.
//!
//! It claims what the manifest assigns to it, boots Linux, and serves whatever that finds, by class.
//! With no device and no file system to serve, it leaves Linux unbooted.
//!
//! The lock of a loan comes first, then that of a drive, a link, a file or a volume, and last Linux's
//! processor.

#![no_std]
#![forbid(unsafe_code)]

mod characters;
mod disks;
mod links;
mod machine;
mod volumes;

use mortise_container_ffi::Linux;
use mortise_fallible::{Box, try_box};
use mortise_interfaces::bus::Bus;
use mortise_interfaces::characters::Characters;
use mortise_interfaces::disks::Disks;
use mortise_interfaces::links::Links;
use mortise_interfaces::twins::UfsLender;
use mortise_interfaces::volumes::Volumes;
use mortise_service::{Context, Error, Result, Service, interface};

/// Every class. Those that it has no device of are empty.
#[interface]
pub trait Container: UfsLender + Links + Characters + Volumes {}

impl Container for Server {}

/// What it calls, and the rest of its `linux` table.
#[derive(Clone, Copy)]
pub struct Peers {
    /// Hands it its devices.
    pub devices: Option<&'static dyn Bus>,
    /// Has the disks of its file systems.
    pub disks: Option<&'static dyn Disks>,
    /// The size of Linux's memory.
    pub memory_bytes: usize,
    /// The types of file system that it serves.
    pub filesystems: &'static [&'static core::ffi::CStr],
    /// Linux's command line.
    pub command_line: &'static core::ffi::CStr,
}

/// The service.
pub struct Server {
    machine: &'static machine::Machine,
    linux: Option<&'static Linux>,
    disks: disks::State,
    links: links::State,
    characters: characters::State,
    volumes: volumes::State,
}

impl Service for Server {
    type Interface = dyn Container;
    type Peers = Peers;

    fn start(cx: &Context, peers: Peers) -> Result<Self> {
        let machine = &*Box::leak(try_box(machine::Machine::claim(cx, peers)?)?);
        let mut server = Self {
            machine,
            linux: None,
            disks: disks::State::default(),
            links: links::State::new(cx)?,
            characters: characters::State::new(cx),
            volumes: volumes::State::new(cx),
        };
        if machine.has_devices() || !peers.filesystems.is_empty() {
            let linux = *server.linux.insert(machine.boot(cx)?);
            server.links.open(cx, linux)?;
            // Until now, only those whose drivers asked for an interrupt were known to be reset.
            machine.activate_all(cx)?;
            server.characters.list(cx, linux)?;
            server.disks.open(cx, linux)?;
        }
        Ok(server)
    }

    fn run(&'static self, cx: &Context) -> Result<()> {
        Linux::run_thread(cx)
    }

    fn run_early(cx: &Context) -> Result<()> {
        Linux::run_thread(cx)
    }
}

impl Server {
    fn linux(&self) -> Result<&'static Linux> {
        self.linux.ok_or(Error::NODEV)
    }
}
