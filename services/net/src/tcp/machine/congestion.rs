//! Reno (RFC 5681), with NewReno's recovery (RFC 6582) and limited transmit (RFC 3042). All sizes
//! are in bytes.

use crate::tcp::segment::Seq;

const INITIAL_SEGMENTS: usize = 10;
const MAX_WINDOW: usize = 8 << 20;
/// How many duplicate acknowledgements mean a loss.
const DUPLICATES: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Open,
    /// Holes are filled one by one, until this is acknowledged.
    Recovery(Seq),
    /// After a time-out, everything is sent again up to this.
    Loss(Seq),
}

pub struct Reno {
    pub window: usize,
    pub threshold: usize,
    pub phase: Phase,
    duplicates: usize,
    /// What duplicate acknowledgements show to have left the network.
    inflation: usize,
    /// What has been acknowledged since the window last grew.
    credit: usize,
}

impl Reno {
    pub fn new(segment: usize) -> Self {
        let (window, phase) = (INITIAL_SEGMENTS * segment, Phase::Open);
        Self { window, threshold: MAX_WINDOW, phase, duplicates: 0, inflation: 0, credit: 0 }
    }

    /// How much may be unacknowledged.
    pub fn allowance(&self) -> usize {
        self.window + self.inflation
    }

    /// `ack` has acknowledged `count` of `flight`. Says whether what follows it is lost too.
    pub fn advance(&mut self, ack: Seq, count: usize, flight: usize, segment: usize) -> bool {
        self.duplicates = 0;
        match self.phase {
            Phase::Recovery(end) if ack < end => {
                self.inflation = self.inflation.saturating_sub(count) + segment;
                return true;
            }
            Phase::Loss(end) if ack < end => {}
            _ => self.phase = Phase::Open,
        }
        self.inflation = 0;
        // A window that is not used has not been shown to be too small.
        if flight * 2 < self.window {
            return false;
        }
        if self.window < self.threshold {
            self.window = (self.window + count).min(self.threshold);
        } else {
            self.credit += count;
            if self.credit >= self.window {
                (self.credit, self.window) = (0, (self.window + segment).min(MAX_WINDOW));
            }
        }
        false
    }

    /// A duplicate acknowledgement has come. Says whether to send the first segment again.
    pub fn duplicate(&mut self, highest: Seq, flight: usize, segment: usize) -> bool {
        if matches!(self.phase, Phase::Loss(_)) {
            return false;
        }
        self.duplicates += 1;
        self.inflation = (self.inflation + segment).min(flight);
        let is_lost = self.duplicates == DUPLICATES && self.phase == Phase::Open;
        if is_lost {
            self.halve(flight, segment);
            (self.window, self.phase) = (self.threshold, Phase::Recovery(highest));
        }
        is_lost
    }

    pub fn time_out(&mut self, highest: Seq, flight: usize, segment: usize) {
        if self.phase == Phase::Open {
            self.halve(flight, segment);
        }
        (self.window, self.phase) = (segment, Phase::Loss(highest));
        (self.inflation, self.duplicates) = (0, 0);
    }

    fn halve(&mut self, flight: usize, segment: usize) {
        (self.threshold, self.credit) = ((flight / 2).max(2 * segment), 0);
    }
}
