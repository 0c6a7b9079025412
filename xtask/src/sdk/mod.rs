//! `cargo xtask sdk`: a C library and a compiler for native programs.
//!
//! The library is Debian's musl with its syscall hook replaced, and `mortise-posix` behind that.

use crate::setup::{self, cache};
use crate::{arch::Arch, tool};
use anyhow::{Context, Result};
use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

const HOOK: &str = include_str!("syscall_arch.h");
const THREADS: &str = include_str!("threads.c");
const WRAPPER: &str = include_str!("cc.sh");

/// Keeps the linker away from the host's libraries, but for GCC's own arithmetic.
const SPECS: &str = "*link_libgcc:\n-nostdlib\n\n*libgcc:\nlibgcc.a%s\n\n";

/// What the C side sees of the Rust side. The rest is hidden, and so clashes with nothing.
const EXPORTS: [&str; 4] =
    ["mortise_start", "__mortise_syscall", "__mortise_thread_start", "__unmapself"];

/// A folder with `bin/mortise-cc` and `sysroot`.
pub struct Sdk {
    /// Where it is. It can be moved.
    pub folder: PathBuf,
    /// It changes when objects that were compiled with it must be compiled, and not only linked, anew.
    pub version: String,
}

impl Sdk {
    /// Builds the one for `arch` in `target/sdk`, or brings it up to date.
    pub fn build(arch: Arch) -> Result<Self> {
        let version = cache::key((HOOK, THREADS, WRAPPER, arch));
        let musl = cache::entry(&format!("musl-{arch}-{version}"), |to| build_musl(arch, to))?;
        let folder = crate::workspace().join("target/sdk").join(arch.name());
        let _lock = cache::lock(&folder)?;
        let (sysroot, library) = (folder.join("sysroot"), build_library(arch)?);
        let (stamp, contents) = (folder.join("stamp"), cache::key((&version, fs::read(&library)?)));
        if fs::read_to_string(&stamp).ok().as_ref() != Some(&contents) {
            fs::create_dir_all(folder.join("bin"))?;
            tool::run(Command::new("cp").args(["-R", "-T"]).arg(musl).arg(&sysroot))?;
            add_library(arch, &library, &sysroot.join("lib"))?;
            fs::write(folder.join("gcc.specs"), SPECS)?;
            let wrapper = folder.join("bin/mortise-cc");
            fs::write(&wrapper, WRAPPER.replace("@GCC@", &gcc(arch)?))?;
            fs::set_permissions(wrapper, fs::Permissions::from_mode(0o755))?;
            fs::write(stamp, contents)?;
        }
        Ok(Self { folder, version })
    }

    /// The compiler.
    pub fn compiler(&self) -> PathBuf {
        self.folder.join("bin/mortise-cc")
    }
}

/// GCC, with what it needs to leave glibc out.
fn gcc(arch: Arch) -> Result<String> {
    setup::c_compiler(arch)?;
    let flags = if arch == Arch::Aarch64 { " -mno-outline-atomics" } else { "" };
    Ok(format!("{arch}-linux-gnu-gcc{flags}"))
}

fn binutil(arch: Arch, name: &str) -> Command {
    Command::new(format!("{arch}-linux-gnu-{name}"))
}

/// `program`, in `folder`, with nothing of the user's environment that would steer a build.
pub fn clean_command(program: impl AsRef<Path>, folder: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command.current_dir(folder).env_clear().envs(std::env::var_os("PATH").map(|it| ("PATH", it)));
    command
}

fn build_musl(arch: Arch, sysroot: &Path) -> Result<()> {
    eprintln!("setup: building musl for {arch}");
    let source = sysroot.join("source");
    setup::copy_source("musl", &source)?;
    fs::write(source.join(format!("arch/{arch}/syscall_arch.h")), HOOK)?;
    // These have a syscall instruction. musl has a portable form of the last two.
    let threads = source.join("src/thread");
    for name in ["clone", "syscall_cp", "__unmapself"] {
        fs::remove_file(threads.join(format!("{arch}/{name}.s")))?;
        fs::remove_file(threads.join(format!("{name}.c")))?;
    }
    if arch == Arch::X86_64 {
        fs::remove_file(threads.join("x86_64/__set_thread_area.s"))?;
        fs::remove_file(source.join("src/process/x86_64/vfork.s"))?;
    }
    fs::write(threads.join("clone.c"), THREADS)?;

    let mut configure = clean_command("sh", &source);
    configure.args(["./configure", "--prefix=/", "--disable-shared", "--disable-wrapper"]);
    configure.arg(format!("--target={arch}-linux-gnu")).arg(format!("CC={}", gcc(arch)?));
    tool::output(configure.arg("CFLAGS=-fno-pie"))?;
    let mut make = clean_command(setup::host_tool("make", "make")?, &source);
    tool::output(make.args(["--silent", "--jobs=4", "DESTDIR=..", "install"]))?;
    Ok(fs::remove_dir_all(source)?)
}

fn build_library(arch: Arch) -> Result<PathBuf> {
    let (mut cargo, binaries) =
        crate::root::cargo_for_programs(arch, crate::root::Abi::Native, "rustc")?;
    cargo.args(["--package=mortise-musl", "--crate-type=staticlib"]);
    tool::run(&mut cargo).context("the POSIX library did not build")?;
    Ok(binaries.join("libmortise_musl.a"))
}

/// Adds what is used of Rust's `library` to `libc.a` in `folder`, as one object.
fn add_library(arch: Arch, library: &Path, folder: &Path) -> Result<()> {
    let object = folder.join("mortise.o");
    let mut link = binutil(arch, "ld");
    link.args(["--relocatable", "--gc-sections", "--strip-debug", "-z", "noexecstack"]);
    link.args(EXPORTS.map(|name| format!("--undefined={name}")));
    tool::run(link.arg(library).arg("-o").arg(&object))?;
    let mut hide = binutil(arch, "objcopy");
    hide.args(["--remove-section=.llvmbc", "--remove-section=.llvmcmd"]);
    tool::run(hide.args(EXPORTS.map(|name| format!("--keep-global-symbol={name}"))).arg(&object))?;
    tool::run(binutil(arch, "ar").arg("rs").arg(folder.join("libc.a")).arg(&object))?;
    Ok(fs::remove_file(object)?)
}
