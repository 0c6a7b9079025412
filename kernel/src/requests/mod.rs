//! The kernel's own interfaces. A service in the kernel calls these methods directly; any other
//! reaches them as endpoint `KERNEL_ENDPOINT`. Either way the unit that asks is that of the
//! thread's innermost frame, and the buffers that it names are checked here.

mod basics;
mod devices;
mod memory;
mod supervision;

pub use memory::{set_root_archive, space};

use crate::arch;
use crate::call::lease::{self, Lease, Lender, Patience};
use crate::call::{self, Message};
use crate::capability::{self, Notification, Object};
use crate::sync::Masked;
use crate::thread::{self, Thread};
use crate::token::readiness;
use crate::unit::Unit;
use core::sync::atomic::AtomicU64;
use mortise_abi::call::{Descriptor, Head, TokenCell, usage};
use mortise_fallible::Arc;
use mortise_service::glue::{Dispatch, Request, Transport};
use mortise_service::system::{self, Basics, Devices, Memory, Supervision};
use mortise_service::{
    AddressToken, Caller, Context, Error, Identity, Result, Sink, Source, Token,
};

pub struct Kernel;

impl Transport for Kernel {
    unsafe fn call(
        &self,
        head: Head,
        words: *mut u64,
        buffers: *const Descriptor,
        identity: &Identity,
    ) -> u16 {
        // SAFETY: the contract is the same.
        unsafe { call::from_kernel(Message { head, words, buffers }, identity) }
    }

    #[inline]
    fn token_cell(&self, token: Token) -> Option<&TokenCell> {
        readiness::cell(token)
    }

    fn object_words(&self, token: AddressToken) -> Option<&'static [AtomicU64]> {
        Unit::kernel_object(token)
    }
}

/// The context of a service that runs on `thread` in the kernel.
pub fn context(thread: &Thread) -> Context {
    Context::new(&Kernel, Caller { identity: thread.identity.get(), thread: thread.id.0, badge: 0 })
}

/// Serves a request from a domain or a process.
pub fn serve(cx: &Context, request: Request<'_>) -> Result<()> {
    fn serves<I: Dispatch<Kernel> + ?Sized>(request: &Request<'_>) -> bool {
        I::serves(request.method().interface())
    }
    if serves::<dyn Basics>(&request) {
        <dyn Basics>::dispatch(&Kernel, cx, request)
    } else if serves::<dyn Memory>(&request) {
        <dyn Memory>::dispatch(&Kernel, cx, request)
    } else if serves::<dyn Devices>(&request) {
        <dyn Devices>::dispatch(&Kernel, cx, request)
    } else {
        <dyn Supervision>::dispatch(&Kernel, cx, request)
    }
}

/// The unit that is asking.
#[inline]
fn asker() -> &'static Unit {
    thread::current().frame().unit
}

/// Copies between a buffer of the kernel's and one that the asker named, under whatever lock.
#[inline(never)]
fn exchange(own: Lease, named: Descriptor) -> usize {
    let (_masked, core) = (Masked::new(), arch::core());
    let Some(named) = Lease::resolve(core.thread(), Lender::Any, named) else { return 0 };
    let (to, from) = if own.usage == usage::WRITE { (own, named) } else { (named, own) };
    lease::copy(core, to, from, Patience::Atomic)
}

/// Copies from a buffer that the asker named, and returns what arrived.
fn fetch<'a>(from: Source<'_>, into: &'a mut [u8]) -> &'a [u8] {
    let own = Lease::kernel(usage::WRITE, into.as_mut_ptr() as u64, into.len() as u64);
    &into[..exchange(own, from.descriptor())]
}

/// Copies to a buffer that the asker named, and returns how much arrived.
fn store(to: Sink<'_>, from: &[u8]) -> usize {
    exchange(Lease::kernel(usage::READ, from.as_ptr() as u64, from.len() as u64), to.descriptor())
}

/// The valid start of a service's text.
fn text(bytes: &[u8]) -> &str {
    bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

pub fn group(group: system::Group) -> Result<Arc<thread::Group>> {
    let Object::Group(group) = capability::lookup(asker(), group.capability)? else {
        return Err(Error::INVAL);
    };
    Ok(group)
}

fn notification(
    system::Notification(capability): system::Notification,
) -> Result<Arc<Notification>> {
    let Object::Notification(notification) = capability::lookup(asker(), capability)? else {
        return Err(Error::INVAL);
    };
    Ok(notification)
}
