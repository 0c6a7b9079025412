//! The pager as a program sees it: loads and stores that fault until they succeed.

#![allow(clippy::disallowed_types, clippy::disallowed_methods, reason = "tests run on the host")]

use mortise_interfaces::pager::{Contents, Created, Discard, LOWEST_ADDRESS, Limits, Mapping};
use mortise_interfaces::pager::{Motion, Pager, Place, Residency, Shown, Traits};
use mortise_interfaces::pages::{Backing, Pages, Stores};
use mortise_mem::{Peers, Server};
use mortise_service::system::{Frame, PageRange, Permissions, Sharing, Space};
use mortise_service::{Context, Error, Handle, HandleTable, Identity, Result, Service};
use mortise_service::{Sink, Source, Wire};
use mortise_testkit::Machine;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use zerocopy::IntoBytes;

const PAGE: u64 = 4096;
const FILE_PAGES: u8 = 40;
const READ: Permissions = Permissions::READ;
const READ_WRITE: Permissions = READ.union(Permissions::WRITE);

/// A page cache with one file, whose every page starts with its own number.
struct Cache {
    file: Vec<Frame>,
    backings: HandleTable<Vec<Frame>>,
    retained: AtomicUsize,
}

impl Cache {
    fn keep(&self, cx: &Context, frames: Vec<Frame>) -> Result<Backing> {
        self.retained.fetch_add(1, SeqCst);
        self.backings.insert(cx, mortise_fallible::Arc::new(frames)?).map(Backing)
    }
}

impl Pages for Cache {
    fn retain(&self, cx: &Context, file: Handle, _: Stores) -> Result<Backing> {
        if file == handle(1) { self.keep(cx, self.file.clone()) } else { Err(Error::NODEV) }
    }

    fn retain_anonymous(&self, cx: &Context, bytes: u64) -> Result<Backing> {
        self.keep(cx, (0..bytes / PAGE).map(|_| cx.frame_new().unwrap()).collect())
    }

    /// Of the pages that are not needed, the last of the file is never at hand.
    fn pages(
        &self,
        cx: &Context,
        of: Backing,
        first: u64,
        needed: u64,
        into: Sink<'_>,
    ) -> Result<()> {
        let file = self.backings.get(cx, of.0)?;
        file.get(needed as usize).ok_or(Error::NXIO)?;
        let count = file.len().saturating_sub(1).max(needed as usize + 1);
        cx.copy(into, file[first as usize..count].as_bytes());
        Ok(())
    }

    fn sync(&self, cx: &Context, backing: Backing, _: u64, _: u64) -> Result<()> {
        self.backings.get(cx, backing.0).map(drop)
    }

    fn punch(&self, _: &Context, _: Backing, _: u64, _: u64) -> Result<()> {
        Err(Error::OPNOTSUPP)
    }

    fn presence(&self, _: &Context, _: Backing, _: u64) -> Result<u64> {
        Ok(u64::MAX)
    }

    fn reclaim(&self, _: &Context, _: u64) -> Result<u64> {
        Ok(0)
    }

    fn release(&self, cx: &Context, backing: Backing) -> Result<()> {
        self.backings.remove(cx, backing.0).expect("a backing is released once");
        self.retained.fetch_sub(1, SeqCst);
        Ok(())
    }
}

fn handle(word: u64) -> Handle {
    Handle::take(&[word]).unwrap()
}

#[derive(Clone, Copy)]
struct Program {
    machine: &'static Machine,
    cache: &'static Cache,
    mem: &'static Server,
    cx: Context,
    own: Created,
}

impl Program {
    fn on_machine(frames: u64) -> Self {
        let machine = Machine::new();
        machine.set_frames(frames);
        let cx = machine.context(Identity::default());
        let page = |number| {
            let frame = cx.frame_new().unwrap();
            cx.copy(Sink::frame(frame), &[number][..]);
            frame
        };
        let (file, backings) = ((0..FILE_PAGES).map(page).collect(), HandleTable::new(&cx));
        let cache = Box::leak(Box::new(Cache { file, backings, retained: 0.into() }));
        let mem = Box::leak(Box::new(Server::start(&cx, Peers { fs: cache }).unwrap()));
        let own = mem.create(&cx).unwrap();
        mem.arrange(&cx, own.layout, LOWEST_ADDRESS, 1 << 46).unwrap();
        Self { machine, cache, mem, cx, own }
    }

    fn new() -> Self {
        Self::on_machine(65_536)
    }

    fn fork(&self) -> Self {
        Self { own: self.mem.fork(&self.cx, self.own.layout).unwrap(), ..*self }
    }

    fn exit(self) {
        self.mem.destroy(&self.cx, self.own.layout).unwrap();
    }

    fn map(&self, mapping: Mapping) -> Result<u64> {
        self.mem.map(&self.cx, self.own.layout, mapping, Limits::NONE)
    }

    fn protect(&self, range: PageRange, permissions: Permissions) -> Result<()> {
        self.mem.protect(&self.cx, self.own.layout, range, permissions, Limits::NONE)
    }

    /// One fault must be enough.
    fn access(&self, mut copy: impl FnMut() -> usize) -> Result<()> {
        self.machine.attach(self.own.space);
        if copy() == 0 {
            let fault = self.machine.take_copy_fault().unwrap();
            self.mem.fault(&self.cx, self.own.layout, fault.address, fault.access)?;
            assert_eq!(copy(), 1);
        }
        Ok(())
    }

    fn load(&self, address: u64) -> Result<u8> {
        let mut byte = [0];
        self.access(|| self.cx.copy(&mut byte[..], Source::program(address, 1))).map(|()| byte[0])
    }

    fn store(&self, address: u64, byte: u8) -> Result<()> {
        self.access(|| self.cx.copy(Sink::program(address, 1), &[byte][..]))
    }

    fn resident(&self) -> u64 {
        self.mem.usage(&self.cx, self.own.layout).unwrap().resident_pages
    }
}

fn zeros(pages: u64) -> Mapping {
    Mapping::private(Place::Near(0), pages * PAGE, Contents::Zeros, READ_WRITE)
}

fn file(first_page: u64, pages: u64) -> Mapping {
    Mapping { contents: Contents::File { file: handle(1), first_page }, ..zeros(pages) }
}

fn pages(start: u64, count: u64) -> PageRange {
    PageRange { start, end: start + count * PAGE }
}

#[test]
fn mappings_go_downwards_and_take_frames_only_when_touched() {
    let program = Program::new();
    let (high, low) = (program.map(zeros(4)).unwrap(), program.map(zeros(2)).unwrap());
    assert_eq!((high - low, program.resident()), (2 * PAGE, 0));
    assert_eq!((program.store(high + 5, 9), program.load(high + 5)), (Ok(()), Ok(9)));
    assert_eq!((program.load(low), program.resident()), (Ok(0), 2));
    assert_eq!(program.load(low - 1), Err(Error::FAULT));
    program
        .mem
        .discard(&program.cx, program.own.layout, pages(high, 1), Discard::Unneeded)
        .unwrap();
    assert_eq!(program.load(high + 5), Ok(0));
}

#[test]
fn a_fork_copies_private_pages_and_shares_shared_ones() {
    let parent = Program::new();
    let private = parent.map(zeros(1)).unwrap();
    let shared = parent.map(Mapping { sharing: Sharing::Shared, ..zeros(1) }).unwrap();
    parent.store(private, 1).unwrap();
    let (free, child) = (parent.cx.frame_counts().free, parent.fork());
    assert_eq!((child.load(private), parent.cx.frame_counts().free), (Ok(1), free));
    // Giving the permission again must not make the common frame writable.
    child.protect(pages(private, 1), READ_WRITE).unwrap();
    child.store(private, 2).and(child.store(shared, 3)).unwrap();
    assert_eq!([private, shared].map(|at| parent.load(at)), [Ok(1), Ok(3)]);
    parent.store(private, 4).unwrap();
    assert_eq!((child.load(private), parent.cx.frame_counts().free), (Ok(2), free - 1));
}

#[test]
fn only_a_shared_mapping_writes_to_its_file() {
    let program = Program::new();
    let [private, shared, witness] = [Sharing::Private, Sharing::Shared, Sharing::Private]
        .map(|sharing| program.map(Mapping { sharing, ..file(38, 3) }).unwrap());
    program.store(private, 77).and(program.store(shared + PAGE, 88)).unwrap();
    assert_eq!([private, witness, witness + PAGE].map(|at| program.load(at)), [77, 38, 88].map(Ok));
    assert_eq!(program.load(shared + 2 * PAGE), Err(Error::NXIO));
}

#[test]
fn a_file_comes_in_blocks_of_what_is_at_hand_within_the_mapping() {
    let (program, start) = (Program::new(), (1 << 30) + PAGE);
    program.map(Mapping { place: Place::Vacant(start), permissions: READ, ..file(2, 38) }).unwrap();
    assert_eq!((program.load(start + 3 * PAGE), program.resident()), (Ok(5), 31));
    assert_eq!((program.load(start + 33 * PAGE), program.resident()), (Ok(35), 37));
    assert!((0..38).all(|page| program.load(start + page * PAGE) == Ok(2 + page as u8)));
    assert_eq!(program.store(start, 0), Err(Error::ACCES));
}

#[test]
fn the_kernel_pages_what_is_published_and_each_fault_is_told_once() {
    let program @ Program { machine, mem, cx, own, .. } = Program::new();
    let start = program.map(zeros(1000)).unwrap();
    machine.attach(own.space);
    let store = |page: u64| cx.copy(Sink::program(start + page * PAGE, 1), &[1][..]) == 1;
    let calls =
        (0..1000).filter(|&page| !store(page) && program.store(start + page * PAGE, 1).is_ok());
    let calls = calls.count() as u64;
    // The first finds the PCache empty, and the others the OPLog full.
    assert_eq!((calls, program.resident()), (1 + 999 / 129, 1000));
    let faults = [(); 2].map(|()| mem.take_tally(&cx, own.layout).unwrap().faults);
    assert_eq!(faults, [1000 - calls, 0]);
}

#[test]
fn pages_that_only_the_log_tells_of_are_unmapped_and_protected() {
    let program @ Program { mem, cx, own, .. } = Program::new();
    let apart = |start| program.map(Mapping { place: Place::Vacant(start), ..zeros(3) }).unwrap();
    let [first, gone, kept] = [1 << 30, 2 << 30, 3 << 30].map(apart);
    [first, gone + PAGE, kept].iter().for_each(|&at| program.store(at, 1).unwrap());
    mem.unmap(&cx, own.layout, pages(gone + PAGE, 1)).unwrap();
    program.protect(pages(kept, 2), READ).unwrap();
    let stores =
        [gone, gone + PAGE, gone + 2 * PAGE, kept, kept + PAGE].map(|at| program.store(at, 2));
    assert_eq!(stores, [Ok(()), Err(Error::FAULT), Ok(()), Err(Error::ACCES), Err(Error::ACCES)]);
}

#[test]
fn a_page_keeps_its_contents_while_it_is_forbidden() {
    let program = Program::new();
    let start = program.map(zeros(3)).unwrap();
    program.store(start + PAGE, 6).unwrap();
    program.protect(pages(start + PAGE, 1), Permissions::empty()).unwrap();
    assert_eq!(
        [0, 1, 2].map(|n| program.load(start + n * PAGE)),
        [Ok(0), Err(Error::ACCES), Ok(0)]
    );
    program.protect(pages(start, 3), READ_WRITE).unwrap();
    assert_eq!((program.load(start + PAGE), program.store(start + PAGE, 7)), (Ok(6), Ok(())));
}

#[test]
fn a_refused_request_changes_nothing() {
    let program = Program::new();
    let start = program.map(zeros(1)).unwrap();
    program.map(Mapping { permissions: READ, ceiling: READ, ..file(0, 1) }).unwrap();
    program.store(start, 5).unwrap();
    let over = |mapping| Mapping { place: Place::Replacing(start), ..mapping };
    let unmappable = Contents::File { file: handle(2), first_page: 0 };
    for (mapping, error) in [
        (Mapping { place: Place::Vacant(start), ..zeros(1) }, Error::EXIST),
        (Mapping { place: Place::Replacing(LOWEST_ADDRESS - PAGE), ..zeros(1) }, Error::PERM),
        (Mapping { place: Place::Replacing(Space::END), ..zeros(1) }, Error::NOMEM),
        (Mapping { place: Place::Replacing(start + 1), ..zeros(1) }, Error::INVAL),
        (over(Mapping { contents: unmappable, ..zeros(1) }), Error::NODEV),
        (over(Mapping { ceiling: READ, ..file(0, 1) }), Error::ACCES),
        (over(file(u64::MAX, 1)), Error::OVERFLOW),
        (over(zeros(65_537)), Error::NOMEM),
        (zeros(u64::MAX / PAGE), Error::NOMEM),
    ] {
        assert_eq!(program.map(mapping), Err(error), "{mapping:?}");
    }
    assert_eq!(program.protect(pages(start, 2), READ), Err(Error::NOMEM));
    assert_eq!(program.protect(pages(start - PAGE, 2), Permissions::EXECUTE), Err(Error::ACCES));
    assert_eq!((program.load(start), program.store(start, 6)), (Ok(5), Ok(())));
    assert_eq!(program.cache.retained.load(SeqCst), 1);
    program.map(over(Mapping { contents: Contents::SparseZeros, ..zeros(65_537) })).unwrap();
    assert_eq!(program.load(start), Ok(0));
}

#[test]
fn the_heap_grows_until_it_nears_a_mapping_and_forgets_what_it_gives_back() {
    let (program, start) = (Program::new(), 1 << 30);
    let brk = |address| {
        program.mem.move_break(&program.cx, program.own.layout, address, Limits::NONE).unwrap()
    };
    program.mem.arrange(&program.cx, program.own.layout, start, Space::END).unwrap();
    program.map(Mapping { place: Place::Vacant(start + 4 * PAGE), ..zeros(1) }).unwrap();
    assert_eq!([0, u64::MAX, start + 3 * PAGE + 1].map(brk), [start; 3]);
    assert_eq!(brk(start + 3 * PAGE), start + 3 * PAGE);
    program.store(start + PAGE, 1).unwrap();
    assert_eq!((brk(start + 1), program.load(start + PAGE)), (start + 1, Err(Error::FAULT)));
    assert_eq!((brk(start + PAGE + 1), program.load(start + PAGE)), (start + PAGE + 1, Ok(0)));
}

#[test]
fn a_stack_grows_within_its_limit_and_keeps_its_distance() {
    let (program, top, mib) = (Program::new(), 1 << 32, 1 << 20);
    let grow = |at, stack_bytes| {
        program.mem.grow_stack(
            &program.cx,
            program.own.layout,
            at,
            Limits { stack_bytes, ..Limits::NONE },
        )
    };
    let place = Place::Vacant(top - PAGE);
    program.map(Mapping { place, contents: Contents::Stack, ..zeros(1) }).unwrap();
    program.map(Mapping { place: Place::Vacant(top - 8 * mib - PAGE), ..zeros(1) }).unwrap();
    assert_eq!([top - mib - 1, top].map(|at| grow(at, mib)), [Err(Error::FAULT); 2]);
    assert_eq!((grow(top - mib, mib), program.store(top - mib, 1)), (Ok(()), Ok(())));
    let hint = top - mib - PAGE;
    assert_ne!(program.map(Mapping { place: Place::Near(hint), ..zeros(1) }).unwrap(), hint);
    assert_eq!([1, 0].map(|by| grow(top - 7 * mib - by, u64::MAX)), [Err(Error::FAULT), Ok(())]);
}

#[test]
fn programs_run_out_of_memory_before_the_machine_does() {
    let program = Program::on_machine(2048);
    let (other, start) = (program.fork(), program.map(zeros(2048)).unwrap());
    let refusal = (0..2048).try_for_each(|page| program.store(start + page * PAGE, 1));
    assert_eq!(refusal, Err(Error::NOMEM));
    assert_eq!(program.cx.frame_counts().free, 256);
    program.exit();
    assert_eq!(other.store(other.map(zeros(1)).unwrap(), 1), Ok(()));
}

#[test]
fn forks_and_exits_on_many_threads_leave_nothing_behind() {
    let parent = Program::new();
    let free = parent.cx.frame_counts().free;
    let start = parent.map(file(0, 8)).unwrap();
    parent.store(start, 1).unwrap();
    let ancestors = [(); 4].map(|()| parent.fork());
    parent.exit();
    std::thread::scope(|scope| {
        for ancestor in ancestors {
            scope.spawn(move || {
                let mut last =
                    Program { cx: parent.machine.context(Identity::default()), ..ancestor };
                for round in 0..200 {
                    let (Program { mem, cx, own, .. }, child) = (last, last.fork());
                    mem.fault(&cx, own.layout, start + round % 8 * PAGE, Permissions::WRITE)
                        .unwrap();
                    mem.unmap(&cx, own.layout, pages(start + round % 8 * PAGE, 2)).unwrap();
                    std::mem::replace(&mut last, child).exit();
                }
                last.exit();
            });
        }
    });
    assert_eq!((parent.cache.retained.load(SeqCst), parent.cx.frame_counts().free), (0, free));
}

#[test]
fn a_file_mapping_that_moves_keeps_its_copies_and_its_hold() {
    let program @ Program { mem, cx, own, .. } = Program::new();
    let start = program.map(file(3, 2)).unwrap();
    program.store(start, 99).unwrap();
    let remap =
        |motion| mem.remap(&cx, own.layout, pages(start, 2), 4 * PAGE, motion, Limits::NONE);
    program.map(Mapping { place: Place::Vacant(start + 3 * PAGE), ..zeros(1) }).unwrap();
    assert_eq!(remap(Motion::Stay), Err(Error::NOMEM));
    let moved = remap(Motion::IfNeeded).unwrap();
    assert_eq!([0, 1, 3].map(|page| program.load(moved + page * PAGE)), [99, 4, 6].map(Ok));
    assert_eq!((program.load(start), program.cache.retained.load(SeqCst)), (Err(Error::FAULT), 1));
    program.exit();
    assert_eq!(program.cache.retained.load(SeqCst), 0);
}

#[test]
fn a_mapping_that_passes_a_limit_is_refused_and_holds_nothing() {
    let program @ Program { mem, cx, own, .. } = Program::new();
    let limits =
        Limits { mapped_bytes: 8 * PAGE, data_bytes: 4 * PAGE, locked_bytes: PAGE, stack_bytes: 0 };
    let map = |mapping| mem.map(&cx, own.layout, mapping, limits);
    assert_eq!(map(file(0, 5)), Err(Error::NOMEM));
    assert_eq!(map(Mapping { permissions: READ, ..file(0, 9) }), Err(Error::NOMEM));
    assert_eq!(map(Mapping { traits: Traits::LOCKED, ..file(0, 2) }), Err(Error::AGAIN));
    assert_eq!(program.cache.retained.load(SeqCst), 0);
    let start = map(Mapping { permissions: READ, ..zeros(8) }).unwrap();
    assert_eq!(
        mem.protect(&cx, own.layout, pages(start, 5), READ_WRITE, limits),
        Err(Error::NOMEM)
    );
    assert_eq!(map(Mapping { place: Place::Replacing(start), ..zeros(4) }), Ok(start));
}

#[test]
fn regions_are_listed_in_order_with_their_pages_and_the_peak_is_kept() {
    let program @ Program { mem, cx, own, .. } = Program::new();
    let (high, low) = (program.map(zeros(3)).unwrap(), program.map(file(5, 4)).unwrap());
    program.store(high, 1).and(program.store(low, 1)).and(program.load(low + PAGE)).unwrap();
    let next = |address| mem.region(&cx, own.layout, address).unwrap();
    let (first, second) = (next(0).unwrap(), next(high).unwrap());
    assert!(matches!(first.shown, Shown::Cache { first_page: 5, .. }));
    assert_eq!((first.range, second.range), (pages(low, 4), pages(high, 3)));
    assert_eq!((second.shown, next(second.range.end)), (Shown::Zeros, None));
    let expected = Residency { resident_pages: 4, dirty_pages: 1, exclusive_pages: 1 };
    assert_eq!(mem.residency(&cx, own.layout, first.range), Ok(expected));
    mem.unmap(&cx, own.layout, first.range).unwrap();
    let usage = mem.usage(&cx, own.layout).unwrap();
    assert_eq!((usage.resident_pages, usage.peak_resident_pages), (1, 5));
    assert_eq!((usage.mapped_pages, usage.peak_mapped_pages), (3, 7));
}

#[test]
fn a_store_succeeds_however_its_page_came_to_be_read_only() {
    let program = Program::new();
    let start = program.map(Mapping { permissions: Permissions::empty(), ..zeros(2) }).unwrap();
    program.protect(pages(start, 1), READ).and(program.load(start)).unwrap();
    program.protect(pages(start, 2), READ_WRITE).unwrap();
    assert_eq!([0, PAGE].map(|at| program.store(start + at, 1)), [Ok(()); 2]);
    let fresh = program.map(Mapping { place: Place::Vacant(1 << 30), ..zeros(1) }).unwrap();
    program.store(fresh, 1).unwrap();
    assert_eq!([program.fork(), program].map(|side| side.store(fresh, 2)), [Ok(()); 2]);
}
