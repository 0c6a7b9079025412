//! `bench` runs to its end and fills in every row. What the figures are is not a test's business.

use crate::{Set, Suite, system::System};
use anyhow::Result;
use mortise::arch::Arch;
use std::fs;

pub fn add(suite: &mut Suite) {
    suite.add_on(Set::Full, Arch::ALL.map(System::fast), "every_row_is_measured", measured);
}

fn measured(system: &System) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let run = system.xtask("bench").path("--json", file.path());
    let run = run.finish()?.exits(0)?;
    let results: serde_json::Value = serde_json::from_slice(&fs::read(file.path())?)?;
    let rows = results["rows"].as_array().map_or(&[][..], Vec::as_slice);
    let counted = |name: &str, system: &str| {
        let row = rows.iter().find(|row| row["name"] == name);
        let count = row.and_then(|row| row[system]["instructions"].as_f64());
        run.check(count.is_some_and(|count| count > 0.0), &format!("no {name} on {system}"))
    };
    counted("domain round trip", "mortise")?;
    counted("process round trip", "mortise")?;
    for name in rows.iter().filter_map(|row| row["name"].as_str()).filter(|n| !n.contains("round"))
    {
        counted(name, "mortise")?;
        counted(name, "linux")?;
    }
    counted("null syscall", "linux")
}
