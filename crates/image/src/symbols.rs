//! A unit's function names, so that the kernel can print a backtrace with no tool's help.

use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// A function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symbol<'a> {
    /// Its first instruction.
    pub address: u64,
    /// Its length.
    pub bytes: u32,
    /// The index of the service whose crate it comes from, if any.
    pub service: Option<u8>,
    /// Its demangled name.
    pub name: &'a str,
}

/// Makes a table of `symbols`.
pub fn encode<'a>(symbols: impl IntoIterator<Item = Symbol<'a>>) -> Result<Vec<u8>, crate::Error> {
    symbols.into_iter().try_fold(Vec::new(), |table, symbol| postcard::to_extend(&symbol, table))
}

/// Finds the function that contains `address`, without allocating.
pub fn find(mut table: &[u8], address: u64) -> Option<Symbol<'_>> {
    loop {
        let (symbol, rest): (Symbol, _) = postcard::take_from_bytes(table).ok()?;
        if address.wrapping_sub(symbol.address) < symbol.bytes.into() {
            return Some(symbol);
        }
        table = rest;
    }
}
