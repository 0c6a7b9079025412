//! The `#!` line of a script, by Linux's rules.

use mortise_service::{Error, Result};

/// How much of a file is looked at. An argument is cut off before the last of these bytes.
pub const HEAD_BYTES: usize = 256;

/// What runs a script. Neither part holds a NUL.
#[derive(Debug, PartialEq, Eq)]
pub struct Line<'a> {
    pub interpreter: &'a [u8],
    /// All the rest of the line, as one word.
    pub argument: Option<&'a [u8]>,
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn trim_start(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_blank(byte)).count()..]
}

fn trim_end(text: &[u8]) -> &[u8] {
    &text[..text.len() - text.iter().rev().take_while(|byte| is_blank(byte)).count()]
}

/// Reads the start of a file, padded with zeros. It gives `None` if the file is not a script.
pub fn parse(head: &[u8; HEAD_BYTES]) -> Result<Option<Line<'_>>> {
    let Some(text) = head.strip_prefix(b"#!") else { return Ok(None) };
    let line = match text.iter().position(|byte| matches!(byte, b'\n' | 0)) {
        Some(end) if text[end] == 0 => &text[..end],
        Some(end) => trim_end(&text[..end]),
        // A path that may have been cut off could name some other program.
        None if !trim_start(text).iter().any(is_blank) => return Err(Error::NOEXEC),
        None => trim_end(&text[..text.len() - 1]),
    };
    let line = trim_start(line);
    let (interpreter, rest) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
    if interpreter.is_empty() {
        return Err(Error::NOEXEC);
    }
    Ok(Some(Line { interpreter, argument: (!rest.is_empty()).then(|| trim_start(rest)) }))
}
