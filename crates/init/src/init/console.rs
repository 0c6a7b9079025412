//! The first serial port, which is also init's own three standard streams.

use crate::{Context, Result, allow, command, programs::Programs};
use alloc::vec::Vec;
use core::ffi::CStr;
use mortise_guest::{Errno, Fd, fs, linux, process, terminal};
use mortise_init::{Description, Frame, Marker, Scanner, Window};

const PATH: &CStr = if cfg!(target_arch = "x86_64") { c"/dev/ttyS0" } else { c"/dev/ttyAMA0" };

pub struct Console {
    pub fd: Fd,
}

impl Console {
    pub fn open() -> Result<Self> {
        let opened = fs::open(PATH, linux::O_RDWR | linux::O_NOCTTY).to("open the console")?;
        let standard = [Fd::STDIN, Fd::STDOUT, Fd::STDERR];
        for target in standard.into_iter().filter(|&target| target != opened) {
            opened.duplicate_to(target).to("duplicate the console")?;
        }
        if !standard.contains(&opened) {
            opened.close().to("close a descriptor")?;
        }
        Ok(Self { fd: Fd::STDIN })
    }

    /// Makes the line pass every byte unchanged, both ways.
    pub fn make_raw(&self) -> Result<()> {
        let mut modes = terminal::modes(self.fd).to("read the console's modes")?;
        (modes.c_iflag, modes.c_oflag, modes.c_lflag) = (0, 0, 0);
        modes.c_cflag = linux::B115200 | linux::CS8 | linux::CREAD | linux::CLOCAL;
        modes.c_cc[linux::VMIN as usize] = 1;
        modes.c_cc[linux::VTIME as usize] = 0;
        terminal::set_modes(self.fd, &modes).to("make the console raw")
    }

    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        match self.fd.read(buffer) {
            Ok([]) => Err(Errno::EIO),
            result => result,
        }
        .to("read the console")
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.fd.write_all(bytes).to("write to the console")
    }

    /// Runs the command in the console's foreground, and returns its status.
    ///
    /// Init leads the session, because a leader's exit hangs the line up and drops unsent output.
    pub fn lend_to(&self, description: &Description, window: Window) -> Result<u8> {
        // The kernel may have made the first process a leader already.
        allow(Errno::EPERM, process::start_session()).to("start a session")?;
        terminal::take_control(self.fd).to("take the console")?;
        terminal::set_size(self.fd, window.rows, window.columns).to("size the console")?;
        let mut programs = Programs::start(&description.programs, self.fd)?;
        let child = command::spawn(&description.command, || {
            process::start_group()?;
            terminal::set_foreground(self.fd, process::id())
        })?;
        let status = loop {
            let ended = process::wait().to("wait for the command")?;
            if ended.pid == child {
                break ended.status;
            }
            programs.note(ended)?;
        };
        command::kill_survivors()?;
        terminal::set_foreground(self.fd, process::id()).to("take the console back")?;
        Ok(status)
    }

    /// Sends the exit status on a raw console, and waits until the host has it.
    pub fn report(&self, status: u8, marker: Marker) -> Result<()> {
        let mut bytes = Vec::new();
        Frame::Exit(status).encode(&mut bytes);
        self.write(&bytes)?;
        let (mut scanner, mut buffer) = (Scanner::new(marker), [0; 256]);
        while scanner.scan(self.read(&mut buffer)?, &mut bytes).is_none() {
            bytes.clear();
        }
        Ok(())
    }
}
