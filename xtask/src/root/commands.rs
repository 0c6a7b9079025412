//! What init is to run: the job's command and the board's programs, with their users.

use super::{Root, accounts::Accounts, base::APPLETS_FOLDER};
use crate::{
    boot::Job,
    cli::Options,
    manifest::{self, Board},
};
use anyhow::{Context, Result, ensure};
use mortise_init::{Command, Mode, Program, Words};
use std::{ffi::CStr, os::unix::ffi::OsStrExt, time::SystemTime};

pub const PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Half of what Linux allows a new program with the usual 8 MiB of stack.
const MAX_COMMAND_BYTES: usize = 1 << 20;

/// The command of `job`, on a system that was made for the `old` one.
pub fn in_place_of(old: &Command, job: &Job) -> Result<Command> {
    let mut variables = old.environment.split().into_iter().flat_map(CStr::to_str);
    command(job, variables.find(|variable| variable.starts_with("PATH=")).unwrap_or(PATH))
}

/// In seconds since 1970.
pub fn today() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

pub fn search_path(options: &Options) -> String {
    match options.rootfs {
        Some(_) => format!("{PATH}:/{APPLETS_FOLDER}"),
        None => PATH.to_owned(),
    }
}

/// The board's programs. It adds the board's users to `root`.
pub fn programs(root: &mut Root, board: &Board, path: &str) -> Result<Vec<Program>> {
    let accounts = accounts(root, board)?;
    board.programs.iter().map(|entry| program(entry, &accounts, path)).collect()
}

/// Adds the board's users to `root`, and returns all its accounts if the board needs any.
fn accounts(root: &mut Root, board: &Board) -> Result<Accounts> {
    if board.root.users.is_empty() && board.programs.is_empty() {
        return Ok(Accounts::default());
    }
    let text = |path| {
        String::from_utf8(root.read(path)?)
            .with_context(|| format!("cannot read the root's /{path}"))
    };
    let mut accounts = Accounts { passwd: text("etc/passwd")?, group: text("etc/group")? };
    if !board.root.users.is_empty() {
        board.root.users.iter().for_each(|name| accounts.add_user(name, Accounts::FIRST_USER_ID));
        root.write("etc/passwd", 0o644, &*accounts.passwd)?;
        root.write("etc/group", 0o644, &*accounts.group)?;
    }
    Ok(accounts)
}

fn program(entry: &manifest::Program, accounts: &Accounts, path: &str) -> Result<Program> {
    let name = &entry.user.value;
    let (identity, home) = accounts.find(name).ok_or_else(|| {
        let cause = format!("the root has no user `{name}`");
        entry.user.refuse(cause, format!("add \"{name}\" to `users` in [root]"))
    })?;
    let environment = [path, &format!("HOME={home}"), &format!("USER={name}")];
    let command = Command {
        arguments: Words::join(entry.command.iter().map(String::as_bytes)),
        environment: Words::join(environment.map(str::as_bytes)),
    };
    Ok(Program {
        name: entry.name.clone(),
        command,
        identity,
        restart: entry.restart,
        stack: entry.stack,
    })
}

pub fn command(job: &Job, path: &str) -> Result<Command> {
    let words: Vec<&[u8]> = match (job.command, job.mode) {
        ([], Mode::Pipes(_)) => vec![b"sh"],
        ([], _) => vec![b"sh", b"-l"],
        (command, _) => command.iter().map(|word| word.as_bytes()).collect(),
    };
    let bytes: usize = words.iter().map(|word| word.len() + 1).sum();
    ensure!(bytes <= MAX_COMMAND_BYTES, "the command is over {MAX_COMMAND_BYTES} bytes");
    let term = job.term.map(|term| [b"TERM=", term.as_bytes()].concat());
    let environment = [path.as_bytes(), b"HOME=/root"].into_iter().chain(term.as_deref());
    Ok(Command { arguments: Words::join(words), environment: Words::join(environment) })
}
