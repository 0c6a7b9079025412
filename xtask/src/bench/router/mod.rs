//! The rows of a router. The host plays a machine on each of its links, so the router runs nothing
//! but its job, and the host reads the probe's count from a file.

mod station;

use super::{
    guest::{Kernel, Method},
    probe::{self, Trace},
    results::Crossings,
    row::{Group, Reading, Row, Setup, Unit},
    sample::Sample,
};
use crate::{arch::Arch, manifest::Board};
use anyhow::{Context, Result, ensure};
use station::Station;
use std::{
    collections::HashMap,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    net::{Ipv4Addr, SocketAddrV4},
    os::unix::{fs::FileExt, net::UnixListener},
    process::{Child, ChildStdout, Command, Stdio},
    thread,
    time::Duration,
};

/// What the board's addresses are replaced with.
pub const TABLES: &str = "
net.wan = { dhcp = false, address = '198.51.100.1/24', gateway = '198.51.100.2' }
net.lan = { address = '192.168.1.1/24', dhcp_pool = '192.168.1.100-192.168.1.199' }";
const WAN: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
const LAN: Ipv4Addr = Ipv4Addr::new(192, 168, 1, 1);
const OUTER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(198, 51, 100, 2), 7);
const INNER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 168, 1, 2), 5000);

/// Linux needs it to start.
const MEMORY_MIB: u32 = 128;
const BURST: usize = 32;
const SMALL_BYTES: usize = 64;
const SEGMENT_BYTES: usize = 1460;
const PACKETS: u32 = 4000;
/// How long Linux has to finish the work that it puts off at boot.
const SETTLE: Duration = Duration::from_secs(10);
/// How long a packet may take.
const PATIENCE: Duration = Duration::from_secs(60);

/// What passes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Load {
    Idle,
    /// This many small datagrams go out together, and as many come back.
    Datagrams(usize),
    /// A burst of full segments comes in, and one acknowledgement goes out.
    Download,
}

/// Whether these are the rows of `board`.
pub fn is_router(board: &Board) -> bool {
    let routes = |name| board.interfaces.iter().any(|it| it.name == name && !it.rules.is_empty());
    routes("wan") && routes("lan")
}

pub fn rows() -> Vec<Row> {
    let row = |name: &str, load, reading| Row {
        name: name.into(),
        group: Group::System,
        family: None,
        versus: None,
        setup: Setup { load: Some(load), memory_mib: Some(MEMORY_MIB), ..Setup::default() },
        script: String::new(),
        reading,
        is_difference: false,
    };
    let counted = Reading::Counted(PACKETS);
    vec![
        row("forwarded packet, 64 bytes, one at a time", Load::Datagrams(1), counted),
        row("forwarded packet, 64 bytes, bursts of 32", Load::Datagrams(BURST), counted),
        row("forwarded packet, TCP download", Load::Download, counted),
        row("router's memory, KiB", Load::Idle, Reading::Printed("{}", Unit::Kibibytes)),
    ]
}

/// Boots a router with `run`, which lacks only its links and its command, and measures `load`.
pub fn measure(
    arch: Arch,
    mut run: Command,
    kernel: Kernel,
    method: Method,
    load: Load,
) -> Result<Sample> {
    let folder = tempfile::tempdir()?;
    let mut plug = |name: &str| {
        let path = folder.path().join(name);
        run.arg(format!("--nic={name}=link:{}", path.display()));
        UnixListener::bind(path)
    };
    let cables = [plug("wan")?, plug("lan")?];
    run.arg("--icount");
    if load == Load::Idle {
        let mut router = Router::start(run, kernel)?;
        let free = if kernel == Kernel::Linux { "MemFree:" } else { "frames.free" };
        let free = router.figures()?.remove(free).context("it does not say what is free")?;
        let free_kib = if kernel == Kernel::Linux { free } else { free * 4.0 };
        return Ok(Sample { cost: f64::from(MEMORY_MIB * 1024) - free_kib, ..Sample::default() });
    }

    let [log, tally] = ["trace", "tally"].map(|name| folder.path().join(name));
    fs::write(&tally, [0; 16])?;
    let plugin = probe::argument(arch, method, &log)?;
    run.args(["--qemu-arg=-plugin", "--qemu-arg"]);
    run.arg(format!("{plugin},tally={}", tally.to_string_lossy().replace(',', ",,")));
    let tally = File::options().read(true).write(true).open(tally)?;
    let mark = |is_open: u64| -> Result<u64> {
        // The router has work left when a packet has gone.
        thread::sleep(Duration::from_millis(200));
        let mut count = [0; 8];
        tally.write_all_at(&is_open.to_ne_bytes(), 8)?;
        Ok(tally.read_exact_at(&mut count, 0).map(|()| u64::from_ne_bytes(count))?)
    };

    let mut router = Router::start(run, kernel)?;
    let mut round = traffic(cables, load)?;
    (0..20).try_for_each(|_| round().map(drop))?;
    let (before, start, mut packets) = (router.figures()?, mark(1)?, 0);
    while packets < PACKETS as usize {
        packets += round()?;
    }
    let (instructions, after) = (mark(0)? - start, router.figures()?);
    drop(router);

    let each = |key| Some((after.get(key)? - before.get(key)?) / packets as f64);
    let crossings = || {
        let (domain_switches, space_switches) = (each("switches.domain")?, each("switches.space")?);
        let (traps, calls) = (each("traps")?, each("calls"));
        Some(Crossings { traps, domain_switches, space_switches, calls })
    };
    // The probe knows nothing of this window but its samples.
    let trace = Trace::parse(&format!("next\n{}window 0\n", fs::read_to_string(log)?))?;
    let stacks = trace.windows.into_iter().flatten().flat_map(|window| window.stacks).collect();
    let cost = instructions as f64 / packets as f64;
    Ok(Sample { cost, crossings: crossings(), stacks, ..Sample::default() })
}

/// A run whose command prints figures when it is asked to, and otherwise sleeps.
struct Router {
    run: Child,
    output: BufReader<ChildStdout>,
    question: &'static str,
}

impl Router {
    /// What follows the figures.
    const END: &str = "usage: svcctl list";

    /// Returns once it is set up.
    fn start(mut run: Command, kernel: Kernel) -> Result<Self> {
        let (command, question): (&[&str], _) = match kernel {
            Kernel::Mortise => (&["svcctl", "shell"], "stats\nhelp\n"),
            Kernel::Linux => (&["sh"], "cat /proc/meminfo; svcctl help\n"),
        };
        // An idle guest's clock has to keep pace with the host's, or its flows would expire.
        run.args(["--qemu-arg=-icount", "--qemu-arg=sleep=on", "--"]).args(command);
        let mut run = run.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(run.stdout.take().context("no output")?);
        let mut router = Self { run, output, question };
        router.figures()?;
        thread::sleep(if kernel == Kernel::Linux { SETTLE } else { Duration::ZERO });
        Ok(router)
    }

    fn figures(&mut self) -> Result<HashMap<String, f64>> {
        self.run.stdin.as_mut().context("no input")?.write_all(self.question.as_bytes())?;
        let mut figures = HashMap::new();
        for line in (&mut self.output).lines() {
            let line = line?;
            if line == Self::END {
                return Ok(figures);
            }
            let mut words = line.split_whitespace();
            figures.extend(
                words.next().map(String::from).zip(words.next().and_then(|it| it.parse().ok())),
            );
        }
        anyhow::bail!("the system stopped")
    }
}

impl Drop for Router {
    /// The end of its input ends it.
    fn drop(&mut self) {
        let _ = self.run.wait();
    }
}

/// What sends one round of `load` through the router, and returns how many packets that was.
fn traffic([wan, lan]: [UnixListener; 2], load: Load) -> Result<impl FnMut() -> Result<usize>> {
    let station = |cable: UnixListener, own, router| -> Result<_> {
        let (cable, _) = cable.accept()?;
        cable.set_read_timeout(Some(PATIENCE))?;
        let mut station = Station::new(cable, own);
        station.find_router(router).context("the router does not answer").map(|()| station)
    };
    let (mut outer, mut inner) = (station(wan, OUTER, WAN)?, station(lan, INNER, LAN)?);
    Ok(move || {
        let acknowledged = Some(outer.sequence).filter(|sequence| sequence.0 != 0);
        let (sent, answers) = match load {
            Load::Datagrams(count) => {
                (0..count).for_each(|_| inner.datagram(OUTER, SMALL_BYTES));
                (count, count)
            }
            _ => {
                inner.segment(OUTER, acknowledged, 0);
                (1, if acknowledged.is_some() { BURST } else { 1 })
            }
        };
        inner.flush()?;
        let source = outer.receive(sent).context("on the way out")?;
        ensure!(*source.ip() == WAN, "the router does not translate");
        for _ in 0..answers {
            match load {
                Load::Datagrams(_) => outer.datagram(source, SMALL_BYTES),
                _ => outer.segment(
                    source,
                    Some(inner.sequence),
                    acknowledged.map_or(0, |_| SEGMENT_BYTES),
                ),
            }
        }
        outer.flush()?;
        inner.receive(answers).context("on the way in").map(|_| sent + answers)
    })
}
