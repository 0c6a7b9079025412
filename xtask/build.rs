//! Records which compiler built this tool, so that no run has to ask it again, and packs the
//! sources that an installed tool carries.

use std::{env, fs, path::Path, process::Command};

include!("archive.rs");

fn main() {
    let rustc = env::var_os("RUSTC").expect("cargo names the compiler");
    let ask = |question: &str| {
        let answer = Command::new(&rustc).arg(question).output().expect("the compiler runs");
        String::from_utf8(answer.stdout).expect("the compiler answers in UTF-8")
    };
    let version = ask("--version");
    let release = version.split(' ').nth(1).expect("the version follows the name");
    println!("cargo::rustc-env=RUST_RELEASE={release}");
    println!("cargo::rustc-env=RUST_SYSROOT={}", ask("--print=sysroot").trim_end());
    println!("cargo::rerun-if-changed=build.rs");

    let archive =
        Path::new(&env::var_os("OUT_DIR").expect("cargo names it")).join("sources.tar.gz");
    if env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        let status = archive_command(Path::new(".."), &archive).status().expect("tar runs");
        assert!(status.success(), "the sources could not be packed");
        ARCHIVED.split_whitespace().for_each(|name| println!("cargo::rerun-if-changed=../{name}"));
    } else {
        fs::write(archive, []).expect("the build folder is writable");
    }
}
