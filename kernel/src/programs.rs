//! Running programs, for the service that gives them an ABI.

use crate::call::lease::{self, NOWHERE};
use crate::memory::paging::Paged;
use crate::memory::{PhysAddr, frames};
use crate::sync::Masked;
use crate::thread::scheduler::{self, Interrupted};
use crate::thread::{self, Role};
use crate::token::poll;
use crate::token::readiness::{self, Listener, Watcher};
use crate::trap::{self, Cause};
use crate::{arch, clock, cpu, requests};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;
use mortise_fallible::{Box, try_box};
use mortise_service::programs::{
    self, ClockSource, CpuTime, Exit, FpState, PageFault, PollList, Priority, Registers, Shutdown,
    ThreadBody, ThreadId, ThreadStatus, Wake,
};
use mortise_service::system::{Group, Permissions, Space};
use mortise_service::{Instant, Result, Sequence, Token};

/// The kernel's side of [`programs::Programs`]. The image builder gives it to the service that has
/// the `programs` grant.
pub struct Programs;

/// Calls `visit` with where the program's `address` is, while its frame cannot be freed.
fn pinned<R>(
    address: u64,
    access: Permissions,
    visit: impl FnOnce(PhysAddr) -> R,
) -> Result<R, PageFault> {
    let found =
        thread::current().space.borrow().as_ref().and_then(|space| space.pin(address, access));
    let found = found.ok_or(PageFault { address, access })?;
    let result = visit(found);
    frames::release(found.page());
    Ok(result)
}

#[inline(never)]
fn load_space(core: &cpu::Core) {
    core.load(core.thread().space.borrow().as_ref().map_or_else(arch::empty_root, |it| it.root()));
}

impl programs::Programs for Programs {
    fn spawn(&self, body: ThreadBody) -> Result<ThreadId> {
        thread::spawn(body, Role::Program, scheduler::DEFAULT_PRIORITY)
    }

    fn attach(&self, space: Option<Space>) -> Result<()> {
        let (thread, space) = (thread::current(), space.map(requests::space).transpose()?);
        thread.root.set(space.as_ref().map_or(NOWHERE, |space| space.root().bits()));
        drop(thread.space.replace(space));
        Ok(())
    }

    fn run(&self, registers: &mut Registers) -> Exit {
        arch::interrupts_off();
        let exit = loop {
            scheduler::preempt_if_asked();
            let core = arch::core();
            let thread = core.thread();
            if thread.interrupted.load(Relaxed) {
                thread.interrupted.swap(false, SeqCst);
                break Exit::Interrupted;
            }
            if core.loaded() != thread.root.get() {
                load_space(core);
            }
            // SAFETY: interrupts are masked, and the program's address space is loaded.
            let cause = unsafe { arch::run_program(registers) };
            core.traps.add(1);
            match cause {
                Cause::Syscall => break Exit::Syscall,
                Cause::PageFault(fault) => {
                    match thread.space.borrow().as_ref().map(|space| space.page_in(fault)) {
                        Some(Paged::In) => {}
                        Some(Paged::Forbidden) => break Exit::Forbidden(fault),
                        _ => break Exit::PageFault(fault),
                    }
                }
                Cause::Exception(exception) => break Exit::Exception(exception),
                Cause::Interrupt(interrupt) => trap::interrupt(interrupt, Interrupted::Program),
            }
        };
        arch::interrupts_on();
        exit
    }

    fn try_read(&self, address: u64, into: &mut [u8]) -> bool {
        let _masked = Masked::new();
        // SAFETY: the buffer is borrowed, and any bytes are valid there.
        unsafe { lease::copy_in_sight(address, into.as_mut_ptr(), address as _, into.len()) }
    }

    fn try_write(&self, address: u64, from: &[u8]) -> bool {
        let _masked = Masked::new();
        // SAFETY: the buffer is borrowed.
        unsafe { lease::copy_in_sight(address, address as _, from.as_ptr(), from.len()) }
    }

    fn take_copy_fault(&self) -> Option<PageFault> {
        thread::current().copy_fault.take()
    }

    fn compare_exchange(&self, address: u64, expected: u32, new: u32) -> Result<u32, PageFault> {
        pinned(address & !3, Permissions::WRITE, |found| {
            let masked = Masked::new();
            // SAFETY: the word is aligned, in a pinned frame, and nothing to the kernel but bits.
            let word = unsafe { AtomicU32::from_ptr(arch::reach(found, 0, &masked).cast()) };
            word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|actual| actual)
        })
    }

    fn interrupt(&self, id: ThreadId) {
        thread::with(id, |thread| {
            thread.interrupted.store(true, SeqCst);
            scheduler::kick_if_running(thread);
            scheduler::wake(thread);
        });
    }

    fn take_interrupt(&self) -> bool {
        thread::current().interrupted.swap(false, SeqCst)
    }

    fn wake(&self, id: ThreadId) {
        thread::with(id, |thread| {
            thread.poked.store(true, SeqCst);
            scheduler::wake(thread);
        });
    }

    #[inline]
    fn sequence(&self, token: Token) -> Option<Sequence> {
        readiness::sequence(token)
    }

    fn wait(&self, watched: &[(Token, Sequence)], deadline: Instant) -> Result<Wake> {
        let thread = thread::current();
        let mut watchers = thread.watchers.borrow_mut();
        if watched.len() > watchers.len() {
            watchers.resize_with(watched.len(), Watcher::default)?;
        }
        let watchers = &watchers[..watched.len()];
        for (watcher, &(token, _)) in watchers.iter().zip(watched) {
            watcher.arm(token, Listener::Thread(thread));
        }
        thread.waiting.store(true, Relaxed);
        let outcome = || {
            let changed = |&(token, seen)| readiness::sequence(token) != Some(seen);
            if watched.iter().any(changed) || thread.poked.swap(false, SeqCst) {
                Some(Wake::Woken)
            } else if thread.interrupted.load(SeqCst) {
                Some(Wake::Interrupted)
            } else {
                (deadline != Instant::NEVER && clock::now() >= deadline).then_some(Wake::TimedOut)
            }
        };
        let wake = loop {
            match outcome() {
                Some(wake) => break wake,
                // A late notice of a change that it had seen already has used a watcher up.
                None if watchers.iter().any(Watcher::has_fired) => break Wake::Woken,
                None => scheduler::park(deadline),
            }
        };
        thread.waiting.store(false, Relaxed);
        watchers.iter().for_each(Watcher::disarm);
        Ok(wake)
    }

    fn poll_list(&self, token: Token) -> Result<Box<dyn PollList>> {
        Ok(try_box(poll::List::new(token)?)?)
    }

    fn yield_now(&self) {
        scheduler::yield_now();
    }

    fn set_priority(&self, id: ThreadId, priority: Priority) {
        thread::with(id, |thread| scheduler::set_priority(thread, priority));
    }

    fn set_group(&self, id: ThreadId, group: Option<Group>) -> Result<()> {
        let group = group.map(requests::group).transpose()?;
        thread::with(id, |thread| scheduler::set_group(thread, group));
        Ok(())
    }

    fn set_affinity(&self, id: ThreadId, cores: u8) {
        thread::with(id, |thread| scheduler::set_affinity(thread, cores));
    }

    fn fp_state(&self) -> FpState {
        let mut state = FpState::default();
        arch::save_fp(&mut state);
        state
    }

    fn set_fp_state(&self, state: &FpState) {
        arch::load_untrusted_fp(state);
    }

    fn thread_pointer(&self) -> u64 {
        arch::thread_pointer()
    }

    fn set_thread_pointer(&self, address: u64) -> Result<()> {
        let _masked = Masked::new();
        arch::set_thread_pointer(address)
    }

    fn thread_status(&self, id: ThreadId) -> Option<ThreadStatus> {
        thread::with(id, scheduler::status)
    }

    fn cores(&self) -> usize {
        cpu::online().len()
    }

    fn core_time(&self, core: usize) -> CpuTime {
        cpu::online().get(core).map(scheduler::core_time).unwrap_or_default()
    }

    fn clock_source(&self) -> ClockSource {
        clock::source()
    }

    fn set_date(&self, date: Duration) {
        clock::set_date(date);
    }

    fn entropy(&self) -> Option<[u8; 32]> {
        arch::entropy()
    }

    fn shut_down(&self, how: Shutdown) -> ! {
        cpu::stop_others();
        arch::shut_down(how)
    }
}
