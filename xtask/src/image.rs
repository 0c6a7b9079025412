//! `cargo xtask image`: a file that boots to a shell with no help from the host.

use crate::{
    boot::{Boot, Job},
    card,
    cli::Options,
    drive::Changes,
    manifest::{Board, Platform},
    qemu, sources, tee, tool,
};
use anyhow::{Context, Result};
use std::{
    fs,
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr},
    path::{self, Path, PathBuf},
    process::Command,
};

/// The port that QEMU's own `-s` uses.
const DEBUGGER_PORT: u16 = 1234;

pub fn write(options: &Options, out: Option<PathBuf>) -> Result<()> {
    let board = Board::load(&options.board, &options.places)?;
    let extension = if options.linux { "cpio" } else { "img" };
    let default = || sources::outputs().map(|it| it.join(format!("{}.{extension}", board.name)));
    let file = path::absolute(out.map_or_else(default, Ok)?)?;
    if board.machine.platform == Platform::Rpi4 {
        card::write(&board, options, &file)?;
        eprintln!("Wrote {}. Copy it to an SD card, or boot it in QEMU with:", file.display());
        let mut run = Command::new("run");
        let run = tool::quoted(run.arg("--image").arg(&file));
        return Ok(writeln!(io::stdout(), "{} {run}", sources::COMMAND)?);
    }
    if let Some(secure) = board.secure.as_ref().filter(|_| !options.linux)
        && !tee::write_payload(&board, secure, &file)?
    {
        return Ok(());
    }
    let mut boot = Boot::build(&board, options, &Job::standalone())?;
    let mut qemu = qemu::command(&board.machine, options)?;
    let write = |file: &Path, bytes| {
        fs::write(file, bytes).with_context(|| format!("cannot write {}", file.display()))
    };
    // A TEE's file is its firmware, and the normal world's root lies beside it.
    let image = if let Some(tee) = &boot.tee {
        write(&file, &tee.firmware)?;
        qemu.arg("-bios").arg(&file);
        file.with_added_extension("cpio")
    } else {
        file.clone()
    };
    write(&image, &boot.image)?;
    // The cache may be emptied, so the image has a root of its own beside it.
    if let Some(root) = boot.drives.iter_mut().find(|drive| drive.changes() == Changes::Dropped) {
        root.copy_to(&file.with_added_extension("root"))?;
    }

    boot.load_into(&mut qemu, &image)?;
    boot.network.plug_into(&mut qemu, &boot.hardware)?;
    qemu.args(["-serial", "mon:stdio"]);
    if options.gdb {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, DEBUGGER_PORT));
        qemu.args(["-S", "-gdb", &format!("tcp:{address}")]);
        qemu::announce_debugger(board.machine.arch, address, &boot.elves);
    }
    qemu.args(&options.qemu_args);
    eprintln!("Wrote {}. This boots it, and Ctrl-A X leaves QEMU:", file.display());
    Ok(writeln!(io::stdout(), "{}", tool::quoted(&qemu))?)
}
