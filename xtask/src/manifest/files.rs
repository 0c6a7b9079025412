//! Finding a manifest's file, and reading its text.

use super::origin::{Origin, suggest};
use anyhow::Result;
use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

const MAX_FILE_BYTES: u64 = 64 << 10;

/// Finds a board of this repository by its name, or else a file relative to `folder`.
pub fn locate(name_or_path: &str, folder: &Path, origin: &Origin) -> Result<PathBuf> {
    let boards = crate::workspace().join("boards");
    let mut names: Vec<String> = fs::read_dir(&boards)?
        .filter_map(|entry| Some(entry.ok()?.file_name().to_str()?.strip_suffix(".toml")?.into()))
        .collect();
    if names.iter().any(|name| name == name_or_path) {
        return Ok(boards.join(format!("{name_or_path}.toml")));
    }
    let file = folder.join(name_or_path);
    if file.is_file() {
        Ok(file)
    } else if name_or_path.contains(['/', '.']) || file.exists() {
        let what = if file.exists() { "is not a regular file" } else { "does not exist" };
        let fix = match origin {
            Origin::Line { .. } => "give a manifest's path, relative to the file that names it",
            _ => "give a manifest's path, or a board's name",
        };
        Err(origin.refuse(format!("{} {what}", file.display()), fix))
    } else {
        names.sort();
        let fix = suggest(name_or_path, names.iter().map(String::as_str));
        Err(origin.refuse(format!("unknown board `{name_or_path}`"), fix))
    }
}

pub fn read_text(file: &Path, named: &Origin) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(file).and_then(|f| f.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(
        |error| {
            named.refuse(format!("cannot read {}: {error}", file.display()), "make it readable")
        },
    )?;
    let line_at = |bytes: &[u8]| Origin::Line {
        file: file.into(),
        line: bytes.split(|&byte| byte == b'\n').count(),
        depth: 0,
    };
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(line_at(&bytes).refuse(
            format!("the file is larger than {} KiB", MAX_FILE_BYTES >> 10),
            "check that it is a manifest; if so, split it with `extends`",
        ));
    }
    String::from_utf8(bytes).map_err(|error| {
        line_at(&error.as_bytes()[..error.utf8_error().valid_up_to()])
            .refuse("the text is not UTF-8", "save the file as UTF-8")
    })
}
