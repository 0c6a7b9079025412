//! An open file: text that was written beforehand, and an offset in it.

use mortise_fallible::Vec;
use mortise_interfaces::stream::{Position, Seek};
use mortise_interfaces::supervisor::Report;
use mortise_service::{Context, Error, Mutex, Result, Sink};

pub struct File {
    pub report: Report,
    state: Mutex<State>,
}

struct State {
    text: Vec<u8>,
    offset: u64,
}

impl File {
    pub fn new(report: Report, text: Vec<u8>) -> Self {
        Self { report, state: Mutex::new(State { text, offset: 0 }) }
    }

    /// Has the file show `text` from its start.
    pub fn replace(&self, cx: &Context, text: Vec<u8>) {
        *self.state.lock(cx) = State { text, offset: 0 };
    }

    pub fn read(&self, cx: &Context, position: Position, into: Sink<'_>) -> Result<usize> {
        let mut state = self.state.lock(cx);
        let start = if let Position::At(start) = position { start } else { state.offset };
        let rest = state.text.get(start as usize..).unwrap_or_default();
        if rest.is_empty() || into.is_empty() {
            return Ok(0);
        }
        let count = cx.copy(into, rest);
        if position == Position::Current {
            state.offset += count as u64;
        }
        if count == 0 { Err(Error::FAULT) } else { Ok(count) }
    }

    /// As in the rest of `/proc`, there is no end to seek from.
    pub fn seek(&self, cx: &Context, to: Seek) -> Result<u64> {
        let mut state = self.state.lock(cx);
        state.offset = to.without_end(state.offset)?;
        Ok(state.offset)
    }
}
