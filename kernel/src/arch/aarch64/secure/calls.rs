//! Calls from the normal world. Each has a slot, and each slot a thread that takes its call to the
//! monitor service.
//!
//! [`serve`] runs on the calling core, outside the kernel, so it uses none of the kernel's locks.
//! It lends that core to the kernel whenever no other has, until its call has an answer or the
//! normal world has an interrupt. A call that was put off that way may be taken up on any core.

use super::{Window, door};
use crate::call::{self, Message};
use crate::report::refuse;
use crate::sync::Masked;
use crate::thread::{self, Role, scheduler};
use crate::{arch, unit};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use mortise_abi::call::{Descriptor, Head};
use mortise_fallible::try_box;
use mortise_secure::{DEVICE_TREE_BYTES, FastCall, MAX_CALLS, MAX_FAST_CALLS, Monitor, Words};
use mortise_service::glue::{Link, Transport};
use mortise_service::programs::ThreadId;
use mortise_service::system::Aperture;
use mortise_service::{Context, Error, Identity, Instant, Remote, Result};
use spin::Once;
use spin::mutex::SpinMutex;

const FAST: u32 = 1 << 31;
/// How OP-TEE's protocol puts a call off, and takes it up. The fourth word names the call.
const INTERRUPTED: u32 = 0xffff_0004;
const RESUME: u32 = 0x3200_0003;

const NO_FREE_SLOT: Words = Words(1, 0, 0, 0);
const NOT_RESUMABLE: Words = Words(3, 0, 0, 0);
const NOT_AVAILABLE: Words = Words(7, 0, 0, 0);
const UNKNOWN_FUNCTION: Words = Words(u32::MAX, 0, 0, 0);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Free,
    Posted(Words),
    Running,
    Answered(Words),
}

struct Slot {
    /// Locked only with interrupts masked.
    state: SpinMutex<State>,
    thread: Once<ThreadId>,
}

static SLOTS: [Slot; MAX_CALLS] =
    [const { Slot { state: SpinMutex::new(State::Free), thread: Once::new() } }; MAX_CALLS];
static FAST_CALLS: Once<[Option<FastCall>; MAX_FAST_CALLS]> = Once::new();
static SHARED: Once<Window> = Once::new();

impl Slot {
    /// Changes the state if `next` has a new one for it, and returns the old.
    fn advance(&self, next: impl FnOnce(State) -> Option<State>) -> State {
        let (_masked, mut state) = (Masked::new(), self.state.lock());
        let old = *state;
        *state = next(old).unwrap_or(old);
        old
    }

    fn work(&self, shared: &Window) -> ! {
        loop {
            let take = |state| matches!(state, State::Posted(_)).then_some(State::Running);
            let State::Posted(call) = self.advance(take) else {
                scheduler::park(Instant::NEVER);
                continue;
            };
            let (from, to) = shared.lend();
            let answer = monitor(|service, cx| service.call(cx, call, from, to));
            let _masked = Masked::new();
            self.advance(|_| Some(State::Answered(answer.unwrap_or(NOT_AVAILABLE))));
            scheduler::preempt_if_asked();
            super::pause();
        }
    }
}

pub fn serve(call @ Words(function, .., resumed): Words) -> Words {
    if function & FAST != 0 {
        let known = FAST_CALLS.wait().iter().flatten().find(|known| known.function == function);
        return known.map_or(UNKNOWN_FUNCTION, |known| known.answer);
    }
    let post = |state| (state == State::Free).then_some(State::Posted(call));
    let index = match function {
        _ if door::is_closed() => return NOT_AVAILABLE,
        RESUME => Some(resumed as usize),
        _ => SLOTS.iter().position(|slot| slot.advance(post) == State::Free),
    };
    let Some(index) = index else { return NO_FREE_SLOT };
    let Some(slot) = SLOTS.get(index) else { return NOT_RESUMABLE };
    loop {
        match slot.advance(|state| matches!(state, State::Answered(_)).then_some(State::Free)) {
            State::Answered(answer) => return answer,
            State::Free => return NOT_RESUMABLE,
            _ if door::is_closed() => return NOT_AVAILABLE,
            _ if door::is_wanted_back() => return Words(INTERRUPTED, 0, 0, index as u32),
            _ => door::visit(),
        }
    }
}

pub fn wake_threads() {
    let posted = SLOTS.iter().filter(|slot| matches!(slot.advance(|_| None), State::Posted(_)));
    posted
        .filter_map(|slot| slot.thread.get())
        .for_each(|&id| _ = thread::with(id, scheduler::wake));
}

/// The kernel as the caller of the monitor service, which needs no endpoint.
struct Caller;

impl Transport for Caller {
    unsafe fn call(
        &self,
        head: Head,
        words: *mut u64,
        buffers: *const Descriptor,
        _: &Identity,
    ) -> u16 {
        let message = Message { head, words, buffers };
        // SAFETY: the caller vouches for the message, and `Head::new` has checked its counts.
        let deliver = |callee: &unit::Service| unsafe {
            call::call_unit(thread::current(), callee.unit, message)
        };
        Error::to_status(unit::service(head.endpoint()).and_then(deliver))
    }
}

fn monitor<R>(call: impl FnOnce(&dyn Monitor, &Context) -> Result<R>) -> Result<R> {
    let service = Remote::new(super::layout().ok_or(Error::NODEV)?.monitor);
    call(&service, &Context::new(const { &Link(Caller) }, Default::default()))
}

fn spawn(body: impl FnOnce() + Send + 'static) -> Result<ThreadId> {
    thread::spawn(try_box(|_| body())?, Role::System, scheduler::DEFAULT_PRIORITY)
}

fn or_refuse<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| refuse(format_args!("the secure world could not open: {error}")))
}

pub fn start_once() {
    static STARTED: AtomicBool = AtomicBool::new(false);
    if !STARTED.swap(true, Relaxed) {
        or_refuse(spawn(|| or_refuse(open())));
    }
}

fn open() -> Result<()> {
    let layout = super::layout().ok_or(Error::NODEV)?;
    let shared = SHARED.try_call_once(|| Window::new(layout.shared))?;
    for slot in &SLOTS {
        slot.thread.try_call_once(|| spawn(|| slot.work(shared)))?;
    }
    let mut fast_calls = [None; MAX_FAST_CALLS];
    for (index, call) in fast_calls.iter_mut().enumerate() {
        *call = monitor(|service, cx| service.fast_call(cx, index))?;
    }
    FAST_CALLS.call_once(|| fast_calls);

    let tree = Window::new(Aperture { address: layout.device_tree, bytes: DEVICE_TREE_BYTES })?;
    let (from, to) = tree.lend();
    monitor(|service, cx| service.boot(cx, from, to))?;
    drop(tree);
    let _masked = Masked::new();
    door::open(arch::core()).map(|()| super::pause())
}
