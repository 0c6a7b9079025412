//! The results as a table.

use super::{Results, Row};

const HEADING: [&str; 8] =
    ["operation", "Mortise", "Linux", "ratio", "traps", "domains", "spaces", "wall ratio"];

const LEGEND: &str = "\
Mortise, Linux: guest instructions for one operation. Ratios are Mortise's cost over Linux's.
traps, domains, spaces: Mortise's traps, and its switches of domain and of address space.
wall ratio: time under QEMU's emulator, with Linux's stock options. It varies from run to run.
None of these is a count of cycles on hardware.
";

pub fn table(results: &Results) -> String {
    let rows = [HEADING.map(str::to_owned)].into_iter().chain(results.rows.iter().map(cells));
    let lines = rows.map(|[name, figures @ ..]| {
        format!("{name:<18}{}\n", figures.map(|figure| format!("{figure:>11}")).concat())
    });
    format!("{}\n\n{}\n{LEGEND}", results.board, lines.collect::<String>())
}

fn cells(row: &Row) -> [String; 8] {
    let figure = |value: Option<f64>, decimals: usize| {
        value.map_or("-".to_owned(), |value| format!("{value:.decimals$}"))
    };
    let both = row.mortise.zip(row.linux);
    let crossings = row.mortise.and_then(|cost| cost.crossings);
    [
        row.name.to_owned(),
        figure(row.mortise.map(|cost| cost.instructions), 0),
        figure(row.linux.map(|cost| cost.instructions), 0),
        figure(both.map(|(ours, theirs)| ours.instructions / theirs.instructions), 2),
        figure(crossings.map(|counts| counts.traps), 1),
        figure(crossings.map(|counts| counts.domain_switches), 1),
        figure(crossings.map(|counts| counts.space_switches), 1),
        figure(both.map(|(ours, theirs)| ours.wall_nanoseconds / theirs.wall_nanoseconds), 2),
    ]
}
