//! Generates the tables of `docs/linux.md` from the dispatcher's rows, and keeps them fresh.

use super::families;
use crate::{
    arch::Arch,
    generated::{self, read},
};
use std::{collections::BTreeSet, fmt::Write};

const DISPATCHER: &str = "services/linux/src/syscalls/table.rs";
const PAGE: &str = "docs/linux.md";

/// The syscalls that have a row for `arch`, but for those whose row only keeps the log quiet.
fn served(dispatcher: &str, arch: Arch) -> BTreeSet<&str> {
    let lines = || dispatcher.lines().map(str::trim);
    let rows = [""].into_iter().chain(lines()).zip(lines()).filter_map(|(above, line)| {
        let (name, handler) = line.strip_prefix("__NR_")?.split_once(" => ")?;
        let applies = !above.starts_with("#[cfg(") || above.contains(arch.name());
        (applies && !handler.starts_with("optional,")).then_some(name)
    });
    rows.collect()
}

fn exists(name: &str, arch: Arch) -> bool {
    match arch {
        Arch::X86_64 => name.parse::<syscalls::x86_64::Sysno>().is_ok(),
        // The crate has this one under the name that its number has in Linux's generic table.
        Arch::Aarch64 => {
            name.replace("newfstatat", "fstatat").parse::<syscalls::aarch64::Sysno>().is_ok()
        }
    }
}

fn tables(dispatcher: &str) -> Result<String, std::fmt::Error> {
    let served = Arch::ALL.map(|arch| (arch, served(dispatcher, arch)));
    let count = |calls: &[&str]| {
        let [x86_64, aarch64] = served.each_ref().map(|(arch, served)| {
            let all = calls.iter().filter(|call| exists(call, *arch));
            format!(
                "{} of {}",
                all.clone().filter(|call| served.contains(*call)).count(),
                all.count()
            )
        });
        format!("{x86_64} | {aarch64}")
    };
    // Those that are served, or else missing, on some architecture that has them.
    let list = |calls: &[&str], is_served: bool| {
        let marked = calls.iter().filter_map(|call| {
            let holds = |(arch, served): &(Arch, BTreeSet<_>)| {
                exists(call, *arch) && served.contains(call) == is_served
            };
            match served.each_ref().map(holds) {
                [true, true] => Some(format!("`{call}`")),
                [true, false] => Some(format!("`{call}`ˣ")),
                [false, true] => Some(format!("`{call}`ᵃ")),
                [false, false] => None,
            }
        });
        marked.collect::<Vec<_>>().join(" ")
    };

    let mut text =
        "\n| Family | Served on x86_64 | Served on AArch64 |\n|---|---|---|\n".to_owned();
    for (family, calls) in families() {
        writeln!(text, "| {family} | {} |", count(&calls))?;
    }
    let all: Vec<_> = families().flat_map(|(_, calls)| calls).collect();
    writeln!(text, "| All | {} |\n\n| Family | Served | Missing |\n|---|---|---|", count(&all))?;
    for (family, calls) in families() {
        writeln!(text, "| {family} | {} | {} |", list(&calls, true), list(&calls, false))?;
    }
    Ok(text + "\n")
}

#[test]
fn the_page_shows_what_the_dispatcher_serves() {
    generated::check_page(PAGE, &[tables(&read(DISPATCHER)).unwrap()], "syscalls");
}

#[test]
fn every_served_call_has_one_family_and_every_listed_call_exists() {
    let listed: Vec<_> = families().flat_map(|(_, calls)| calls).collect();
    let dispatcher = read(DISPATCHER);
    for call in Arch::ALL.iter().flat_map(|&arch| served(&dispatcher, arch)).chain(listed.clone()) {
        let mentions = listed.iter().filter(|other| **other == call).count();
        assert!(mentions == 1 && exists(call, Arch::X86_64), "mend `{call}` in families.txt");
    }
}

#[test]
fn a_row_counts_only_where_its_condition_holds_and_its_handler_works() {
    let rows =
        "#[cfg(target_arch = \"x86_64\")]\n__NR_a => x::a,\n__NR_b => x::b,\n__NR_c => optional,";
    assert_eq!(served(rows, Arch::X86_64), ["a", "b"].into());
    assert_eq!(served(rows, Arch::Aarch64), ["b"].into());
}
