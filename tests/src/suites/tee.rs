//! The TEE, from the normal world: through Linux and `libteec`, and with bare calls.

use crate::{Set, Suite, guest, xtask::Xtask};
use anyhow::{Context, Result, ensure};
use mortise::{arch::Arch, setup, tool};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};
use tempfile::tempdir;

const PROBE_BOARD: &str = "tests/tas/probe/board.toml";
const TIMEOUT_SECONDS: &str = "300";
const MESSAGE: &str = "Pay the bearer one pound.\n";

/// Somewhere else in secure RAM, with less of it, and with other shared memory and flash.
const SECOND_LAYOUT: &str = "[secure]
memory = [0x0e50_0000, 0x90_0000]
load_address = 0x0e80_0000
shared = [0x4030_0000, 0x10_0000]
[services.flash]
registers = [0x0410_0000, 0x8_0000]";

pub fn add(suite: &mut Suite) {
    suite.add(Set::Full, "bare_calls_cannot_reach_secure_memory", || bare("", 0x0e20_0000));
    suite.add(Set::Full, "bare_calls_in_a_second_layout", || bare(SECOND_LAYOUT, 0x0e80_0000));
    suite.add(Set::Full, "sessions_crashes_and_restarts", sessions);
    suite.add(Set::Full, "a_key_outlasts_a_reboot_and_tampering_is_refused", key_store);
}

fn compiler(source: &Path, program: &Path) -> Result<Command> {
    let mut compiler = Command::new(setup::c_compiler(Arch::Aarch64)?);
    compiler.args(["-std=gnu2x", "-O1", "-Wall", "-Wextra", "-o"]).arg(program).arg(source);
    Ok(compiler)
}

/// A run with the client of `libteec` in `source` as `/client`.
fn run_with(board: &str, source: &Path, folder: &Path) -> Result<Xtask> {
    const PACKAGE: &str = "optee-client-dev";
    let (root, program) =
        (setup::packages(Arch::Aarch64, &[PACKAGE.parse()?])?, folder.join("client"));
    let mut compiler = compiler(source, &program)?;
    compiler.arg("-idirafter").arg(root.join("usr/include"));
    tool::run(compiler.arg(root.join("usr/lib/aarch64-linux-gnu/libteec.so")))?;
    let options = ["--board", board, "--packages", PACKAGE, "--timeout", TIMEOUT_SECONDS];
    Ok(Xtask::new("run").args(options).copy(&program, "/client"))
}

/// Boots what `image` writes, with `bare.c` where Linux would be.
fn bare(tables: &str, load_address: u32) -> Result<()> {
    let folder = tempdir()?;
    let [board, firmware, program] =
        ["board.toml", "firmware", "bare"].map(|it| folder.path().join(it));
    let base: PathBuf = mortise::workspace().join(PROBE_BOARD);
    fs::write(&board, format!("extends = {base:?}\n{tables}"))?;
    Xtask::new("image").path("--board", &board).path("--out", &firmware).finish()?.exits(0)?;

    let address = setup::NORMAL_WORLD_ADDRESS;
    let mut compiler = compiler(&guest::file("tee/bare.c"), &program)?;
    compiler.args([
        "-static",
        "-nostdlib",
        "-ffreestanding",
        "-mgeneral-regs-only",
        "-mstrict-align",
    ]);
    compiler.arg(format!(
        "-Wl,--build-id=none,--section-start=.start={address:#x},-Ttext={:#x}",
        address + 0x1000
    ));
    tool::run(compiler.args(["-Wno-unused-value", &format!("-DSECURE={load_address}ul")]))?;

    let mut qemu = Command::new("timeout");
    qemu.arg(TIMEOUT_SECONDS).arg(setup::qemu(Arch::Aarch64)?).current_dir(folder.path());
    qemu.args(["-M", "virt,gic-version=2,secure=on", "-cpu", "cortex-a72", "-nodefaults"]);
    qemu.args(["-display", "none", "-serial", "stdio", "-bios", "firmware"]);
    let output = tool::output(qemu.args(["-device", "loader,file=bare"]))?;
    ensure!(output == "done\n", "{output}");
    Ok(())
}

fn sessions() -> Result<()> {
    let folder = tempdir()?;
    let run = run_with(PROBE_BOARD, &guest::file("tee/client.c"), folder.path())?;
    // The second core goes off and comes back, and so is new to the secure world.
    let script =
        "for state in 0 1; do echo $state > /sys/devices/system/cpu/cpu1/online; done; /client";
    let run = run.guest(&["sh", "-ec", script])?.exits(0)?;
    run.logs("probe panicked")?.logs("restarted uart")?.logs("uart serves again").map(drop)
}

fn key_store() -> Result<()> {
    let folder = tempdir()?;
    let (file, client) = (|name| folder.path().join(name), "tas/keystore/client.c");
    let boot = |script| {
        let run = run_with("qemu-tee", &mortise::workspace().join(client), folder.path())?;
        let run = run.args(["--smp=1"]).path("--secure-store", &file("store"));
        run.input(MESSAGE.as_bytes()).guest(&["sh", "-c", script])
    };
    let verify = |signature: &[u8], message: &str| {
        fs::write(file("signature"), signature)?;
        fs::write(file("message"), message)?;
        let mut openssl = Command::new(setup::host_tool("openssl", "openssl")?);
        openssl.args(["dgst", "-sha256", "-keyform", "DER", "-verify", "key"]);
        openssl.args(["-signature", "signature", "message"]).current_dir(folder.path());
        anyhow::Ok(openssl.output()?.status.success())
    };

    const PUBLIC_KEY_BYTES: usize = 91;
    let first = boot("/client generate k && /client public k && /client sign k")?.exits(0)?;
    let (key, signature) = first.stdout.split_at_checked(PUBLIC_KEY_BYTES).context("no key")?;
    fs::write(file("key"), key)?;
    ensure!(verify(signature, MESSAGE)? && !verify(signature, "another")?, "a wrong signature");
    let second = boot("echo later | /client sign k")?.exits(0)?;
    ensure!(verify(&second.stdout, "later\n")?, "a wrong signature after the reboot");

    let mut store = fs::read(file("store"))?;
    store[100] ^= 1;
    fs::write(file("store"), &store)?;
    let refused = boot("/client sign k || /client generate other")?.exits(1)?;
    refused.logs("sign failed with 0xf0100001")?.logs("generate failed with 0xf0100001")?;
    ensure!(fs::read(file("store"))? == store, "the tampered store was written to");
    Ok(())
}
