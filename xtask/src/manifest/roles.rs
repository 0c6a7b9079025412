//! What the words of `calls` stand for: a service, a role that one `provides`, or with a `*` all
//! that provide a role. `FIELD=SERVICE` and `FIELD*=A,B` give the field a name of its own.

use super::draft::Draft;
use super::entry::{RESERVED_NAMES, is_well_formed};
use super::origin::Origin;
use super::value::Value;
use anyhow::Result;

/// A field of a service's `Peers`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub name: String,
    /// How many of the service's `calls`, in their order, are in its slice, if it is one.
    pub many: Option<usize>,
}

/// Words that name one peer of a crate which takes a slice of them, and what each stands for.
const SHORTHANDS: [(&str, &str, &str); 4] = [
    ("mortise-fs", "ext4", "volumes*=ext4"),
    ("mortise-fs", "disks", "disks*"),
    ("mortise-linux", "net", "networks*=net"),
    ("mortise-net", "virtio-net", "links*=virtio-net"),
];

/// What `word` means in the `calls` of a service that is made of `package`.
pub fn expand<'a>(package: &str, word: &'a str) -> &'a str {
    SHORTHANDS.iter().find(|it| (it.0, it.1) == (package, word)).map_or(word, |it| it.2)
}

/// Reads `provides`, which is a role or a list of them.
pub fn provided(entry: Value) -> Result<Vec<String>> {
    let items = entry.one_or_list()?;
    items.into_iter().map(|item| name(item.text()?, &item.origin())).collect()
}

/// Checks the name of a role.
fn name(name: &str, origin: &Origin) -> Result<String> {
    if !is_well_formed(name) || RESERVED_NAMES.contains(&name) {
        return Err(origin
            .refuse(format!("`{name}` cannot name a role"), "spell it as a service's name is"));
    }
    Ok(name.to_owned())
}

/// The field for a word of `calls`, and the indices of its services.
pub fn resolve(draft: &Draft, word: &str, origin: &Origin) -> Result<(Peer, Vec<usize>)> {
    let providers = |role| -> Vec<usize> {
        let provides = |&index: &usize| draft.services[index].provides.iter().any(|it| it == role);
        (0..draft.services.len()).filter(provides).collect()
    };
    if let Some((field, services)) = word.split_once('=') {
        let (field, is_many) = field.strip_suffix('*').map_or((field, false), |it| (it, true));
        let names = services.split(',').filter(|name| !(is_many && name.is_empty()));
        let all = names.map(|name| draft.find(name, origin)).collect::<Result<Vec<_>>>()?;
        if !is_many && all.len() > 1 {
            let fix = format!("name one service, or write `{field}*=` if the crate takes a slice");
            return Err(origin.refuse(format!("`{field}` is given several services"), fix));
        }
        return Ok((Peer { name: name(field, origin)?, many: is_many.then_some(all.len()) }, all));
    }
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
                format!("name one, as in `{word}={first}`, or drop one with `omit = true`"),
            ));
        }
    };
    Ok((Peer { name: word.to_owned(), many: None }, vec![callee]))
}
