//! Builds what a machine boots: a root that runs one command, and Mortise or Linux around it.

use crate::{
    arch::Arch,
    card::{self, Card},
    cli::Options,
    drive::Drive,
    link,
    manifest::{Board, Hardware, Machine, Platform},
    network::Network,
    root::Plan,
    setup,
    tee::Tee,
};
use anyhow::{Result, ensure};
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

impl Job<'_> {
    /// A shell on the console, with no host at the other end.
    pub fn standalone() -> Self {
        Self { command: &[], mode: Mode::Standalone, term: Some("vt100".as_ref()) }
    }

    /// With a host at the other end, the log has a port of its own.
    pub fn log_port(&self) -> u8 {
        (self.mode != Mode::Standalone).into()
    }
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
    pub hardware: Hardware,
    /// The secure world, if Linux is the normal one.
    pub tee: Option<Tee>,
    linux: Option<Linux>,
    card: Option<Card>,
}

struct Linux {
    kernel: PathBuf,
    command_line: String,
}

impl Boot {
    pub fn build(board: &Board, options: &Options, job: &Job) -> Result<Self> {
        board.check_native(options)?;
        let secure = board.secure.as_ref().filter(|_| !options.linux);
        ensure!(
            secure.is_some() || options.secure_store.is_none(),
            "--secure-store needs a TEE; try --board qemu-tee"
        );
        if board.machine.platform == Platform::Rpi4 {
            let card = tempfile::NamedTempFile::new()?.into_temp_path();
            let elves = card::write(board, options, &card)?;
            return Ok(Self { elves, ..Self::from_card(&card, options, job)? });
        }
        // The second port is a TEE's own.
        let log_port = if secure.is_some() { 0 } else { job.log_port() };
        let (arch, hardware) = (board.machine.arch, board.machine.hardware.clone());
        let network = Network::new(&board.interfaces, options)?;
        if job.mode == Mode::Standalone {
            network.check_standalone()
        } else {
            network.check_ports()
        }?;
        if options.linux || secure.is_some() {
            let tee = secure.map(|secure| Tee::build(board, secure, options)).transpose()?;
            let Plan { first_root, drives } = Plan::new(board, options, &network, job)?;
            let image = first_root.initramfs()?;
            let mut command_line = linux_command_line(arch, options, log_port);
            command_line.extend(tee.as_ref().map(|_| Tee::initramfs_argument(image.len())));
            let elves = tee.as_ref().map_or_else(Vec::new, |tee| tee.elves.clone());
            let kernel = setup::Linux::with(arch, &hardware, Default::default())?.kernel;
            let linux = Linux { kernel, command_line };
            return Ok(Self {
                image,
                elves,
                drives,
                tee,
                network,
                hardware,
                linux: Some(linux),
                card: None,
            });
        }
        let (plan, system) = thread::scope(|scope| {
            let plan = scope.spawn(|| Plan::new(board, options, &network, job));
            let system = link::build(board);
            (plan.join().unwrap_or_else(|payload| panic::resume_unwind(payload)), system)
        });
        let (Plan { first_root, drives }, system) = (plan?, system?);
        let image = system.image(&first_root.archive()?, log_port)?;
        Ok(Self {
            image,
            elves: system.elves().to_vec(),
            drives,
            network,
            hardware,
            tee: None,
            linux: None,
            card: None,
        })
    }

    /// The system on a Raspberry Pi's card.
    pub fn from_card(path: &Path, options: &Options, job: &Job) -> Result<Self> {
        card::check(options)?;
        let (card, image, network) = Card::open(path, job, options)?;
        network.check_ports()?;
        Ok(Self {
            image,
            elves: Vec::new(),
            drives: Vec::new(),
            network,
            hardware: Machine::rpi4().hardware,
            tee: None,
            linux: None,
            card: Some(card),
        })
    }

    /// Has `qemu` boot this system, whose [`Boot::image`] is in `file`. A TEE's firmware is the
    /// caller's to add.
    pub fn load_into(&self, qemu: &mut Command, file: &Path) -> Result<()> {
        for (index, drive) in self.drives.iter().enumerate() {
            drive.attach(qemu, self.hardware.controller, index);
        }
        match &self.linux {
            None => qemu.arg("-kernel").arg(file),
            Some(Linux { kernel, command_line }) => {
                match &self.tee {
                    Some(tee) => tee.load_into(qemu, kernel, file),
                    None => _ = qemu.arg("-initrd").arg(file),
                }
                qemu.arg("-kernel").arg(kernel);
                qemu.arg("-append").arg(command_line)
            }
        };
        self.card.iter().try_for_each(|card| card.attach(qemu))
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
