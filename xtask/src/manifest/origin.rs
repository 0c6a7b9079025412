//! Where a value was written, and the one shape of a refusal: place, cause and fix.

use super::Place;
use anyhow::{Error, anyhow};
use std::{
    fmt::{self, Display},
    path::Path,
    rc::Rc,
};

/// A place that a user can edit.
#[derive(Clone, Debug)]
pub enum Origin {
    /// `depth` counts the `extends` steps from the board's own file.
    Line {
        file: Rc<Path>,
        line: usize,
        depth: usize,
    },
    Board(String),
    Place(Place),
}

impl Origin {
    /// An error that points here.
    pub fn refuse(&self, cause: impl Display, fix: impl Display) -> Error {
        refusal(self, cause, fix)
    }

    /// Greater for what overrides. When several values clash, the greatest is most likely the one
    /// that the user has just written, so the error points there.
    pub fn precedence(&self) -> (isize, usize) {
        match self {
            Origin::Line { line, depth, .. } => (-(*depth as isize), *line),
            Origin::Board(_) | Origin::Place(_) => (1, 0),
        }
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Origin::Line { file, line, .. } => write!(f, "{}:{line}", file.display()),
            Origin::Board(name) => write!(f, "--board {name}"),
            Origin::Place(place) => write!(f, "--place {place}"),
        }
    }
}

pub fn refusal(place: impl Display, cause: impl Display, fix: impl Display) -> Error {
    anyhow!("{place}: {cause}\n  fix: {fix}")
}

/// A value and where it was written.
#[derive(Clone, Debug)]
pub struct At<T> {
    pub value: T,
    pub origin: Origin,
}

/// The fix for a `word` that is none of `known`: the nearest if one is near, or else the list.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const NEAR: f64 = 0.8;
    const LONGEST_COMPARED: usize = 64;

    let known: Vec<&str> = known.into_iter().collect();
    let word: String = word.chars().take(LONGEST_COMPARED).collect::<String>().to_lowercase();
    let nearest = known
        .iter()
        .map(|name| (strsim::jaro_winkler(&word, name), name))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((similarity, name)) if similarity >= NEAR => format!("did you mean `{name}`?"),
        _ => format!("use one of `{}`", known.join("`, `")),
    }
}

/// The one of some clashing values that an error should point at.
pub fn latest<'a>(origins: impl IntoIterator<Item = &'a Origin>) -> &'a Origin {
    origins.into_iter().max_by_key(|origin| origin.precedence()).expect("a clash has a value")
}
