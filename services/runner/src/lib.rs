//! Runs native programs, on a board without the shim.
//!
//! It gives a program threads, memory and a way to sleep, and carries its calls to the services.
//! It knows which handles each process holds, but no descriptor, path or socket address: those are
//! the business of the program's library.
//!
//! Its locks nest in this order: the table of processes, a queue's books, a process's sleepers, a
//! process's state.

#![no_std]
#![forbid(unsafe_code)]

mod arch;
mod elf;
mod gate;
mod holdings;
mod image;
mod process;
mod queue;
mod requests;
mod rules;
mod signals;
mod steward;
mod task;
mod wait;

use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};
use mortise_fallible::{Arc, HashMap};
use mortise_interfaces::files::Files;
use mortise_interfaces::network::Network;
use mortise_interfaces::pager::Pager;
use mortise_interfaces::pipes::Pipes;
use mortise_interfaces::processes::{Pid, Processes};
use mortise_interfaces::supervisor::Supervisor;
use mortise_interfaces::terminal::Terminal;
use mortise_service::programs::Programs;
use mortise_service::{Context, Mutex, Result, Service, interface};

/// The runner's name in the system log.
const NAME: &str = "runner";

/// What the runner calls, for itself or for programs.
pub struct Peers {
    /// The state of the services.
    pub supervisor: &'static dyn Supervisor,
    /// Ids, kin and credentials.
    pub proc: &'static dyn Processes,
    /// Paths and files.
    pub fs: &'static dyn Files,
    /// Address spaces.
    pub mem: &'static dyn Pager,
    /// Pipes and pairs of Unix sockets.
    pub pipe: &'static dyn Pipes,
    /// All other sockets.
    pub net: &'static dyn Network,
    /// The console.
    pub tty: &'static dyn Terminal,
    /// The kernel's threads.
    pub programs: &'static dyn Programs,
}

/// The runner.
pub struct Server {
    peers: Peers,
    /// Those that have not ended.
    processes: Mutex<HashMap<Pid, Arc<process::Process>>>,
    generator: Mutex<ChaCha20Rng>,
}

/// What the runner serves to other services: nothing, because calls only go down.
#[interface]
pub trait Top {}

impl Top for Server {}

impl Service for Server {
    type Interface = dyn Top;
    type Peers = Peers;
    const HAS_THREAD: bool = true;

    fn start(cx: &Context, peers: Peers) -> Result<Self> {
        let generator = match peers.programs.entropy() {
            Some(seed) => ChaCha20Rng::from_seed(seed),
            None => {
                cx.log(NAME, format_args!("the machine has no entropy, so secrets are weak"));
                ChaCha20Rng::seed_from_u64(cx.date().as_nanos() as u64)
            }
        };
        Ok(Self { peers, processes: Mutex::default(), generator: Mutex::new(generator) })
    }

    fn run(&'static self, cx: &Context) -> Result<()> {
        let steward = steward::Steward::new(self, cx)?;
        self.start_init(cx)?;
        steward.run(cx)
    }
}

impl Server {
    fn random<const N: usize>(&self, cx: &Context) -> [u8; N] {
        let mut bytes = [0; N];
        self.generator.lock(cx).fill_bytes(&mut bytes);
        bytes
    }
}
