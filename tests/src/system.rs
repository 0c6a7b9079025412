//! The systems that tests boot.

use crate::xtask::Xtask;
use anyhow::Result;
use mortise::arch::Arch;
use std::{fs, path::Path};

/// Every service that can be placed.
pub const SERVICES: [&str; 12] = [
    "supervisor",
    "proc",
    "iommu",
    "devices",
    "virtio-blk",
    "ext4",
    "fs",
    "mem",
    "pipe",
    "virtio-net",
    "net",
    "tty",
];

/// How long a guest may run. It ends a hang, and is far more than a slow host needs.
const TIMEOUT_SECONDS: &str = "300";
/// The same, for a compiler or an outside suite.
const LONG_TIMEOUT_SECONDS: &str = "2400";

/// A board and the options that go with it.
#[derive(Clone)]
pub struct System {
    /// The last part of a test's name.
    pub label: String,
    pub arch: Arch,
    /// Of its disks, and of its NICs.
    pub drivers: [&'static str; 2],
    options: Vec<String>,
}

impl System {
    pub fn fast(arch: Arch) -> System {
        System::board(arch, format!("qemu-{arch}"))
    }

    pub fn isolated(arch: Arch) -> System {
        System::board(arch, format!("qemu-{arch}-isolated"))
    }

    pub fn native(arch: Arch) -> System {
        System::board(arch, format!("qemu-{arch}-native"))
    }

    /// The Pi without Linux's drivers, which take minutes to build.
    pub fn pi() -> System {
        System::board(Arch::Aarch64, "rpi4-offline".to_owned())
    }

    /// The two boards with Linux's drivers.
    pub fn containers() -> [System; 2] {
        let board = |arch| System::board(arch, format!("qemu-{arch}-ldc"));
        Arch::ALL.map(|arch| System { drivers: ["nvme", "e1000e"], ..board(arch) })
    }

    /// A manifest of `examples/linux-drivers`, which is for x86_64 until it is extended.
    pub fn example(name: &str, arch: Arch) -> System {
        let file = mortise::workspace().join(format!("examples/linux-drivers/{name}.toml"));
        System {
            label: format!("{name}-{arch}"),
            ..System::board(arch, file.display().to_string())
        }
    }

    /// An example for x86_64 that is to run on `arch`, through [`System::adapted`].
    pub fn portable_example(name: &str, arch: Arch) -> System {
        let file = mortise::workspace().join(format!("examples/{name}.toml"));
        System { label: arch.to_string(), ..System::board(arch, file.display().to_string()) }
    }

    /// This system on a board in `folder`, which names its architecture and adds `tables`.
    pub fn adapted(&self, folder: &Path, tables: &str) -> Result<System> {
        self.extended(
            &folder.join("board.toml"),
            &format!("machine.arch = '{}'\n{tables}", self.arch),
        )
    }

    pub fn router() -> System {
        System::board(Arch::X86_64, "qemu-router".to_owned())
    }

    pub fn linux(arch: Arch) -> System {
        let mut system = System::fast(arch);
        system.options.push("--linux".to_owned());
        System { label: format!("linux-{arch}"), ..system }
    }

    /// The fast board with every service moved into the kernel.
    pub fn monolithic(arch: Arch) -> System {
        let place = |system: System, service| system.place(service, "kernel");
        let system = SERVICES.into_iter().fold(System::fast(arch), place);
        System { label: format!("qemu-{arch},all=kernel"), ..system }
    }

    /// The four boards.
    pub fn boards() -> impl Iterator<Item = System> {
        Arch::ALL.into_iter().flat_map(|arch| [System::fast(arch), System::isolated(arch)])
    }

    pub fn board(arch: Arch, name: String) -> System {
        let drivers = ["virtio-blk", "virtio-net"];
        System { options: vec!["--board".to_owned(), name.clone()], label: name, arch, drivers }
    }

    pub fn place(self, service: &str, placement: &str) -> System {
        let place = format!("{service}={placement}");
        self.with("--place", &place, &place)
    }

    /// This system on a board that adds `tables` to its own, written to `file`.
    pub fn extended(&self, file: &Path, tables: &str) -> Result<System> {
        let mut system = self.clone();
        let board = &mut system.options[1];
        fs::write(file, format!("extends = {}\n{tables}", serde_json::to_string(board)?))?;
        *board = file.display().to_string();
        Ok(system)
    }

    pub fn cores(self, cores: u8) -> System {
        self.with("--smp", &cores.to_string(), &format!("smp={cores}"))
    }

    pub fn memory_mib(self, mib: u32) -> System {
        self.with("--mem", &mib.to_string(), &format!("mem={mib}"))
    }

    fn with(mut self, option: &str, value: &str, label: &str) -> System {
        self.options.extend([option.to_owned(), value.to_owned()]);
        System { label: format!("{},{label}", self.label), ..self }
    }

    /// `xtask SUBCOMMAND` for this system.
    pub fn xtask(&self, subcommand: &str) -> Xtask {
        Xtask::new(subcommand).args(&self.options)
    }

    /// `xtask run` for this system, with a time limit.
    pub fn run(&self) -> Xtask {
        self.xtask("run").args(["--timeout", TIMEOUT_SECONDS])
    }

    /// [`System::run`] for work that takes minutes.
    pub fn run_long(&self) -> Xtask {
        self.xtask("run").args(["--timeout", LONG_TIMEOUT_SECONDS])
    }
}
