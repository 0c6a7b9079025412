//! `supervisor`: starts the other services, starts them again when they die, and reports on them.
//!
//! The restart policy belongs to the supervisor's own thread. Its files are served on their
//! users' threads; each has a lock, which is never held while another service is called.

#![no_std]
#![forbid(unsafe_code)]

mod command;
mod control;
mod file;
mod keeper;
mod reports;
mod timing;
mod watchdog;

use core::time::Duration;
use file::File;
use keeper::{Keeper, Provoked};
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::stream::{Opened, Position, Seek, Stream};
use mortise_interfaces::supervisor::{Report, Supervisor};
use mortise_service::system::{ServiceId, ServiceStatus};
use mortise_service::{
    Context, Error, Handle, HandleTable, Instant, MAX_SERVICES, Result, Service, Sink, Source,
};

/// The supervisor's name in the system log.
const NAME: &str = "supervisor";

/// How long a stack that a burst of calls has left behind may lie unused.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

/// The supervisor calls no service's interface.
pub struct Peers {}

/// The supervisor.
pub struct Server {
    files: HandleTable<File>,
    provoked: Provoked,
}

/// Every service on the board, in index order.
fn services(cx: &Context) -> impl Iterator<Item = (ServiceId, ServiceStatus)> {
    (0..MAX_SERVICES as u8).map(ServiceId).map_while(|id| Some((id, cx.service_status(id).ok()?)))
}

impl Service for Server {
    type Interface = dyn Supervisor;
    type Peers = Peers;
    const HAS_THREAD: bool = true;

    fn start(cx: &Context, _: Peers) -> Result<Self> {
        watchdog::start(cx)?;
        Ok(Self { files: HandleTable::new(cx), provoked: Provoked::default() })
    }

    fn run(&'static self, cx: &Context) -> Result<()> {
        let deaths = cx.notification_new()?;
        cx.deaths_watch(deaths)?;
        let mut keeper = Keeper::new(&self.provoked);
        let mut next_trim = Instant::NEVER;
        loop {
            // A wake-up may be a pool that has grown.
            let now = cx.now();
            if next_trim <= now || next_trim == Instant::NEVER {
                next_trim = if cx.pools_trim()? { now + TRIM_INTERVAL } else { Instant::NEVER };
            }
            match cx.notification_wait(deaths, keeper.tend(cx).min(next_trim)) {
                Ok(()) | Err(Error::TIMEDOUT) => {}
                Err(error) => return Err(error),
            }
        }
    }
}

impl Supervisor for Server {
    fn open(&self, cx: &Context, report: Report) -> Result<Opened> {
        let text = match report {
            Report::Services => reports::services(cx)?,
            Report::Stats => reports::stats(cx)?,
            Report::Log => reports::log(cx)?,
            Report::Control if cx.caller.identity.user == 0 => Vec::new(),
            Report::Control => return Err(Error::ACCES),
        };
        let handle = self.files.insert(cx, Arc::new(File::new(report, text))?)?;
        Ok(Opened { handle, token: None })
    }
}

impl Stream for Server {
    fn read(&self, cx: &Context, file: Handle, at: Position, into: Sink<'_>) -> Result<usize> {
        self.files.get(cx, file)?.read(cx, at, into)
    }

    fn write(&self, cx: &Context, file: Handle, _: Position, from: Source<'_>) -> Result<usize> {
        let file = self.files.get(cx, file)?;
        let mut buffer = [0; command::MAX_BYTES];
        let line = buffer.get_mut(..from.len()).filter(|_| file.report == Report::Control);
        let line = line.ok_or(Error::INVAL)?;
        cx.copy_all(&mut *line, from)?;
        file.replace(cx, control::answer(cx, &self.provoked, line)?);
        Ok(from.len())
    }

    fn seek(&self, cx: &Context, file: Handle, to: Seek) -> Result<u64> {
        self.files.get(cx, file)?.seek(cx, to)
    }

    fn control(
        &self,
        _: &Context,
        _: Handle,
        _: u32,
        _: u64,
        _: Source<'_>,
        _: Sink<'_>,
    ) -> Result<u64> {
        Err(Error::NOTTY)
    }

    fn close(&self, cx: &Context, file: Handle) -> Result<()> {
        self.files.remove(cx, file).map(drop)
    }
}
