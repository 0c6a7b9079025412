//! Operations that run out of memory at each of their allocations in turn.

use crate::rig::{Rig, new_file};
use crate::workload::{Model, Workload};
use mortise_interfaces::files::{Collision, FileKind};
use mortise_interfaces::volumes::{Expect, Volumes};
use mortise_service::{Error, Result};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static ALLOCATIONS_LEFT: Cell<u64> = const { Cell::new(u64::MAX) });

struct Rationed;

#[global_allocator]
static ALLOCATOR: Rationed = Rationed;

// SAFETY: it either refuses a request or passes it on to the system's allocator.
unsafe impl GlobalAlloc for Rationed {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match ALLOCATIONS_LEFT.replace(ALLOCATIONS_LEFT.get().saturating_sub(1)) {
            0 => std::ptr::null_mut(),
            // SAFETY: the caller's promises are those that `System` needs.
            _ => unsafe { System.alloc(layout) },
        }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: `memory` came from `System`, with this layout.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// While it lasts, this thread gets only so many more allocations.
pub struct Ration(u64);

impl Ration {
    pub fn new(allocations: u64) -> Self {
        Self(ALLOCATIONS_LEFT.replace(allocations))
    }
}

impl Drop for Ration {
    fn drop(&mut self) {
        ALLOCATIONS_LEFT.set(self.0);
    }
}

/// Gives `operation` one more allocation each time, and returns how many were enough.
fn starve(rig: &Rig, operation: impl Fn() -> Result<()>) -> u64 {
    let (before, mut allocations) = (Model::read(rig), 0);
    loop {
        let ration = Ration::new(allocations);
        let result = operation();
        drop(ration);
        assert_eq!(Model::read(rig) != before, result.is_ok());
        if result.is_ok() {
            return allocations;
        }
        assert_eq!(result, Err(Error::NOMEM));
        allocations += 1;
    }
}

#[test]
fn an_operation_without_memory_changes_nothing() {
    let mut work = Workload::new(Rig::format(8, "-t ext4 -b 1024"), 8);
    (0..40).for_each(|_| work.step());
    let (rig, Rig { root, host }) = (work.rig, work.rig);
    let (ext4, cx, file) = (host.ext4, &host.cx, rig.file("f", b""));
    for n in 0..8 {
        let (name, new_name) = (format!("{n:0200}"), format!("{n:0201}"));
        let (name, new_name) = (name.as_bytes(), new_name.as_bytes());
        let create = || ext4.create(cx, root, name, new_file(FileKind::Directory), b"").map(drop);
        assert!(starve(&rig, create) > 0);
        starve(&rig, || ext4.rename(cx, root, name, root, new_name, Collision::Refuse));
        starve(&rig, || ext4.write(cx, file, n * 4096, [1; 1024][..].into()));
    }
    starve(&rig, || ext4.set_xattr(cx, file, b"user.x", [1; 500][..].into(), Expect::Any));
    starve(&rig, || ext4.resize(cx, file, 100));
    rig.unmount().assert_consistent();
}

#[test]
fn a_commit_needs_no_memory() {
    let mut work = Workload::new(Rig::format(8, "-t ext4 -b 1024"), 9);
    (0..100).for_each(|_| work.step());
    let ration = Ration::new(0);
    let result = work.rig.ext4.sync(&work.rig.cx, work.rig.root.volume);
    drop(ration);
    assert_eq!(result, Ok(()));
    assert!(Model::read(&Rig::mount(work.rig.image())) == work.model);
}
