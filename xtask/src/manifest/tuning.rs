//! The keys that tune the kernel: `[mechanisms]`, a service's pool of stacks, and the power model.

use super::origin::{At, Origin};
use super::value::Value;
use anyhow::Result;
use mortise_abi::layout::{MAX_CORES, MAX_STACKS};
use mortise_image::{Mechanisms, Stacks};

const MOST_MILLIWATTS: u32 = 1_000_000;

/// The `[mechanisms]` table, as written.
#[derive(Default)]
pub struct MechanismsTable {
    address_tokens: Option<bool>,
    kernel_paging: Option<At<bool>>,
}

impl MechanismsTable {
    pub fn merge(&mut self, table: Value) -> Result<()> {
        for entry in table.table()? {
            match entry.key {
                "address_tokens" => self.address_tokens = Some(entry.boolean()?),
                "kernel_paging" => self.kernel_paging = Some(entry.at(entry.boolean()?)),
                _ => {
                    let known = ["address_tokens", "kernel_paging"];
                    return Err(entry.unknown_key("in [mechanisms]", &known));
                }
            }
        }
        Ok(())
    }

    pub fn resolve(&self) -> Result<Mechanisms> {
        let address_tokens = self.address_tokens.unwrap_or(true);
        match &self.kernel_paging {
            Some(At { value: true, origin }) if !address_tokens => Err(origin.refuse(
                "kernel paging needs address tokens, which are turned off",
                "set `kernel_paging = false` or `address_tokens = true`",
            )),
            written => {
                let kernel_paging = written.as_ref().map_or(address_tokens, |it| it.value);
                Ok(Mechanisms { address_tokens, kernel_paging })
            }
        }
    }
}

/// A service's `stacks` and `max_stacks`, as written.
#[derive(Default)]
pub struct StackKeys {
    ready: Option<u16>,
    most: Option<At<u16>>,
}

impl StackKeys {
    pub fn merge(&mut self, entry: Value) -> Result<()> {
        match entry.key {
            "stacks" => self.ready = Some(entry.number(0..=MAX_STACKS)?),
            _ => self.most = Some(entry.at(entry.number(1..=MAX_STACKS)?)),
        }
        Ok(())
    }

    /// The pool of a unit: as many ready as any of its services wants, and the lowest limit.
    pub fn resolve<'a>(services: impl Iterator<Item = &'a Self> + Clone) -> Result<Stacks> {
        let ready = services.clone().filter_map(|keys| keys.ready).max().unwrap_or(0);
        match services.filter_map(|keys| keys.most.as_ref()).min_by_key(|most| most.value) {
            Some(At { value, origin }) if *value < ready => Err(too_few(origin, *value, ready)),
            most => Ok(Stacks { ready, most: most.map_or(MAX_STACKS, |most| most.value) }),
        }
    }
}

fn too_few(origin: &Origin, most: u16, ready: u16) -> anyhow::Error {
    origin.refuse(
        format!("`max_stacks = {most}` is less than the {ready} `stacks` that its unit keeps"),
        "raise `max_stacks`, or lower `stacks`",
    )
}

/// Reads `power_mw`, whose last number stands for the remaining cores.
pub fn power_model(entry: Value) -> Result<[u32; MAX_CORES]> {
    let written = entry.numbers(0..=MOST_MILLIWATTS)?;
    match written.last() {
        Some(&last) if written.len() <= MAX_CORES => {
            Ok(std::array::from_fn(|core| written.get(core).copied().unwrap_or(last)))
        }
        _ => Err(entry.origin().refuse(
            format!("`power_mw` has {} numbers", written.len()),
            format!("give one for each core, from 1 to {MAX_CORES} of them"),
        )),
    }
}
