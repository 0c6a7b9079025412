//! `svcctl`: shows and exercises services, through the supervisor's files in `/proc/mortise`.
//!
//! The supervisor checks and carries out `kill`, `fault`, `ping` and `probe`, so their words are
//! passed on as they are.

#![cfg_attr(target_os = "none", no_std, no_main)]
#![deny(unsafe_code)]

extern crate alloc;

mod text;

use alloc::{ffi::CString, format, string::String, vec::Vec};
use core::{ffi::CStr, time::Duration};
use mortise_guest::{Errno, Fd, eprintln, fs, linux, print, println, terminal, time};
use text::State;

mortise_guest::entry!(run);

const USAGE: &str = "\
usage: svcctl list
       svcctl stats
       svcctl log [NAME]
       svcctl kill NAME
       svcctl fault NAME panic
       svcctl fault NAME hang [spin|deadlock|sleep]
       svcctl fault NAME stray-read|stray-write [TARGET]
       svcctl ping NAME [COUNT]
       svcctl probe read|write|checked-write [COUNT]
       svcctl show FILE
       svcctl shell
TARGET is kernel (the default), a service, or direct: and then kernel, a service, top or tables.";

const SERVICES: &CStr = c"/proc/mortise/services";
const STATS: &CStr = c"/proc/mortise/stats";
const LOG: &CStr = c"/proc/mortise/log";
const CONTROL: &CStr = c"/proc/mortise/control";

/// How long `kill` and `fault` wait for the service to come back, and how often they look.
const RESTART_PATIENCE: Duration = Duration::from_secs(30);
const RESTART_POLL: Duration = Duration::from_millis(5);

/// Why a command did not succeed. The exit status tells the two apart.
enum Failure {
    Error(String),
    Usage(String),
}

type Result<T> = core::result::Result<T, Failure>;

fn run(arguments: &[&CStr]) -> u8 {
    let words: Vec<_> = arguments.iter().skip(1).map(|word| word.to_string_lossy()).collect();
    match words.iter().map(AsRef::as_ref).collect::<Vec<_>>()[..] {
        ["shell"] => shell(),
        ref words => report(execute(words)),
    }
}

/// Takes a command from each line of the input, and returns the status of the last.
fn shell() -> u8 {
    let has_terminal = terminal::modes(Fd::STDIN).is_ok();
    let (mut status, mut pending, mut buffer) = (0, Vec::new(), [0; 256]);
    loop {
        if has_terminal {
            print!("svcctl> ");
        }
        let mut has_ended = false;
        while !has_ended && !pending.contains(&b'\n') {
            match Fd::STDIN.read(&mut buffer) {
                Ok([]) => has_ended = true,
                Ok(bytes) => pending.extend_from_slice(bytes),
                Err(errno) => return report(Err(unavailable(c"the input", errno))),
            }
        }
        let end = pending.iter().position(|&byte| byte == b'\n').map_or(pending.len(), |at| at + 1);
        let line: Vec<u8> = pending.drain(..end).collect();
        match String::from_utf8_lossy(&line).split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            ["exit"] => return status,
            ref words => status = report(execute(words)),
        }
        if has_ended {
            return status;
        }
    }
}

fn report(outcome: Result<()>) -> u8 {
    let (message, status) = match outcome {
        Ok(()) => return 0,
        Err(Failure::Error(message)) => (message, 1),
        Err(Failure::Usage(message)) => (message, 2),
    };
    eprintln!("svcctl: {message}");
    status
}

fn execute(words: &[&str]) -> Result<()> {
    match *words {
        ["list"] => show(&read(SERVICES)?),
        ["stats"] => show(&read(STATS)?),
        ["log"] => show(&read(LOG)?),
        ["log", name] => {
            if name != "kernel" {
                look_up(name)?;
            }
            show(&text::lines_of(&read(LOG)?, name).collect::<String>())
        }
        ["kill", name] | ["fault", name, _] | ["fault", name, _, _] => {
            let before = await_generation(name, 0)?;
            let answer = command(words)?;
            let restarted = await_generation(name, before + 1).map(drop);
            // The output may have gone through the service that died, and that is no failure.
            println!("{}", answer.trim_end());
            restarted
        }
        ["ping" | "probe", _] | ["ping" | "probe", _, _] => show(&command(words)?),
        ["show", path] => {
            let path = CString::new(path).or(Err(Failure::Usage("a path has no zero byte".into())));
            show(&read(&path?)?)
        }
        ["help" | "--help" | "-h"] => show(&format!("{USAGE}\n")),
        [] => Err(Failure::Usage(format!("no command\n{USAGE}"))),
        [verb @ ("list" | "stats" | "log" | "kill" | "fault" | "ping" | "probe" | "show"), ..] => {
            Err(Failure::Usage(format!("wrong number of arguments to `{verb}`\n{USAGE}")))
        }
        [other, ..] => Err(Failure::Usage(format!("unknown command `{other}`\n{USAGE}"))),
    }
}

fn show(text: &str) -> Result<()> {
    let failed = |errno| Failure::Error(format!("cannot write the output: {errno}"));
    Fd::STDOUT.write_all(text.as_bytes()).map_err(failed)
}

/// Opens a file, writes `request` to it unless that is empty, and reads all that it then has.
fn exchange(path: &CStr, flags: u32, request: &str) -> core::result::Result<String, Errno> {
    let file = fs::open(path, flags)?;
    let bytes = file.write_all(request.as_bytes()).and_then(|()| file.read_to_end());
    file.close()?;
    Ok(String::from_utf8_lossy(&bytes?).into_owned())
}

fn unavailable(path: &CStr, errno: Errno) -> Failure {
    Failure::Error(format!("cannot use {}: {errno}", path.to_string_lossy()))
}

fn read(path: &CStr) -> Result<String> {
    exchange(path, linux::O_RDONLY, "").map_err(|errno| unavailable(path, errno))
}

/// Has the supervisor carry out a command, and returns what it says.
fn command(words: &[&str]) -> Result<String> {
    if let Some(word) =
        words.iter().find(|word| word.is_empty() || word.contains(char::is_whitespace))
    {
        return Err(Failure::Usage(format!("{word:?} is not one word")));
    }
    let answer =
        exchange(CONTROL, linux::O_RDWR, &words.join(" ")).map_err(|errno| match errno {
            Errno::EACCES => Failure::Error(format!("`{}` needs root", words[0])),
            Errno::EINVAL => Failure::Usage("the command is too long".into()),
            _ => unavailable(CONTROL, errno),
        })?;
    match answer.split_once(' ').unwrap_or_default() {
        ("done", text) => Ok(text.into()),
        ("refused", text) => Err(Failure::Usage(text.trim_end().into())),
        (_, text) => Err(Failure::Error(text.trim_end().into())),
    }
}

fn look_up(name: &str) -> Result<text::Service> {
    let unknown = || Failure::Usage(format!("unknown service `{name}`; `svcctl list` names them"));
    text::service(&read(SERVICES)?, name).ok_or_else(unknown)
}

/// Waits until a service is up in generation `least` or a later one, and returns which.
fn await_generation(name: &str, least: u32) -> Result<u32> {
    for _ in 0..RESTART_PATIENCE.as_millis() / RESTART_POLL.as_millis() {
        let text::Service { generation, state } = look_up(name)?;
        if state == State::Up && generation >= least {
            return Ok(generation);
        } else if state == State::Failed {
            return Err(Failure::Error(format!(
                "the supervisor has given up on {name}; see `svcctl log {name}`"
            )));
        }
        time::sleep(RESTART_POLL)
            .map_err(|errno| Failure::Error(format!("cannot sleep: {errno}")))?;
    }
    Err(Failure::Error(format!("{name} is not back after {} s", RESTART_PATIENCE.as_secs())))
}
