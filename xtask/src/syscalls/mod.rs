//! The syscalls of Linux 6.12 by family, for the docs and for the tests' reports.
//!
//! `families.txt` has a paragraph for each family. It leaves out the numbers that Linux itself
//! answers with `ENOSYS`.

#[cfg(test)]
mod reference;

/// Each family's name, and its syscalls.
pub fn families() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    let paragraphs = include_str!("families.txt").split("\n\n");
    let families = paragraphs.filter_map(|paragraph| paragraph.split_once(':'));
    families.map(|(family, calls)| (family, calls.split_whitespace().collect()))
}
