//! Calls. The calling thread moves into the callee: no scheduler runs, and no other thread.
//!
//! A call takes a stack from the callee's pool, builds the inbox at its top and enters the callee
//! as if it were a function. The kernel's frame for the call stays on the thread's kernel stack,
//! and whatever the callee asks of the kernel runs beneath it.
//!
//! A dead unit is left lazily. Each way back into a unit goes through [`resume`], which gives
//! [`Next::UNWIND`] if the unit has died; the entry code then ends the call that entered it.

mod frame;
pub mod lease;
mod pool;

pub use frame::Frame;
pub use pool::{Census, Pool};

use crate::cpu::Core;
use crate::sync::Masked;
use crate::thread::Thread;
use crate::unit::{self, Protection, Unit};
use crate::{arch, requests};
use core::mem::MaybeUninit;
use lease::Lender;
use mortise_abi::call::{
    Caller, Descriptor, Head, Inbox, KERNEL_ENDPOINT, MAX_BUFFERS, MAX_INLINE_BYTES, MAX_WORDS,
    usage,
};
use mortise_fallible::Vec;
use mortise_service::glue::Request;
use mortise_service::system::TRANSFER;
use mortise_service::{Context, Error, Result};

unsafe extern "Rust" {
    /// The services that are linked into the kernel. `entry!` defines it.
    safe static MORTISE_KERNEL_UNIT: mortise_service::glue::Unit;
}

/// The bits of a head that are clear if it is for a service, and has under 4 buffers and under 32
/// words each way.
const BULKY: u64 = 0xe0e0_fce0;
/// The same, for at most one buffer, and for none.
const BULKY_BUT_ONE: u64 = BULKY | 0xfe00;
const BULKY_OR_LENDING: u64 = BULKY | 0xff00;

const FEW_WORDS: usize = 4;

/// What the entry code does when the kernel has finished with a unit's request or trap.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Next(pub u64);

impl Next {
    /// Clear to go back to the unit with the status in the low bits. Set to end, with that
    /// status, the call that entered it.
    pub const LEAVE_BIT: u32 = 16;
    pub const CONTINUE: Self = Self(0);
    const UNWIND: Self = Self(1 << Self::LEAVE_BIT | Error::RESTARTED_DELIVERED.status() as u64);
}

/// Prepares the core to go back into `unit` with `status`. Interrupts stay masked from here on.
#[inline(always)]
pub fn resume(unit: &Unit, status: u16, prepare: impl FnOnce(&Protection, &Core)) -> Next {
    if unit.is_dead() {
        core::hint::cold_path();
        return Next::UNWIND;
    }
    prepare(unit.protection(), arch::core());
    Next(status.into())
}

/// The arguments of a call, at addresses that the kernel can use.
#[derive(Clone, Copy)]
pub struct Message {
    pub head: Head,
    pub words: *mut u64,
    pub buffers: *const Descriptor,
}

/// Most messages are a few words, for which anything but a plain loop costs more than it saves.
#[inline(always)]
unsafe fn copy_words(to: *mut u64, from: *const u64, count: usize) {
    // SAFETY: the caller vouches for both arrays. A hostile process may be writing to its own, and
    // volatile accesses keep that from mattering.
    unsafe {
        for at in 0..FEW_WORDS {
            if at == count {
                return;
            }
            to.add(at).write_volatile(from.add(at).read_volatile());
        }
        if count > FEW_WORDS {
            arch::copy_words(to.add(FEW_WORDS), from.add(FEW_WORDS), count - FEW_WORDS);
        }
    }
}

impl Message {
    /// Fills in all of `inbox` but its buffers.
    #[inline(always)]
    unsafe fn post(self, inbox: *mut Inbox, thread: &Thread, from: &Unit) {
        // SAFETY: the caller vouches for the inbox and the words, and has checked the count.
        unsafe {
            (*inbox).head = self.head;
            (*inbox).caller = Caller {
                identity: thread.identity.get(),
                thread: thread.id.0,
                badge: from.index().into(),
            };
            copy_words((&raw mut (*inbox).words).cast(), self.words, self.head.inputs());
        }
    }

    /// Takes the answer out of `inbox`, if there is one.
    #[inline(always)]
    unsafe fn collect(self, inbox: *mut Inbox, status: u16) {
        if status == 0 {
            // SAFETY: as in `post`.
            unsafe {
                copy_words(self.words, (&raw const (*inbox).words).cast(), self.head.outputs())
            };
        }
    }
}

/// Runs `message`, from the call `outer`, in `frame` with the stack pointer `sp`. Interrupts are
/// masked on entry and on return, maybe on another core.
#[inline(always)]
unsafe fn deliver(core: &Core, outer: &Frame, frame: &Frame, message: Message, sp: u64) -> u16 {
    let (thread, callee, inbox) = (core.thread(), frame.unit, frame.inbox_address);
    // SAFETY: the stack is this thread's until it is given back, and the outer frame is restored.
    unsafe {
        message.post(frame.inbox, thread, outer.unit);
        frame.outer.set(outer);
        thread.set_frame(frame);
        let status = callee.enter(core, inbox, sp);
        thread.set_frame(outer);
        message.collect(frame.inbox, status);
        status
    }
}

/// The same for a message that may have buffers.
#[inline(always)]
unsafe fn lend_and_deliver(
    core: &Core,
    outer: &Frame,
    frame: &Frame,
    message: Message,
    lender: Lender,
) -> u16 {
    let top = frame.inbox_address;
    // SAFETY: the caller vouches for the message. A stack has room for the most inline bytes.
    unsafe {
        match frame.admit(core, lender, message, top - MAX_INLINE_BYTES as u64..top) {
            Ok(sp) => deliver(core, outer, frame, message, sp & !15),
            Err(error) => error.status(),
        }
    }
}

/// The fast path, to a running unit whose stack for this core is free, for a message that has none
/// of the head's `bulky` bits. It checks all that before it changes anything, and gives `None` for
/// the general path to take over. Only the kernel's unit lends buffers this way.
#[inline(always)]
unsafe fn call_fast(core: &Core, outer: &Frame, message: Message, bulky: u64) -> Option<u16> {
    if message.head.0 & bulky != 0 {
        return None;
    }
    let callee = outer.unit.endpoint(message.head.endpoint())?;
    let stack = callee.pool.take_spare(core)?;
    // SAFETY: the caller vouches for the message, and `bulky` has bounded the counts.
    let status = unsafe {
        if bulky != BULKY_OR_LENDING {
            lend_and_deliver(core, outer, &stack.frame, message, Lender::Kernel)
        } else {
            stack.frame.lent.set(0);
            deliver(core, outer, &stack.frame, message, stack.frame.inbox_address)
        }
    };
    stack.frame.unit.pool.put(arch::core(), stack);
    Some(status)
}

/// Serves a call by the domain or the process of `frame`. Interrupts are masked.
#[inline(always)]
unsafe fn from_unit(core: &Core, frame: &Frame, head: Head, words: u64, buffers: u64) -> u16 {
    let Some(words) = frame.on_stack(words) else {
        core::hint::cold_path();
        return Error::FAULT.status();
    };
    let message = Message { head, words, buffers: core::ptr::null() };
    // SAFETY: the words are on the caller's stack, with room for any message.
    match unsafe { call_fast(core, frame, message, BULKY_OR_LENDING) } {
        Some(status) => status,
        None if head == TRANSFER => transfer(core, words, buffers),
        None => from_unit_slow(head, words, buffers),
    }
}

/// Where the call gate leads.
pub unsafe extern "C" fn from_domain(head: Head, words: u64, buffers: u64, sp: u64) -> Next {
    let core = arch::core();
    core.domain_switches.add(2);
    let frame = core.thread().frame();
    frame.left_at.set(sp);
    // SAFETY: only the gate comes here.
    let status = unsafe { from_unit(core, frame, head, words, buffers) };
    // SAFETY: only a domain can enter the gate.
    resume(frame.unit, status, |protection, core| unsafe { protection.prepare_as_domain(core) })
}

/// Where a process's trap leads.
pub unsafe extern "C" fn from_process(head: Head, words: u64, buffers: u64, sp: u64) -> Next {
    let core = arch::core();
    let frame = core.thread().frame();
    core.traps.add(1);
    frame.left_at.set(sp);
    // SAFETY: only the trap comes here.
    let status = unsafe { from_unit(core, frame, head, words, buffers) };
    resume(frame.unit, status, Protection::prepare_if_process)
}

/// The commonest request, served where it lies.
#[inline(never)]
fn transfer(core: &Core, count: *mut u64, buffers: u64) -> u16 {
    let frame = core.thread().frame();
    let Some(buffers) = frame.on_stack::<Descriptor>(buffers) else { return Error::FAULT.status() };
    // SAFETY: both are on the caller's stack, with room for any message.
    unsafe {
        let (to, from) = (buffers.read_volatile(), buffers.add(1).read_volatile());
        let copied = lease::transfer_in_sight(core, frame, to, from);
        count.write_volatile(copied.unwrap_or_else(|| transfer_slow(buffers)) as u64);
    }
    0
}

/// It reads the descriptors afresh, so that the fast path need not keep them.
#[inline(never)]
unsafe fn transfer_slow(buffers: *const Descriptor) -> usize {
    // SAFETY: the caller vouches for both.
    let (to, from) = unsafe { (buffers.read_volatile(), buffers.add(1).read_volatile()) };
    lease::transfer(arch::core(), &to, &from)
}

#[inline(never)]
fn from_unit_slow(head: Head, words: *mut u64, buffers: u64) -> u16 {
    let thread = arch::core().thread();
    let buffers = if head.buffers() == 0 {
        Some(core::ptr::dangling_mut())
    } else {
        thread.frame().on_stack(buffers)
    };
    let Some(buffers) = buffers else { return Error::FAULT.status() };
    arch::interrupts_on();
    // SAFETY: both arrays are on the caller's stack, with room for any message.
    let result = unsafe { call_general(thread, Message { head, words, buffers }) };
    arch::interrupts_off();
    Error::to_status(result)
}

/// A call by a service that is placed in the kernel, on behalf of `identity`.
///
/// # Safety
///
/// As for `Transport::call`. Interrupts are on, as they are wherever a service runs.
#[inline(always)]
pub unsafe fn from_kernel(message: Message, identity: &mortise_service::Identity) -> u16 {
    arch::interrupts_off();
    let core = arch::core();
    let thread = core.thread();
    thread.identity.set(*identity);
    // SAFETY: the caller vouches for the message.
    unsafe {
        let fast = match message.head.buffers() {
            0 => call_fast(core, thread.frame(), message, BULKY_OR_LENDING),
            // The commonest count has a copy of its own, without the loop.
            1 => call_fast(core, thread.frame(), message, BULKY_BUT_ONE),
            _ => call_fast(core, thread.frame(), message, BULKY),
        };
        arch::interrupts_on();
        fast.unwrap_or_else(|| {
            core::hint::cold_path();
            let Message { head, words, buffers } = message;
            Error::to_status(call_general(thread, Message { head, words, buffers }))
        })
    }
}

/// Any call. Interrupts are on.
#[inline(never)]
unsafe fn call_general(thread: &Thread, message: Message) -> Result<()> {
    let head = message.head;
    if head.inputs() > MAX_WORDS || head.outputs() > MAX_WORDS || head.buffers() > MAX_BUFFERS {
        return Err(Error::PROTO);
    }
    // SAFETY: the caller vouches for the message, whose counts are now known to be in range.
    unsafe {
        match head.endpoint() {
            KERNEL_ENDPOINT => request(thread, message),
            service => call_unit(thread, unit::reachable(thread.frame().unit, service)?, message),
        }
    }
}

/// A request to the kernel. Its descriptors stay as the caller wrote them, and are checked when used.
unsafe fn request(thread: &Thread, message: Message) -> Result<()> {
    let mut inbox = MaybeUninit::<Inbox>::uninit();
    let inbox = inbox.as_mut_ptr();
    // SAFETY: what the head counts is copied in. The kernel's handlers take no inline slices, and
    // reach the others only through `lease`.
    unsafe {
        message.post(inbox, thread, thread.frame().unit);
        let words = message.head.buffers() * size_of::<Descriptor>() / 8;
        copy_words((&raw mut (*inbox).buffers).cast(), message.buffers.cast(), words);
        requests::serve(&requests::context(thread), Request::new(inbox))?;
        message.collect(inbox, 0);
    }
    Ok(())
}

/// Calls `callee`, whether or not the caller holds an endpoint of it.
///
/// # Safety
///
/// The message's counts are in range, and its arrays hold them.
#[inline(never)]
pub unsafe fn call_unit(thread: &Thread, callee: &'static Unit, message: Message) -> Result<()> {
    if callee.is_kernel() {
        // SAFETY: the caller vouches for the message.
        return unsafe { call_kernel_unit(thread, message) };
    }
    let _masked = Masked::new();
    // SAFETY: the caller vouches for the message, and each frame below is this thread's alone.
    let run = |frame: &Frame| unsafe {
        lend_and_deliver(arch::core(), thread.frame(), frame, message, Lender::Any)
    };
    let is_alive = !callee.is_dead();
    let stack = match is_alive.then(|| callee.pool.take_spare(arch::core())).flatten() {
        Some(spare) => spare,
        None => match is_alive.then(|| thread.frame().reenter(callee)).flatten() {
            Some(frame) => {
                arch::core().stack_reuses.add(1);
                return Error::from_status(run(&frame));
            }
            None => callee.pool.take(thread, callee)?,
        },
    };
    let status = run(&stack.frame);
    callee.pool.put(arch::core(), stack);
    Error::from_status(status)
}

/// Calls a service that is linked into the kernel, on the kernel stack.
#[inline(never)]
unsafe fn call_kernel_unit(thread: &Thread, message: Message) -> Result<()> {
    // SAFETY: the caller vouches for the descriptors. If they change, `admit` finds too little room.
    let buffers =
        (0..message.head.buffers()).map(|at| unsafe { message.buffers.add(at).read_volatile() });
    let lengths = buffers.filter(|it| it.usage == usage::INLINE).map(|it| it.length as usize);
    let mut inline = Vec::new();
    inline.resize_with(lengths.fold(0, usize::saturating_add).min(MAX_INLINE_BYTES), || 0u8)?;
    let room = inline.as_mut_ptr_range();
    let mut inbox = MaybeUninit::<Inbox>::uninit();
    let (outer, frame) = (thread.frame(), Frame::in_kernel(inbox.as_mut_ptr(), thread.frame()));
    // SAFETY: the inbox is filled in as `Request` needs it, and the outer frame is restored.
    unsafe {
        message.post(frame.inbox, thread, outer.unit);
        let masked = Masked::new();
        frame.admit(arch::core(), Lender::Any, message, room.start as u64..room.end as u64)?;
        drop(masked);
        thread.set_frame(&frame);
        let cx = Context::new(&requests::Kernel, (*frame.inbox).caller);
        let result = MORTISE_KERNEL_UNIT(&cx, Request::new(frame.inbox));
        thread.set_frame(outer);
        message.collect(frame.inbox, Error::to_status(result));
        result
    }
}

/// Calls `callee` in the kernel's name, whichever unit asked for it.
///
/// # Safety
///
/// As for [`call_unit`].
pub unsafe fn as_kernel(thread: &Thread, callee: &'static Unit, message: Message) -> Result<()> {
    let outer = thread.frame();
    // SAFETY: the caller vouches for the message, and the outer frame is restored.
    unsafe {
        thread.set_frame(Frame::outermost());
        let result = call_unit(thread, callee, message);
        thread.set_frame(outer);
        result
    }
}
