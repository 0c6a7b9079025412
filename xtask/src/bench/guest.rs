//! Boots a system to run rows, and hands back what each of them did.

use super::{
    probe::{self, Trace},
    router,
    row::{Row, Setup},
    sample::{Outcome, Sample},
    stream::Stream,
};
use crate::{arch::Arch, cli::Options, manifest::Board, setup, setup::cache, tool};
use anyhow::{Context, Result, bail};
use std::{
    env,
    ffi::OsString,
    fs,
    io::{BufRead, BufReader},
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};
use tempfile::TempDir;

/// Linux's page faults cost double until it has finished the work that it puts off at boot.
const SETTLE_SECONDS: u32 = 10;
/// For one boot.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(900);
const DISK_BYTES: u64 = 256 << 20;
/// Comes before each row's output.
const BEGINNING: &str = "--- row\n";
/// Comes after it, and before its exit status.
const ENDING: &str = "--- status ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Mortise,
    Linux,
}

/// What a boot observes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    Instructions,
    /// Instructions, and samples of the stack.
    Stacks,
    WallTime,
}

/// The user's machine, and the benchmark's programs for it.
pub struct Guest<'a> {
    options: &'a Options,
    board: &'a Board,
    program: PathBuf,
    scratch: TempDir,
}

/// Compiles C from this folder into the cache, unless it is there.
pub fn compile(arch: Arch, folder: &str, flags: &[&str]) -> Result<PathBuf> {
    let sources = crate::workspace().join("xtask/src/bench");
    let files = fs::read_dir(sources.join(folder))?.map(|file| Ok(file?.path()));
    let mut files = files.collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension != "rs"));
    files.sort();
    files.push(sources.join("marks.h"));
    let texts = files.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?;
    let entry = cache::entry(&format!("bench/{}", cache::key((arch, texts, flags))), |entry| {
        let mut compiler = Command::new(setup::c_compiler(arch)?);
        compiler.args(["-O2", "-Wall", "-Wextra"]).args(flags).arg("-o").arg(entry.join(folder));
        tool::run(compiler.args(files.iter().filter(|f| f.extension().is_some_and(|e| e == "c"))))
    })?;
    Ok(entry.join(folder))
}

impl<'a> Guest<'a> {
    pub fn new(options: &'a Options, board: &'a Board) -> Result<Self> {
        let program = compile(board.machine.arch, "operations", &["-static"])?;
        Ok(Guest { options, board, program, scratch: TempDir::new()? })
    }

    /// Names all that a figure of Linux's depends on.
    pub fn linux_key(&self, row: &Row) -> Result<String> {
        let (machine, options) = (&self.board.machine, self.options);
        let kernel = fs::metadata(setup::linux_kernel(machine.arch)?)?.modified()?;
        let machine = format!("{machine:?} {:?}", (options.smp, options.mem, &options.qemu_args));
        let programs = (&self.program, probe::plugin()?);
        let row = (row.setup, &row.script, format!("{:?}", row.reading));
        Ok(cache::key((kernel, machine, programs, row)))
    }

    /// Runs `rows`, which share a set-up. If one takes the system down, the rest get a new one.
    pub fn measure(&self, kernel: Kernel, method: Method, rows: &[&Row]) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        while let rest @ [_, ..] = &rows[outcomes.len()..] {
            outcomes.extend(self.boot(kernel, method, rest)?);
        }
        Ok(outcomes)
    }

    /// Returns the outcomes of the rows that were begun, or of all if the system did not start.
    fn boot(&self, kernel: Kernel, method: Method, rows: &[&Row]) -> Result<Vec<Outcome>> {
        let verb = if method == Method::WallTime { "timing" } else { "counting" };
        let others =
            if rows.len() > 1 { format!(" and {} more", rows.len() - 1) } else { "".into() };
        eprintln!("bench: {verb} `{}`{others} on {kernel:?}", rows[0].name);

        if let Some(load) = rows[0].setup.load {
            let run = self.run(kernel, rows[0].setup)?;
            let sample = router::measure(self.board.machine.arch, run, kernel, method, load);
            return Ok(vec![sample.map_err(|error| format!("{error:#}"))]);
        }
        let log = self.scratch.path().join("trace");
        fs::write(&log, "")?;
        let mut run = self.run(kernel, rows[0].setup)?;
        if method != Method::WallTime {
            let plugin = probe::argument(self.board.machine.arch, method, &log)?;
            run.args(["--icount", "--qemu-arg=-plugin", "--qemu-arg"]).arg(plugin);
            // Otherwise the clock leaps to the next time-out while the host serves a drive's request.
            if rows[0].setup.example.is_some() {
                run.args(["--qemu-arg=-icount", "--qemu-arg=sleep=on"]);
            }
        }
        // Mortise puts nothing off, and real seconds are worth saving.
        let hurries = (kernel, method) == (Kernel::Mortise, Method::WallTime);
        let script = script(if hurries { 0 } else { SETTLE_SECONDS }, rows);
        let stream = rows[0].setup.stream.map(Stream::new).transpose()?;
        run.args(stream.iter().flat_map(Stream::options));
        let mut run = run.args(["--", "sh", "-c", &script]).stdout(Stdio::piped()).spawn()?;
        let mut text = String::new();
        for line in BufReader::new(run.stdout.take().context("no output")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned() + "\n";
            stream.iter().for_each(|stream| stream.hear(&line));
            text += &line;
        }
        let status = run.wait()?;
        let Trace { boot, windows } = Trace::parse(&fs::read_to_string(&log)?)?;

        let mut windows = windows.into_iter();
        let outcomes = rows.iter().zip(text.split(BEGINNING).skip(1)).map(|(row, text)| {
            let window = windows.next().flatten();
            match text.rsplit_once(ENDING) {
                Some((text, "0\n")) => Sample::read(row, text, window, boot),
                Some((text, status)) => bail!("exit status {}: {:?}", status.trim(), text.trim()),
                None => bail!("the system stopped ({status})"),
            }
        });
        let outcomes: Vec<_> = outcomes.map(|row| row.map_err(|e| format!("{e:#}"))).collect();
        if outcomes.is_empty() {
            let failure = format!("the system did not start ({status})");
            return Ok(rows.iter().map(|_| Err(failure.clone())).collect());
        }
        Ok(outcomes)
    }

    /// The user's board as `setup` changes it.
    pub fn board(&self, setup: Setup) -> Result<Board> {
        let places = setup.places.iter().map(|place| place.parse());
        let places = self.options.places.iter().cloned().map(Ok).chain(places);
        Board::load(&self.manifest(setup)?, &places.collect::<Result<Vec<_>>>()?)
    }

    fn manifest(&self, setup: Setup) -> Result<String> {
        let example = |name| crate::workspace().join(format!("examples/linux-drivers/{name}.toml"));
        let example = setup.example.map(|name| example(name).to_string_lossy().into_owned());
        let board = example.as_ref().unwrap_or(&self.options.board);
        let additions = match setup.without {
            None if example.is_some() => format!("machine.arch = \"{}\"", self.board.machine.arch),
            Some(mechanism) => format!("mechanisms.{mechanism} = false"),
            None if setup.is_tee => probe_application()?,
            None if setup.load.is_some() => router::TABLES.into(),
            None => return Ok(board.clone()),
        };
        let is_file = Path::new(board).is_file();
        let base = if is_file { path::absolute(board)? } else { board.into() };
        let base = toml::Value::from(base.to_string_lossy().as_ref());
        let file = self.scratch.path().join(format!("{}.toml", self.board.name));
        fs::write(&file, format!("extends = {base}\n{additions}\n"))?;
        file.to_str().map(String::from).context("the temporary folder's path is not UTF-8")
    }

    fn empty_disk(&self) -> Result<PathBuf> {
        let path = self.scratch.path().join("data.img");
        fs::File::create(&path)?.set_len(DISK_BYTES)?;
        let mut mke2fs = Command::new(setup::e2fsprogs("mke2fs")?);
        tool::run(mke2fs.args(["-q", "-t", "ext4", "-b", "4096"]).arg(&path))?;
        Ok(path)
    }

    /// This tool's own `run`, with the user's options.
    fn run(&self, kernel: Kernel, setup: Setup) -> Result<Command> {
        let options = self.options;
        let mut run = Command::new(env::current_exe()?);
        run.arg("run").stdin(Stdio::null()).stderr(Stdio::inherit());
        run.arg(format!("--board={}", self.manifest(setup)?));
        run.args(options.places.iter().map(|place| format!("--place={place}")));
        run.args(setup.places.iter().map(|place| format!("--place={place}")));
        run.args(setup.packages.iter().map(|package| format!("--packages={package}")));
        run.args((kernel == Kernel::Linux).then_some("--linux"));
        run.arg(format!("--smp={}", setup.cores.or(options.smp).unwrap_or(1)));
        run.args(setup.memory_mib.or(options.mem).map(|mib| format!("--mem={mib}")));
        let timeout = options.timeout.unwrap_or(DEFAULT_TIMEOUT);
        run.arg(format!("--timeout={}", timeout.as_secs_f64()));
        for argument in &options.qemu_args {
            run.arg("--qemu-arg").arg(argument);
        }
        if setup.has_disk {
            run.arg("--disk").arg(self.empty_disk()?);
        }
        let mut copy = |host: &Path, guest: &str| {
            run.arg("--copy").arg([host.as_os_str(), guest.as_ref()].join(&OsString::from(":")));
        };
        if setup.load.is_none() {
            copy(&self.program, "/operations");
        }
        if setup.is_tee {
            copy(&compile(self.board.machine.arch, "tee", &["-static"])?, "/invoke");
        }
        if setup.has_lmbench {
            copy(&setup::lmbench(self.board.machine.arch)?, "/lmbench");
        }
        Ok(run)
    }
}

/// The `[tas]` table of the tests' board, for a manifest in another folder.
fn probe_application() -> Result<String> {
    let folder = crate::workspace().join("tests/tas/probe");
    let mut board: toml::Table = fs::read_to_string(folder.join("board.toml"))?.parse()?;
    board.remove("extends");
    board["tas"]["probe"]["path"] = folder.to_string_lossy().as_ref().into();
    Ok(board.to_string())
}

fn script(settle_seconds: u32, rows: &[&Row]) -> String {
    let rows = rows.iter().map(|Row { script, .. }| {
        format!(
            "printf %s '{BEGINNING}'; /operations next\n(set -e\n{script}\n) 2>&1\n\
             echo \"{ENDING}$?\"; rm -rf /tmp/*\n"
        )
    });
    format!("sync; sleep {settle_seconds}\n{}", rows.collect::<String>())
}
