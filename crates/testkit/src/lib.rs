//! A model of the kernel, so that `cargo test` drives real service logic on the host.
//!
//! ```
//! use mortise_service::{Identity, Readiness};
//!
//! let machine = mortise_testkit::Machine::new();
//! let cx = machine.context(Identity::default());
//! let token = cx.token_new().unwrap();
//! cx.publish(token, Readiness::READABLE);
//! assert_eq!(machine.sequence(token).readiness(), Readiness::READABLE);
//! ```
//!
//! Every service on a machine shares one unit and has every grant. There are no devices.

mod basics;
mod fuzz;
mod memory;
mod supervision;

#[doc(hidden)]
pub use fuzz::fuzz;

use mortise_abi::call::TokenCell;
use mortise_service::glue::Unit;
use mortise_service::{Caller, Context, Identity, Instant, Sequence, Token};
use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

/// The most tokens that a machine has.
const TOKENS: usize = 4096;

/// A machine. Any number of threads may use it at once.
pub struct Machine {
    state: Mutex<State>,
    /// Signalled on every change that a sleeper may be waiting for.
    changed: Condvar,
    tokens: Box<[TokenCell]>,
    threads: AtomicU32,
}

#[derive(Default)]
struct State {
    now: Instant,
    generation: u32,
    log: String,
    used_tokens: std::collections::BTreeSet<u32>,
    last_capability: u64,
    notifications: HashMap<u64, bool>,
    unit: Option<Unit>,
    memory: memory::Model,
    services: supervision::Model,
}

impl Machine {
    /// The date at which the clock starts.
    pub const BOOT_DATE: Duration = Duration::from_secs(1_700_000_000);

    /// A machine with 256 MiB, which lives until the test ends.
    pub fn new() -> &'static Self {
        Box::leak(Box::new(Self {
            state: Mutex::new(State { generation: 1, ..State::default() }),
            changed: Condvar::new(),
            tokens: (0..TOKENS).map(|_| TokenCell::default()).collect(),
            threads: AtomicU32::new(1),
        }))
    }

    /// A call by `identity`, on a thread of its own.
    pub fn context(&'static self, identity: Identity) -> Context {
        Context::new(self, Caller { identity, thread: self.threads.fetch_add(1, SeqCst), badge: 0 })
    }

    /// Has `unit` serve the calls made through a `Remote`, by the generated client and server.
    pub fn connect(&self, unit: Unit) {
        self.state().unit = Some(unit);
    }

    /// Moves the clock, which otherwise stands still.
    pub fn advance(&self, time: Duration) {
        let mut state = self.state();
        state.now = state.now + time;
        self.changed.notify_all();
    }

    /// Begins a new generation, as a restart does.
    pub fn restart(&self) {
        self.state().generation += 1;
    }

    /// What was last published through `token`.
    pub fn sequence(&self, token: Token) -> Sequence {
        Sequence(self.tokens[token.index()].state.load(SeqCst))
    }

    /// How many tokens are in use.
    pub fn tokens_in_use(&self) -> usize {
        self.state().used_tokens.len()
    }

    /// The system log.
    pub fn log(&self) -> String {
        self.state().log.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("another thread of the test panicked")
    }
}

impl State {
    fn new_capability(&mut self) -> mortise_service::system::Capability {
        self.last_capability += 1;
        mortise_service::system::Capability(self.last_capability)
    }
}
