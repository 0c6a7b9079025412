//! Generates the tables and charts of `docs/performance.md` from the results beside it, and keeps
//! them fresh.

use super::{
    chart,
    report::{self, ratio, whole},
    results::{Measured, Results},
    row::Group,
};
use crate::generated;
use std::iter;

const PAGE: &str = "docs/performance.md";
const FOLDER: &str = "docs/performance";
const BOARDS: [&str; 2] = ["qemu-x86_64", "qemu-aarch64"];

fn table(heading: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let rule = iter::once("---").chain(iter::repeat_n("--:", heading.len() - 1));
    let lines = [heading, rule.map(String::from).collect()].into_iter().chain(rows);
    lines.map(|cells| format!("| {} |\n", cells.join(" | "))).collect()
}

fn means(boards: &[&Results]) -> String {
    let names = boards.iter().map(|board| board.board.as_str());
    let heading = iter::once("Geometric mean of speed over").chain(names).map(String::from);
    let rows = boards[0].means.iter().enumerate().map(|(index, mean)| {
        let means = boards.iter().map(|board| &board.means[index]);
        let speeds = means.inspect(|mean| assert_eq!(mean.families, mean.of, "a row has failed"));
        let name = format!("{} ({} families)", mean.name, mean.families);
        iter::once(name).chain(speeds.map(|mean| ratio(Some(mean.speed)))).collect()
    });
    table(heading.collect(), rows)
}

fn comparison(board: &Results) -> String {
    let rows = board.rows.iter().filter(|row| row.group != Some(Group::Experiments));
    let rows: Vec<_> = rows.collect();
    let is_timed = rows.iter().any(|row| row.wall_speed().is_some());
    let columns = report::HEADING.len() - usize::from(!is_timed);
    let groups = rows.chunk_by(|a, b| a.group == b.group).flat_map(|rows| {
        let title = vec![format!("**{}**", rows[0].group.unwrap().name())];
        iter::once(title).chain(rows.iter().map(|row| report::cells(row)[..columns].to_vec()))
    });
    let name = &board.board;
    let table = table(report::HEADING.map(String::from)[..columns].to_vec(), groups);
    format!("![Each row's speed on {name}](performance/{name}.svg)\n\n{table}")
}

fn scaling(boards: &[Results]) -> String {
    let heading = BOARDS.iter().flat_map(|board| {
        let arch = board.trim_start_matches("qemu-");
        ["Linux's scaling", "Mortise's", "contended locks"]
            .map(|column| format!("{arch}: {column}"))
    });
    let rows = boards[0].crowds().map(|row| {
        let cells = boards.iter().flat_map(|board| {
            report::scaling_cells(board, board.row(&row.name).unwrap()).into_iter().skip(1)
        });
        iter::once(row.name.clone()).chain(cells).collect()
    });
    table(iter::once(String::new()).chain(heading).collect(), rows)
}

/// The rows of the experiments that `wanted` picks, with the `cells` of each board side by side.
fn experiments<const N: usize>(
    boards: &[Results],
    columns: [&str; N],
    wanted: fn(&Measured) -> bool,
    cells: fn(&Results, &Measured) -> [String; N],
) -> String {
    let heading = BOARDS.iter().flat_map(|board| {
        let arch = board.trim_start_matches("qemu-");
        columns.map(|column| format!("{arch}: {column}"))
    });
    let rows = boards[0].rows.iter().filter(|row| row.group == Some(Group::Experiments));
    let rows = rows.filter(|row| wanted(row)).map(|row| {
        let cells = boards.iter().flat_map(|board| cells(board, board.row(&row.name).unwrap()));
        iter::once(row.name.clone()).chain(cells).collect()
    });
    table(iter::once(String::new()).chain(heading).collect(), rows)
}

fn calls(boards: &[Results]) -> String {
    let columns = ["instructions", "traps, domains, spaces"];
    let is_call = |row: &Measured| row.name.ends_with("round trip");
    experiments(boards, columns, is_call, |_, row| {
        let [_, _, cost, _, _, traps, domains, spaces, _] = report::cells(row);
        [cost, [traps, domains, spaces].join(", ").replace(".0", "")]
    })
}

fn variations(boards: &[Results]) -> String {
    let is_variation = |row: &Measured| row.versus.is_some();
    experiments(boards, ["without", "with", "saved"], is_variation, |board, row| {
        let shipped = board.row(row.versus.as_ref().unwrap()).unwrap().mortise;
        let saved = 1.0 - shipped.unwrap().figure() / row.mortise.unwrap().figure();
        [whole(row.mortise), whole(shipped), format!("{:.0}%", 100.0 * saved)]
    })
}

fn recoveries(boards: &[Results]) -> String {
    let is_recovery = |row: &Measured| row.name.ends_with("kill to service");
    experiments(boards, ["ms"], is_recovery, |_, row| {
        [format!("{:.1}", row.mortise.unwrap().figure() / 1e6)]
    })
}

#[test]
fn the_page_shows_the_recorded_results() {
    let file = |board: &str| crate::workspace().join(format!("{FOLDER}/{board}.json"));
    let boards = BOARDS.map(|board| Results::read(&file(board)).unwrap());
    // Of the isolated boards, only the means are shown.
    let isolated = BOARDS.map(|board| file(&format!("{board}-isolated")));
    let isolated = isolated.iter().filter(|file| file.exists());
    let isolated: Vec<_> = isolated.map(|file| Results::read(file).unwrap()).collect();
    for board in &boards {
        let path = format!("{FOLDER}/{}.svg", board.board);
        generated::check_file(&path, &chart::svg(board), "bench");
    }
    let mut parts = vec![means(&Vec::from_iter(boards.iter().chain(&isolated)))];
    parts.extend(boards.iter().map(comparison));
    parts.extend([scaling(&boards), calls(&boards), variations(&boards), recoveries(&boards)]);
    generated::check_page(PAGE, &parts, "bench");
}
