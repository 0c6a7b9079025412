//! The first process. It is root, has no descriptors, and the machine runs as long as it does.

use super::{Holdings, Resources, Start, Thread};
use crate::descriptor::{Fd, FdTable};
use crate::loader::Arguments;
use crate::memory::AddressSpace;
use crate::paths::Paths;
use crate::signal::{Actions, Signals};
use crate::task::Task;
use crate::{NAME, Server};
use core::fmt;
use mortise_interfaces::files::Lookup;
use mortise_interfaces::processes::{Change, Pid, Resource};
use mortise_service::programs::Shutdown;
use mortise_service::{Context, Result};

const PATH: &str = "/init";

/// Linux's slack for the timers of the first process.
const TIMER_SLACK_NS: u64 = 50_000;

impl Server {
    pub(crate) fn start_init(&'static self, cx: &Context) -> Result<()> {
        let signals = Signals::new(Actions::new()?, Thread::default().child(Pid::NONE, cx.now()))?;
        let process = self.family(cx).add(cx, signals, |_| {})?;
        let mut as_init = *cx;
        as_init.caller.identity.client = process.pid.0;
        for resource in (0..Resource::COUNT as u32).map(Resource) {
            // Reading a limit refreshes the process's copy.
            self.family(&as_init).limit(Pid::INIT, resource, None)?;
        }
        let resources = Resources {
            files: FdTable::new(self)?,
            paths: Paths::new(self, cx)?,
            memory: AddressSpace::new(self, cx)?,
            executable: None,
        };
        *process.resources.lock(cx) = Some(resources);
        let holdings = Holdings::of_process(self, cx, &process)?;
        let start = Start { timer_slack_ns: TIMER_SLACK_NS, ..Start::default() };
        self.spawn(process, Pid::INIT, holdings, start, |task| {
            let arguments =
                |_: &Task| Arguments::new(&[PATH.as_bytes()], &[b"HOME=/", b"TERM=linux"]);
            if let Err(error) = task.exec(Fd::CWD, PATH.as_bytes(), Lookup::FOLLOW, arguments) {
                task.shim.power_off(&task.cx, format_args!("cannot be run: {error}"));
            }
        })
    }

    pub(super) fn init_ended(&self, cx: &Context, end: Change) -> ! {
        match end {
            Change::Exited(status) => {
                self.power_off(cx, format_args!("exited with status {status}"))
            }
            Change::Killed(signal) => {
                self.power_off(cx, format_args!("was killed by signal {signal}"))
            }
            Change::Stopped(_) | Change::Continued => unreachable!("that is no end"),
        }
    }

    fn power_off(&self, cx: &Context, reason: fmt::Arguments<'_>) -> ! {
        cx.log(NAME, format_args!("{PATH} {reason}; powering off"));
        self.peers.programs.shut_down(Shutdown::PowerOff)
    }
}
