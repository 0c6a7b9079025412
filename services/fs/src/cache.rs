//! Which frame holds which page of a file, and which of them differ from the disk. It owns no
//! frame: its user allocates and releases them.

use core::ops::Range;
use mortise_fallible::{OutOfMemory, Vec};
use mortise_service::system::Frame;

const RUN_PAGES: u64 = u128::BITS as u64;

/// A page that is in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Page {
    pub frame: Frame,
    /// Whether the pager may have mapped it since it was last recalled.
    pub lent: bool,
    /// Rises with use, and falls each time that eviction passes it.
    pub uses: u8,
}

/// A sparse array of pages. A hole costs nothing, however large.
#[derive(Default)]
pub struct PageCache {
    /// Sorted by their first page.
    runs: Vec<Run>,
    count: u64,
    dirty: u64,
}

/// Up to `RUN_PAGES` pages, from a multiple of that.
struct Run {
    first: u64,
    /// A bit for each page that is present and has to be written.
    dirty: u128,
    pages: Vec<Option<Page>>,
}

impl Run {
    /// The first of its pages that is in `range`, and the slots of all that are.
    #[inline]
    fn overlap(&self, range: &Range<u64>) -> (u64, Range<usize>) {
        let (from, to) = (range.start.max(self.first), range.end - self.first);
        (from, (from - self.first) as usize..self.pages.len().min(to as usize))
    }
}

fn bit(page: u64) -> u128 {
    1 << (page % RUN_PAGES)
}

impl PageCache {
    /// How many pages are present.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// How many of those are dirty.
    pub fn dirty_count(&self) -> u64 {
        self.dirty
    }

    /// Where the run of `page` is, or where it belongs.
    fn find(&self, page: u64) -> Result<usize, usize> {
        self.runs.binary_search_by_key(&(page - page % RUN_PAGES), |run| run.first)
    }

    fn runs_from(&self, page: u64) -> &[Run] {
        let (Ok(start) | Err(start)) = self.find(page);
        &self.runs[start..]
    }

    pub fn get(&self, page: u64) -> Option<Frame> {
        let page = self.runs[self.find(page).ok()?].pages.get((page % RUN_PAGES) as usize)?;
        page.map(|page| page.frame)
    }

    /// The `count` slots from `page` on, if they are in one run and none is past its last page.
    #[inline]
    pub fn slots(&self, page: u64, count: usize) -> Option<&[Option<Page>]> {
        // A file without holes has its runs where their numbers say.
        let guess = self.runs.get((page / RUN_PAGES) as usize);
        let run = match guess.filter(|run| run.first == page - page % RUN_PAGES) {
            Some(run) => run,
            None => &self.runs[self.find(page).ok()?],
        };
        run.pages.get((page % RUN_PAGES) as usize..)?.get(..count)
    }

    pub fn get_mut(&mut self, page: u64) -> Option<&mut Page> {
        let run = self.find(page).ok()?;
        self.runs[run].pages.get_mut((page % RUN_PAGES) as usize)?.as_mut()
    }

    /// Fills the hole at `page`, with a page that is clean.
    pub fn insert(&mut self, page: u64, frame: Frame) -> Result<(), OutOfMemory> {
        let slot = page % RUN_PAGES;
        let run = match self.find(page) {
            Ok(run) => run,
            Err(run) => {
                self.runs.insert(run, Run { first: page - slot, dirty: 0, pages: Vec::new() })?;
                run
            }
        };
        let (pages, slot) = (&mut self.runs[run].pages, slot as usize);
        pages.resize_with(pages.len().max(slot + 1), || None)?;
        pages[slot] = Some(Page { frame, lent: false, uses: 0 });
        self.count += 1;
        Ok(())
    }

    pub fn is_dirty(&self, page: u64) -> bool {
        self.find(page).is_ok_and(|run| self.runs[run].dirty & bit(page) != 0)
    }

    /// Marks `page`, which is present, as dirty.
    pub fn mark_dirty(&mut self, page: u64) {
        if let Ok(run) = self.find(page) {
            self.dirty += u64::from(self.runs[run].dirty & bit(page) == 0);
            self.runs[run].dirty |= bit(page);
        }
    }

    pub fn mark_clean(&mut self, page: u64) {
        if let Ok(run) = self.find(page) {
            self.dirty -= u64::from(self.runs[run].dirty & bit(page) != 0);
            self.runs[run].dirty &= !bit(page);
        }
    }

    /// The first dirty page from `page` on.
    pub fn next_dirty(&self, page: u64) -> Option<u64> {
        self.runs_from(page).iter().find_map(|run| {
            let dirty = run.dirty & u128::MAX << page.saturating_sub(run.first);
            (dirty != 0).then(|| run.first + u64::from(dirty.trailing_zeros()))
        })
    }

    /// The present pages of `range`, with their numbers.
    #[inline]
    pub fn present(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &Page)> {
        let (Ok(start) | Err(start)) = self.find(range.start);
        let runs = self.runs[start..].iter().take_while(move |run| run.first < range.end);
        runs.flat_map(move |run| {
            let (from, within) = run.overlap(&range);
            let slots = (from..).zip(run.pages.get(within).unwrap_or_default());
            slots.filter_map(|(index, slot)| Some((index, slot.as_ref()?)))
        })
    }

    /// Calls `visit` for each present page of `range`, with its number and whether it is dirty.
    #[inline]
    pub fn each_present(&mut self, range: Range<u64>, mut visit: impl FnMut(u64, &mut Page, bool)) {
        let (Ok(start) | Err(start)) = self.find(range.start);
        for run in self.runs[start..].iter_mut().take_while(|run| run.first < range.end) {
            let (from, within) = run.overlap(&range);
            for (index, slot) in (from..).zip(run.pages.get_mut(within).unwrap_or_default()) {
                if let Some(page) = slot {
                    visit(index, page, run.dirty != 0 && run.dirty & bit(index) != 0);
                }
            }
        }
    }

    /// Offers each present page of `range` to `take`, with whether it is dirty, and removes those
    /// that it takes.
    pub fn remove_if(&mut self, range: Range<u64>, mut take: impl FnMut(&mut Page, bool) -> bool) {
        let (Ok(start) | Err(start)) = self.find(range.start);
        let mut emptied = false;
        for run in self.runs[start..].iter_mut().take_while(|run| run.first < range.end) {
            for (index, slot) in (run.first..).zip(run.pages.iter_mut()) {
                let dirty = run.dirty & bit(index) != 0;
                if range.contains(&index) && slot.take_if(|page| take(page, dirty)).is_some() {
                    run.dirty &= !bit(index);
                    (self.count, self.dirty) = (self.count - 1, self.dirty - u64::from(dirty));
                }
            }
            run.pages.truncate(run.pages.iter().rposition(Option::is_some).map_or(0, |at| at + 1));
            emptied |= run.pages.is_empty();
        }
        if emptied {
            self.runs.retain(|run| !run.pages.is_empty());
        }
    }

    /// The present pages from `page` on, in order.
    pub fn present_from(&self, page: u64) -> impl Iterator<Item = u64> {
        let slots = self.runs_from(page).iter().flat_map(|run| (run.first..).zip(&run.pages));
        slots.filter_map(move |(index, slot)| (index >= page && slot.is_some()).then_some(index))
    }
}
