//! What a row is: a script for the guest, the system that runs it, and how its figure is read.

use super::{router::Load, stream::Direction};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug)]
pub struct Row {
    pub name: String,
    pub group: Group,
    /// Rows of one family differ only in size, and count once in a mean. A row with none is in no
    /// mean.
    pub family: Option<String>,
    /// The row that it is a variation of.
    pub versus: Option<String>,
    pub setup: Setup,
    /// For `sh -e`. It fails unless the operation has worked.
    pub script: String,
    pub reading: Reading,
    /// Its figure is one measurement less another. In wall time, noise can leave nothing of that.
    pub is_difference: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Group {
    /// Table 5 of HongMeng's paper.
    Paper,
    /// The other tests of LMbench.
    Lmbench,
    Operations,
    Applications,
    System,
    /// Independent programs on four cores.
    Cores,
    /// Only for a board with Linux's drivers.
    Drivers,
    /// Variations of Mortise, which Linux has no side of.
    Experiments,
}

impl Group {
    /// What selects it on the command line.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// How a system differs from the user's. Rows with the same one share a boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Setup {
    /// With none, the root is BusyBox in memory.
    pub packages: &'static [&'static str],
    pub has_lmbench: bool,
    pub places: &'static [&'static str],
    /// A key of the manifest's `[mechanisms]` to turn off.
    pub without: Option<&'static str>,
    pub cores: Option<u8>,
    pub memory_mib: Option<u32>,
    /// The machine has a NIC, through which the host sends or receives one stream.
    pub stream: Option<Direction>,
    /// An empty ext4 is mounted at `/data`.
    pub has_disk: bool,
    /// A manifest of `examples/linux-drivers` that stands in for the board, on the same processor.
    pub example: Option<&'static str>,
    /// The board is a TEE, which gets the tests' trusted application. Such a board has no other rows.
    pub is_tee: bool,
    /// The board is a router, through which this passes. Such a board has no other rows.
    pub load: Option<Load>,
}

#[derive(Clone, Copy, Debug)]
pub enum Reading {
    /// What the script measures is this many operations.
    Counted(u32),
    /// It is the transfer that iperf3 reports last, and the cost is that of one KiB. A test ends
    /// when all has been written, which is before all has arrived.
    Transfer,
    /// The script prints these words and no others, where `{}` is the figure and `*` any word.
    Printed(&'static str, Unit),
    /// The count from the kernel's entry to the first program.
    Boot,
}

/// The unit of a printed figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Microseconds,
    PerSecond,
    /// Of a million bytes. The cost is then that of one KiB.
    MegabytesPerSecond,
    /// In nanoseconds. It is a wait, not work, so it has no traps and no wall time.
    Delay,
    Kibibytes,
}

impl Unit {
    /// The cost, in nanoseconds or KiB, that `output` states in this unit.
    pub fn read(self, pattern: &str, output: &str) -> Result<f64> {
        let figure = capture(pattern, output).and_then(|word| word.parse::<f64>().ok());
        let figure = figure.with_context(|| format!("it printed {:?}", output.trim()))?;
        ensure!(figure.is_finite() && figure > 0.0, "its figure is {figure}");
        Ok(match self {
            Self::Delay | Self::Kibibytes => figure,
            Self::Microseconds => figure * 1e3,
            Self::PerSecond => 1e9 / figure,
            Self::MegabytesPerSecond => 1024e3 / figure,
        })
    }
}

fn capture<'a>(pattern: &str, output: &'a str) -> Option<&'a str> {
    let (mut words, mut figure) = (output.split_whitespace(), None);
    for expected in pattern.split_whitespace() {
        match (expected, words.next()?) {
            ("{}", word) => figure = Some(word),
            (_, word) if expected == "*" || expected == word => {}
            _ => return None,
        }
    }
    figure.filter(|_| words.next().is_none())
}

impl Row {
    pub fn is_on_linux(&self) -> bool {
        self.group != Group::Experiments
    }

    /// Whether its wall time is worth setting beside Linux's.
    pub fn is_timed(&self) -> bool {
        let waits_for_host = self.setup.stream.is_some() || self.setup.load.is_some();
        self.is_work() && self.is_on_linux() && !waits_for_host && !self.is_difference
    }

    /// Whether it is a piece of work, which can be profiled.
    pub fn is_work(&self) -> bool {
        !matches!(self.reading, Reading::Boot | Reading::Printed(_, Unit::Delay | Unit::Kibibytes))
    }
}

/// The rows that `filters` ask for, or all if there are none. A filter that is the whole name of a
/// row or a group means just that, and any other means the names that contain it.
pub fn select(mut rows: Vec<Row>, filters: &[String]) -> Result<Vec<Row>> {
    let mut wanted = vec![filters.is_empty(); rows.len()];
    for filter in filters {
        let is_named = |row: &Row| row.name == *filter || row.group.name() == *filter;
        let is_whole = rows.iter().any(is_named);
        let matches = |row: &Row| if is_whole { is_named(row) } else { row.name.contains(filter) };
        ensure!(rows.iter().any(matches), "no row has `{filter}` in its name\n\n{}", list(&rows));
        wanted.iter_mut().zip(&rows).for_each(|(wanted, row)| *wanted |= matches(row));
    }
    let mut wanted = wanted.into_iter();
    rows.retain(|_| wanted.next() == Some(true));
    Ok(rows)
}

fn list(rows: &[Row]) -> String {
    let groups = rows.chunk_by(|a, b| a.group == b.group).map(|rows| {
        let names: Vec<_> = rows.iter().map(|row| row.name.as_str()).collect();
        format!("{}: {}", rows[0].group.name(), names.join("; "))
    });
    groups.collect::<Vec<_>>().join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::catalogue;

    #[test]
    fn each_unit_becomes_the_cost_of_one_operation() {
        let read = |unit: Unit| unit.read("took * {}", "\ntook  about\t512\n").unwrap();
        assert_eq!(read(Unit::Microseconds), 512_000.0);
        assert_eq!(read(Unit::PerSecond), 1_953_125.0);
        assert_eq!(read(Unit::MegabytesPerSecond), 2_000.0);
    }

    #[test]
    fn a_complaint_beside_a_figure_is_a_failure() {
        for output in ["", "took", "took 0", "took NaN", "took 1 oops", "execve: failed\ntook 1"] {
            assert!(Unit::Delay.read("took {}", output).is_err(), "{output:?}");
        }
    }

    #[test]
    fn a_whole_name_selects_one_row_and_a_part_selects_many() {
        let names = |filter: &str| -> Result<Vec<String>> {
            Ok(select(catalogue::rows(), &[filter.into()])?.into_iter().map(|r| r.name).collect())
        };
        assert_eq!(names("fork").unwrap(), ["fork"]);
        assert_eq!(names("lat_sig").unwrap().len(), 3);
        assert!(names("system").unwrap().contains(&"boot".to_owned()));
        assert!(names("spoon").unwrap_err().to_string().contains("null syscall"));
    }
}
