//! The host's side of `probe.c`, the plug-in through which QEMU counts and samples the guest.

use super::guest::{self, Method};
use crate::{arch::Arch, root};
use anyhow::{Context, Result, bail};
use goblin::elf::Elf;
use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

/// The instructions that were executed at each stack of addresses, innermost first.
pub type Stacks = HashMap<Vec<u64>, u64>;

/// The part of a row that was measured.
#[derive(Debug, PartialEq, Eq)]
pub struct Window {
    pub instructions: u64,
    pub stacks: Stacks,
}

/// What the probe saw of one boot.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Trace {
    pub boot: Option<u64>,
    /// One for each row that was begun.
    pub windows: Vec<Option<Window>>,
}

pub fn plugin() -> Result<PathBuf> {
    let host = Arch::host().context("the host must be x86_64 or AArch64")?;
    guest::compile(host, "probe", &["-shared", "-fPIC"])
}

/// The value of QEMU's `-plugin` that has the probe write to `log`.
pub fn argument(arch: Arch, method: Method, log: &Path) -> Result<String> {
    let init = fs::read(root::build_programs(arch, root::Abi::Linux)?.join("init"))?;
    let entry = Elf::parse_header(&init)?.e_entry;
    let [plugin, log] = [&plugin()?, log].map(|path| path.to_string_lossy().replace(',', ",,"));
    let stacks = if method == Method::Stacks { "on" } else { "off" };
    Ok(format!("file={plugin},out={log},init={entry:x},stacks={stacks}"))
}

impl Trace {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut trace, mut stacks) = (Self::default(), Stacks::new());
        // A QEMU that is killed may leave half a line.
        for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            match (&line.split_whitespace().collect::<Vec<_>>()[..], trace.windows.last_mut()) {
                (["boot", count], _) => trace.boot = Some(count.parse()?),
                (["next"], _) => {
                    stacks.clear();
                    trace.windows.push(None);
                }
                (["stack", count, addresses @ ..], _) => {
                    let stack = addresses.iter().map(|address| u64::from_str_radix(address, 16));
                    *stacks.entry(stack.collect::<Result<_, _>>()?).or_default() +=
                        count.parse::<u64>()?;
                }
                (["window", count], Some(window)) => {
                    let stacks = std::mem::take(&mut stacks);
                    *window = Some(Window { instructions: count.parse()?, stacks });
                }
                _ => bail!("the probe wrote {line:?}"),
            }
        }
        Ok(trace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_that_fails_leaves_nothing_to_the_next() {
        let text = "boot 7\nnext\nstack 5 f\nnext\nstack 2 a b\nstack 3 a b\nwindow 90\nnext\nsta";
        let window = Window { instructions: 90, stacks: [(vec![0xa, 0xb], 5)].into() };
        let expected = Trace { boot: Some(7), windows: vec![None, Some(window), None] };
        assert_eq!(Trace::parse(text).unwrap(), expected);
    }
}
