//! The threads, and the one list of tasks that are ready to run on any of them.

use crate::{queue, timers};
use alloc::sync::Arc;
use async_task::{Runnable, Task};
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use crossbeam_queue::SegQueue;
use mortise_native::queue::Spin;
use mortise_posix::direct::{self, Delivery, Lock, now};
use mortise_service::{Error, Result};

static READY: SegQueue<Runnable> = SegQueue::new();

/// Starts a task. Dropping the result cancels it, unless it has been detached.
pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    let (runnable, task) = async_task::spawn(work, |runnable| {
        READY.push(runnable);
        queue::ring(1);
    });
    runnable.schedule();
    task
}

/// Runs tasks on `threads` threads, of which the caller is one, until `main` has ended.
pub fn run<T: Send + 'static>(
    threads: usize,
    main: impl Future<Output = T> + Send + 'static,
) -> Result<T> {
    queue::open()?;
    let shared = Arc::new((AtomicBool::new(false), Lock::new(None)));
    let stop = |has_ended: &AtomicBool| {
        has_ended.store(true, SeqCst);
        queue::ring(u32::MAX);
    };
    for _ in 1..threads {
        let own = shared.clone();
        direct::spawn(move || serve(&own.0)).inspect_err(|_| stop(&shared.0))?;
    }
    let own = shared.clone();
    let _main = spawn(async move {
        let outcome = main.await;
        *own.1.lock() = Some(outcome);
        stop(&own.0);
    });
    serve(&shared.0);
    shared.1.lock().take().ok_or(Error::CANCELED)
}

fn serve(has_ended: &AtomicBool) {
    let mut spin = Spin::new(direct::machine().cores.into());
    while !has_ended.load(SeqCst) {
        queue::reap();
        timers::fire();
        if let Some(runnable) = READY.pop() {
            runnable.run();
            continue;
        }
        let is_quiet = || READY.is_empty() && !queue::has_completions() && !has_ended.load(SeqCst);
        let since = now();
        while is_quiet() && now() < timers::earliest().min(since + spin.budget()) {
            core::hint::spin_loop();
        }
        if is_quiet()
            && queue::sleep_unless(|| is_quiet().then(timers::earliest)) == Err(Error::INTR)
            && direct::deliver_signals() == Delivery::Interrupting
        {
            queue::cancel_all();
        }
        spin.learn(now().since(since));
    }
}
