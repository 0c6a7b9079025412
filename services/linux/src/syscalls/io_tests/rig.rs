//! A booted shim, and a first process whose syscalls the test makes.

use super::kernel::{Kernel, SCRIPT, Tty};
use super::std::boxed::Box;
use super::std::vec::Vec;
use crate::descriptor::{Fd, FileRef, OnExec, OpenFlags, open_device};
use crate::process::{Holdings, Start};
use crate::signal::{Action, Signal, SignalSet};
use crate::syscalls::{descriptors, io};
use crate::task::Task;
use crate::user::UserAddr;
use crate::{Peers, Server};
use linux_raw_sys::general::{O_CREAT, O_RDWR};
use mortise_interfaces::pager::{Contents, Mapping, Place};
use mortise_interfaces::processes::Pid;
use mortise_service::programs::ThreadId;
use mortise_service::system::Permissions;
use mortise_service::{Context, Identity, PAGE_BYTES, Remote, Result, Service};
use mortise_testkit::Machine;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub struct Rig {
    pub machine: &'static Machine,
    pub tty: &'static Tty,
    shim: &'static Server,
}

fn leak<T>(value: T) -> &'static mut T {
    Box::leak(Box::new(value))
}

fn start<S: Service>(cx: &Context, peers: S::Peers) -> &'static S {
    leak(S::start(cx, peers).unwrap())
}

impl Rig {
    pub fn boot() -> (Self, &'static mut Task) {
        let (machine, tty) = (Machine::new(), &*leak(Tty::default()));
        let cx = &machine.context(Identity::default());
        machine.set_root(&mortise_image::root::encode([]).unwrap());
        let proc = start::<mortise_proc::Server>(cx, mortise_proc::Peers {});
        let fs = start::<mortise_fs::Server>(
            cx,
            mortise_fs::Peers { proc, volumes: &[], disks: &[], drivers_of_volumes: &[] },
        );
        let ipc = start::<mortise_ipc::Server>(cx, mortise_ipc::Peers { proc });
        let mem = start::<mortise_mem::Server>(cx, mortise_mem::Peers { fs });
        let pipe = start::<mortise_pipe::Server>(cx, mortise_pipe::Peers {});
        let (supervisor, programs) = (leak(Remote::new(0)), leak(Kernel(machine)));
        let stdio = start::<mortise_pipe::Server>(cx, mortise_pipe::Peers {});
        let shim = start::<Server>(
            cx,
            Peers {
                supervisor,
                proc,
                ipc,
                fs,
                mem,
                pipe,
                stdio,
                networks: &[],
                tty,
                characters: &[],
                programs,
            },
        );
        shim.start_init(cx).unwrap();

        let rig = Self { machine, tty, shim };
        let task = leak(rig.task());
        task.memory.attach(task).unwrap();
        let mut signals = task.process.signals.lock(cx);
        signals.thread_mut(Pid::INIT).id = Some(ThreadId(1));
        // The first process gets only the signals that it handles.
        for signal in [Signal::HUP, Signal::INT, Signal::PIPE] {
            signals.set_action(signal, Action { handler: 0x1000, ..Action::default() });
        }
        drop(signals);
        (rig, task)
    }

    fn task(&self) -> Task {
        let cx = self.machine.context(Identity { client: 1, session: 1, ..Identity::default() });
        let process = self.shim.process(&cx, Pid::INIT).unwrap();
        let holdings = Holdings::of_process(self.shim, &cx, &process).unwrap();
        Task::new(cx, process, Pid::INIT, holdings, &Start::default())
    }

    /// Has `step` done, by another task of the process, when the test next sleeps.
    pub fn meanwhile(&self, step: impl FnOnce(&mut Task) + 'static) {
        let mut other = self.task();
        SCRIPT.with_borrow_mut(|script| script.push_back(Box::new(move || step(&mut other))));
    }

    pub fn pipe(&self, flags: u32) -> [Fd; 2] {
        let task = &mut self.task();
        let fds = reserve(task, 8);
        descriptors::pipe2(task, fds, flags).unwrap();
        get::<[i32; 2]>(task, fds).map(Fd)
    }

    pub fn file(&self) -> Fd {
        let (task, flags) = (self.task(), OpenFlags::from_bits_retain(O_RDWR | O_CREAT));
        task.install(&task.open(Fd::CWD, b"/file", flags, 0o600).unwrap(), OnExec::Keep).unwrap()
    }

    pub fn console(&self) -> Fd {
        let (task, flags) = (self.task(), OpenFlags::READ_WRITE);
        let object = open_device(&task, 5, 1, flags).unwrap();
        let file = FileRef::new(self.shim, &task.cx, object, None, flags).unwrap();
        task.install(&file, OnExec::Keep).unwrap()
    }
}

/// Maps memory whose pages are not present yet.
pub fn reserve(task: &Task, bytes: usize) -> UserAddr {
    let permissions = Permissions::READ | Permissions::WRITE;
    let bytes = bytes.next_multiple_of(PAGE_BYTES) as u64;
    UserAddr(
        task.map(Mapping::private(Place::Near(0), bytes, Contents::Zeros, permissions)).unwrap(),
    )
}

pub fn put<T: IntoBytes + Immutable + ?Sized>(task: &Task, value: &T) -> UserAddr {
    let address = reserve(task, size_of_val(value));
    task.write_bytes(address, value.as_bytes()).unwrap();
    address
}

pub fn get<T: FromBytes + IntoBytes>(task: &Task, address: UserAddr) -> T {
    task.read(address).unwrap()
}

/// Writes all of `bytes` with one syscall.
pub fn send(task: &mut Task, fd: Fd, bytes: &[u8]) {
    let buffer = put(task, bytes);
    assert_eq!(io::write(task, fd, buffer, bytes.len()), Ok(bytes.len()));
}

/// Reads with one syscall, into pages that are not present yet.
pub fn receive(task: &mut Task, fd: Fd, most: usize) -> Result<Vec<u8>> {
    let buffer = reserve(task, most);
    let mut bytes = super::std::vec![0; io::read(task, fd, buffer, most)?];
    task.read_bytes(buffer, &mut bytes).map(|()| bytes)
}

pub fn pending(task: &Task) -> SignalSet {
    let signals = task.process.signals.lock(&task.cx);
    signals.pending_for(signals.thread(task.tid))
}
