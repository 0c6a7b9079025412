//! `cargo xtask bench`: the cost of everyday operations, beside Linux's.
//!
//! `catalogue` lists the rows, and `guest` boots a system to run them. Under `--icount` the `probe`
//! counts their instructions from inside QEMU. Traps and switches, which such a count takes for
//! nearly free, come from Mortise's kernel. Wall time is from a second boot, with neither.

mod catalogue;
mod chart;
mod drivers;
mod guest;
#[cfg(test)]
mod page;
mod probe;
mod profile;
mod report;
mod results;
mod router;
mod row;
mod sample;
mod stream;

use crate::{
    cli::{Bench, Options},
    manifest::Board,
    setup::cache,
};
use anyhow::{Context, Result, ensure};
use guest::{Guest, Kernel, Method};
use results::{Amount, Cost, Measured, Results};
use row::{Group, Reading, Row, Unit};
use sample::{Outcome, Sample};
use std::{
    fs,
    io::{self, Write},
    panic::resume_unwind,
    path::Path,
    thread,
};

/// Measures the rows that `bench` asks for and prints a table; with `--linux`, only Linux's side.
pub fn run(options: &Options, bench: &Bench) -> Result<()> {
    ensure!(!options.gdb, "bench boots several systems; debug one with `run --gdb`");
    ensure!(
        options.copies.is_empty()
            && options.packages.is_empty()
            && options.rootfs.is_none()
            && options.disk.is_none()
            && options.nics.is_empty()
            && options.forwards.is_empty()
            && options.pcap.is_none(),
        "bench makes its own roots and networks; leave out the options for files, disks and NICs"
    );
    let board = Board::load(&options.board, &options.places)?;
    let mut catalogue = if router::is_router(&board) { router::rows() } else { catalogue::rows() };
    catalogue.retain(|row| row.setup.is_tee == board.is_secure());
    let has_containers = board.services.iter().any(|service| service.container.is_some());
    catalogue.retain(|row| has_containers || row.group != row::Group::Drivers);
    let rows = row::select(catalogue.clone(), &bench.filters)?;
    let before = bench.compare.as_deref().map(Results::read).transpose()?;
    for file in [&bench.json, &bench.chart].into_iter().flatten() {
        let opened = fs::File::options().create(true).append(true).open(file);
        opened.with_context(|| format!("cannot write {}", file.display()))?;
    }
    let session =
        || Guest::new(options, &board).map(|guest| Session { guest, bench, linux_reused: false });
    let (mut mortise, mut linux) = (session()?, session()?);
    if bench.profile {
        ensure!(!options.linux, "--profile has symbols only for Mortise; leave out --linux");
        return mortise.profile(&rows);
    }

    // A count does not depend on the host's load, so the two kernels are counted side by side.
    let (ours, theirs) = thread::scope(|scope| {
        let (linux, rows) = (&mut linux, &rows);
        let is_on_linux = |index: usize| rows[index].is_on_linux();
        let theirs = scope
            .spawn(move || linux.outcomes(Kernel::Linux, Method::Instructions, rows, is_on_linux));
        let ours =
            mortise.outcomes(Kernel::Mortise, Method::Instructions, rows, |_| !options.linux);
        (ours, theirs.join().unwrap_or_else(|panic| resume_unwind(panic)))
    });
    let mut measured: Vec<_> = rows.iter().map(blank).collect();
    mortise.complete(Kernel::Mortise, &rows, ours?, &mut measured)?;
    linux.complete(Kernel::Linux, &rows, theirs?, &mut measured)?;
    let families = catalogue.iter().filter_map(|row| Some((row.group, row.family.as_deref()?)));
    let mut results = Results::new(&board.name, measured, &families.collect::<Vec<_>>());
    results.linux_reused = linux.linux_reused;

    write(bench.json.as_deref(), serde_json::to_string_pretty(&results)? + "\n")?;
    write(bench.chart.as_deref(), chart::svg(&results))?;
    io::stdout().write_all(report::table(&results, before.as_ref()).as_bytes())?;
    let failures = results.rows.iter().filter(|row| !row.failures.is_empty()).count();
    ensure!(failures == 0, "{failures} of the {} rows failed", results.rows.len());
    Ok(())
}

fn write(file: Option<&Path>, text: String) -> Result<()> {
    let Some(file) = file else { return Ok(()) };
    fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
}

fn blank(row: &Row) -> Measured {
    Measured {
        name: row.name.clone(),
        group: Some(row.group),
        family: row.family.clone(),
        versus: row.versus.clone(),
        crossings_estimated: row.is_work() && matches!(row.reading, Reading::Printed(..)),
        ..Measured::default()
    }
}

struct Session<'a> {
    guest: Guest<'a>,
    bench: &'a Bench,
    linux_reused: bool,
}

impl Session<'_> {
    /// Times the rows that have been `counted`, and fills in one kernel's side of `measured`.
    fn complete(
        &mut self,
        kernel: Kernel,
        rows: &[Row],
        counted: Vec<Option<Outcome>>,
        measured: &mut [Measured],
    ) -> Result<()> {
        let is_timed = |(row, counted): (&Row, &Option<Outcome>)| {
            let is_wanted = !self.bench.quick || row.group == Group::Cores;
            is_wanted && row.is_timed() && matches!(counted, Some(Ok(_)))
        };
        let is_timed: Vec<_> = rows.iter().zip(&counted).map(is_timed).collect();
        let timed = self.outcomes(kernel, Method::WallTime, rows, |index| is_timed[index])?;

        for (((row, measured), counted), timed) in rows.iter().zip(measured).zip(counted).zip(timed)
        {
            let mut note = |outcome: Option<Outcome>| {
                let name = format!("{kernel:?}").to_lowercase();
                outcome?.map_err(|why| measured.failures.insert(name, why)).ok()
            };
            let Some(Sample { cost, crossings, .. }) = note(counted) else { continue };
            let timed = note(timed);
            let wall_nanoseconds = timed.as_ref().map(|sample| sample.cost);
            let contended_locks = timed.and_then(|sample| sample.contended_locks);
            let amount = match row.reading {
                Reading::Printed(_, Unit::Kibibytes) => Amount::Kibibytes(cost),
                _ => Amount::Instructions(cost),
            };
            *match kernel {
                Kernel::Mortise => &mut measured.mortise,
                Kernel::Linux => &mut measured.linux,
            } = Some(Cost { amount, wall_nanoseconds, contended_locks, crossings });
        }
        Ok(())
    }

    /// The outcome of each row that is `wanted`, with one boot for each set-up.
    fn outcomes(
        &mut self,
        kernel: Kernel,
        method: Method,
        rows: &[Row],
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Vec<Option<Outcome>>> {
        let mut outcomes: Vec<_> = rows.iter().map(|_| None).collect();
        let mut pending: Vec<_> = (0..rows.len()).filter(|&index| wanted(index)).collect();
        let is_kept = (kernel, method) == (Kernel::Linux, Method::Instructions);
        let record = |row| cache::path(&format!("bench/{}", self.guest.linux_key(row)?));
        if is_kept && self.bench.quick {
            for &index in &pending {
                let text = fs::read_to_string(record(&rows[index])?).unwrap_or_default();
                let cost = text.strip_suffix('\n').and_then(|text| text.parse().ok());
                outcomes[index] = cost.map(|cost| Ok(Sample { cost, ..Sample::default() }));
                self.linux_reused |= cost.is_some();
            }
            pending.retain(|&index| outcomes[index].is_none());
        }
        while let Some(setup) = pending.first().map(|&index| rows[index].setup) {
            let batch: Vec<_> = pending.extract_if(.., |i| rows[*i].setup == setup).collect();
            let batch_rows: Vec<_> = batch.iter().map(|&index| &rows[index]).collect();
            let results = self.guest.measure(kernel, method, &batch_rows)?;
            for (index, outcome) in batch.into_iter().zip(results) {
                if let (Ok(sample), true) = (&outcome, is_kept) {
                    fs::write(record(&rows[index])?, format!("{}\n", sample.cost))?;
                }
                outcomes[index] = Some(outcome);
            }
        }
        Ok(outcomes)
    }

    fn profile(&mut self, rows: &[Row]) -> Result<()> {
        ensure!(rows.iter().any(Row::is_work), "none of those rows is work that can be sampled");
        let folder = crate::sources::outputs()?.join("profiles");
        fs::create_dir_all(&folder)?;
        let outcomes =
            self.outcomes(Kernel::Mortise, Method::Stacks, rows, |i| rows[i].is_work())?;
        let mut failures = Vec::new();
        for (row, outcome) in rows.iter().zip(outcomes) {
            let sample = match outcome {
                Some(Ok(sample)) => sample,
                Some(Err(why)) => {
                    failures.push(format!("`{}` failed: {why}", row.name));
                    continue;
                }
                None => continue,
            };
            let profile = profile::Symbols::new(&self.guest.board(row.setup)?)?.profile(&sample);
            let words = row.name.split(|c: char| !c.is_alphanumeric()).filter(|w| !w.is_empty());
            let file = folder.join(words.collect::<Vec<_>>().join("-") + ".svg");
            profile.write_flame_graph(&row.name, &file)?;
            let (name, cost, summary) = (&row.name, sample.cost, profile.summary());
            let file = file.display();
            writeln!(io::stdout(), "{name}: {cost:.0} instructions\n\n{summary}\nWrote {file}\n")?;
        }
        ensure!(failures.is_empty(), failures.join("\n"));
        Ok(())
    }
}
