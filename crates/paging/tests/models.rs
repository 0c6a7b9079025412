//! `loom` runs the pager against the kernel in every order that the memory model allows.

use loom::sync::atomic::AtomicU64;
use loom::sync::{Arc, Mutex};
use loom::thread;
use mortise_paging::{PCache, Span, VSPACE_WORDS, VSpace};
use mortise_service::system::{Absent, Frame, PageRange, Permissions, Rule};
use std::sync::atomic::Ordering::Relaxed;

/// Wraps `loom`'s word, since neither that nor the trait is this crate's.
struct Checked(AtomicU64);

mortise_paging::word!(Checked, |this| this.0);

type Page<const WORDS: usize> = Arc<Box<[Checked; WORDS]>>;

fn page<const WORDS: usize>() -> Page<WORDS> {
    let words: Vec<_> = (0..WORDS).map(|_| Checked(AtomicU64::new(0))).collect();
    Arc::new(words.try_into().ok().unwrap())
}

fn model(run: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.max_branches = 10_000;
    builder.check(run);
}

fn frames(numbers: impl IntoIterator<Item = u32>) -> Vec<Frame> {
    numbers.into_iter().map(|number| Frame::new(number, 0)).collect()
}

const ADDRESS: u64 = 0x5000;

fn span(start: u64, permissions: Permissions) -> Span {
    let rule = Rule { permissions, absent: Absent::Zeros };
    Span { range: PageRange { start, end: start + 0x1000 }, rule }
}

/// The kernel's side: it counts in `mapped` the pages that it maps, and returns the rule it used.
fn fault(page: &Page<VSPACE_WORDS>, tables: &Mutex<()>, mapped: &AtomicU64) -> Option<Rule> {
    let _tables = tables.lock().unwrap();
    let faulting = VSpace(page).try_fault()?;
    let rule = faulting.rule(ADDRESS)?;
    mapped.store(mapped.load(Relaxed) + 1, Relaxed);
    faulting.log(ADDRESS);
    Some(rule)
}

#[test]
fn each_frame_leaves_a_cache_once_and_in_order() {
    model(|| {
        let page = page();
        let theirs = page.clone();
        let core = thread::spawn(move || [(); 2].map(|()| PCache(&theirs).take()));
        PCache(&page).stock(&frames([1]));
        PCache(&page).stock(&frames([2, 3]));
        let taken = core.join().unwrap().into_iter().flatten();
        let all: Vec<_> = taken.chain(std::iter::from_fn(|| PCache(&page).take())).collect();
        assert_eq!(all, frames(1..=3));
    });
}

#[test]
fn a_full_cache_reuses_a_slot_only_once_it_has_been_read() {
    const CAPACITY: usize = PCache::<Checked>::CAPACITY;
    model(|| {
        let page = page();
        assert_eq!(PCache(&page).take(), None);
        PCache(&page).stock(&frames(1..=CAPACITY as u32));
        let theirs = page.clone();
        let core = thread::spawn(move || PCache(&theirs).take());
        if PCache(&page).level() == Some(CAPACITY - 1) {
            PCache(&page).stock(&frames([999]));
        }
        assert_eq!(core.join().unwrap(), Some(Frame::new(1, 0)));
    });
}

#[test]
fn nothing_is_mapped_in_a_withdrawn_range_that_the_log_did_not_tell() {
    model(|| {
        let (page, shared) = (page(), Arc::new((Mutex::new(()), AtomicU64::new(0))));
        VSpace(&page).edit(|| ()).publish(span(ADDRESS, Permissions::WRITE));
        let (their_page, theirs) = (page.clone(), shared.clone());
        let core =
            thread::spawn(move || [(); 2].map(|()| fault(&their_page, &theirs.0, &theirs.1)));
        let editing = VSpace(&page).edit(|| drop(shared.0.lock()));
        let logged = editing.drain(|address| assert_eq!(address, ADDRESS));
        assert_eq!(shared.1.load(Relaxed), logged);
        editing.withdraw(span(ADDRESS, Permissions::WRITE).range);
        drop(editing);
        core.join().unwrap();
        assert_eq!(shared.1.load(Relaxed), logged);
    });
}

#[test]
fn a_fault_never_sees_half_of_an_edit() {
    model(|| {
        let (page, shared) = (page(), Arc::new((Mutex::new(()), AtomicU64::new(0))));
        let (old, new) = (span(ADDRESS, Permissions::READ), span(0x1000, Permissions::WRITE));
        VSpace(&page).edit(|| ()).publish(old);
        let (their_page, theirs) = (page.clone(), shared.clone());
        let core = thread::spawn(move || fault(&their_page, &theirs.0, &theirs.1));
        // The new start with the old end would make the address writable.
        let editing = VSpace(&page).edit(|| drop(shared.0.lock()));
        editing.withdraw(old.range);
        editing.publish(new);
        drop(editing);
        assert!(core.join().unwrap().is_none_or(|rule| rule == old.rule));
    });
}
