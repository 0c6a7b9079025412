//! Debian's sources, compiled with the SDK. Their objects are cached, and linked anew for each test.

use anyhow::Result;
use mortise::{
    arch::Arch,
    sdk::{Sdk, clean_command},
    setup::{self, cache},
    tool,
};
use std::{fs, path::Path, process::Command};
use tempfile::{NamedTempFile, TempPath};

pub fn sqlite(arch: Arch) -> Result<TempPath> {
    program(arch, "sqlite3", |sdk, work, objects| {
        let source = work.join("sqlite3");
        setup::host_tool("tclsh", "tcl")?;
        setup::copy_source("sqlite3", &source)?;
        // The generators of these two run on the host.
        make(&source, &["-f", "Makefile.linux-gcc", "TOP=.", "OPTS=", "sqlite3.c", "shell.c"])?;
        let mut compile = clean_command(sdk.compiler(), objects);
        compile.args(["-O1", "-c"]).args(["sqlite3.c", "shell.c"].map(|file| source.join(file)));
        tool::run(&mut compile)
    })
}

pub fn memcached(arch: Arch) -> Result<TempPath> {
    program(arch, "memcached", |sdk, work, objects| {
        let (libevent, memcached) = (work.join("libevent"), work.join("memcached"));
        let configure = |package, source: &Path, options: &[&str]| {
            setup::copy_source(package, source)?;
            let mut configure = clean_command("sh", source);
            configure.env("CC", sdk.compiler()).env("CFLAGS", "-O1");
            // Two names that differ keep it from trying to run what it builds.
            configure.args([
                "./configure",
                "--build=none-linux-gnu",
                "--disable-dependency-tracking",
            ]);
            configure.arg(format!("--host={arch}-linux-musl")).args(options);
            tool::output(&mut configure).map(drop)
        };
        let prefix = format!("--prefix={}", work.display());
        let without = ["--disable-openssl", "--disable-shared", "--disable-samples"];
        configure(
            "libevent",
            &libevent,
            &[&without[..], &[&prefix, "--disable-libevent-regress"]].concat(),
        )?;
        make(&libevent, &["install"])?;
        let with = format!("--with-libevent={}", work.display());
        configure("memcached", &memcached, &[&with, "--disable-docs", "--disable-coverage"])?;
        make(&memcached, &["memcached"])?;
        for file in fs::read_dir(&memcached)? {
            let name = file?.file_name().to_string_lossy().into_owned();
            if name.starts_with("memcached-") && name.ends_with(".o") {
                fs::rename(memcached.join(&name), objects.join(name))?;
            }
        }
        Ok(fs::rename(work.join("lib/libevent.a"), objects.join("libevent.a"))?)
    })
}

fn make(folder: &Path, arguments: &[&str]) -> Result<()> {
    let mut make = clean_command(setup::host_tool("make", "make")?, folder);
    tool::output(make.args(["--silent", "--jobs=2"]).args(arguments)).map(drop)
}

/// `compile` is given a folder to work in, and one for the objects and archives.
fn program(
    arch: Arch,
    name: &str,
    compile: impl FnOnce(&Sdk, &Path, &Path) -> Result<()>,
) -> Result<TempPath> {
    let sdk = Sdk::build(arch)?;
    let objects = cache::entry(&format!("native-{name}-{arch}-{}", sdk.version), |objects| {
        compile(&sdk, tempfile::tempdir()?.path(), objects)
    })?;
    let files = fs::read_dir(objects)?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    let (program, mut link) =
        (NamedTempFile::new()?.into_temp_path(), Command::new(sdk.compiler()));
    link.arg("-Wl,--start-group").args(files).args(["-Wl,--end-group", "-o"]);
    tool::run(link.arg(&program))?;
    Ok(program)
}
