//! `loom` runs the services' lock against a model of the kernel's sleep, in every order that the
//! memory model allows. A lost wake-up shows as a deadlock.

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};
use loom::sync::{Arc, Condvar, Mutex};
use loom::thread;

#[path = "../src/mutex/word.rs"]
mod word;

#[derive(Default)]
struct Counter {
    word: AtomicU32,
    count: UnsafeCell<u32>,
    /// The kernel's list of sleepers.
    sleepers: Mutex<Vec<u32>>,
    woken: Condvar,
}

impl Counter {
    fn sleep_if(&self, thread: u32, seen: u32) {
        let mut sleepers = self.sleepers.lock().unwrap();
        if self.word.load(Relaxed) == seen {
            sleepers.insert(0, thread);
            while sleepers.contains(&thread) {
                sleepers = self.woken.wait(sleepers).unwrap();
            }
        }
    }

    fn increment(&self, thread: u32) -> u32 {
        if !word::try_take(&self.word, thread) {
            word::contend(&self.word, thread, |seen| self.sleep_if(thread, seen));
        }
        // SAFETY: the lock is held, which is what `loom` checks.
        let count = self.count.with_mut(|count| unsafe { count.replace(*count + 1) });
        if word::release(&self.word) {
            self.sleepers.lock().unwrap().pop();
            self.woken.notify_all();
        }
        count
    }
}

#[test]
fn three_threads_each_have_the_lock_alone() {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(|| {
        let counter = Arc::new(Counter::default());
        let others = [1, 2].map(|id| {
            let counter = counter.clone();
            thread::spawn(move || counter.increment(id))
        });
        let own = counter.increment(3);
        let [first, second] = others.map(|other| other.join().unwrap());
        let mut seen = [own, first, second];
        seen.sort_unstable();
        assert_eq!(seen, [0, 1, 2]);
    });
}
