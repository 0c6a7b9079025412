//! Saying what went wrong: who failed, why, and a backtrace with names.

use crate::call::Frame;
use crate::log::{self, log};
use crate::unit::{self, Unit, life};
use crate::{arch, cpu, thread};
use core::fmt::Arguments;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use mortise_image::symbols::{self, Symbol};
use mortise_service::programs::Shutdown;
use mortise_service::system::Permissions;

const MAX_BACKTRACE: usize = 24;

/// Where a failure happened.
#[derive(Clone, Copy)]
pub struct Site {
    /// The faulting instruction, if there was one.
    pub pc: Option<u64>,
    pub frame_pointer: u64,
}

/// A function that was running, and where its frame is.
struct Caller {
    address: u64,
    frame_pointer: u64,
    symbol: Option<Symbol<'static>>,
}

/// Follows frame pointers, which on both architectures lead to the caller's and a return address.
fn backtrace(unit: &'static Unit, site: Site) -> impl Iterator<Item = Caller> {
    let word = move |address: u64| {
        let found = unit
            .image()
            .filter(|_| address.is_multiple_of(8))
            .and(unit.translate(address, Permissions::READ))?;
        // SAFETY: a unit's memory is in the direct map.
        Some(unsafe { found.direct::<u64>().read_volatile() })
    };
    let mut next = site.frame_pointer;
    let returns = core::iter::from_fn(move || {
        // One less than a return address is within the call, even one that never returns.
        let address = arch::without_signature(word(next.wrapping_add(8))?).checked_sub(1)?;
        // The outermost frame was entered by the kernel, not called.
        next = word(next).filter(|&outer| outer != 0)?;
        Some((address, next))
    });
    site.pc.map(|pc| (pc, site.frame_pointer)).into_iter().chain(returns).take(MAX_BACKTRACE).map(
        move |(address, frame_pointer)| Caller {
            address,
            frame_pointer,
            symbol: unit.image().and_then(|image| symbols::find(image.symbols, address)),
        },
    )
}

/// The service at fault: the innermost one on the stack during this call, or else the one called.
fn culprit(frame: &Frame, site: Site) -> &'static str {
    // A frame in the kernel lies on the kernel stack, just above all that it has called.
    let limit = if frame.unit.is_kernel() && !frame.inbox.is_null() {
        frame.inbox as u64
    } else {
        u64::MAX
    };
    let inner = backtrace(frame.unit, site).take_while(|caller| caller.frame_pointer < limit);
    // SAFETY: a frame's inbox, if it has one, lasts as long as it does, and has a head.
    let called = (!frame.inbox.is_null())
        .then(|| unsafe { (&raw const (*frame.inbox).head).read_volatile() }.endpoint());
    let mut suspects = inner.filter_map(|caller| caller.symbol?.service).chain(called);
    let member = suspects.find_map(|index| frame.unit.members().find(|member| member.0 == index));
    member.map_or(frame.unit.name(), |(_, service)| service.name)
}

fn describe(frame: &Frame, verb: &str, cause: Arguments<'_>, site: Site) {
    log!("{} {verb}: {cause}", culprit(frame, site));
    for (depth, Caller { address, symbol, .. }) in backtrace(frame.unit, site).enumerate() {
        log!("  #{depth} {address:#x} {}", symbol.map_or("?", |symbol| symbol.name));
    }
}

/// Reports the failure of the unit that the thread is in, and takes it down.
pub fn death(verb: &str, cause: Arguments<'_>, site: Site) {
    let frame = thread::current().frame();
    if !frame.unit.is_dead() {
        describe(frame, verb, cause, site);
        frame.unit.kill(format_args!("{verb}: {cause}"));
    }
}

/// Stops the other cores, and goes no further if the report of a failure has itself failed.
fn take_over() {
    static FAILING: AtomicBool = AtomicBool::new(false);
    cpu::stop_others();
    if FAILING.swap(true, SeqCst) {
        arch::shut_down(Shutdown::PowerOff);
    }
    log::seize();
}

/// Reports the failure of the kernel, or of a service placed in it, and ends the system.
pub fn fatal(verb: &str, cause: Arguments<'_>, site: Site) -> ! {
    take_over();
    let has_thread = !arch::core().current.load(Relaxed).is_null();
    let frame = has_thread
        .then(|| arch::core().thread().frame())
        .filter(|frame| core::ptr::eq(frame.unit, unit::kernel()));
    describe(frame.unwrap_or(Frame::outermost()), verb, cause, site);
    end_without(unit::kernel())
}

/// Ends the system, because `unit` has died and nothing can rebuild what it knew.
pub fn lose(unit: &Unit) -> ! {
    take_over();
    end_without(unit)
}

/// Nothing more is written, so a disk is left as its journal promises for a loss of power. A system
/// that has never come up would only fail again.
fn end_without(unit: &Unit) -> ! {
    let (verb, how) = match life::has_booted() && arch::can_reboot() {
        true => ("rebooting", Shutdown::Reboot),
        false => ("stopping", Shutdown::PowerOff),
    };
    log!("{verb}: {} cannot be restarted", unit.name());
    arch::shut_down(how)
}

/// Says why the system cannot go on, and stops the machine.
pub fn refuse(reason: Arguments<'_>) -> ! {
    take_over();
    log!("stopping: {reason}");
    arch::shut_down(Shutdown::PowerOff)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    let site = Site { pc: None, frame_pointer: mortise_runtime::placement::frame_pointer() };
    match info.location() {
        Some(location) => {
            fatal("panicked", format_args!("{}, at {location}", info.message()), site)
        }
        None => fatal("panicked", format_args!("{}", info.message()), site),
    }
}
