//! Which frame holds which page of a file. It owns no frame: its user allocates and releases them.

use mortise_fallible::{OutOfMemory, Vec};
use mortise_service::system::Frame;

const RUN_PAGES: u64 = 128;

/// A sparse array of frames. A hole costs nothing, however large.
#[derive(Default)]
pub struct PageCache {
    /// Sorted by their first page.
    runs: Vec<Run>,
    count: u64,
}

/// Up to `RUN_PAGES` pages, from a multiple of that.
struct Run {
    first: u64,
    frames: Vec<Option<Frame>>,
}

impl PageCache {
    /// How many pages are present.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Where the run of `page` is, or where it belongs.
    fn find(&self, page: u64) -> Result<usize, usize> {
        self.runs.binary_search_by_key(&(page - page % RUN_PAGES), |run| run.first)
    }

    pub fn get(&self, page: u64) -> Option<Frame> {
        *self.runs[self.find(page).ok()?].frames.get((page % RUN_PAGES) as usize)?
    }

    /// Fills the hole at `page`.
    pub fn insert(&mut self, page: u64, frame: Frame) -> Result<(), OutOfMemory> {
        let slot = page % RUN_PAGES;
        let run = match self.find(page) {
            Ok(run) => run,
            Err(run) => {
                self.runs.insert(run, Run { first: page - slot, frames: Vec::new() })?;
                run
            }
        };
        let (frames, slot) = (&mut self.runs[run].frames, slot as usize);
        frames.resize_with(frames.len().max(slot + 1), || None)?;
        frames[slot] = Some(frame);
        self.count += 1;
        Ok(())
    }

    /// Hands every frame from `page` on to `release`.
    pub fn remove_from(&mut self, page: u64, mut release: impl FnMut(Frame)) {
        let (Ok(start) | Err(start)) = self.find(page);
        for run in &mut self.runs[start..] {
            let kept = (page.saturating_sub(run.first) as usize).min(run.frames.len());
            for frame in run.frames.drain(kept..).flatten() {
                self.count -= 1;
                release(frame);
            }
        }
        self.runs.truncate(self.runs.partition_point(|run| run.first < page));
    }

    /// The present pages from `page` on, in order.
    pub fn present_from(&self, page: u64) -> impl Iterator<Item = u64> {
        let (Ok(start) | Err(start)) = self.find(page);
        let slots = self.runs[start..].iter().flat_map(|run| (run.first..).zip(&run.frames));
        slots.filter_map(move |(index, frame)| (index >= page && frame.is_some()).then_some(index))
    }
}
