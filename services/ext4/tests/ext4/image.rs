//! Images of disks, and the programs of e2fsprogs that make and judge them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::Arc;
use tempfile::NamedTempFile;

const CHUNK_BYTES: usize = 4096;

/// The bytes of a disk. Zeros take no room, and copies share what they have in common.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Image {
    pub bytes: u64,
    chunks: HashMap<u64, Arc<[u8; CHUNK_BYTES]>>,
}

/// Runs a program of e2fsprogs, which Debian keeps off a user's path.
fn run(program: &str, arguments: &[&str], image: &Path) -> Output {
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
    let mut command = Command::new(program);
    command.env("PATH", path).env("LC_ALL", "C").args(arguments).arg(image);
    command.output().unwrap_or_else(|error| panic!("{program}: {error}; install e2fsprogs"))
}

fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

impl Image {
    /// What `mke2fs` makes with these options.
    pub fn format(mebibytes: u64, options: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        file.as_file().set_len(mebibytes << 20).unwrap();
        // With a fixed seed, names hash alike in every run.
        let mut arguments = vec!["-qF", "-E", "hash_seed=6d6f7274-6973-6520-6578-743420746573"];
        arguments.extend(options.split_whitespace());
        let output = run("mke2fs", &arguments, file.path());
        assert!(output.status.success(), "{}", text(&output));
        Self::load(file.path())
    }

    fn load(path: &Path) -> Self {
        let mut file = std::io::BufReader::with_capacity(1 << 20, File::open(path).unwrap());
        let (mut image, mut chunk) = (Self { bytes: 0, chunks: HashMap::new() }, [0; CHUNK_BYTES]);
        while file.read_exact(&mut chunk).is_ok() {
            if chunk != [0; CHUNK_BYTES] {
                image.chunks.insert(image.bytes / CHUNK_BYTES as u64, Arc::new(chunk));
            }
            image.bytes += CHUNK_BYTES as u64;
        }
        image
    }

    fn save(&self) -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        file.as_file().set_len(self.bytes).unwrap();
        for (index, chunk) in &self.chunks {
            file.as_file().write_all_at(&chunk[..], index * CHUNK_BYTES as u64).unwrap();
        }
        file
    }

    pub fn read(&self, mut offset: u64, length: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let chunk = self.chunks.get(&(offset / CHUNK_BYTES as u64));
            let rest =
                &chunk.map_or(&[0; CHUNK_BYTES], |chunk| chunk)[offset as usize % CHUNK_BYTES..];
            bytes.extend_from_slice(&rest[..rest.len().min(length - bytes.len())]);
            offset += rest.len() as u64;
        }
        bytes
    }

    pub fn write(&mut self, mut offset: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let chunk = self.chunks.entry(offset / CHUNK_BYTES as u64);
            let chunk = Arc::make_mut(chunk.or_insert_with(|| Arc::new([0; CHUNK_BYTES])));
            let count = (&mut chunk[offset as usize % CHUNK_BYTES..]).write(bytes).unwrap();
            (offset, bytes) = (offset + count as u64, &bytes[count..]);
        }
    }

    /// Asserts that `e2fsck -fn` prints nothing but the names of its passes and its summary.
    #[track_caller]
    pub fn assert_consistent(&self) {
        let output = run("e2fsck", &["-fn"], self.save().path());
        let report = text(&output);
        let is_routine = |line: &str| {
            line.starts_with("Pass ") || line.starts_with("e2fsck ") || line.ends_with(" blocks")
        };
        assert!(output.status.success() && report.lines().all(is_routine), "{report}");
    }

    /// The image after `e2fsck` with these options, and what that printed.
    pub fn after_e2fsck(&self, options: &[&str]) -> (Self, String) {
        let file = self.save();
        let output = run("e2fsck", options, file.path());
        assert!(matches!(output.status.code(), Some(0 | 1)), "{}", text(&output));
        (Self::load(file.path()), text(&output))
    }

    fn debugfs(file: &NamedTempFile, options: &[&str], script: &str) -> String {
        let commands = NamedTempFile::new().unwrap();
        std::fs::write(&commands, script).unwrap();
        let arguments = [options, &["-f", commands.path().to_str().unwrap()]].concat();
        text(&run("debugfs", &arguments, file.path()))
    }

    /// What `debugfs` prints for these commands.
    pub fn inspect(&self, script: &str) -> String {
        Self::debugfs(&self.save(), &[], script)
    }

    /// The number that follows `label` in what `debugfs` prints for a command.
    pub fn number_after(&self, command: &str, label: &str) -> u64 {
        let report = self.inspect(command);
        let (_, rest) = report.split_once(label).unwrap_or_else(|| panic!("{report}"));
        rest.trim_start().split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
    }

    /// The image after `debugfs` has run these commands on it.
    pub fn edited(&self, script: &str) -> Self {
        let file = self.save();
        Self::debugfs(&file, &["-w"], script);
        Self::load(file.path())
    }
}
