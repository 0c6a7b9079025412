//! The results as a table.

use super::results::{Cost, Measured, Results};

pub const HEADING: [&str; 9] =
    ["", "Linux", "Mortise", "speed", "calls", "traps", "domains", "spaces", "wall speed"];
const COMPARISON_HEADING: [&str; 2] = ["before", "gain"];

const LEGEND: &str = "\
Linux, Mortise: guest instructions for one operation. speed: Linux's over Mortise's; more is better.
calls, traps, domains, spaces: Mortise's calls, traps, and switches of domain and of address space.
  ~ marks an estimate, from a program that does not say how many operations it made.
wall speed: by time under QEMU's emulator, with Linux's stock options. It varies from run to run.
None of these is a count of cycles on hardware.
";

/// With `before`, each row also shows Mortise's cost in those results, and its gain since.
pub fn table(results: &Results, before: Option<&Results>) -> String {
    let width = results.rows.iter().map(|row| row.name.len()).max().unwrap_or(0).max(12);
    let line = |cells: &[String]| {
        let figures: String = cells[1..].iter().map(|cell| format!(" {cell:>11}")).collect();
        format!("{:<width$}{figures}\n", cells[0])
    };
    let mut text = format!("{}\n", results.board);
    for rows in results.rows.chunk_by(|a, b| a.group == b.group) {
        let mut heading = HEADING.map(String::from).to_vec();
        heading[0] = rows[0].group.map(|group| group.name().to_uppercase()).unwrap_or_default();
        heading.extend(before.iter().flat_map(|_| COMPARISON_HEADING.map(String::from)));
        text += &format!("\n{}", line(&heading));
        for row in rows {
            let mut cells = cells(row).to_vec();
            cells.extend(before.iter().flat_map(|before| comparison(row, before)));
            text += &line(&cells);
        }
    }
    let notes: String = notes(results).map(|note| note + "\n").collect();
    format!("{text}\n{notes}{}{LEGEND}", if notes.is_empty() { "" } else { "\n" })
}

fn notes(results: &Results) -> impl Iterator<Item = String> {
    let means = results.means.iter().map(|mean| {
        let (name, speed, families, of) = (&mean.name, mean.speed, mean.families, mean.of);
        format!("Geometric mean of speed over {name}: {speed:.2} ({families} of {of} families)")
    });
    let failures = results.rows.iter().flat_map(|row| {
        row.failures.iter().map(|(kernel, why)| format!("`{}` failed on {kernel}: {why}", row.name))
    });
    let crowds = results.crowds().map(|row| {
        let [name, linux, mortise, locks] = scaling_cells(results, row);
        format!("`{name}` scales by {mortise} (Linux {linux}), with {locks} contended locks an operation")
    });
    let reuse = "Linux's figures are from an earlier run with the same kernel, root and programs.";
    means.chain(crowds).chain(failures).chain(results.linux_reused.then(|| reuse.to_owned()))
}

pub fn cells(row: &Measured) -> [String; 9] {
    let cost = |cost: Option<Cost>, kernel: &str| match cost {
        None if row.failures.contains_key(kernel) => "failed".to_owned(),
        cost => whole(cost),
    };
    let crossings = row.mortise.and_then(|cost| cost.crossings);
    let counts = crossings.map_or([None; 4], |it| {
        [it.calls, Some(it.traps), Some(it.domain_switches), Some(it.space_switches)]
    });
    let mark = if row.crossings_estimated { "~" } else { "" };
    let [calls, traps, domains, spaces] =
        counts.map(|count| count.map_or("-".to_owned(), |count| format!("{mark}{count:.1}")));
    let (linux, mortise) = (cost(row.linux, "linux"), cost(row.mortise, "mortise"));
    let (speed, wall_speed) = (ratio(row.speed), ratio(row.wall_speed()));
    [row.name.clone(), linux, mortise, speed, calls, traps, domains, spaces, wall_speed]
}

/// The name of a row of several programs, its scaling on each kernel, and Mortise's contended locks.
pub fn scaling_cells(results: &Results, row: &Measured) -> [String; 4] {
    let [linux, mortise] = results.scaling(row).map(ratio);
    let locks = row.mortise.and_then(|cost| cost.contended_locks);
    [row.name.clone(), linux, mortise, locks.map_or("-".to_owned(), |locks| format!("{locks:.3}"))]
}

fn comparison(row: &Measured, before: &Results) -> [String; 2] {
    let before = before.row(&row.name).and_then(|row| row.mortise);
    [whole(before), ratio(before.zip(row.mortise).map(|(old, new)| old.figure() / new.figure()))]
}

pub fn ratio(ratio: Option<f64>) -> String {
    ratio.map_or("-".to_owned(), |ratio| format!("{ratio:.2}"))
}

/// With commas between the thousands.
pub fn whole(cost: Option<Cost>) -> String {
    let Some(cost) = cost else { return "-".to_owned() };
    let digits = format!("{:.0}", cost.figure());
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_failure_is_shown_and_an_earlier_run_is_compared_by_name() {
        let results = |rows| serde_json::from_value::<Results>(json!({ "rows": rows })).unwrap();
        let now = results(json!([
            { "name": "broken", "failures": { "mortise": "no socket" } },
            { "name": "tuned", "mortise": { "instructions": 1000 } },
        ]));
        let before = results(json!([{ "name": "tuned", "mortise": { "instructions": 2500 } }]));
        let table = table(&now, Some(&before)).split_whitespace().collect::<Vec<_>>().join(" ");
        for part in
            ["broken - failed", "tuned - 1,000 - - - - - - 2,500 2.50", "mortise: no socket"]
        {
            assert!(table.contains(part), "{part} is not in {table}");
        }
    }
}
