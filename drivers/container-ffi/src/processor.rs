//! Starting Linux, its threads, and taking turns on its one processor.

use crate::Host;
use core::ffi::{CStr, c_char, c_void};
use core::marker::PhantomData;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::{Box, VecDeque, try_box};
use mortise_service::system::{Capability, DEVICE_WINDOW, Notification};
use mortise_service::{Arena, Context, Error, Instant, Mutex, Result};
use spin::Once;

const GUESTS: usize = 8;

/// What Linux is given.
pub struct Machine {
    /// Its memory.
    pub arena: Arena,
    /// What its interrupts raise, each with its number for a cause.
    pub interrupts: Notification,
    /// Its parameters.
    pub command_line: &'static CStr,
    /// Its devices, or nothing. Their registers must have been mapped, like those of `functions`.
    pub device_tree: &'static mut [u8],
    /// How many PCI functions it has.
    pub functions: u32,
}

#[repr(C)]
struct RawMachine {
    address: u64,
    physical: u64,
    bytes: u64,
    device_window: u64,
    interrupts: u64,
    command_line: *const c_char,
    device_tree: *mut u8,
    functions: u32,
}

type Work = unsafe extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn mortise_boot(machine: &RawMachine) -> !;
    fn mortise_task_run();
    fn mortise_visit(work: Work, argument: *mut c_void);
    fn mortise_guest_wake(guest: u32) -> u64;
    fn mortise_guest_run(work: Work, argument: *mut c_void);
}

/// What a new thread is for.
enum Job {
    Boot(Machine),
    /// A task, with this bell.
    Task(Notification),
}

/// The container's Linux. There is one in a process.
pub struct Linux {
    pub(crate) host: &'static dyn Host,
    /// The way to the kernel, for Linux's calls, which come with no context.
    pub(crate) cx: Context,
    pub(crate) interrupts: Notification,
    /// The idle task's thread has it, whichever task is running, unless it sleeps.
    processor: Mutex<()>,
    jobs: Mutex<VecDeque<Job>>,
    guests: [Guest; GUESTS],
    booted: Notification,
    undriven: AtomicU32,
}

#[derive(Default)]
struct Guest {
    /// How many threads have it or wait for it.
    users: AtomicU32,
    turn: Mutex<()>,
}

static LINUX: Once<Linux> = Once::new();

/// Linux calls out only once it has been started.
#[inline]
pub(crate) fn linux() -> &'static Linux {
    LINUX.get().expect("Linux is running")
}

/// The idle task's hold on the processor. Only its thread uses it.
static mut IDLE: Option<(&Context, Option<mortise_service::MutexGuard<'static, ()>>)> = None;

/// Leave to call the functions that do not sleep.
pub struct Visit(PhantomData<*mut ()>);

/// Leave to call the functions that may sleep.
pub struct Task(PhantomData<*mut ()>);

/// Has `enter` call `work`.
#[inline]
fn through_c<R, F: FnOnce() -> R>(work: F, enter: impl FnOnce(Work, *mut c_void)) -> R {
    unsafe extern "C" fn run<R, F: FnOnce() -> R>(state: *mut c_void) {
        // SAFETY: it is the state below, which outlives the call.
        let (work, result) = unsafe { &mut *state.cast::<(Option<F>, Option<R>)>() };
        *result = work.take().map(|work| work());
    }
    let mut state = (Some(work), None);
    enter(run::<R, F>, (&raw mut state).cast());
    state.1.expect("Linux has done the work")
}

impl Linux {
    /// Boots it, and waits until its drivers have been probed. It fails with `NODEV` if a device is
    /// left without one. Each further thread of the service must call [`Linux::run_thread`].
    pub fn boot(cx: &Context, host: &'static dyn Host, machine: Machine) -> Result<&'static Self> {
        let (interrupts, booted) = (machine.interrupts, cx.notification_new()?);
        if LINUX.is_completed() {
            return Err(Error::EXIST);
        }
        let linux = LINUX.call_once(|| Self {
            host,
            cx: *cx,
            interrupts,
            processor: Mutex::new(()),
            jobs: Mutex::default(),
            guests: Default::default(),
            booted,
            undriven: AtomicU32::new(0),
        });
        linux.start_thread(cx, Job::Boot(machine))?;
        cx.notification_wait(booted, Instant::NEVER)?;
        if linux.undriven.load(Relaxed) == 0 { Ok(linux) } else { Err(Error::NODEV) }
    }

    fn start_thread(&self, cx: &Context, job: Job) -> Result<()> {
        let mut jobs = self.jobs.lock(cx);
        jobs.reserve(1)?;
        cx.thread_start()?;
        Ok(jobs.push_back(job)?)
    }

    /// The body of a thread that the container has started.
    pub fn run_thread(cx: &Context) -> Result<()> {
        let job = LINUX.get().and_then(|linux| linux.jobs.lock(cx).pop_front());
        match job.ok_or(Error::NOENT)? {
            Job::Boot(machine) => linux().run_idle_task(Box::leak(try_box(*cx)?), machine),
            Job::Task(bell) => {
                cx.notification_wait(bell, Instant::NEVER)?;
                // SAFETY: the bell has rung, so Linux has switched to the task that it belongs to.
                unsafe { mortise_task_run() };
                cx.revoke(bell.0)
            }
        }
    }

    fn run_idle_task(&'static self, cx: &'static Context, machine: Machine) -> ! {
        let Machine { arena, interrupts, command_line, device_tree, functions } = machine;
        let tree = (!device_tree.is_empty()).then_some(device_tree.as_mut_ptr());
        let machine = RawMachine {
            address: arena.words().as_ptr() as u64,
            physical: arena.physical(),
            bytes: size_of_val(arena.words()) as u64,
            device_window: DEVICE_WINDOW,
            interrupts: interrupts.0.0,
            command_line: command_line.as_ptr(),
            device_tree: tree.unwrap_or_default(),
            functions,
        };
        // SAFETY: `boot` makes one such job, and all that the machine points to lasts for good.
        unsafe {
            IDLE = Some((cx, Some(self.processor.lock(cx))));
            mortise_boot(&machine)
        }
    }

    /// Runs `work` once Linux is idle.
    #[inline]
    pub fn visit<R>(&self, cx: &Context, work: impl FnOnce(&Visit) -> R) -> R {
        let _processor = self.processor.lock(cx);
        // SAFETY: the idle task is asleep, and stays so.
        through_c(|| work(&Visit(PhantomData)), |run, state| unsafe { mortise_visit(run, state) })
    }

    /// Runs `work` as one of Linux's tasks, on this thread.
    pub fn task<R>(&self, cx: &Context, work: impl FnOnce(&Task) -> Result<R>) -> Result<R> {
        let guests = (0..).zip(&self.guests);
        let (index, guest) =
            guests.min_by_key(|(_, it)| it.users.load(Relaxed)).ok_or(Error::IO)?;
        guest.users.fetch_add(1, Relaxed);
        let turn = guest.turn.lock(cx);
        // SAFETY: the guest is this thread's, so it is not awake.
        let bell = self.visit(cx, |_| unsafe { mortise_guest_wake(index) });
        wait_for(bell);
        // SAFETY: its bell has rung, so Linux has switched to it.
        let enter = |run, state| unsafe { mortise_guest_run(run, state) };
        let result = through_c(|| work(&Task(PhantomData)), enter);
        drop(turn);
        guest.users.fetch_sub(1, Relaxed);
        result
    }
}

/// A wait fails only in a unit that has died, and then it does not return.
pub(crate) fn wait_for(bell: u64) {
    let waited = linux().cx.notification_wait(Notification(Capability(bell)), Instant::NEVER);
    waited.expect("a bell lasts while it is used");
}

#[unsafe(no_mangle)]
extern "C" fn host_booted(undriven: u32) {
    linux().undriven.store(undriven, Relaxed);
    host_ring(linux().booted.0.0);
}

#[unsafe(no_mangle)]
extern "C" fn host_bell_new() -> u64 {
    linux().cx.notification_new().map_or(0, |bell| bell.0.0)
}

#[unsafe(no_mangle)]
extern "C" fn host_thread_new() -> u64 {
    let linux = linux();
    let Ok(bell) = linux.cx.notification_new() else { return 0 };
    // Under the wrong thread's name, a wait for this lock only lends its priority in vain.
    let started = linux.start_thread(&linux.cx, Job::Task(bell));
    started.inspect_err(|_| _ = linux.cx.revoke(bell.0)).map_or(0, |()| bell.0.0)
}

#[unsafe(no_mangle)]
extern "C" fn host_ring(bell: u64) {
    let rung = linux().cx.notification_signal(Notification(Capability(bell)));
    rung.expect("a bell lasts while it is used");
}

#[unsafe(no_mangle)]
extern "C" fn host_await(bell: u64) {
    wait_for(bell);
}

#[unsafe(no_mangle)]
extern "C" fn host_idle(deadline: u64) -> u64 {
    let idle = &raw mut IDLE;
    // SAFETY: only the idle task calls this, on the thread that set it.
    let (cx, hold) = unsafe { (*idle).as_mut() }.expect("Linux is running");
    *hold = None;
    let causes = cx.notification_take(linux().interrupts, Instant(deadline));
    *hold = Some(linux().processor.lock(cx));
    causes.expect("the notification lasts for good")
}

#[unsafe(no_mangle)]
extern "C" fn host_poll() -> u64 {
    let causes = linux().cx.notification_take(linux().interrupts, Instant(0));
    causes.expect("the notification lasts for good")
}
