//! What a program leaves to the one that it `exec`s. The runner passes the bytes on unread.

#![cfg_attr(not(target_os = "none"), allow(dead_code, reason = "only the entry point inherits"))]

use crate::file::{File, Object, Served, Shared};
use crate::link::{CX, FS};
use crate::paths::{PLACES, Places};
use crate::{descriptors, signals, terminal};
use alloc::{vec, vec::Vec};
use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;
use mortise_interfaces::files::FileKind;
use mortise_interfaces::terminal::Settings;
use mortise_native::word_of;
use mortise_service::{Handle, Result, Wire};

#[derive(Debug, PartialEq)]
pub struct Legacy<'a> {
    fixed: Fixed,
    descriptors: Vec<Inherited>,
    pub arguments: Vec<&'a CStr>,
    pub environment: Vec<&'a CStr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Wire)]
struct Fixed {
    root: Handle,
    directory: Handle,
    umask: u16,
    ignored_signals: u64,
    console: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Wire)]
struct Inherited {
    fd: i32,
    flags: u32,
    object: Portable,
}

/// The kinds of file that are not wholly in the library's memory, and so can be left.
#[derive(Clone, Copy, Debug, PartialEq, Wire)]
enum Portable {
    Served(Served),
    Void(crate::file::Void),
}

impl<'a> Legacy<'a> {
    /// What init starts with.
    pub fn first() -> Result<Self> {
        let (root, console) = (FS.root(CX)?, Settings::default());
        let fixed = Fixed { root, directory: root, umask: 0o022, ignored_signals: 0, console };
        Ok(Self { fixed, descriptors: vec![], arguments: vec![c"/init"], environment: vec![] })
    }

    /// The state of this process.
    pub fn gather(arguments: Vec<&'a CStr>, environment: Vec<&'a CStr>) -> Result<Self> {
        let inherited = |(fd, file): (i32, Shared)| {
            let object = match file.object {
                Object::Served(served) => Portable::Served(served),
                Object::Void(void) => Portable::Void(void),
                Object::Text(_) | Object::Counter(_) | Object::Epoll(_) => return None,
            };
            Some(Inherited { fd, flags: file.flags.load(Relaxed), object })
        };
        let descriptors = descriptors::surviving_exec().into_iter().filter_map(inherited).collect();
        let Places { root, directory, umask } = crate::paths::places()?;
        let fixed = Fixed {
            root: root.node()?,
            directory: directory.node()?,
            umask,
            ignored_signals: signals::ignored(),
            console: terminal::CONSOLE.lock().settings(),
        };
        Ok(Self { fixed, descriptors, arguments, environment })
    }

    /// The handles in it, as `Runner::exec` takes them.
    pub fn handles(&self) -> Vec<[u64; 2]> {
        let served = self.descriptors.iter().filter_map(|it| match it.object {
            Portable::Served(served) => Some(served),
            Portable::Void(_) => None,
        });
        let all = served.chain([self.fixed.root, self.fixed.directory].map(directory));
        all.map(|it| [it.endpoint as u64, word_of(it.handle)]).collect()
    }

    /// Makes it the state of this process.
    pub fn take_over(&self) {
        // A handle must have one owner, however many descriptors stand for it.
        let mut owners: Vec<Shared> = Vec::new();
        let mut own = |served: Served, flags| {
            let key = |it: &Served| (it.endpoint, it.handle);
            match owners.iter().find(|file| file.served().is_some_and(|it| key(it) == key(&served)))
            {
                Some(file) => file.clone(),
                None => owners.push_mut(File::new(Object::Served(served), flags)).clone(),
            }
        };
        for &Inherited { fd, flags, object } in &self.descriptors {
            let file = match object {
                Portable::Served(served) => own(served, flags),
                Portable::Void(void) => File::new(Object::Void(void), flags),
            };
            // It had that number before.
            let _ = descriptors::install_at(fd, file, 0);
        }
        let Fixed { root, directory: working, umask, ignored_signals, console } = self.fixed;
        let [root, directory] =
            [root, working].map(|it| own(directory(it), linux_raw_sys::general::O_PATH));
        *PLACES.lock() = Some(Places { root, directory, umask });
        signals::ignore(ignored_signals);
        terminal::CONSOLE.lock().inherit(console);
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        put(&mut bytes, &(self.fixed, self.descriptors.len()));
        self.descriptors.iter().for_each(|it| put(&mut bytes, it));
        for list in [&self.arguments, &self.environment] {
            put(&mut bytes, &list.len());
            list.iter().for_each(|word| bytes.extend(word.to_bytes_with_nul()));
        }
        bytes
    }

    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let (fixed, count): (_, usize) = take(&mut bytes)?;
        let descriptors = (0..count).map(|_| take(&mut bytes)).collect::<Option<_>>()?;
        let mut list = || -> Option<Vec<_>> {
            let count: usize = take(&mut bytes)?;
            let word = |_| {
                let word = CStr::from_bytes_until_nul(bytes).ok()?;
                bytes = &bytes[word.count_bytes() + 1..];
                Some(word)
            };
            (0..count).map(word).collect()
        };
        Some(Self { fixed, descriptors, arguments: list()?, environment: list()? })
    }
}

fn directory(handle: Handle) -> Served {
    Served::in_fs(handle, FileKind::Directory)
}

fn put<T: Wire>(bytes: &mut Vec<u8>, value: &T) {
    let mut words = vec![0; T::WORDS];
    value.put(&mut words);
    bytes.extend(words.into_iter().flat_map(u64::to_ne_bytes));
}

fn take<T: Wire>(bytes: &mut &[u8]) -> Option<T> {
    let (words, _) = bytes.split_off(..T::WORDS * size_of::<u64>())?.as_chunks();
    T::take(&words.iter().copied().map(u64::from_ne_bytes).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec as list;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use std::ffi::CString;

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
        })]

        #[test]
        fn a_legacy_arrives_whole_or_not_at_all(
            words in list(list(1..=255u8, 0..9), 0..6),
            files in list(any::<(i32, u32, u64)>(), 0..4),
            lost in 1..64usize,
        ) {
            let words: Vec<_> = words.into_iter().flat_map(CString::new).collect();
            let words: Vec<_> = words.iter().map(CString::as_c_str).collect();
            let handle = |word| Handle::take(&[word]).unwrap();
            let inherited = |(fd, flags, word)| {
                Inherited { fd, flags, object: Portable::Served(directory(handle(word))) }
            };
            let (root, console) = (handle(1), Settings::default());
            let legacy = Legacy {
                fixed: Fixed { root, directory: handle(2), umask: 3, ignored_signals: 4, console },
                descriptors: files.into_iter().map(inherited).collect(),
                arguments: words.iter().copied().rev().collect(),
                environment: words,
            };
            let bytes = legacy.encode();
            prop_assert_eq!(Legacy::decode(&bytes[..bytes.len() - lost]), None);
            prop_assert_eq!(Legacy::decode(&bytes), Some(legacy));
        }
    }
}
