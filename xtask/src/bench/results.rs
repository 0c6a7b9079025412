//! What a run has found. These types are the format of the JSON file.

use super::row::Group;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fs, path::Path};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Results {
    pub board: String,
    /// Some of Linux's figures are from an earlier run.
    pub linux_reused: bool,
    pub means: Vec<Mean>,
    pub rows: Vec<Measured>,
}

/// A geometric mean of speeds.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Mean {
    pub name: String,
    pub speed: f64,
    /// How many families it is over, and how many it would be over if every row had a speed.
    pub families: usize,
    pub of: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Measured {
    pub name: String,
    pub group: Option<Group>,
    pub family: Option<String>,
    pub mortise: Option<Cost>,
    pub linux: Option<Cost>,
    /// Linux's cost over Mortise's.
    pub speed: Option<f64>,
    /// The row that this is a variation of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub versus: Option<String>,
    /// Its traps and switches are rates over a whole run, set-up included.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub crossings_estimated: bool,
    /// What went wrong, by kernel.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failures: BTreeMap<String, String>,
}

/// The cost of one operation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cost {
    #[serde(flatten)]
    pub amount: Amount,
    pub wall_nanoseconds: Option<f64>,
    /// How often a lock was found taken, while the cores ran side by side for wall time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contended_locks: Option<f64>,
    #[serde(flatten)]
    pub crossings: Option<Crossings>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Amount {
    Instructions(f64),
    Kibibytes(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Crossings {
    pub traps: f64,
    pub domain_switches: f64,
    pub space_switches: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<f64>,
}

impl Cost {
    pub fn figure(self) -> f64 {
        let (Amount::Instructions(figure) | Amount::Kibibytes(figure)) = self.amount;
        figure
    }
}

impl Measured {
    pub fn wall_speed(&self) -> Option<f64> {
        Some(self.linux?.wall_nanoseconds? / self.mortise?.wall_nanoseconds?)
    }
}

impl Results {
    /// `catalogue` is the group and the family of every row that there is, measured or not.
    pub fn new(board: &str, mut rows: Vec<Measured>, catalogue: &[(Group, &str)]) -> Self {
        for row in &mut rows {
            row.speed = row.linux.zip(row.mortise).map(|(them, us)| them.figure() / us.figure());
        }
        let sets: [(_, &[_]); 2] = [
            ("the paper's Table 5", &[Group::Paper]),
            ("all of LMbench's rows", &[Group::Paper, Group::Lmbench]),
        ];
        let means = sets.into_iter().filter_map(|(name, groups)| {
            let members = catalogue.iter().filter(|(group, _)| groups.contains(group));
            mean(name, members.map(|&(_, family)| family), &rows)
        });
        Self { board: board.to_owned(), linux_reused: false, means: means.collect(), rows }
    }

    pub fn read(file: &Path) -> Result<Self> {
        let results = fs::read(file).map_err(anyhow::Error::from);
        let results = results.and_then(|bytes| Ok(serde_json::from_slice::<Self>(&bytes)?));
        let results = results.and_then(|results| {
            Some(results).filter(|results| !results.rows.is_empty()).context("it has no rows")
        });
        results.with_context(|| format!("cannot read results from {}", file.display()))
    }

    /// The rows in which several programs share the work of one.
    pub fn crowds(&self) -> impl Iterator<Item = &Measured> {
        self.rows.iter().filter(|row| row.group == Some(Group::Cores) && row.versus.is_some())
    }

    /// How many times faster `row` is than the one that it varies, by wall time: on Linux, and here.
    pub fn scaling(&self, row: &Measured) -> [Option<f64>; 2] {
        let original = row.versus.as_deref().and_then(|name| self.row(name));
        let sides: [fn(&Measured) -> Option<Cost>; 2] = [|row| row.linux, |row| row.mortise];
        sides.map(|side| Some(side(original?)?.wall_nanoseconds? / side(row)?.wall_nanoseconds?))
    }

    pub fn row(&self, name: &str) -> Option<&Measured> {
        self.rows.iter().find(|row| row.name == name)
    }
}

/// A family counts only if every one of its `members` has a speed.
fn mean<'a>(name: &str, members: impl Iterator<Item = &'a str>, rows: &[Measured]) -> Option<Mean> {
    let mut sizes = BTreeMap::<&str, usize>::new();
    members.for_each(|family| *sizes.entry(family).or_default() += 1);
    let families = sizes.iter().filter_map(|(&family, &size)| {
        let rows = rows.iter().filter(|row| row.family.as_deref() == Some(family));
        let speeds: Vec<_> = rows.filter_map(|row| row.speed).collect();
        (speeds.len() == size).then(|| geometric_mean(&speeds))
    });
    let speeds: Vec<_> = families.collect();
    let (name, families, of) = (name.to_owned(), speeds.len(), sizes.len());
    (families > 1).then(|| Mean { name, speed: geometric_mean(&speeds), families, of })
}

fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_counts_once_and_only_if_it_is_whole() {
        let speeds = [("a", Some(2.0)), ("a", Some(8.0)), ("b", Some(1.0)), ("c", Some(9.0))];
        let speeds = [&speeds[..], &[("c", None)]].concat();
        let row = |&(family, speed): &(&str, _)| Measured {
            family: Some(family.into()),
            speed,
            ..Measured::default()
        };
        let rows: Vec<_> = speeds.iter().map(row).collect();
        let mean = mean("", speeds.iter().map(|&(family, _)| family), &rows).unwrap();
        assert_eq!((mean.families, mean.of), (2, 3));
        assert!((mean.speed - 2.0).abs() < 1e-9);
    }

    #[test]
    fn a_file_with_only_the_costs_can_be_read() {
        let cost = r#"{"instructions": 5, "wall_nanoseconds": 9, "traps": 1,
            "domain_switches": 2, "space_switches": 0}"#;
        let text = format!(r#"{{"rows": [{{"name": "read", "mortise": {cost}, "linux": null}}]}}"#);
        let results: Results = serde_json::from_str(&text).unwrap();
        let cost = results.row("read").unwrap().mortise.unwrap();
        assert_eq!((cost.figure(), cost.crossings.unwrap().traps), (5.0, 1.0));
    }
}
