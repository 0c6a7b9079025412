//! Starts the board's programs, and starts them again when they end.
//!
//! The pause before a restart is spent in the child, so init itself never waits for a time.

use crate::{Context, Result, command, network};
use alloc::vec::Vec;
use core::time::Duration;
use mortise_guest::{
    Fd, eprintln, fs, linux,
    process::{self, Ended, Pid},
    time,
};
use mortise_init::{Program, Restart};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A program that has lasted this long is not in a crash loop.
const HEALTHY_LIFE: Duration = Duration::from_secs(10);

pub struct Programs<'a> {
    running: Vec<Running<'a>>,
    /// Their standard output and standard error.
    output: Fd,
}

struct Running<'a> {
    program: &'a Program,
    pid: Pid,
    pause: Duration,
    started: Duration,
}

impl<'a> Programs<'a> {
    pub fn start(programs: &'a [Program], output: Fd) -> Result<Self> {
        let mut all = Self { running: Vec::new(), output };
        programs.iter().try_for_each(|program| all.spawn(program, Duration::ZERO))?;
        Ok(all)
    }

    /// Deals with a child that has ended, which may be an orphan and no program.
    pub fn note(&mut self, Ended { pid, status }: Ended) -> Result<()> {
        let Some(index) = self.running.iter().position(|one| one.pid == pid) else { return Ok(()) };
        let Running { program, pause, started, .. } = self.running.swap_remove(index);
        if status != 0 {
            eprintln!("init: {} ended with status {status}", program.name);
        }
        if let (Restart::Never, _) | (Restart::OnFailure, 0) = (program.restart, status) {
            return Ok(());
        }
        let life = time::since_boot().to("read the clock")?.saturating_sub(started);
        let pause = if life < HEALTHY_LIFE { pause * 2 } else { Duration::ZERO };
        self.spawn(program, pause.clamp(FIRST_PAUSE, LONGEST_PAUSE))
    }

    fn spawn(&mut self, program: &'a Program, pause: Duration) -> Result<()> {
        let started = time::since_boot().to("read the clock")? + pause;
        let spawn = || {
            command::spawn(&program.command, || {
                self.output.duplicate_to(Fd::STDOUT)?;
                self.output.duplicate_to(Fd::STDERR)?;
                fs::open(c"/dev/null", linux::O_CLOEXEC)?.duplicate_to(Fd::STDIN)?;
                // The command must see the end of its input, and init's pipe is open here too.
                Fd::close_from(Fd(3))?;
                process::start_session()?;
                time::sleep(pause)?;
                let identity = &program.identity;
                process::become_user(identity.user, identity.group, &identity.other_groups)
            })
        };
        let pid = network::on_stack(program.stack, spawn)?;
        self.running.push(Running { program, pid, pause, started });
        Ok(())
    }
}
