//! The cost of one operation, from what a row printed and what the probe saw of it.

use super::{
    probe::{Stacks, Window},
    results::Crossings,
    row::{Reading, Row},
    stream,
};
use anyhow::{Context, Result, bail, ensure};

/// Starts the line that ends a measurement. `operations/main.c` describes it.
const MEASURED: &str = "measured ";

/// A sample, or why there is none.
pub type Outcome = Result<Sample, String>;

#[derive(Debug, Default)]
pub struct Sample {
    /// Instructions if the probe counted them, or else nanoseconds; or KiB of memory.
    pub cost: f64,
    pub crossings: Option<Crossings>,
    pub contended_locks: Option<f64>,
    pub stacks: Stacks,
}

impl Sample {
    pub fn read(row: &Row, text: &str, window: Option<Window>, boot: Option<u64>) -> Result<Self> {
        let (measured, printed): (Vec<_>, Vec<_>) =
            text.lines().partition(|line| line.starts_with(MEASURED));
        let words = measured.iter().flat_map(|line| line.split_whitespace().skip(1));
        let figures = words.map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        let instructions = window.as_ref().map(|window| window.instructions as f64);

        let cost = match (row.reading, instructions.or(figures.first().copied())) {
            (Reading::Counted(count), Some(total)) => total / f64::from(count),
            (Reading::Transfer, Some(total)) => total / stream::kibibytes(text)?,
            (Reading::Counted(_) | Reading::Transfer, None) => {
                bail!("it measured nothing, and printed {text:?}")
            }
            (Reading::Printed(pattern, unit), _) => unit.read(pattern, &printed.join("\n"))?,
            (Reading::Boot, _) => boot.context("the probe did not see init start")? as f64,
        };
        ensure!(cost > 0.0, "the guest's clock stood still");
        // A program that times itself does not say how many operations it made, so for such a row
        // this is the rate over its whole run, which its set-up dilutes.
        let crossings = match (&figures[..], instructions) {
            (&[_, traps, domains, spaces, calls, ..], Some(total)) => {
                let each = |count: f64| count.max(0.0) * cost / total;
                let (domain_switches, space_switches) = (each(domains), each(spaces));
                let (traps, calls) = (each(traps), Some(each(calls)));
                Some(Crossings { traps, domain_switches, space_switches, calls })
            }
            _ => None,
        };
        let contended_locks = match (row.reading, &figures[..]) {
            (Reading::Counted(count), &[_, _, _, _, _, spins, waits]) => {
                Some((spins + waits).max(0.0) / f64::from(count))
            }
            _ => None,
        };
        let stacks = window.map(|window| window.stacks).unwrap_or_default();
        Ok(Self { cost, crossings, contended_locks, stacks })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::{catalogue, row::Unit};

    fn read(reading: Reading, text: &str, instructions: Option<u64>) -> Result<Sample> {
        let row = Row { reading, ..catalogue::rows().remove(0) };
        let window = instructions.map(|instructions| Window { instructions, stacks: [].into() });
        Sample::read(&row, text, window, None)
    }

    #[test]
    fn idle_time_is_no_part_of_a_count_of_instructions() {
        let sample =
            read(Reading::Counted(10), "\nmeasured 99999 10 20 -1 5 0 0\n", Some(5000)).unwrap();
        let expected =
            Crossings { traps: 1.0, domain_switches: 2.0, space_switches: 0.0, calls: Some(0.5) };
        assert_eq!((sample.cost, sample.crossings), (500.0, Some(expected)));
    }

    #[test]
    fn without_the_probe_the_cost_is_the_guests_time() {
        let sample = read(Reading::Counted(10), "measured 700 10 20 0 5 2 3\n", None).unwrap();
        assert_eq!(
            (sample.cost, sample.crossings, sample.contended_locks),
            (70.0, None, Some(0.5))
        );
    }

    #[test]
    fn a_row_that_measures_nothing_fails() {
        for reading in [Reading::Counted(1), Reading::Boot, Reading::Printed("{}", Unit::Delay)] {
            for text in ["", "measured 0\n", "measured soon\n"] {
                assert!(read(reading, text, None).is_err(), "{reading:?} {text:?}");
            }
        }
    }
}
