//! The QEMU machine of a board, and the debugger's way into it.

use crate::{
    arch::Arch,
    cli::Options,
    manifest::{Machine, Platform},
    setup, tool,
};
use anyhow::Result;
use rustix::io::{FdFlags, fcntl_setfd};
use std::{
    ffi::OsString,
    net::SocketAddr,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{
            ffi::{OsStrExt, OsStringExt},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::Command,
};

/// QEMU, with the machine but nothing to boot and no serial port.
pub fn command(machine: &Machine, options: &Options) -> Result<Command> {
    let mut qemu = Command::new(setup::qemu(machine.arch)?);
    qemu.args(arguments(machine, options));
    Ok(qemu)
}

fn arguments(machine: &Machine, options: &Options) -> Vec<String> {
    let cores = options.smp.unwrap_or(if options.icount { 1 } else { machine.cores });
    let memory_mib = options.mem.unwrap_or(machine.memory_mib);
    let (model, cores, memory_mib) = match (machine.platform, machine.arch) {
        // It must be given 2 GiB, though it reports less.
        (Platform::Rpi4, _) => ("raspi4b", machine.cores, 2048),
        (Platform::Qemu, Arch::X86_64) => ("q35", cores, memory_mib),
        (Platform::Qemu, Arch::Aarch64) if machine.hardening.monitor => {
            ("virt,gic-version=2,virtualization=on", cores, memory_mib)
        }
        (Platform::Qemu, Arch::Aarch64) => ("virt,gic-version=2", cores, memory_mib),
    };
    let (cores, memory) = (cores.to_string(), format!("{memory_mib}M"));
    let mut arguments = vec!["-M", model, "-cpu", &machine.cpu, "-smp", &cores, "-m", &memory];
    // TCG is QEMU's default. Naming it would stop a later `-accel` from taking effect.
    arguments.extend(["-nodefaults", "-no-reboot", "-display", "none"]);
    // Linux maps each request's buffers anew, a cost that is not to show in comparisons with it.
    if machine.iommu && !options.linux {
        arguments.extend(match machine.arch {
            Arch::X86_64 => ["-device", "intel-iommu,intremap=off"],
            Arch::Aarch64 => ["-M", "iommu=smmuv3"],
        });
        // Otherwise virtio devices go around it.
        arguments.extend(["-global", "virtio-device.iommu_platform=on"]);
    }
    arguments.extend(machine.hardware.extras.iter().flat_map(|model| ["-device", model]));
    if options.icount {
        arguments.extend(["-icount", "shift=0,sleep=off"]);
    }
    arguments.into_iter().map(String::from).collect()
}

/// `option` and then `path`, whose commas are not to end it.
pub fn option_value(option: &str, path: &Path) -> OsString {
    let mut option = option.as_bytes().to_vec();
    for &byte in path.as_os_str().as_bytes() {
        option.extend(if byte == b',' { b",," } else { std::slice::from_ref(&byte) });
    }
    OsString::from_vec(option)
}

/// Handing descriptors to a child. This process's copies close with the command.
pub trait Inherit {
    /// Returns the number that the child has `fd` under.
    fn inherit(&mut self, fd: OwnedFd) -> i32;

    /// Returns the path that the child can open `fd` by.
    fn inherit_path(&mut self, fd: OwnedFd) -> String {
        format!("/proc/self/fd/{}", self.inherit(fd))
    }
}

impl Inherit for Command {
    fn inherit(&mut self, fd: OwnedFd) -> i32 {
        let number = fd.as_raw_fd();
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { self.pre_exec(move || Ok(fcntl_setfd(&fd, FdFlags::empty())?)) };
        number
    }
}

/// Tells the user how to attach to a QEMU that waits at `address`.
pub fn announce_debugger(arch: Arch, address: SocketAddr, elves: &[PathBuf]) {
    let mut gdb = Command::new(if Arch::host() == Some(arch) { "gdb" } else { "gdb-multiarch" });
    gdb.args(["-ex", "set confirm off"]);
    for elf in elves.iter().skip(1) {
        gdb.arg("-ex").arg(format!("add-symbol-file {}", gdb_quoted(elf)));
    }
    gdb.arg("-ex").arg(format!("target remote {address}")).args(elves.first());
    eprintln!("The machine waits for a debugger. Attach one with\n\n    {}\n", tool::quoted(&gdb));
}

fn gdb_quoted(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', r"\\").replace('"', "\\\""))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::Task;
    use clap::Parser;

    fn line(options: &[&str]) -> Result<String> {
        let Task::Check { options } =
            Task::try_parse_from([&["xtask", "check"], options].concat())?
        else {
            unreachable!()
        };
        let machine = Machine {
            arch: Arch::X86_64,
            platform: Platform::Qemu,
            cpu: "max".into(),
            cores: 2,
            memory_mib: 64,
            hardening: Default::default(),
            iommu: true,
            hardware: Default::default(),
        };
        Ok(arguments(&machine, &options).join(" "))
    }

    #[test]
    fn options_override_the_boards_machine() {
        assert!(line(&[]).unwrap().contains("-smp 2 -m 64M"));
        assert!(line(&["--smp=8", "--mem=32"]).unwrap().contains("-smp 8 -m 32M"));
    }

    #[test]
    fn counting_instructions_means_one_core_unless_more_are_asked_for() {
        assert!(line(&["--icount"]).unwrap().contains("-smp 1"));
        assert!(line(&["--icount", "--smp=4"]).unwrap().contains("-smp 4"));
    }

    #[test]
    fn the_iommu_is_left_out_for_linux() {
        assert!(line(&[]).unwrap().contains("intel-iommu"));
        assert!(!line(&["--linux"]).unwrap().contains("iommu"));
    }

    #[test]
    fn values_out_of_range_are_refused() {
        for option in ["--smp=0", "--smp=9", "--mem=15", "--mem=65537"] {
            assert!(line(&[option]).is_err(), "{option}");
        }
        for seconds in ["0", "-1", "nan", "1e30", "soon"] {
            assert!(line(&[&format!("--timeout={seconds}")]).is_err(), "{seconds}");
        }
    }
}
