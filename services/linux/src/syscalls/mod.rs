//! From a trap to the function that serves it.
//!
//! A syscall is a function in its family's file and a row in [`table`]. The function takes the
//! [`Task`] and up to six [`Argument`]s, and returns a `Result` of a [`Reply`].

pub mod aio;
mod attributes;
mod descriptors;
mod directories;
mod discipline;
mod epoll;
mod events;
mod futex;
mod ids;
mod inotify;
mod io;
mod io_priority;
#[cfg(test)]
mod io_tests;
mod kcmp;
#[cfg(target_arch = "x86_64")]
mod legacy_paths;
mod locks;
mod memfd;
mod memory;
mod messages;
mod mount_steps;
mod mounts;
mod owners;
mod paths;
mod pidfd;
mod poll;
mod privileges;
mod process;
mod ptrace;
mod schedule;
mod settings;
mod signal;
mod sockets;
mod splice;
mod stat;
mod storage;
mod system;
mod table;
mod time;
mod timers;
pub mod uring;
mod wait;
mod xattrs;

pub use discipline::Discipline;
pub use locks::LockOwner;

use crate::ipc;
use crate::task::Task;
use crate::user::UserAddr;
use crate::{NAME, arch};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use mortise_interfaces::processes::Pid;
use mortise_service::{Error, Result};

/// Linux's syscall numbers are below this.
const NUMBERS: usize = 512;

/// A type that a syscall's register is read as. Like Linux, narrow types ignore the upper bits.
pub trait Argument {
    fn decode(word: u64) -> Self;
}

/// A type that a syscall returns.
pub trait Reply {
    fn encode(self) -> u64;
}

macro_rules! integers {
    ($($ty:ty),*) => {$(
        impl Argument for $ty {
            fn decode(word: u64) -> Self {
                word as Self
            }
        }

        impl Reply for $ty {
            fn encode(self) -> u64 {
                self as u64
            }
        }
    )*};
}

integers!(u16, i32, u32, i64, u64, isize, usize);

impl Argument for UserAddr {
    fn decode(word: u64) -> Self {
        Self(word)
    }
}

/// A negative number becomes a pid that no process has.
impl Argument for Pid {
    fn decode(word: u64) -> Self {
        Self(word as u32)
    }
}

impl Reply for () {
    fn encode(self) -> u64 {
        0
    }
}

impl Reply for UserAddr {
    fn encode(self) -> u64 {
        self.0
    }
}

impl Reply for Pid {
    fn encode(self) -> u64 {
        self.0.into()
    }
}

/// A function that can be a syscall, whose arguments have the types in the tuple `A`.
trait Handler<A> {
    fn handle(self, task: &mut Task) -> Result<u64>;
}

macro_rules! handlers {
    ($(($($ty:ident $index:literal),*))*) => {$(
        impl<Function, R: Reply, $($ty: Argument),*> Handler<($($ty,)*)> for Function
        where
            Function: FnOnce(&mut Task, $($ty),*) -> Result<R>,
        {
            #[inline(always)]
            fn handle(self, task: &mut Task) -> Result<u64> {
                let _words = arch::syscall_arguments(&task.registers);
                self(task, $($ty::decode(_words[$index])),*).map(R::encode)
            }
        }
    )*};
}

handlers! {
    ()
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

/// A row of the table.
type Entry = fn(&mut Task) -> Result<u64>;

/// Serves the syscall that the task's registers ask for.
#[inline(always)]
pub fn dispatch(task: &mut Task) -> Result<u64> {
    match table::TABLE.get(arch::syscall_number(&task.registers)) {
        Some(entry) => entry(task),
        None => missing(task),
    }
}

/// Which missing syscalls have been logged. Numbers that Linux does not have either share a flag.
pub struct Missing([AtomicBool; NUMBERS + 1]);

impl Default for Missing {
    fn default() -> Self {
        Self([const { AtomicBool::new(false) }; NUMBERS + 1])
    }
}

#[cold]
fn missing(task: &mut Task) -> Result<u64> {
    let number = arch::syscall_number(&task.registers);
    if !task.shim.missing.0[number.min(NUMBERS)].swap(true, Relaxed) {
        let name = ::syscalls::Sysno::new(number).map_or("unknown", |known| known.name());
        let program = task.process.name(&task.cx);
        task.cx.log(NAME, format_args!("missing syscall {name} ({number}), called by {program}"));
    }
    Err(Error::NOSYS)
}

/// A syscall that C libraries try in every program and do without, so it is not worth a log line.
fn optional(_: &mut Task) -> Result<()> {
    Err(Error::NOSYS)
}
