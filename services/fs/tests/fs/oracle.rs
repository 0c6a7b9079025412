//! The same operations on `fs` and on the host, whose Linux is the specification.

#![cfg(target_os = "linux")]

use crate::process::Process;
use mortise_interfaces::files::{Collision, FileKind};
use proptest::prelude::*;
use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};

/// Where operations start. A path has at most three names and no link holds `..`, so none can
/// climb out of the scratch directory.
const START: &str = "w/x/y/z";

#[derive(Clone, Debug)]
enum Operation {
    Put(String, String),
    Get(String),
    Mkdir(String),
    Symlink(String, String),
    ReadLink(String),
    Link(String, String),
    Unlink(String),
    Rmdir(String),
    Rename(String, String),
    Stat(String),
    List(String),
}

fn operation() -> impl Strategy<Value = Operation> {
    let path = || prop_oneof![6 => "[abc]", 5 => "[abc]/[abc]", 2 => r"([abc]/|\./|\.\./){0,2}([abc]|\.|\.\.)/?"];
    let bare = |path: &str| path.trim_end_matches('/').to_owned();
    prop_oneof![
        2 => (path(), "[p-t]{0,4}").prop_map(|(path, text)| Operation::Put(path, text)),
        1 => path().prop_map(Operation::Get),
        4 => path().prop_map(Operation::Mkdir),
        2 => (r"[abc.](/[abc])?/?", path()).prop_map(|(target, path)| Operation::Symlink(target, path)),
        1 => path().prop_map(Operation::ReadLink),
        1 => (path(), path()).prop_map(|(from, to)| Operation::Link(from, to)),
        2 => path().prop_map(Operation::Unlink),
        2 => path().prop_map(Operation::Rmdir),
        // Versions of Linux disagree on a rename that has both a wrong slash and a cycle.
        4 => (path(), path()).prop_map(move |(from, to)| Operation::Rename(bare(&from), bare(&to))),
        1 => ("[abc]/?", "[abc]/?").prop_map(|(from, to)| Operation::Rename(from, to)),
        2 => path().prop_map(Operation::Stat),
        1 => path().prop_map(Operation::List),
    ]
}

fn nothing((): ()) -> String {
    String::new()
}

/// Hosts differ in how they count the links of a directory.
fn summary(mode_type: u32, links: u64, bytes: u64) -> String {
    if mode_type == FileKind::Directory as u32 {
        "directory".into()
    } else {
        format!("{mode_type} {links} {bytes}")
    }
}

fn on_mortise(process: &Process, operation: &Operation) -> mortise_service::Result<String> {
    match operation {
        Operation::Put(path, text) => process.put(path, text).map(nothing),
        Operation::Get(path) => process.get(path),
        Operation::Mkdir(path) => process.mkdir(path).map(nothing),
        Operation::Symlink(target, path) => process.symlink(target, path).map(nothing),
        Operation::ReadLink(path) => process.read_link(path),
        Operation::Link(from, to) => process.link(from, to).map(nothing),
        Operation::Unlink(path) => process.unlink(path).map(nothing),
        Operation::Rmdir(path) => process.rmdir(path).map(nothing),
        Operation::Rename(from, to) => process.rename(from, to, Collision::Replace).map(nothing),
        Operation::Stat(path) => {
            process.lstat(path).map(|file| summary(file.kind as u32, file.links.into(), file.bytes))
        }
        Operation::List(path) => process.list(path).map(|names| names.join(" ")),
    }
}

fn on_host(start: &str, operation: &Operation) -> io::Result<String> {
    let at = |path: &String| format!("{start}/{path}");
    match operation {
        Operation::Put(path, text) => fs::write(at(path), text).map(nothing),
        Operation::Get(path) => fs::read_to_string(at(path)),
        Operation::Mkdir(path) => fs::create_dir(at(path)).map(nothing),
        Operation::Symlink(target, path) => symlink(target, at(path)).map(nothing),
        Operation::ReadLink(path) => {
            fs::read_link(at(path)).map(|target| target.display().to_string())
        }
        Operation::Link(from, to) => fs::hard_link(at(from), at(to)).map(nothing),
        Operation::Unlink(path) => fs::remove_file(at(path)).map(nothing),
        Operation::Rmdir(path) => fs::remove_dir(at(path)).map(nothing),
        Operation::Rename(from, to) => fs::rename(at(from), at(to)).map(nothing),
        Operation::Stat(path) => fs::symlink_metadata(at(path))
            .map(|file| summary(file.mode() >> 12, file.nlink(), file.len())),
        Operation::List(path) => fs::read_dir(at(path)).map(|entries| {
            let mut names: Vec<_> =
                entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
            names.sort();
            names.join(" ")
        }),
    }
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn operations_on_names_end_as_they_do_on_linux(operations in prop::collection::vec(operation(), 60)) {
        let scratch = format!("{}/fs-oracle-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
        let start = format!("{scratch}/{START}");
        fs::create_dir_all(&start).unwrap();
        let process = Process::boot();
        ["w", "w/x", "w/x/y", START].iter().for_each(|path| process.mkdir(path).unwrap());
        let process = process.working_in(START);
        let difference = operations.iter().enumerate().find_map(|(index, operation)| {
            let ours = on_mortise(&process, operation).map_err(|error| Some(error.errno().into()));
            let theirs = on_host(&start, operation).map_err(|error| error.raw_os_error());
            (ours != theirs).then(|| format!("{index}: {operation:?} gave {ours:?}, not {theirs:?}"))
        });
        fs::remove_dir_all(scratch).unwrap();
        prop_assert_eq!(difference, None);
    }
}
