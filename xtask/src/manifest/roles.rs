//! What the words of `calls` stand for: a service, a role that one `provides`, or with a `*` all
//! that provide a role.

use super::draft::{Draft, RESERVED_NAMES, is_well_formed};
use super::origin::Origin;
use anyhow::Result;

/// A field of a service's `Peers`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub name: String,
    /// How many of the service's `calls`, in their order, are in its slice, if it is one.
    pub many: Option<usize>,
}

/// Checks the name of a role.
pub fn name(name: &str, origin: &Origin) -> Result<String> {
    if !is_well_formed(name) || RESERVED_NAMES.contains(&name) {
        return Err(origin
            .refuse(format!("`{name}` cannot name a role"), "spell it as a service's name is"));
    }
    Ok(name.to_owned())
}

/// The field for a word of `calls`, and the indices of its services.
pub fn resolve(draft: &Draft, word: &str, origin: &Origin) -> Result<(Peer, Vec<usize>)> {
    let providers = |role| -> Vec<usize> {
        let provides = |&index: &usize| draft.services[index].provides.as_deref() == Some(role);
        (0..draft.services.len()).filter(provides).collect()
    };
    if let Some(role) = word.strip_suffix('*') {
        let all = providers(role);
        return Ok((Peer { name: name(role, origin)?, many: Some(all.len()) }, all));
    }
    let callee = match providers(word)[..] {
        [] => draft.find(word, origin)?,
        [only] => only,
        [first, second, ..] => {
            let [first, second] = [first, second].map(|index| &draft.services[index].name);
            return Err(origin.refuse(
                format!("both `{first}` and `{second}` provide `{word}`"),
                "change the `provides` of one",
            ));
        }
    };
    Ok((Peer { name: word.to_owned(), many: None }, vec![callee]))
}
