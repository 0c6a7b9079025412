//! Flash in memory, on which tests run the real vault on the host.

use mortise_service::{Context, Error, Mutex, Result, Sink, Source};
use mortise_ta::services::{Flash, STORE_BYTES};

const BANK_BYTES: usize = STORE_BYTES + 256;

/// Two banks, which start erased.
pub struct MemoryFlash {
    /// What they hold.
    pub banks: Mutex<[[u8; BANK_BYTES]; 2]>,
    /// How many more words can be programmed, or banks erased, before the power fails.
    pub power: Mutex<usize>,
}

impl Default for MemoryFlash {
    fn default() -> Self {
        Self { banks: Mutex::new([[0xff; BANK_BYTES]; 2]), power: Mutex::new(usize::MAX) }
    }
}

impl MemoryFlash {
    fn draw_power(&self, cx: &Context) -> Result<()> {
        let mut power = self.power.lock(cx);
        *power = power.checked_sub(1).ok_or(Error::IO)?;
        Ok(())
    }
}

impl Flash for MemoryFlash {
    fn read(&self, cx: &Context, bank: u8, offset: u32, into: Sink<'_>) -> Result<()> {
        let bytes = &self.banks.lock(cx)[usize::from(bank)][offset as usize..][..into.len()];
        cx.copy_all(into, bytes)
    }

    fn program(&self, cx: &Context, bank: u8, offset: u32, from: Source<'_>) -> Result<()> {
        let cells = &mut self.banks.lock(cx)[usize::from(bank)][offset as usize..][..from.len()];
        for (index, cells) in cells.chunks_mut(4).enumerate() {
            let mut word = [0; 4];
            self.draw_power(cx)?;
            cx.copy(&mut word[..], from.skip(index * 4));
            cells.iter_mut().zip(word).for_each(|(cell, byte)| *cell &= byte);
        }
        Ok(())
    }

    fn erase(&self, cx: &Context, bank: u8) -> Result<()> {
        self.draw_power(cx).map(|()| self.banks.lock(cx)[usize::from(bank)].fill(0xff))
    }
}
