//! The file that tells init what to run.

use crate::{Interface, Marker};
use alloc::{ffi::CString, string::String, vec::Vec};
use core::ffi::CStr;
use serde::{Deserialize, Serialize};

/// What to run, and how.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    /// The system lasts as long as this does.
    pub command: Command,
    /// What its standard streams are.
    pub mode: Mode,
    /// What runs beside it.
    pub programs: Vec<Program>,
    /// What to mount first.
    pub storage: Storage,
    /// The NICs, in the order of the bus.
    pub interfaces: Vec<Interface>,
    /// The files of the drivers that Linux is to load, in order, in the root in memory.
    pub modules: Vec<CString>,
    /// For a machine with no clock of its own: the earliest that it can be, in seconds since 1970.
    pub earliest_date: u64,
}

/// What `exec` needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// The program, which is looked up in `PATH`, and its arguments.
    pub arguments: Words,
    /// Its variables, each `NAME=VALUE`.
    pub environment: Words,
}

/// A program of the board, which starts at boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// What messages call it.
    pub name: String,
    /// What it runs.
    pub command: Command,
    /// Who runs it.
    pub identity: Identity,
    /// When it starts again.
    pub restart: Restart,
    /// The index of the network stack that it uses.
    pub stack: u8,
}

/// The ids of a user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The user's own.
    pub user: u32,
    /// The primary group's.
    pub group: u32,
    /// The supplementary groups'.
    pub other_groups: Vec<u32>,
}

/// When a [`Program`] that has ended starts again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Restart {
    /// Whatever its status.
    Always,
    /// Unless its status is 0.
    OnFailure,
    /// It runs once.
    Never,
}

/// The file systems that differ from run to run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Storage {
    /// The ext4 device that replaces the root in memory, and gets the [`Storage::ADDITIONS`].
    pub root: Option<CString>,
    /// The device for `/data`.
    pub data: Option<CString>,
    /// Whether that is FAT, and not ext4.
    pub data_is_fat: bool,
    /// Whether the root has files in `/tmp`, which a mount would hide.
    pub keep_tmp: bool,
    /// Whether programs find the root read-only.
    pub read_only: bool,
    /// Whether changes to the root are kept, so that it must be left clean.
    pub root_persists: bool,
}

impl Storage {
    /// A root archive, in the root in memory.
    pub const ADDITIONS: &CStr = c"/additions";
}

/// How a command is connected to the console.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// Through three pipes, which init relays in frames.
    Pipes(Marker),
    /// Directly, as its controlling terminal.
    Terminal(Marker, Window),
    /// Directly, with a person at the other end: init itself says nothing.
    Standalone,
}

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

impl Window {
    /// What to assume when nobody knows.
    pub const CLASSIC: Self = Self { rows: 24, columns: 80 };
}

/// Strings laid end to end, each followed by a zero byte.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Words(Vec<u8>);

impl Words {
    /// Lays out words that hold no zero byte.
    pub fn join<'w>(words: impl IntoIterator<Item = &'w [u8]>) -> Self {
        Self(words.into_iter().flat_map(|word| word.iter().copied().chain([0])).collect())
    }

    /// The words.
    pub fn split(&self) -> Vec<&CStr> {
        let words = self.0.split_inclusive(|&byte| byte == 0);
        words.filter_map(|word| CStr::from_bytes_with_nul(word).ok()).collect()
    }
}

impl Description {
    /// Where it is in the root.
    pub const PATH: &CStr = c"/etc/init.run";
    /// The folder of the [`Description::modules`].
    pub const MODULES: &CStr = c"/etc/init.modules";

    /// Starts the file. Cards keep one, so a change to these types takes a new number here, and a
    /// way for `run --image` to edit the last. Format 1 has no mark, and never starts with zero.
    pub const FORMAT: [u8; 2] = [0, 2];

    /// The contents of the file.
    pub fn encode(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_allocvec(&(Self::FORMAT, self))
    }

    /// Reads the contents of the file.
    pub fn decode(bytes: &[u8]) -> postcard::Result<Self> {
        let rest = bytes.strip_prefix(&Self::FORMAT);
        postcard::from_bytes(rest.ok_or(postcard::Error::DeserializeBadEncoding)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn arguments_arrive_byte_for_byte(words in vec(vec(1..=255u8, 0..8), 0..8)) {
            let arguments = Words::join(words.iter().map(Vec::as_slice));
            let sent = Description {
                command: Command { arguments, environment: Words::join([]) },
                mode: Mode::Standalone,
                programs: Vec::new(),
                storage: Storage::default(),
                interfaces: Vec::new(),
                modules: Vec::new(),
                earliest_date: 0,
            };
            let received = Description::decode(&sent.encode().unwrap()).unwrap();
            let received = received.command.arguments.split();
            prop_assert_eq!(received.iter().map(|word| word.to_bytes()).collect::<Vec<_>>(), words);
        }
    }
}
