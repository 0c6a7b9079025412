//! A program's arguments and environment, held by the shim between two address spaces.

use super::script::Line;
use crate::task::Task;
use crate::user::UserAddr;
use mortise_fallible::Vec;
use mortise_interfaces::processes::Resource;
use mortise_service::{Error, PAGE_BYTES, Result};

/// The longest string, with its NUL.
const MAX_STRING_BYTES: usize = 32 * PAGE_BYTES;
/// Strings and pointers may take a quarter of the stack's limit, within these bounds.
const LEAST_ROOM_BYTES: u64 = 128 << 10;
const MOST_ROOM_BYTES: u64 = 6 << 20;

/// Strings are copied in pieces of this size.
const PIECE_BYTES: usize = 128;
const POINTER_BYTES: usize = size_of::<UserAddr>();

/// Strings, each followed by a NUL.
#[derive(Default)]
pub(super) struct Strings {
    pub bytes: Vec<u8>,
    pub count: usize,
}

impl Strings {
    fn of<'a>(strings: impl IntoIterator<Item = &'a [u8]>) -> Result<Self> {
        let mut all = Self::default();
        for string in strings {
            all.bytes.extend_from_slice(string)?;
            all.bytes.push(0)?;
            all.count += 1;
        }
        Ok(all)
    }

    /// Copies the strings of a list that ends with a null pointer, or is one.
    fn read(task: &Task, list: UserAddr, room_bytes: usize) -> Result<Self> {
        let mut all = Self::default();
        while let Some(string) = task.read_optional(list.offset(all.count * POINTER_BYTES))?
            && !UserAddr::is_null(string)
        {
            all.append(task, string)?;
            if all.stack_bytes() > room_bytes {
                return Err(Error::TOOBIG);
            }
        }
        Ok(all)
    }

    fn append(&mut self, task: &Task, string: UserAddr) -> Result<()> {
        let mut piece = [0; PIECE_BYTES];
        for done in (0..MAX_STRING_BYTES).step_by(PIECE_BYTES) {
            match task.read_path(string.offset(done), &mut piece) {
                Err(Error::NAMETOOLONG) => self.bytes.extend_from_slice(&piece)?,
                last => {
                    self.bytes.extend_from_slice(last?)?;
                    self.count += 1;
                    return Ok(self.bytes.push(0)?);
                }
            }
        }
        Err(Error::TOOBIG)
    }

    /// Each string, with its NUL.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.split_inclusive(|&byte| byte == 0)
    }

    /// What they and their pointers take.
    pub fn stack_bytes(&self) -> usize {
        self.bytes.len() + self.count * POINTER_BYTES
    }
}

/// What `execve` passes on. There is at least one argument.
pub struct Arguments {
    pub(super) words: Strings,
    pub(super) environment: Strings,
    room_bytes: usize,
}

impl Arguments {
    /// The shim's own strings, which hold no NUL.
    pub fn new(words: &[&[u8]], environment: &[&[u8]]) -> Result<Self> {
        let environment = Strings::of(environment.iter().copied())?;
        Self::checked(Strings::of(words.iter().copied())?, environment, LEAST_ROOM_BYTES as usize)
    }

    /// Copies a program's two lists, or fails with `TOOBIG` as soon as they pass Linux's limits.
    pub fn read(task: &Task, words: UserAddr, environment: UserAddr) -> Result<Self> {
        let quarter = task.process.limit(Resource::STACK_BYTES) / 4;
        let room_bytes = quarter.clamp(LEAST_ROOM_BYTES, MOST_ROOM_BYTES) as usize;
        let words = Strings::read(task, words, room_bytes)?;
        let environment = Strings::read(task, environment, room_bytes - words.stack_bytes())?;
        Self::checked(words, environment, room_bytes)
    }

    fn checked(words: Strings, environment: Strings, room_bytes: usize) -> Result<Self> {
        // Programs take their own name for granted, so Linux supplies an empty one.
        let words = if words.count == 0 { Strings::of([&b""[..]])? } else { words };
        let all = Self { words, environment, room_bytes };
        all.check_size().map(|()| all)
    }

    fn check_size(&self) -> Result<()> {
        let bytes = self.words.stack_bytes() + self.environment.stack_bytes();
        if bytes <= self.room_bytes { Ok(()) } else { Err(Error::TOOBIG) }
    }

    /// The arguments, each followed by a NUL.
    #[cfg(test)]
    pub fn command_line(&self) -> &[u8] {
        &self.words.bytes
    }

    /// Replaces the first argument with the words of a script's `line`, and the script's `path`.
    pub(super) fn interpret(&mut self, line: &Line<'_>, path: &[u8]) -> Result<()> {
        let mut words =
            Strings::of([line.interpreter].into_iter().chain(line.argument).chain([path]))?;
        for word in self.words.iter().skip(1) {
            words.bytes.extend_from_slice(word)?;
            words.count += 1;
        }
        self.words = words;
        self.check_size()
    }
}
