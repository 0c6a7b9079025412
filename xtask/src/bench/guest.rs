//! One boot of a benchmark: the script that the guest runs, and the reading of what it prints.

use super::Crossings;
use crate::{arch::Arch, cli::Options, setup, tool};
use anyhow::{Context, Result, bail, ensure};
use std::{
    env,
    process::{Command, Stdio},
    time::Duration,
};
use tempfile::{NamedTempFile, TempPath};

const PROGRAM: &str = "/operations";
/// Linux's page faults cost double until it has finished the work that it puts off at boot.
const LINUX_SETTLE_SECONDS: u32 = 10;
/// For one boot.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(900);
/// Ends the output of each command of the script.
const SEPARATOR: &str = "--";

#[derive(Clone, Copy)]
pub enum Kernel<'a> {
    /// With these `--place` options after the user's.
    Mortise(&'a [String]),
    Linux,
}

/// What the guest's clock follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Instructions,
    Wall,
}

/// A guest command that takes a count, and prints first the nanoseconds that one repeat took.
pub struct Job {
    command: String,
    count: u32,
    /// The least count that it takes. Such a run shows what starting the command costs.
    least: u32,
}

impl Job {
    pub fn operation(name: &str, count: u32) -> Job {
        Job { command: format!("{PROGRAM} '{name}'"), count, least: 0 }
    }

    pub fn ping(service: &str, count: u32) -> Job {
        Job { command: format!("svcctl ping {service}"), count, least: 1 }
    }

    fn timed(&self) -> Vec<String> {
        vec![format!("{} {}", self.command, self.count)]
    }

    /// The first run only warms caches, so that the second starts as the third does.
    fn counted(&self) -> Vec<String> {
        let run = |count| [format!("{} {count}", self.command), "svcctl stats".to_owned()];
        [self.least, self.least, self.count].map(run).concat()
    }

    /// Reads the outputs of the commands of either kind.
    fn sample(&self, outputs: &[&str]) -> Result<Sample> {
        let (result, stats) = match *outputs {
            [result] => (result, None),
            [_, start, _, middle, result, end] => (result, Some([start, middle, end])),
            _ => bail!("its output is cut short"),
        };
        let per_repeat = |stats: [&str; 3], key| -> Result<f64> {
            let [start, middle, end] = stats.map(|stats| statistic(stats, key));
            let middle = middle?;
            let (overhead, total) = (middle - start?, end? - middle);
            Ok((total - overhead).max(0.0) / f64::from(self.count - self.least))
        };
        let crossings = stats.map(|stats| -> Result<_> {
            Ok(Crossings {
                traps: per_repeat(stats, "traps")?,
                domain_switches: per_repeat(stats, "switches.domain")?,
                space_switches: per_repeat(stats, "switches.space")?,
            })
        });
        let nanoseconds = result.split_whitespace().next().and_then(|word| word.parse().ok());
        let nanoseconds = nanoseconds.with_context(|| format!("it printed {result:?}"))?;
        ensure!(nanoseconds > 0.0, "the guest's clock stood still");
        Ok(Sample { nanoseconds, crossings: crossings.transpose()? })
    }
}

fn statistic(stats: &str, key: &str) -> Result<f64> {
    let value = stats.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
    value
        .and_then(|v| v.trim().parse().ok())
        .with_context(|| format!("`svcctl stats` has no {key}"))
}

/// One repeat of a job.
pub struct Sample {
    pub nanoseconds: f64,
    /// Only on Mortise, and by the instruction clock.
    pub crossings: Option<Crossings>,
}

/// The user's machine, and the benchmark's program for it.
pub struct Guest<'a> {
    options: &'a Options,
    program: TempPath,
}

impl<'a> Guest<'a> {
    pub fn new(options: &'a Options, arch: Arch) -> Result<Self> {
        let program = NamedTempFile::new()?.into_temp_path();
        let mut compiler = Command::new(setup::c_compiler(arch)?);
        compiler.args(["-static", "-O2", "-Wall", "-Wextra", "-o"]).arg(&program);
        tool::run(compiler.arg(crate::workspace().join("xtask/src/bench/operations.c")))?;
        Ok(Guest { options, program })
    }

    /// Runs `jobs` in one boot, and returns a sample of each.
    pub fn boot(&self, kernel: Kernel, clock: Clock, jobs: &[Job]) -> Result<Vec<Sample>> {
        let (name, settle) = match kernel {
            Kernel::Mortise(places) => ([&["Mortise".to_owned()], places].concat().join(" "), 0),
            Kernel::Linux => ("Linux".to_owned(), LINUX_SETTLE_SECONDS),
        };
        let what = if clock == Clock::Wall { "timing" } else { "counting instructions on" };
        eprintln!("bench: {what} {name}");

        let steps = match (kernel, clock) {
            (Kernel::Mortise(_), Clock::Instructions) => Job::counted,
            _ => Job::timed,
        };
        let commands = jobs.iter().flat_map(steps);
        let script: String =
            commands.map(|command| format!("{command}; echo {SEPARATOR}\n")).collect();
        let script = format!("sleep {settle}\n{script}");
        let mut run = self.run(kernel, clock)?;
        let output = run.args(["--", "sh", "-ec", &script]).output()?;
        ensure!(output.status.success(), "the benchmark failed on {name} ({})", output.status);

        let output = String::from_utf8_lossy(&output.stdout);
        let separator = format!("{SEPARATOR}\n");
        let mut outputs = output.split(&separator);
        let samples = jobs.iter().map(|job| {
            job.sample(&outputs.by_ref().take(steps(job).len()).collect::<Vec<_>>())
                .with_context(|| format!("cannot read the result of `{}` on {name}", job.command))
        });
        samples.collect()
    }

    /// This tool's own `run`, with the user's options.
    fn run(&self, kernel: Kernel, clock: Clock) -> Result<Command> {
        let options = self.options;
        let mut run = Command::new(env::current_exe()?);
        run.arg("run").stdin(Stdio::null()).stderr(Stdio::inherit());
        run.arg(format!("--board={}", options.board));
        run.args(options.places.iter().map(|place| format!("--place={place}")));
        match kernel {
            Kernel::Mortise(places) => run.args(places.iter().map(|p| format!("--place={p}"))),
            Kernel::Linux => run.arg("--linux"),
        };
        run.args((clock == Clock::Instructions).then_some("--icount"));
        run.arg(format!("--smp={}", options.smp.unwrap_or(1)));
        run.args(options.mem.map(|mib| format!("--mem={mib}")));
        let timeout = options.timeout.unwrap_or(DEFAULT_TIMEOUT);
        run.arg(format!("--timeout={}", timeout.as_secs_f64()));
        for argument in &options.qemu_args {
            run.arg("--qemu-arg").arg(argument);
        }
        let mut copy = self.program.as_os_str().to_owned();
        copy.push(format!(":{PROGRAM}"));
        run.arg("--copy").arg(copy);
        Ok(run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stats(traps: u32, domain: u32, space: u32) -> String {
        format!("threads 4\ntraps {traps}\nswitches.domain {domain}\nswitches.space {space}\n")
    }

    #[test]
    fn the_cost_of_starting_a_job_is_not_charged_to_its_repeats() {
        let (start, middle, end) = (stats(900, 50, 7), stats(1000, 80, 17), stats(1110, 130, 27));
        let outputs = ["0.0\n", &start, "0.0\n", &middle, "123.5 ns\n", &end];
        let sample = Job::operation("read", 10).sample(&outputs).unwrap();
        let expected = Crossings { traps: 1.0, domain_switches: 2.0, space_switches: 0.0 };
        assert_eq!((sample.nanoseconds, sample.crossings), (123.5, Some(expected)));
    }

    #[test]
    fn output_with_no_time_in_it_is_an_error() {
        for outputs in [&[][..], &[""], &["0.0\n"], &["NaN\n"], &["1", "", "1", "", "1", ""]] {
            assert!(Job::operation("read", 10).sample(outputs).is_err(), "{outputs:?}");
        }
    }
}
