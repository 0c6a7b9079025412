//! Figure 10 of HongMeng's paper: requests to a UFS drive, through a container and through its twin.

use super::catalogue::operation;
use super::row::{Row, Setup};

/// Each size of request in KiB, and how many are made.
const SIZES: [(u32, u32); 3] = [(4, 1_000), (32, 400), (256, 100)];

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for (example, path) in [("ufs", "container"), ("ufs-twin", "twin")] {
        let setup = Setup { example: Some(example), has_disk: true, ..Setup::default() };
        for verb in ["read", "write"] {
            rows.extend(SIZES.map(|(kib, count)| {
                let name = format!("ufs {verb} {kib} KiB, {path}");
                Row { setup, ..operation(&name, &format!("drive-{verb}"), count, kib << 10) }
            }));
        }
    }
    rows
}
