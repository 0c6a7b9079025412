//! The Linux ABI shim. It decodes syscalls, keeps what Linux keeps for each process and thread,
//! and does all the waiting. Files, memory and the family of processes belong to other services.
//!
//! Its locks nest in this order: futex buckets, the table of processes, one household, a
//! process's resources, a process's signals. Any other is taken last, or under a process's resources.

#![no_std]
#![forbid(unsafe_code)]

mod alarm;
mod arch;
mod cgroup;
mod descriptor;
mod events;
mod futex;
mod io;
mod ipc;
mod load;
mod loader;
mod memory;
mod paths;
mod process;
mod procfs;
mod random;
mod signal;
mod socket;
mod syscalls;
mod task;
mod terminal;
mod time;
mod trace;
mod uname;
mod user;
mod vdso;

use mortise_fallible::{Vec, try_box};
use mortise_interfaces::characters::Characters;
use mortise_interfaces::files::Files;
use mortise_interfaces::ipc::Ipc;
use mortise_interfaces::network::Network;
use mortise_interfaces::pager::Pager;
use mortise_interfaces::pipes::Pipes;
use mortise_interfaces::processes::Processes;
use mortise_interfaces::supervisor::Supervisor;
use mortise_interfaces::terminal::Terminal;
use mortise_service::programs::Programs;
use mortise_service::{Context, Result, Service, interface};

/// The shim's name in the system log.
const NAME: &str = "linux";

/// What the shim calls.
pub struct Peers {
    /// The state of the services.
    pub supervisor: &'static dyn Supervisor,
    /// Ids, kin, credentials and limits.
    pub proc: &'static dyn Processes,
    /// System V objects and POSIX message queues.
    pub ipc: &'static dyn Ipc,
    /// Paths and files.
    pub fs: &'static dyn Files,
    /// Address spaces.
    pub mem: &'static dyn Pager,
    /// Pipes, FIFOs and Unix sockets.
    pub pipe: &'static dyn Pipes,
    /// The pipes of the first process.
    pub stdio: &'static dyn Pipes,
    /// The stacks that have all other sockets, and network interfaces. Init starts on the first.
    pub networks: &'static [&'static dyn Network],
    /// The console and pseudo-terminals.
    pub tty: &'static dyn Terminal,
    /// The drivers of other character devices.
    pub characters: &'static [&'static dyn Characters],
    /// The kernel's threads.
    pub programs: &'static dyn Programs,
}

/// The shim.
pub struct Server {
    pub(crate) peers: Peers,
    processes: process::Table,
    alarms: alarm::Alarms,
    loads: [core::sync::atomic::AtomicU64; 3],
    killer: memory::Killer,
    futexes: futex::Futexes,
    names: uname::Names,
    boot_id: procfs::BootId,
    terminals: terminal::Terminals,
    flights: socket::Flights,
    interfaces: socket::Shown,
    stacks: Vec<socket::Stack>,
    pipe_steward: socket::Steward,
    ipc: ipc::State,
    random: random::Generator,
    nesting: events::Nesting,
    herald: events::Herald,
    aio: syscalls::aio::Reservations,
    discipline: syscalls::Discipline,
    missing: syscalls::Missing,
    vdso: vdso::Vdso,
}

/// What the shim serves to other services: nothing, because calls only go down.
#[interface]
pub trait Shim {}

impl Shim for Server {}

impl Service for Server {
    type Interface = dyn Shim;
    type Peers = Peers;
    const HAS_THREAD: bool = true;

    fn start(cx: &Context, peers: Peers) -> Result<Self> {
        let mut stacks = Vec::new();
        for &network in peers.networks {
            stacks.push(socket::Stack::new(cx, network)?)?;
        }
        Ok(Self {
            processes: process::Table::new(cx)?,
            alarms: alarm::Alarms::new(cx)?,
            loads: Default::default(),
            killer: memory::Killer::new(cx)?,
            futexes: futex::Futexes::new()?,
            names: uname::Names::default(),
            boot_id: procfs::BootId::default(),
            terminals: terminal::Terminals::default(),
            flights: socket::Flights::default(),
            interfaces: socket::Shown::default(),
            stacks,
            pipe_steward: socket::Steward::new(cx, peers.pipe)?,
            ipc: ipc::State::default(),
            random: random::Generator::new(cx, peers.programs)?,
            herald: events::Herald::default(),
            nesting: events::Nesting::default(),
            aio: Default::default(),
            discipline: Default::default(),
            missing: syscalls::Missing::default(),
            vdso: vdso::Vdso::new(cx, &peers)?,
            peers,
        })
    }

    fn run(&'static self, cx: &Context) -> Result<()> {
        self.peers.programs.spawn(try_box(move |cx| terminal::run(self, &cx))?)?;
        (0..self.peers.programs.cores() as u32)
            .try_for_each(|core| self.peers.fs.add_processor(cx, core))?;
        self.peers.programs.spawn(try_box(move |cx| self.keep_memory(&cx))?)?;
        self.add_characters(cx);
        self.start_stewards(cx)?;
        self.start_init(cx)?;
        self.keep_time(cx)
    }
}
