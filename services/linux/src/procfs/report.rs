//! An open file of `/proc` or `/sys`. Its text is written by each read at its start, and kept for
//! the reads that follow, so a reader sees one moment and a rewind brings the next.

use super::{process, settings, system};
use crate::descriptor::{Fd, Kind};
use crate::task::Task;
use crate::{cgroup, io};
use mortise_fallible::Vec;
use mortise_interfaces::files::Report;
use mortise_interfaces::network;
use mortise_interfaces::stream::{Position, Seek};
use mortise_service::{Error, Mutex, Result, Sink, Source};

/// More than the list of all the sockets that `net` can have. It may not make the shim take more.
const MAX_NETWORK_BYTES: usize = 48 << 20;

/// The longest value that can be written.
const VALUE_BYTES: usize = 256;

/// See the module.
pub struct OpenReport {
    report: Report,
    /// Not held while text is written, which may look at any open file.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    text: Option<Vec<u8>>,
    offset: u64,
}

impl OpenReport {
    pub fn new(task: &Task, report: Report) -> Result<Self> {
        match report {
            Report::Process(subject, report) => {
                process::check_access(task, &*task.shim.process(&task.cx, subject.pid)?, report)?;
            }
            // Only the shim knows whether there is such a descriptor.
            Report::Descriptor(..) => drop(Self::compose(task, report)?),
            _ => {}
        }
        Ok(Self { report, state: Mutex::default() })
    }

    fn compose(task: &Task, report: Report) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        match report {
            Report::System(report) => system::describe(task, report, &mut text),
            Report::Setting(setting) => settings::show(task, setting, &mut text),
            Report::Process(subject, report) => process::describe(task, subject, report, &mut text),
            Report::Descriptor(pid, fd) => {
                process::describe_descriptor(task, pid, Fd(fd.cast_signed()), &mut text)
            }
            Report::Group(group, file) => cgroup::describe(task, group, file, &mut text),
            Report::Network(report) => describe_network(task, report, &mut text),
            Report::Cores => system::cores(task, &mut text),
        }
        .map(|()| text)
    }
}

/// It tells of the reader's stack. `/sys` names the interfaces of the first, of which the others
/// have only loopback.
fn describe_network(task: &Task, report: network::Report, text: &mut Vec<u8>) -> Result<()> {
    let is_foreign =
        matches!(report, network::Report::Interface(2.., _)) && !task.has_first_stack();
    let stack = task.stack().filter(|_| !is_foreign).ok_or(Error::NODEV)?;
    stack.steward.ask(task, || {
        super::fetch(text, |into| {
            io::within(stack.service.report(&task.cx, report, into)?, MAX_NETWORK_BYTES)
        })
    })
}

impl Kind for OpenReport {
    fn is_stream(&self) -> bool {
        false
    }

    fn try_read(&self, task: &Task, position: Position, into: Sink<'_>) -> Result<usize> {
        let cx = &task.cx;
        let mut state = self.state.lock(cx);
        let start = if let Position::At(start) = position { start } else { state.offset };
        if start == 0 || state.text.is_none() {
            drop(state);
            let text = Self::compose(task, self.report)?;
            state = self.state.lock(cx);
            state.text = Some(text);
        }
        let rest = state.text.as_ref().and_then(|text| text.get(start as usize..)).unwrap_or(&[]);
        let count = io::copy_some(cx, into, rest)?;
        if position == Position::Current {
            state.offset = start + count as u64;
        }
        Ok(count)
    }

    /// Each write is a whole value.
    fn try_write(&self, task: &Task, _: Position, from: Source<'_>) -> Result<usize> {
        let mut buffer = [0; VALUE_BYTES];
        let value = buffer.get_mut(..from.len()).ok_or(Error::INVAL)?;
        task.cx.copy_all(&mut *value, from)?;
        match self.report {
            Report::Setting(setting) => settings::change(task, setting, value),
            Report::Process(subject, report) => process::change(task, subject, report, value),
            Report::Group(group, file) => cgroup::change(task, group, file, value),
            _ => Err(Error::IO),
        }
        .map(|()| from.len())
    }

    fn seek(&self, task: &Task, to: Seek) -> Result<u64> {
        let offset = &mut self.state.lock(&task.cx).offset;
        *offset = to.without_end(*offset)?;
        Ok(*offset)
    }
}
