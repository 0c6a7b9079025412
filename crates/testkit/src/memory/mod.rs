//! Frames, address spaces and the copies between them. There are no accounts.

mod paging;

use crate::Machine;
use mortise_abi::call::{Descriptor, origin};
use mortise_paging::{PCACHE_WORDS, VSPACE_WORDS};
use mortise_service::programs::PageFault;
use mortise_service::system::{Absent, Account, Balance, Capability, Frame, FrameCounts, Memory};
use mortise_service::system::{PageRange, PageState, Permissions, Resident, Rule, Sharing, Space};
use mortise_service::{AddressToken, Error, PAGE_BYTES, Result, Sink, Source};
use std::collections::{BTreeMap, HashMap};

const PAGE: u64 = PAGE_BYTES as u64;

struct Contents {
    bytes: Box<[u8; PAGE_BYTES]>,
    held: bool,
    generation: u32,
    mappings: usize,
}

#[derive(Clone, Copy)]
struct Page {
    frame: u32,
    permissions: Permissions,
    sharing: Sharing,
}

/// Frame numbers are never used twice, so a stale one is simply absent.
pub(crate) struct Model {
    total: u64,
    last_frame: u32,
    frames: HashMap<u32, Contents>,
    spaces: HashMap<Space, BTreeMap<u64, Page>>,
    attached: Option<Space>,
    copy_fault: Option<PageFault>,
    root: Vec<Option<Frame>>,
    reserve: u64,
    /// The most pages that each space had before some were unmapped.
    peaks: HashMap<Space, u64>,
    pub(crate) published: paging::Published,
}

impl Default for Model {
    fn default() -> Self {
        let (frames, spaces) = Default::default();
        Self {
            total: 65_536,
            last_frame: 0,
            frames,
            spaces,
            attached: None,
            copy_fault: None,
            root: Vec::new(),
            reserve: 0,
            peaks: HashMap::new(),
            published: paging::Published::default(),
        }
    }
}

fn check(range: PageRange) -> Result<std::ops::Range<u64>> {
    let valid = (range.start | range.end).is_multiple_of(PAGE)
        && range.start <= range.end
        && range.end <= Space::END;
    valid.then_some(range.start..range.end).ok_or(Error::INVAL)
}

/// What a page may have while its frame is possibly not its own.
fn until_unshared(permissions: Permissions, sharing: Sharing) -> Permissions {
    let readable =
        if permissions.is_empty() { permissions } else { permissions | Permissions::READ };
    if sharing == Sharing::Shared { readable } else { readable - Permissions::WRITE }
}

impl Model {
    fn allocate(&mut self, bytes: &[u8]) -> Result<u32> {
        if self.frames.len() as u64 + self.reserve >= self.total {
            return Err(Error::NOMEM);
        }
        let mut contents =
            Contents { bytes: Box::new([0; PAGE_BYTES]), held: false, generation: 0, mappings: 0 };
        contents.bytes[..bytes.len()].copy_from_slice(bytes);
        self.last_frame += 1;
        self.frames.insert(self.last_frame, contents);
        Ok(self.last_frame)
    }

    fn allocate_held(&mut self, bytes: &[u8]) -> Result<Frame> {
        let number = self.allocate(bytes)?;
        self.update(number, |contents| contents.held = true);
        Ok(Frame::new(number, 0))
    }

    fn update(&mut self, number: u32, change: impl FnOnce(&mut Contents)) {
        let contents = self.frames.get_mut(&number).expect("the frame is in use");
        change(contents);
        if !contents.held && contents.mappings == 0 {
            self.frames.remove(&number);
        }
    }

    fn held(&mut self, number: u32) -> Result<&mut Contents> {
        self.frames.get_mut(&number).filter(|contents| contents.held).ok_or(Error::STALE)
    }

    fn named(&mut self, frame: Frame) -> Result<&mut Contents> {
        Some(self.held(frame.number())?)
            .filter(|contents| contents.generation == frame.generation())
            .ok_or(Error::STALE)
    }

    fn pages(&mut self, space: Space) -> Result<&mut BTreeMap<u64, Page>> {
        self.spaces.get_mut(&space).ok_or(Error::STALE)
    }

    fn set(&mut self, space: Space, address: u64, page: Page) -> Result<()> {
        let old = self.pages(space)?.insert(address, page);
        self.update(page.frame, |contents| contents.mappings += 1);
        self.forget(old);
        Ok(())
    }

    fn forget(&mut self, pages: impl IntoIterator<Item = Page>) {
        pages
            .into_iter()
            .for_each(|page| self.update(page.frame, |contents| contents.mappings -= 1));
    }

    fn names(&mut self, list: Source<'_>) -> Vec<Frame> {
        let mut bytes = vec![0; list.len()];
        self.transfer(bytes.as_mut_slice().into(), list);
        bytes.as_chunks().0.iter().map(|&word| Frame::from_bits(u64::from_ne_bytes(word))).collect()
    }

    pub(crate) fn revoke(&mut self, capability: Capability) -> Result<()> {
        let pages = self.spaces.remove(&Space(capability)).ok_or(Error::STALE)?;
        self.forget(pages.into_values());
        Ok(())
    }

    /// The byte at `offset` in `range`, and how many follow it in its page.
    fn locate(
        &mut self,
        range: Descriptor,
        offset: usize,
        access: Permissions,
    ) -> Option<(*mut u8, usize)> {
        let address = range.address.wrapping_add(offset as u64);
        let contents = match range.origin {
            origin::OWN => return Some((address as *mut u8, usize::MAX)),
            origin::FRAME => self.held((address / PAGE) as u32).ok()?,
            _ => {
                self.page_in(PageFault { address, access });
                let pages = self.attached.and_then(|space| self.spaces.get(&space));
                let page = pages.and_then(|pages| pages.get(&(address & !(PAGE - 1))));
                let Some(page) = page.filter(|page| page.permissions.contains(access)) else {
                    self.copy_fault = Some(PageFault { address, access });
                    return None;
                };
                self.frames.get_mut(&page.frame)?
            }
        };
        let rest = &mut contents.bytes[(address % PAGE) as usize..];
        Some((rest.as_mut_ptr(), rest.len()))
    }

    pub(crate) fn transfer(&mut self, to: Sink<'_>, from: Source<'_>) -> usize {
        let (total, mut done) = (to.len().min(from.len()), 0);
        while done < total
            && let Some((source, readable)) =
                self.locate(from.descriptor(), done, Permissions::READ)
            && let Some((target, writable)) = self.locate(to.descriptor(), done, Permissions::WRITE)
        {
            let count = (total - done).min(readable).min(writable);
            // SAFETY: each side is within a live borrow, or within one frame of the locked model.
            unsafe { target.copy_from(source, count) };
            done += count;
        }
        done
    }
}

impl Machine {
    /// Sets how many frames the machine has.
    pub fn set_frames(&self, total: u64) {
        self.state().memory.total = total;
    }

    /// Loads a root archive.
    pub fn set_root(&self, archive: &[u8]) {
        let memory = &mut self.state().memory;
        let frames =
            archive.chunks(PAGE_BYTES).map(|page| memory.allocate_held(page).ok()).collect();
        memory.root = frames;
    }

    /// Chooses the address space that ranges of program memory refer to, for every thread.
    pub fn attach(&self, space: Space) {
        self.state().memory.attached = Some(space);
    }

    /// Attaches a new address space in which only `bytes` can be reached, and returns their
    /// address. They end at the end of a page, so a longer copy stops short.
    pub fn program_memory(&self, bytes: &[u8]) -> u64 {
        let (space, end) = (self.space_new().expect("the model has room for any space"), 1 << 32);
        let address = end - bytes.len() as u64;
        let range = PageRange { start: address & !(PAGE - 1), end };
        let rule = Rule { permissions: Permissions::WRITE, absent: Absent::Zeros };
        self.space_resolve(space, range, Permissions::WRITE, rule)
            .expect("the machine has the frames");
        self.attach(space);
        self.state().memory.transfer(Sink::program(address, bytes.len()), bytes.into());
        address
    }

    /// Takes the fault that cut short the latest copy to or from program memory.
    pub fn take_copy_fault(&self) -> Option<PageFault> {
        self.state().memory.copy_fault.take()
    }

    /// What the page at `address` allows now, if there is one.
    pub fn permissions(&self, space: Space, address: u64) -> Option<Permissions> {
        Some(self.state().memory.pages(space).ok()?.get(&(address & !(PAGE - 1)))?.permissions)
    }
}

impl Memory for Machine {
    fn frame_counts(&self) -> FrameCounts {
        let memory = &self.state().memory;
        let (total, programs) = (memory.total, memory.frames.len() as u64);
        FrameCounts { total, free: total.saturating_sub(programs), programs, tables: 0, system: 0 }
    }

    fn frame_new(&self) -> Result<Frame> {
        self.state().memory.allocate_held(&[])
    }

    fn frame_release(&self, frame: Frame) -> Result<()> {
        let memory = &mut self.state().memory;
        memory.named(frame)?;
        memory.update(frame.number(), |contents| contents.held = false);
        Ok(())
    }

    fn frames_read(&self, list: Source<'_>, mut skipped: usize, mut into: Sink<'_>) -> usize {
        let (memory, mut done) = (&mut self.state().memory, 0);
        for frame in memory.names(list).into_iter().take(mortise_service::system::MAX_READ_FRAMES) {
            let from = Source::frame(frame).skip(core::mem::take(&mut skipped));
            let copied = memory.transfer(into.reborrow().skip(done), from);
            done += copied;
            if copied < from.len() {
                break;
            }
        }
        done
    }

    fn frames_recall(&self, list: Source<'_>) {
        let memory = &mut self.state().memory;
        for frame in memory.names(list) {
            let contents = memory.named(frame).expect("a service recalls only what it holds");
            (contents.generation, contents.mappings) = (contents.generation + 1, 0);
            memory
                .spaces
                .values_mut()
                .for_each(|pages| pages.retain(|_, page| page.frame != frame.number()));
        }
    }

    fn root_frame(&self, page: u64) -> Result<Frame> {
        self.state()
            .memory
            .root
            .get_mut(page as usize)
            .ok_or(Error::NOENT)?
            .take()
            .ok_or(Error::STALE)
    }

    fn frames_blank(&self, names: Sink<'_>) -> Result<usize> {
        let memory = &mut self.state().memory;
        let bytes: Vec<_> = memory.published.blanks(names.len() / size_of::<Frame>()).collect();
        Ok(memory.transfer(names, bytes[..].into()) / size_of::<Frame>())
    }

    fn frames_reserve(&self, frames: u64) -> Result<()> {
        self.state().memory.reserve = frames;
        Ok(())
    }

    fn pcache_new(&self, core: usize) -> Result<AddressToken> {
        if core > 0 {
            return Err(Error::NOENT);
        }
        Ok(self.state().memory.published.grant(None, PCACHE_WORDS))
    }

    fn account_open(&self, _: Account, _: Account) -> Result<()> {
        Err(Error::OPNOTSUPP)
    }

    fn account_limit(&self, _: Account, _: u64) -> Result<()> {
        Err(Error::OPNOTSUPP)
    }

    fn account_balance(&self, _: Account) -> Result<Balance> {
        Err(Error::OPNOTSUPP)
    }

    fn space_charge(&self, _: Space, _: Account) -> Result<()> {
        Err(Error::OPNOTSUPP)
    }

    fn space_publish(&self, space: Space) -> Result<AddressToken> {
        Ok(self.state().memory.published.grant(Some(space), VSPACE_WORDS))
    }

    fn space_new(&self) -> Result<Space> {
        let mut state = self.state();
        let space = Space(state.new_capability());
        state.memory.spaces.insert(space, BTreeMap::new());
        Ok(space)
    }

    fn space_map(
        &self,
        space: Space,
        address: u64,
        frames: Source<'_>,
        permissions: Permissions,
        sharing: Sharing,
    ) -> Result<()> {
        let memory = &mut self.state().memory;
        let (frames, permissions) = (memory.names(frames), until_unshared(permissions, sharing));
        let end = address.saturating_add(frames.len() as u64 * PAGE);
        let addresses = check(PageRange { start: address, end })?.step_by(PAGE_BYTES);
        for (address, frame) in addresses.zip(frames) {
            if memory.named(frame).is_ok() && !memory.pages(space)?.contains_key(&address) {
                memory.set(space, address, Page { frame: frame.number(), permissions, sharing })?;
            }
        }
        Ok(())
    }

    fn space_resolve(
        &self,
        space: Space,
        range: PageRange,
        access: Permissions,
        rule: Rule,
    ) -> Result<()> {
        let memory = &mut self.state().memory;
        let mut addresses = check(range)?.step_by(PAGE_BYTES);
        addresses.try_for_each(|address| memory.resolve(space, PageFault { address, access }, rule))
    }

    fn space_protect(
        &self,
        space: Space,
        range: PageRange,
        permissions: Permissions,
    ) -> Result<()> {
        for (_, page) in self.state().memory.pages(space)?.range_mut(check(range)?) {
            let writable = page.permissions.contains(Permissions::WRITE);
            page.permissions =
                until_unshared(permissions, if writable { Sharing::Shared } else { page.sharing });
        }
        Ok(())
    }

    fn space_unmap(&self, space: Space, range: PageRange) -> Result<()> {
        let peak = self.space_resident(space)?.peak_pages;
        let memory = &mut self.state().memory;
        memory.peaks.insert(space, peak);
        let gone: Vec<_> = memory
            .pages(space)?
            .extract_if(check(range)?, |_, _| true)
            .map(|(_, page)| page)
            .collect();
        memory.forget(gone);
        Ok(())
    }

    fn space_move(&self, space: Space, from: PageRange, to: u64) -> Result<()> {
        let (memory, from) = (&mut self.state().memory, check(from)?);
        let to = check(PageRange { start: to, end: to.saturating_add(from.end - from.start) })?;
        let (pages, target) = (memory.pages(space)?, |address| to.start + (address - from.start));
        if from.start < to.end && to.start < from.end {
            return Err(Error::INVAL);
        } else if pages
            .range(from.clone())
            .any(|(&address, _)| pages.contains_key(&target(address)))
        {
            return Err(Error::EXIST);
        }
        let moved: Vec<_> = pages.extract_if(from.clone(), |_, _| true).collect();
        pages.extend(moved.into_iter().map(|(address, page)| (target(address), page)));
        Ok(())
    }

    fn space_pages(&self, space: Space, range: PageRange, into: Sink<'_>) -> Result<usize> {
        let memory = &mut self.state().memory;
        let pages = memory.spaces.get(&space).ok_or(Error::STALE)?;
        let describe = |page: &Page| {
            let (contents, mut state) = (&memory.frames[&page.frame], PageState::PRESENT);
            state.set(PageState::WRITABLE, page.permissions.contains(Permissions::WRITE));
            state.set(PageState::EXCLUSIVE, !contents.held && contents.mappings == 1);
            state.bits()
        };
        let addresses = check(range)?.step_by(PAGE_BYTES).take(into.len());
        let states: Vec<_> =
            addresses.map(|address| pages.get(&address).map_or(0, describe)).collect();
        Ok(memory.transfer(into, states[..].into()))
    }

    fn space_clone(&self, space: Space) -> Result<Space> {
        let mut state = self.state();
        let pages = state.memory.pages(space)?.clone();
        let copy = Space(state.new_capability());
        state.memory.spaces.insert(copy, BTreeMap::new());
        for (address, page) in pages {
            let page = Page { permissions: until_unshared(page.permissions, page.sharing), ..page };
            state.memory.set(space, address, page)?;
            state.memory.set(copy, address, page)?;
        }
        Ok(copy)
    }

    fn space_resident(&self, space: Space) -> Result<Resident> {
        let memory = &mut self.state().memory;
        let pages = memory.pages(space)?.len() as u64;
        let peak_pages = memory.peaks.get(&space).map_or(pages, |&peak| peak.max(pages));
        Ok(Resident { pages, peak_pages, account: Account::ROOT })
    }
}
