//! Records which compiler built this tool, so that no run has to ask it again.

use std::{env, process::Command};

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
}
