//! Operations on the pages that a range of an address space has. Each takes the lock for one table
//! at a time, so it can be preempted.

use super::account::Payer;
use super::frames::{self, Kind};
use super::free::Batch;
use super::space::State;
use super::table::{self, ENTRIES, Run};
use super::{AddressSpace, Owner, PAGE, PhysAddr, read_only};
use crate::arch::{self, Entry};
use crate::sync::Masked;
use core::mem::MaybeUninit;
use core::ops::Range;
use mortise_service::system::{PageState, Permissions, Sharing, Space};
use mortise_service::{Error, Result};

impl AddressSpace {
    /// Calls `visit` under the lock for each run of slots in `range`.
    #[inline]
    fn each_run(
        &self,
        mut range: Range<u64>,
        mut visit: impl FnMut(&mut State, &Run) -> Result<()>,
    ) -> Result<()> {
        while !range.is_empty() {
            let mut state = self.lock()?;
            let Some(run) = table::next_run(self.root().table(), &mut range) else { break };
            visit(&mut state, &run)?;
        }
        Ok(())
    }

    pub fn unmap(&self, range: Range<u64>) -> Result<()> {
        self.each_run(range, |state, run| {
            unmap_run(state, run, |_| true, |gone| self.flush(gone));
            run.table.close(run.slots.clone());
            Ok(())
        })
    }

    /// Unmaps every frame that is being recalled.
    pub fn unmap_recalled(&self) -> Result<()> {
        self.each_run(0..Space::END, |state, run| {
            unmap_run(state, run, frames::is_recalled, |gone| self.flush(gone));
            Ok(())
        })
    }

    /// Sets the permissions of a program's pages. A private page that is read-only stays so.
    pub fn protect(&self, range: Range<u64>, permissions: Permissions) -> Result<()> {
        let mut changed = false;
        let result = self.each_run(range.clone(), |_, run| {
            run.each(|_, slot, old| {
                let may_write = old.sharing() == Sharing::Shared
                    || old.permissions().contains(Permissions::WRITE);
                let allowed = if may_write { permissions } else { read_only(permissions) };
                if (allowed - old.permissions()).contains(Permissions::EXECUTE) {
                    arch::sync_instructions([old.address()]);
                }
                slot.set(Entry::page(old.address(), Owner::User(old.sharing()), allowed));
                changed = true;
            });
            Ok(())
        });
        if changed {
            self.flush(range);
        }
        result
    }

    /// Moves the pages of `from` to the range of the same size at `to`, which is apart from it.
    pub fn relocate(&self, from: Range<u64>, to: u64) -> Result<()> {
        let (top, payer) = (self.root().table(), self.payer());
        let each_pair = |run: &Run, visit: fn(&table::Slot, &table::Slot) -> Result<()>| {
            let mut result = Ok(());
            run.each(|index, slot, _| {
                let target =
                    || table::ensure_slot(top, to + (run.address(index) - from.start), payer);
                result = result.and_then(|()| visit(slot, target()?));
            });
            result
        };
        // The first pass does all that can fail.
        self.each_run(from.clone(), |_, run| {
            each_pair(run, |_, target| target.get().is_empty().then_some(()).ok_or(Error::EXIST))
        })?;
        self.each_run(from.clone(), |_, run| {
            let moved = each_pair(run, |slot, target| {
                target.set(slot.take());
                Ok(())
            });
            self.flush(run.range());
            moved
        })
    }

    /// Describes as many pages from `start` on as `states` has room for.
    pub fn survey(&self, start: u64, states: &mut [u8]) -> Result<()> {
        states.fill(0);
        self.each_run(start..start + states.len() as u64 * PAGE, |_, run| {
            run.each(|index, _, entry| {
                let mut state = PageState::PRESENT;
                state.set(PageState::WRITABLE, entry.permissions().contains(Permissions::WRITE));
                state.set(PageState::EXCLUSIVE, frames::is_sole_reference(entry.address()));
                state.set(PageState::ZERO, entry.address() == frames::zero());
                states[((run.address(index) - start) / PAGE) as usize] = state.bits();
            });
            Ok(())
        })
    }

    /// A program's space with the same pages. Private ones become read-only in both.
    pub fn fork(&self) -> Result<Self> {
        let (payer, zero, mut resident) = (self.payer(), frames::zero(), 0);
        let copy = Self::paid_by(payer)?;
        let result = self.each_run(0..Space::END, |_, run| {
            // Nobody else knows of the copy yet, so its lock is not needed.
            let twin = table::ensure(copy.root().table(), run.address(0), 0, payer)?;
            let (twins, mut result) = (twin.open_like(run.table), Ok(()));
            run.each(|index, slot, mut entry| {
                if entry.address() != zero {
                    let was_alone = frames::share(entry.address());
                    if entry.is_private_and_writable() {
                        if was_alone {
                            entry = entry.without_write();
                            slot.set(entry);
                        } else {
                            entry = copy_of_pinned(entry, payer, &mut result);
                        }
                    }
                    resident += 1;
                }
                twins[index].set(entry);
            });
            result
        });
        self.flush(0..Space::END);
        copy.lock()?.resident = resident;
        result.map(|()| copy)
    }
}

/// The child's entry for a writable, private page that a copy has pinned. That may still store to
/// the frame, which must therefore stay the parent's. It uses up one reference to it.
#[cold]
fn copy_of_pinned(entry: Entry, payer: Payer, result: &mut Result<()>) -> Entry {
    let copy = frames::allocate_dirty(Kind::Program, payer).map(|(frame, _)| {
        // SAFETY: the frame is new.
        unsafe { frames::initialise(frame, entry.address(), &Masked::new()) };
        arch::sync_instructions([frame]);
        Entry::page(frame, Owner::User(Sharing::Private), entry.permissions())
    });
    frames::release(entry.address());
    copy.inspect_err(|&error| *result = Err(error)).unwrap_or(Entry::EMPTY)
}

/// Unmaps the `chosen` frames of `run`, and releases them once `flush` has had their addresses.
#[inline]
fn unmap_run(
    state: &mut State,
    run: &Run,
    chosen: impl Fn(PhysAddr) -> bool,
    flush: impl Fn(Range<u64>),
) {
    let (mut gone, mut count) = ([const { MaybeUninit::uninit() }; ENTRIES], 0);
    run.each(|_, slot, entry| {
        if chosen(entry.address()) {
            slot.set(Entry::EMPTY);
            gone[count % ENTRIES].write(entry.address().frame_number());
            count += 1;
        }
    });
    if count == 0 {
        return;
    }
    flush(run.range());
    let (mut batch, zero, mut zeros) = (Batch::new(), frames::zero().frame_number(), 0);
    // SAFETY: this many have been written.
    for &number in unsafe { gone[..count].assume_init_ref() } {
        if number == zero {
            zeros += 1;
        } else {
            frames::release_into(PhysAddr::of_frame(number), &mut batch);
        }
    }
    state.peak_resident = state.peak_resident.max(state.resident);
    state.resident -= (count - zeros) as u64;
}
