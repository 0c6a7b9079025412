//! Small numbers, handed out lowest first.

use crate::{OutOfMemory, Vec};

/// The numbers below a limit that are in use. Giving one back never allocates.
#[derive(Debug)]
pub struct IdSet {
    words: Vec<u64>,
    /// Every word before this one is full.
    first_open: usize,
    count: usize,
    limit: usize,
}

impl IdSet {
    /// A set in which all of `0..limit` are free.
    pub const fn new(limit: usize) -> Self {
        Self { words: Vec::new(), first_open: 0, count: 0, limit }
    }

    /// Takes the lowest free number. Having none left counts as being out of memory.
    pub fn take(&mut self) -> Result<usize, OutOfMemory> {
        if self.count == self.limit {
            return Err(OutOfMemory);
        }
        self.first_open +=
            self.words[self.first_open..].iter().take_while(|&&word| word == u64::MAX).count();
        if self.first_open == self.words.len() {
            self.words.push(0)?;
        }
        let word = &mut self.words[self.first_open];
        let bit = word.trailing_ones() as usize;
        *word |= 1 << bit;
        self.count += 1;
        Ok(self.first_open * 64 + bit)
    }

    /// Frees `id`, and says whether it was in use.
    pub fn give_back(&mut self, id: usize) -> bool {
        let bit = 1 << (id % 64);
        let Some(word) = self.words.get_mut(id / 64).filter(|word| **word & bit != 0) else {
            return false;
        };
        *word &= !bit;
        self.first_open = self.first_open.min(id / 64);
        self.count -= 1;
        true
    }

    /// How many numbers are in use.
    pub fn count(&self) -> usize {
        self.count
    }
}
