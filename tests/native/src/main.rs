//! A native program that tests the executor and the runner's checks. Each case runs in a child.
//!
//! With the argument `count`, it prints how many traps a stream of calls takes instead.

#![cfg_attr(target_os = "none", no_std, no_main)]

extern crate alloc;

mod gate;
mod tasks;

use core::ffi::CStr;
use mortise_guest::{println, process};

mortise_guest::entry!(run);

macro_rules! cases {
    ($($case:path,)*) => { &[$((stringify!($case), $case),)*] };
}

const CASES: &[(&str, fn())] = cases![
    tasks::many_tasks_serve_many_connections,
    tasks::files_are_written_and_read_at_once,
    tasks::blocked_calls_hold_up_no_other,
    tasks::a_cancelled_read_takes_nothing,
    tasks::a_call_beyond_the_last_slot_is_refused,
    tasks::a_signal_interrupts_a_blocked_call,
    tasks::a_process_with_blocked_calls_can_be_killed,
    tasks::a_corrupt_queue_ends_only_its_owner,
    gate::the_handles_of_another_process_are_useless,
    gate::methods_for_services_are_refused,
    gate::a_file_that_cannot_be_read_cannot_be_mapped,
    gate::wild_arguments_harm_no_service,
];

fn run(arguments: &[&CStr]) -> u8 {
    if arguments.get(1) == Some(&c"count") {
        tasks::count();
        return 0;
    }
    let mut failures = 0;
    for (name, case) in CASES {
        let status = in_child(case);
        println!("{} {name}", if status == 0 { "ok" } else { "FAILED" });
        failures += u8::from(status != 0);
    }
    failures
}

fn start_child(body: impl FnOnce()) -> process::Pid {
    process::fork().unwrap().unwrap_or_else(|| {
        body();
        process::exit(0)
    })
}

/// Returns the child's status.
fn in_child(body: impl FnOnce()) -> u8 {
    start_child(body);
    process::wait().unwrap().status
}
