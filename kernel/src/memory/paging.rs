//! Resolving faults on private pages: by the pager's request, or without a call, by the rules that
//! it has published in a VSpace and with the frames that it has put in this core's PCache.
//!
//! Both are objects that the pager can write at any time, so nothing in them is believed. A rule can
//! only give a program's own address a page of its own, and a frame is used only if its word says
//! that it is blank and the pager's. The kernel never waits for the pager.

use super::account;
use super::frames::{self, Kind};
use super::space::State;
use super::{AddressSpace, Owner, PAGE, PhysAddr, read_only, table};
use crate::arch::{self, Entry};
use crate::sync::Masked;
use crate::token::{self, Access, Object};
use crate::unit::{self, Unit};
use mortise_abi::layout::MAX_CORES;
use mortise_paging::{PCACHE_WORDS, PCache, VSPACE_WORDS, VSpace};
use mortise_service::programs::PageFault;
use mortise_service::system::{Absent, Account, Permissions, Rule, Sharing, Space};
use mortise_service::{AddressToken, Error, Result};
use spin::Once;

static VSPACE: token::Kind = token::Kind { words: VSPACE_WORDS, access: Access::ReadWrite };
static PCACHE: token::Kind = token::Kind { words: PCACHE_WORDS, access: Access::ReadWrite };

/// Each core's PCache, and the unit whose frames it is to list.
static PCACHES: [Once<(Object, u8)>; MAX_CORES] = [const { Once::new() }; MAX_CORES];

/// What the kernel made of a fault.
#[derive(Clone, Copy, PartialEq)]
pub enum Paged {
    In,
    /// The pager has published that the page is mapped, and does not allow the access.
    Forbidden,
    /// The pager has to be asked.
    Undecided,
}

fn grant(pager: &'static Unit, kind: &'static token::Kind) -> Result<Object> {
    let is_on = unit::mechanisms().kernel_paging;
    if is_on { Object::grant(pager, kind) } else { Err(Error::OPNOTSUPP) }
}

/// Gives a core its PCache, for good.
pub fn add_pcache(core: usize, pager: &'static Unit) -> Result<AddressToken> {
    let make = || grant(pager, &PCACHE).map(|object| (object, pager.index()));
    let (object, unit) = PCACHES[core].try_call_once(make)?;
    if *unit == pager.index() { Ok(object.token()) } else { Err(Error::EXIST) }
}

/// The next frame of this core's PCache, charged to `account`.
#[inline]
fn take_blank(account: Account, masked: &Masked) -> Result<PhysAddr> {
    let (object, unit) = PCACHES[arch::core().index % MAX_CORES].get().ok_or(Error::NOMEM)?;
    account::charge(account)?;
    let frame = object.first_chunk().and_then(|words| PCache(words).take());
    frame.and_then(|frame| frames::claim(frame, *unit, account, masked)).ok_or_else(|| {
        account::credit(account);
        Error::NOMEM
    })
}

impl AddressSpace {
    /// Gives it an empty VSpace, in place of any other.
    pub fn add_vspace(&self, pager: &'static Unit) -> Result<AddressToken> {
        let object = grant(pager, &VSPACE)?;
        let token = object.token();
        // The old one is revoked once the lock has been released.
        let _old = self.lock()?.vspace.replace(object);
        Ok(token)
    }

    /// Resolves `fault` by what the pager has published.
    #[inline(never)]
    pub fn page_in(&self, fault: PageFault) -> Paged {
        let masked = Masked::new();
        let State { vspace, resident, .. } = &mut *self.state.lock_masked(&masked);
        let Some(faulting) = vspace.as_ref().and_then(|it| VSpace(it.first_chunk()?).try_fault())
        else {
            return Paged::Undecided;
        };
        let blank = || take_blank(self.payer().account(), &masked);
        match faulting.rule(fault.address) {
            Some(rule) if !rule.permissions.allow(fault.access) => Paged::Forbidden,
            Some(rule) if self.apply(resident, fault, rule, blank, &masked).is_ok() => {
                faulting.log(fault.address);
                Paged::In
            }
            _ => Paged::Undecided,
        }
    }

    /// Resolves `fault` by `rule`, with a frame from the free lists.
    pub fn resolve(&self, fault: PageFault, rule: Rule) -> Result<()> {
        let mut state = self.lock()?;
        let fresh = || Ok(frames::allocate_dirty(Kind::Program, self.payer())?.0);
        self.apply(&mut state.resident, fault, rule, fresh, &Masked::new())
    }

    /// Makes the access possible, under the lock. `obtain` supplies a frame, with any bytes in it.
    #[inline(always)]
    fn apply(
        &self,
        resident: &mut u64,
        PageFault { address, access }: PageFault,
        Rule { permissions, absent }: Rule,
        obtain: impl FnOnce() -> Result<PhysAddr>,
        masked: &Masked,
    ) -> Result<()> {
        if !permissions.allow(access) || address >= Space::END {
            return Err(Error::ACCES);
        }
        let (top, page, zero) = (self.root().table(), address & !(PAGE - 1), frames::zero());
        let slot = match absent {
            Absent::Zeros => table::ensure_slot(top, page, self.payer())?,
            Absent::Elsewhere => table::find(top, page).ok_or(Error::NOENT)?,
        };
        let old = slot.get();
        let original = match absent {
            // Another core was first.
            _ if !old.is_empty() && old.permissions().contains(access) => return Ok(()),
            _ if !old.is_empty() => old.address(),
            Absent::Zeros => zero,
            Absent::Elsewhere => return Err(Error::NOENT),
        };
        let (frame, permissions) = if old.sharing() == Sharing::Shared {
            return Err(Error::ACCES);
        } else if !access.contains(Permissions::WRITE) {
            (original, read_only(permissions))
        } else if original != zero && frames::is_sole_reference(original) {
            (original, permissions)
        } else {
            let frame = obtain()?;
            // SAFETY: the frame is new.
            unsafe { frames::initialise(frame, original, masked) };
            *resident += u64::from(original == zero);
            (frame, permissions)
        };
        if permissions.contains(Permissions::EXECUTE) {
            arch::sync_instructions([frame]);
        }
        if !old.is_empty() {
            // No core may see both frames at once, so the old entry goes before the new one comes.
            slot.take();
            self.flush(page..page + PAGE);
        }
        slot.publish(Entry::page(frame, Owner::User(Sharing::Private), permissions));
        if original != frame && original != zero {
            frames::release(original);
        }
        Ok(())
    }

    /// Where a program's `address` is, if it allows `access` or the kernel can page it so that it
    /// does, with a new reference to the frame.
    #[inline]
    pub fn pin(&self, address: u64, access: Permissions) -> Option<PhysAddr> {
        self.pin_present(address, access).or_else(|| self.pin_absent(address, access))
    }

    #[inline(always)]
    fn pin_present(&self, address: u64, access: Permissions) -> Option<PhysAddr> {
        let _state = self.state.lock();
        let found = (address < Space::END).then(|| self.translate(address, access))??;
        frames::share(found.page());
        Some(found)
    }

    #[cold]
    fn pin_absent(&self, address: u64, access: Permissions) -> Option<PhysAddr> {
        let is_in = self.page_in(PageFault { address, access }) == Paged::In;
        is_in.then(|| self.pin_present(address, access))?
    }
}
