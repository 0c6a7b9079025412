//! The `[root]` and `[programs.NAME]` tables: what a system runs on top of its services.
//!
//! Whether a package or a user exists is known only once the root is made, so those keep their
//! place in the manifest.

use super::{origin, value::Value};
use crate::setup::PackageName;
use anyhow::{Error, Result};
use mortise_init::Restart;
use std::{fmt::Display, path::PathBuf};

const MAX_NAME_BYTES: usize = 32;
const MAX_PROGRAMS: usize = 64;
const RESTARTS: [(&str, Restart); 3] =
    [("always", Restart::Always), ("on-failure", Restart::OnFailure), ("never", Restart::Never)];

/// A value, and the `FILE:LINE` that has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cited<T> {
    pub value: T,
    place: String,
}

impl<T> Cited<T> {
    pub(super) fn new(value: T, entry: Value) -> Self {
        Self { value, place: entry.origin().to_string() }
    }

    /// An error that points at it.
    pub fn refuse(&self, cause: impl Display, fix: impl Display) -> Error {
        origin::refusal(&self.place, cause, fix)
    }
}

/// The `[root]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RootTable {
    pub packages: Vec<Cited<PackageName>>,
    pub overlay: Option<PathBuf>,
    pub users: Vec<String>,
    pub read_only: bool,
}

/// A `[programs.NAME]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    pub name: String,
    /// Empty only until [`Program::check`].
    pub command: Vec<String>,
    pub user: Cited<String>,
    pub restart: Restart,
    /// The network stack that it names, if any, and that stack's index.
    pub(super) network: Option<Cited<String>>,
    pub stack: u8,
    first_mention: Cited<()>,
}

impl RootTable {
    pub(super) fn merge(&mut self, table: Value) -> Result<()> {
        for entry in table.table()? {
            match entry.key {
                "packages" => self.packages = each(entry, package)?,
                "overlay" => self.overlay = Some(folder(entry)?),
                "users" => self.users = each(entry, |item| name("user", item.text()?, item))?,
                "read_only" => self.read_only = entry.boolean()?,
                _ => {
                    let known = ["packages", "overlay", "users", "read_only"];
                    return Err(entry.unknown_key("in [root]", &known));
                }
            }
        }
        Ok(())
    }
}

impl Program {
    /// Merges `table` into the program of its name, which is added if it is new.
    pub(super) fn merge(programs: &mut Vec<Program>, table: Value) -> Result<()> {
        let program = match programs.iter().position(|program| program.name == table.key) {
            Some(index) => &mut programs[index],
            None if programs.len() == MAX_PROGRAMS => {
                return Err(table.origin().refuse(
                    format!("too many programs: a board has at most {MAX_PROGRAMS}"),
                    "have one program start some of the others",
                ));
            }
            None => programs.push_mut(Program {
                name: name("program", table.key, table)?,
                command: Vec::new(),
                user: Cited::new("root".to_owned(), table),
                restart: Restart::Never,
                network: None,
                stack: 0,
                first_mention: Cited::new((), table),
            }),
        };
        for entry in table.table()? {
            match entry.key {
                "command" => program.command = command(entry)?,
                "user" => program.user = Cited::new(entry.text()?.to_owned(), entry),
                "network" => program.network = Some(Cited::new(entry.text()?.to_owned(), entry)),
                "restart" => program.restart = entry.choice(&RESTARTS)?,
                _ => {
                    let place = format!("in [programs.{}]", table.key);
                    return Err(
                        entry.unknown_key(&place, &["command", "user", "network", "restart"])
                    );
                }
            }
        }
        Ok(())
    }

    /// Refuses one that is incomplete when every file has been read.
    pub(super) fn check(&self) -> Result<()> {
        if self.command.is_empty() {
            let cause = format!("the program `{}` has no `command`", self.name);
            return Err(self.first_mention.refuse(cause, "add `command = [\"PROGRAM\", \"ARG\"]`"));
        }
        Ok(())
    }
}

fn each<T>(list: Value, item: impl Fn(Value) -> Result<T>) -> Result<Vec<T>> {
    list.list()?.into_iter().map(item).collect()
}

fn package(item: Value) -> Result<Cited<PackageName>> {
    let fix = "list each by its name alone, like `packages = [\"bash\", \"python3\"]`";
    let name = item.text()?.parse().map_err(|error| item.origin().refuse(error, fix))?;
    Ok(Cited::new(name, item))
}

fn folder(entry: Value) -> Result<PathBuf> {
    let folder = entry.source.folder().join(entry.text()?);
    if !folder.is_dir() {
        let cause = format!("{} is not a folder", folder.display());
        return Err(entry.origin().refuse(cause, "give a folder's path, relative to this file"));
    }
    Ok(folder)
}

fn command(entry: Value) -> Result<Vec<String>> {
    let words = each(entry, |item| item.text().map(String::from))?;
    let (cause, fix) = if words.first().is_none_or(String::is_empty) {
        ("`command` names no program", "write it like `command = [\"PROGRAM\", \"ARG\"]`")
    } else if words.iter().any(|word| word.contains('\0')) {
        ("`command` has a zero byte in it", "remove it: no argument can hold one")
    } else {
        return Ok(words);
    };
    Err(entry.origin().refuse(cause, fix))
}

fn name(kind: &str, name: &str, written: Value) -> Result<String> {
    let well_formed = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'));
    if !well_formed || name.len() > MAX_NAME_BYTES {
        return Err(written.origin().refuse(
            format!("the {kind} name `{name}` is not allowed"),
            format!("use up to {MAX_NAME_BYTES} lower-case letters, `_`, and after the first, digits and `-`"),
        ));
    }
    Ok(name.to_owned())
}
