//! Many callers at once.

use crate::process::{CREATE, Process};
use mortise_interfaces::files::*;
use mortise_interfaces::stream::{Position, Stream};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

fn on_threads(process: &Process, body: impl Fn(Process, u8) + Sync) {
    std::thread::scope(|scope| {
        for number in 0..8 {
            let (process, body) = (process.acting_as(0), &body);
            scope.spawn(move || body(process, number));
        }
    });
}

/// Removes everything in `path`, checking each directory's links and path on the way.
fn empty(process: &Process, path: &str) {
    let (links, mut directories) = (process.stat(path).unwrap().links, 0);
    for name in process.list(path).unwrap() {
        let child = format!("{}/{name}", path.trim_end_matches('/'));
        if process.unlink(&child).is_err() {
            let inside = process.working_in(&child);
            assert_eq!(inside.cwd().unwrap(), child);
            process.close(inside.view.start);
            empty(process, &child);
            process.rmdir(&child).unwrap();
            directories += 1;
        }
    }
    assert_eq!(links, 2 + directories, "{path}");
}

#[test]
fn racing_changes_to_names_leave_a_tree_and_leak_nothing() {
    let process = Process::boot();
    let before = process.usage("/");
    on_threads(&process, |process, seed| {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        for _ in 0..4000 {
            let [choice, from, to] = [(); 3].map(|()| random.next_u32() as usize);
            let [from, to] = [from, to].map(|bits| {
                let names = (0..=bits % 3).map(|level| ["a", "b"][bits >> (8 + level) & 1]);
                names.collect::<Vec<_>>().join("/")
            });
            // Most are refused. What matters is the state that they leave.
            let _ = match choice % 10 {
                0 | 1 => process.mkdir(&from),
                2 => process.rmdir(&from),
                3 => process.put(&from, "text"),
                4 | 5 => process.unlink(&from),
                6 => process.link(&from, &to),
                7 => process.rename(&from, &to, Collision::Exchange),
                _ => process.rename(&from, &to, Collision::Replace),
            };
        }
    });
    empty(&process, "/");
    assert_eq!((process.usage("/"), process.frames()), (before, 0));
}

#[test]
fn racing_appends_never_overwrite_each_other() {
    let process = Process::boot();
    on_threads(&process, |process, number| {
        let file = process.open("log", CREATE).unwrap();
        for _ in 0..300 {
            let record = [number; 7];
            assert_eq!(
                process.fs.write(&process.cx, file, Position::End, record[..].into()),
                Ok(7)
            );
        }
    });
    let log = process.get("log").unwrap().into_bytes();
    assert_eq!(log.len(), 8 * 300 * 7);
    assert!(log.chunks(7).all(|record| record == [record[0]; 7]));
}
