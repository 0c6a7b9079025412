//! `cargo xtask bench`: the cost of everyday operations, beside Linux's in the same run.
//!
//! Instructions are guest nanoseconds under `--icount`. Traps and switches, which that clock takes
//! for nearly free, are counted by Mortise's kernel. Wall time is from a second boot without it.

mod guest;
mod report;

use crate::{cli::Options, manifest::Board};
use anyhow::{Context, Result, ensure};
use guest::{Clock, Guest, Job, Kernel};
use serde::Serialize;
use std::{
    fs,
    io::{self, Write},
    path::Path,
};

/// The operations of `operations.c`, and how often each is repeated.
const OPERATIONS: [(&str, u32); 10] = [
    ("null syscall", 100_000),
    ("read", 20_000),
    ("write", 20_000),
    ("stat", 10_000),
    ("open+close", 10_000),
    ("signal caught", 10_000),
    ("pipe round trip", 5_000),
    ("anonymous fault", 32_768),
    ("fork", 300),
    ("fork+exec", 200),
];

/// An empty call from the supervisor to `pipe`, with both in this placement.
const CALLS: [(&str, &str); 2] =
    [("domain round trip", "domain"), ("process round trip", "process")];
const CALL_COUNT: u32 = 20_000;

#[derive(Serialize)]
struct Results {
    board: String,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: &'static str,
    mortise: Option<Cost>,
    linux: Option<Cost>,
}

/// The cost of one operation.
#[derive(Clone, Copy, Serialize)]
struct Cost {
    instructions: f64,
    wall_nanoseconds: f64,
    #[serde(flatten)]
    crossings: Option<Crossings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
struct Crossings {
    traps: f64,
    domain_switches: f64,
    space_switches: f64,
}

/// Measures the rows whose names contain `filter` and prints a table; with `--linux`, only Linux's
/// side of it.
pub fn run(options: &Options, json: Option<&Path>, filter: Option<&str>) -> Result<()> {
    ensure!(!options.gdb, "bench boots several systems; debug one with `run --gdb`");
    ensure!(options.copies.is_empty(), "bench runs only its own program; leave out --copy");
    let board = Board::load(&options.board, &options.places)?;
    let filter = filter.unwrap_or_default();
    let operations = OPERATIONS.iter().filter(|(name, _)| name.contains(filter));
    let calls = CALLS.iter().filter(|(name, _)| name.contains(filter) && !options.linux);
    ensure!(
        operations.clone().count() + calls.clone().count() > 0,
        "no row to measure has `{filter}` in its name; the rows are {}, and on Mortise {}",
        OPERATIONS.map(|(name, _)| name).join(", "),
        CALLS.map(|(name, _)| name).join(" and "),
    );

    let guest = Guest::new(options, board.machine.arch)?;
    let mut rows: Vec<_> =
        operations.clone().map(|&(name, _)| Row { name, mortise: None, linux: None }).collect();
    let jobs: Vec<_> = operations.map(|&(name, count)| Job::operation(name, count)).collect();
    if !jobs.is_empty() && !options.linux {
        let costs = measure(&guest, Kernel::Mortise(&[]), &jobs)?;
        rows.iter_mut().zip(costs).for_each(|(row, cost)| row.mortise = Some(cost));
    }
    if !jobs.is_empty() {
        let costs = measure(&guest, Kernel::Linux, &jobs)?;
        rows.iter_mut().zip(costs).for_each(|(row, cost)| row.linux = Some(cost));
    }
    for &(name, placement) in calls {
        let places = ["supervisor", "pipe"].map(|service| format!("{service}={placement}"));
        let mut costs =
            measure(&guest, Kernel::Mortise(&places), &[Job::ping("pipe", CALL_COUNT)])?;
        rows.push(Row { name, mortise: costs.pop(), linux: None });
    }

    let results = Results { board: board.name, rows };
    io::stdout().write_all(report::table(&results).as_bytes())?;
    if let Some(file) = json {
        fs::write(file, serde_json::to_string_pretty(&results)? + "\n")
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

fn measure(guest: &Guest, kernel: Kernel, jobs: &[Job]) -> Result<Vec<Cost>> {
    let counted = guest.boot(kernel, Clock::Instructions, jobs)?;
    let timed = guest.boot(kernel, Clock::Wall, jobs)?;
    let costs = counted.into_iter().zip(timed).map(|(counted, timed)| Cost {
        instructions: counted.nanoseconds,
        wall_nanoseconds: timed.nanoseconds,
        crossings: counted.crossings,
    });
    Ok(costs.collect())
}
