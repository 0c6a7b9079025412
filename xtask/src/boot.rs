//! Builds what a machine boots: a root that runs one command, and Mortise or Linux around it.

use crate::{
    arch::Arch,
    cli::Options,
    link,
    manifest::Board,
    root::{HostCopy, Root},
    setup,
};
use anyhow::{Result, ensure};
use mortise_init::{Description, Mode, Words};
use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    panic,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

const ENVIRONMENT: [&str; 2] =
    ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root"];

/// Half of what Linux allows a new program with the usual 8 MiB of stack.
const MAX_COMMAND_BYTES: usize = 1 << 20;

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
        if options.linux {
            let image = root(board, options, job)?.initramfs()?;
            let command_line = linux_command_line(arch, options, log_port);
            let linux = Linux { kernel: setup::linux_kernel(arch)?, command_line };
            return Ok(Self { image, elves: Vec::new(), linux: Some(linux) });
        }
        let (archive, system) = thread::scope(|scope| {
            let archive = scope.spawn(|| root(board, options, job)?.archive());
            let system = link::build(board);
            (archive.join().unwrap_or_else(|payload| panic::resume_unwind(payload)), system)
        });
        let (archive, system) = (archive?, system?);
        let image = system.image(&archive, log_port)?;
        Ok(Self { image, elves: system.elves().to_vec(), linux: None })
    }

    /// Has `qemu` boot this system, whose [`Boot::image`] is in `file`.
    pub fn load_into(&self, qemu: &mut Command, file: &Path) {
        match &self.linux {
            None => qemu.arg("-kernel").arg(file),
            Some(Linux { kernel, command_line }) => {
                qemu.arg("-kernel").arg(kernel).arg("-initrd").arg(file);
                qemu.arg("-append").arg(command_line)
            }
        };
    }
}

fn root(board: &Board, options: &Options, job: &Job) -> Result<Root> {
    let arguments = match (job.command, job.mode) {
        ([], Mode::Pipes(_)) => Words::join([&b"sh"[..]]),
        ([], _) => Words::join([&b"sh"[..], b"-l"]),
        (command, _) => Words::join(command.iter().map(|word| word.as_bytes())),
    };
    ensure!(arguments.len() <= MAX_COMMAND_BYTES, "the command is over {MAX_COMMAND_BYTES} bytes");
    let term = job.term.map(|term| [b"TERM=", term.as_bytes()].concat());
    let environment =
        Words::join(ENVIRONMENT.map(str::as_bytes).into_iter().chain(term.as_deref()));

    let (arch, memory_mib) = (board.machine.arch, options.mem.unwrap_or(board.machine.memory_mib));
    let mut root = if options.packages.is_empty() { Root::base(arch)? } else { Root::default() };
    if !options.packages.is_empty() {
        root.copy_in(&[HostCopy::whole(&setup::packages(arch, &options.packages)?)], memory_mib)?;
    }
    root.add_programs(arch)?;
    root.copy_in(&options.copies, memory_mib)?;
    let description = Description {
        arguments: Words(&arguments),
        environment: Words(&environment),
        mode: job.mode,
        keep_tmp: root.has_files_in("tmp"),
    };
    let path = Description::PATH.to_str()?.trim_start_matches('/');
    root.write(path, 0o600, description.encode().map_err(anyhow::Error::msg)?)?;
    Ok(root)
}

fn linux_command_line(arch: Arch, options: &Options, log_port: u8) -> String {
    let (serial, lean) = match arch {
        Arch::X86_64 => ("ttyS", &[LEAN_LINUX, LEAN_LINUX_X86][..]),
        Arch::Aarch64 => ("ttyAMA", &[LEAN_LINUX][..]),
    };
    // A panic reboots at once, which ends QEMU.
    let usual = format!("console={serial}{log_port} quiet panic=-1 hostname=mortise");
    if options.icount { format!("{usual} {}", lean.join(" ")) } else { usual }
}
