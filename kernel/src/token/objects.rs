//! Granting objects, batching those of one kind on a page, and revoking them.

use crate::memory::frames;
use crate::memory::{PAGE, PhysAddr, READ_WRITE};
use crate::sync::SpinLock;
use crate::unit::{self, Unit};
use core::ops::Deref;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};
use mortise_abi::layout::{OBJECTS_OFFSET, UNIT_BYTES};
use mortise_fallible::Vec;
use mortise_service::system::Permissions;
use mortise_service::{AddressToken, Error, Result};

const PAGE_WORDS: usize = PAGE as usize / 8;
/// An object takes at least a cache line, so a page has no more than a word has bits.
const LEAST_WORDS: usize = 8;
/// The area's first page is not one of these: it holds the facts.
const MAX_PAGES: usize = ((UNIT_BYTES - OBJECTS_OFFSET) / PAGE) as usize - 1;

/// Empty pages that are kept of each kind, so that objects which come and go flush no TLB.
const SPARE_PAGES: usize = 4;

/// What a unit may do with an object.
pub enum Access {
    ReadWrite,
    /// Read it, and ask for a word to be given a value that this function accepts for its index.
    ReadOnly(fn(usize, u64) -> bool),
}

/// A kind of object. Only objects of the same static share a page.
pub struct Kind {
    /// At most a page's.
    pub words: usize,
    pub access: Access,
}

impl Kind {
    fn stride(&self) -> usize {
        self.words.next_power_of_two().max(LEAST_WORDS)
    }

    /// The bits of a page's places.
    fn places(&self) -> u64 {
        u64::MAX >> (64 - PAGE_WORDS / self.stride())
    }
}

struct Page {
    frame: PhysAddr,
    kind: &'static Kind,
    used: u64,
}

impl Page {
    fn has_room_for(&self, kind: &'static Kind) -> bool {
        core::ptr::eq(self.kind, kind) && self.used != kind.places()
    }

    /// The object that starts at word `first` of the area. It is valid while the frame is.
    fn words(&self, first: usize) -> &'static [AtomicU64] {
        // SAFETY: the frame is in the direct map, and holds only words. Callers pass a multiple of
        // the stride, and keep the frame for as long as they keep the slice.
        unsafe {
            let start = self.frame.direct::<AtomicU64>().add(first % PAGE_WORDS);
            core::slice::from_raw_parts(start, self.kind.words)
        }
    }
}

/// The pages of one unit's objects.
pub struct Objects(SpinLock<Vec<Option<Page>>>);

fn page_address(unit: &Unit, index: usize) -> u64 {
    unit.base() + OBJECTS_OFFSET + (index as u64 + 1) * PAGE
}

fn is_mapped_into(unit: &Unit) -> bool {
    !unit.is_kernel() && unit::mechanisms().address_tokens
}

fn add_page(pages: &mut Vec<Option<Page>>, unit: &Unit, kind: &'static Kind) -> Result<usize> {
    let index = pages.iter().position(Option::is_none).unwrap_or(pages.len());
    if index == MAX_PAGES {
        return Err(Error::NOMEM);
    } else if index == pages.len() {
        pages.push(None)?;
    }
    let frame = frames::allocate(frames::Kind::System)?;
    if is_mapped_into(unit) {
        let permissions =
            if let Access::ReadWrite = kind.access { READ_WRITE } else { Permissions::READ };
        frames::share(frame);
        let mapped = unit.space().map(page_address(unit, index), frame, unit.owner(), permissions);
        mapped.inspect_err(|_| frames::release(frame))?;
    }
    pages[index] = Some(Page { frame, kind, used: 0 });
    Ok(index)
}

/// Takes a page from its unit, whose next access to it faults.
fn revoke_page(unit: &Unit, index: usize, page: Page) {
    if is_mapped_into(unit) {
        let address = page_address(unit, index);
        unit.space().unmap(address..address + PAGE).expect("a unit's space is never emptied");
    }
    frames::release(page.frame);
}

impl Objects {
    pub const fn new() -> Self {
        Self(SpinLock::new(Vec::new()))
    }

    pub fn count(&self) -> usize {
        self.0.lock().iter().flatten().map(|page| page.used.count_ones() as usize).sum()
    }

    /// Calls `visit` with the object that `token` names, or fails with `STALE`.
    fn with<R>(
        &self,
        token: AddressToken,
        visit: impl FnOnce(&Kind, &'static [AtomicU64]) -> Result<R>,
    ) -> Result<R> {
        let (pages, first) = (self.0.lock(), token.first_word());
        let page = pages.get((first / PAGE_WORDS).wrapping_sub(1)).and_then(Option::as_ref);
        let page = page.filter(|page| {
            let (offset, stride) = (first % PAGE_WORDS, page.kind.stride());
            offset % stride == 0
                && page.used >> (offset / stride) & 1 != 0
                && token == name(page.kind, first)
        });
        page.map_or(Err(Error::STALE), |page| visit(page.kind, page.words(first)))
    }

    pub fn read(&self, token: AddressToken, index: usize) -> Result<u64> {
        self.with(token, |_, words| Ok(words.get(index).ok_or(Error::INVAL)?.load(Relaxed)))
    }

    /// Gives words of an object new values, by index: all of them, or none.
    pub fn write(&self, token: AddressToken, changes: &[[u64; 2]]) -> Result<()> {
        self.with(token, |kind, words| {
            let is_allowed = |&[index, value]: &[u64; 2]| match kind.access {
                _ if index >= words.len() as u64 => false,
                Access::ReadWrite => true,
                Access::ReadOnly(accepts) => accepts(index as usize, value),
            };
            if !changes.iter().all(is_allowed) {
                return Err(Error::INVAL);
            }
            changes.iter().for_each(|&[index, value]| words[index as usize].store(value, Release));
            Ok(())
        })
    }
}

impl Unit {
    /// An object of the kernel's own unit. Those pages are never freed, since nothing could stop
    /// a service from keeping the reference.
    pub fn kernel_object(token: AddressToken) -> Option<&'static [AtomicU64]> {
        unit::kernel().objects.with(token, |_, words| Ok(words)).ok()
    }

    /// Revokes every object of a unit that has died. The kernel's references stay valid.
    pub fn revoke_objects(&self) {
        let mut pages = self.objects.0.lock();
        for (index, page) in pages.drain(..).enumerate() {
            page.into_iter().for_each(|page| revoke_page(self, index, page));
        }
    }
}

fn name(kind: &Kind, first: usize) -> AddressToken {
    AddressToken::new(first as u32, kind.words as u16, matches!(kind.access, Access::ReadWrite))
}

/// The kernel's reference to an object, which dereferences to its words. Dropping it revokes the
/// object: requests that name it fail, and its page is unmapped once it holds no other.
pub struct Object {
    unit: &'static Unit,
    token: AddressToken,
    /// It has a reference to this.
    frame: PhysAddr,
    words: &'static [AtomicU64],
}

impl Object {
    /// Makes an object of zeroes, and grants it to `unit`.
    pub fn grant(unit: &'static Unit, kind: &'static Kind) -> Result<Self> {
        assert!(kind.words <= PAGE_WORDS);
        let mut pages = unit.objects.0.lock();
        let has_room = |page: &Option<Page>| page.as_ref().is_some_and(|it| it.has_room_for(kind));
        let found = pages.iter().rposition(has_room);
        let index = found.map_or_else(|| add_page(&mut pages, unit, kind), Ok)?;
        let page = pages[index].as_mut().expect("it was just found or added");
        let place = page.used.trailing_ones() as usize;
        page.used |= 1 << place;
        frames::share(page.frame);
        let first = (index + 1) * PAGE_WORDS + place * kind.stride();
        let words = page.words(first);
        words.iter().for_each(|word| word.store(0, Relaxed));
        Ok(Self { unit, token: name(kind, first), frame: page.frame, words })
    }

    /// Its name in the unit.
    pub fn token(&self) -> AddressToken {
        self.token
    }
}

impl Deref for Object {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        self.words
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        let (mut pages, first) = (self.unit.objects.0.lock(), self.token.first_word());
        let index = first / PAGE_WORDS - 1;
        let own = pages.get_mut(index).and_then(Option::as_mut).filter(|it| it.frame == self.frame);
        if let Some(page) = own {
            page.used &= !(1 << (first % PAGE_WORDS / page.kind.stride()));
            let (kind, is_empty) = (page.kind, page.used == 0);
            let is_spare = |page: &&Page| page.used == 0 && core::ptr::eq(page.kind, kind);
            if is_empty
                && !self.unit.is_kernel()
                && pages.iter().flatten().filter(is_spare).count() > SPARE_PAGES
            {
                pages[index].take().into_iter().for_each(|it| revoke_page(self.unit, index, it));
            }
        }
        frames::release(self.frame);
    }
}
