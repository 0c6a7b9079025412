//! A running QEMU, which never outlives this process.
//!
//! Its image and its serial ports are inherited descriptors. No file or port has to be named, so
//! runs cannot collide and a killed one leaves nothing behind.

use crate::{
    boot::Boot,
    cli::Options,
    drive::Drive,
    manifest,
    network::Plugs,
    qemu::{self, Inherit},
    tee::Tee,
};
use anyhow::{Context, Result};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    io::Errno,
    process::{Signal, getpid, getppid, set_parent_process_death_signal},
};
use std::{
    fs::File,
    io::{self, PipeReader, PipeWriter, Write},
    net::{Ipv4Addr, TcpListener},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};
use wait_timeout::ChildExt;

pub struct Machine {
    qemu: Child,
    plugs: Plugs,
    _drives: Vec<Drive>,
    _tee: Option<Tee>,
}

/// The host's ends of the two serial ports.
pub struct Ports {
    pub console: Port,
    pub log: Port,
}

pub struct Port {
    pub from_guest: PipeReader,
    pub to_guest: PipeWriter,
}

impl Machine {
    /// Starts QEMU, which is killed if the calling thread ends.
    pub fn start(
        machine: &manifest::Machine,
        options: &Options,
        boot: Boot,
    ) -> Result<(Self, Ports)> {
        let mut qemu = qemu::command(machine, options)?;

        let path = hold(&mut qemu, &boot.image)?;
        boot.load_into(&mut qemu, path.as_ref())?;
        if let Some(tee) = &boot.tee {
            let firmware = hold(&mut qemu, &tee.firmware)?;
            qemu.arg("-bios").arg(firmware);
        }
        let plugs = boot.network.plug_into(&mut qemu, &boot.hardware)?;

        let console = serial_port(&mut qemu, "console")?;
        let log = serial_port(&mut qemu, "log")?;
        if options.gdb {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            qemu::announce_debugger(machine.arch, listener.local_addr()?, &boot.elves);
            let fd = qemu.inherit(listener.into());
            qemu.args([
                "-chardev",
                &format!("socket,id=gdb,fd={fd},server=on,wait=off,nodelay=on"),
            ]);
            qemu.args(["-gdb", "chardev:gdb", "-S"]);
        }
        qemu.args(&options.qemu_args).stdin(Stdio::null()).stdout(io::stderr());
        die_with_parent(&mut qemu);
        let qemu = qemu.spawn().context("cannot start QEMU")?;
        boot.network.attend(&qemu);
        Ok((Self { qemu, plugs, _drives: boot.drives, _tee: boot.tee }, Ports { console, log }))
    }

    /// Gives QEMU this long to end by itself, and then kills it.
    pub fn stop(&mut self, patience: Duration) -> io::Result<ExitStatus> {
        if self.qemu.wait_timeout(patience)?.is_none() {
            self.qemu.kill()?;
        }
        self.qemu.wait().inspect(|_| self.plugs.pull())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.stop(Duration::ZERO);
    }
}

/// Returns the path at which `qemu` finds `bytes`.
fn hold(qemu: &mut Command, bytes: &[u8]) -> Result<String> {
    let mut file = File::from(memfd_create("image", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes).context("cannot hold the image in memory")?;
    Ok(qemu.inherit_path(file.into()))
}

/// QEMU writes a byte at a time. A pipe gathers those, where a socket would fill after a few hundred.
fn serial_port(qemu: &mut Command, id: &str) -> Result<Port> {
    let ((from_guest, output), (input, to_guest)) = (io::pipe()?, io::pipe()?);
    let [output, input] = [output.into(), input.into()].map(|fd| qemu.inherit_path(fd));
    qemu.arg("-chardev").arg(format!("file,id={id},path={output},input-path={input}"));
    qemu.arg("-serial").arg(format!("chardev:{id}"));
    Ok(Port { from_guest, to_guest })
}

fn die_with_parent(command: &mut Command) {
    let parent = getpid();
    let arm = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // A parent that died before that call sends no signal.
        if getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(arm) };
}
