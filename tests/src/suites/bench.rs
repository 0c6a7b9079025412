//! `bench` runs to its end and fills in its rows. What the figures are is not a test's business.

use crate::{Set, Suite, system::System};
use anyhow::Result;
use mortise::arch::Arch;
use serde_json::Value;
use std::fs;

/// One of each way of reading a figure.
const ROWS: [&str; 4] = ["null syscall", "lat_proc exec", "boot", "process round trip"];

pub fn add(suite: &mut Suite) {
    let systems = || Arch::ALL.map(System::fast);
    suite.add_on(Set::Full, systems(), "each_kind_of_row_is_measured", measured);
    suite.add_on(Set::Full, systems(), "a_profile_names_code_in_kernel_and_services", profiled);
}

fn measured(system: &System) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let run = system.xtask("bench").path("--json", file.path()).args(ROWS);
    let run = run.finish()?.exits(0)?;
    let results: Value = serde_json::from_slice(&fs::read(file.path())?)?;
    let rows = results["rows"].as_array().map_or(&[][..], Vec::as_slice);
    run.check(rows.len() == ROWS.len(), "the rows are not those asked for")?;
    for row in rows {
        let is_counted = |kernel| row[kernel]["instructions"].as_f64().is_some_and(|n| n > 0.0);
        let has_linux_side = row["group"] != "experiments";
        run.check(
            is_counted("mortise") && is_counted("linux") == has_linux_side,
            &row.to_string(),
        )?;
    }
    Ok(())
}

fn profiled(system: &System) -> Result<()> {
    let run = system.xtask("bench").args(["--profile", "stat"]).finish()?.exits(0)?;
    let text = run.text();
    let places = ["[kernel] ", "[mem] ", " services/fs/src/", " services/linux/src/"];
    places.iter().try_for_each(|place| run.check(text.contains(place), &format!("no {place}")))
}
