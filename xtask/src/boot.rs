//! Builds what a machine boots: a root that runs one command, and Mortise or Linux around it.

use crate::{
    arch::Arch, cli::Options, drive::Drive, link, manifest::Board, network::Network, root::Plan,
    setup,
};
use anyhow::Result;
use mortise_init::Mode;
use std::{
    ffi::{OsStr, OsString},
    panic,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

/// Turns off the hardening and accounting that Mortise has no counterpart of, so that counts of
/// instructions compare like with like.
const LEAN_LINUX: &str = "mitigations=off init_on_alloc=0 hardened_usercopy=off \
    randomize_kstack_offset=off cgroup_disable=memory audit=0 lsm=capability";
/// QEMU counts every iteration of a `rep`, so Linux's bytewise string copies would look slow.
const LEAN_LINUX_X86: &str = "clearcpuid=erms,fsrm";

/// What init is to run.
pub struct Job<'a> {
    /// Empty for a shell.
    pub command: &'a [OsString],
    pub mode: Mode,
    /// The guest's `TERM`, if the command has a terminal.
    pub term: Option<&'a OsStr>,
}

/// A system that is ready to boot.
pub struct Boot {
    /// Mortise's image, or Linux's initramfs.
    pub image: Vec<u8>,
    /// The files that a debugger takes symbols from.
    pub elves: Vec<PathBuf>,
    /// A run must keep these for as long as it lasts, since they hold its locks.
    pub drives: Vec<Drive>,
    pub network: Network,
    linux: Option<Linux>,
}

struct Linux {
    kernel: PathBuf,
    command_line: String,
}

impl Boot {
    pub fn build(board: &Board, options: &Options, job: &Job) -> Result<Self> {
        // With a host at the other end, the log has a port of its own.
        let log_port = if job.mode == Mode::Standalone { 0 } else { 1 };
        let arch = board.machine.arch;
        let network = Network::new(&board.interfaces, options)?;
        if job.mode == Mode::Standalone {
            network.check_standalone()
        } else {
            network.check_ports()
        }?;
        if options.linux {
            let Plan { first_root, drives } = Plan::new(board, options, &network, job)?;
            let image = first_root.initramfs()?;
            let command_line = linux_command_line(arch, options, log_port);
            let linux = Linux { kernel: setup::linux_kernel(arch)?, command_line };
            return Ok(Self { image, elves: Vec::new(), drives, network, linux: Some(linux) });
        }
        let (plan, system) = thread::scope(|scope| {
            let plan = scope.spawn(|| Plan::new(board, options, &network, job));
            let system = link::build(board);
            (plan.join().unwrap_or_else(|payload| panic::resume_unwind(payload)), system)
        });
        let (Plan { first_root, drives }, system) = (plan?, system?);
        let image = system.image(&first_root.archive()?, log_port)?;
        Ok(Self { image, elves: system.elves().to_vec(), drives, network, linux: None })
    }

    /// Has `qemu` boot this system, whose [`Boot::image`] is in `file`.
    pub fn load_into(&self, qemu: &mut Command, file: &Path) {
        for (index, drive) in self.drives.iter().enumerate() {
            drive.attach(qemu, index);
        }
        match &self.linux {
            None => qemu.arg("-kernel").arg(file),
            Some(Linux { kernel, command_line }) => {
                qemu.arg("-kernel").arg(kernel).arg("-initrd").arg(file);
                qemu.arg("-append").arg(command_line)
            }
        };
    }
}

fn linux_command_line(arch: Arch, options: &Options, log_port: u8) -> String {
    let (serial, quirks, lean) = match arch {
        // On a busy host, Linux's test of the timer interrupt fails and it panics.
        Arch::X86_64 => ("ttyS", " no_timer_check", &[LEAN_LINUX, LEAN_LINUX_X86][..]),
        Arch::Aarch64 => ("ttyAMA", "", &[LEAN_LINUX][..]),
    };
    // A panic reboots at once, which ends QEMU.
    let usual = format!("console={serial}{log_port} quiet panic=-1 hostname=mortise{quirks}");
    if options.icount { format!("{usual} {}", lean.join(" ")) } else { usual }
}
