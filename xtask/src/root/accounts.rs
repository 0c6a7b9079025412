//! The text of `/etc/passwd` and `/etc/group`.

use mortise_init::Identity;

/// The users and groups of a root.
#[derive(Debug, Default)]
pub struct Accounts {
    pub passwd: String,
    pub group: String,
}

impl Accounts {
    /// Where Debian starts to number the accounts that packages make.
    pub const FIRST_SYSTEM_ID: u32 = 100;
    /// Where it starts to number people.
    pub const FIRST_USER_ID: u32 = 1000;

    /// The ids and the home of a user.
    pub fn find(&self, name: &str) -> Option<(Identity, &str)> {
        let record = records(&self.passwd).find(|fields| fields[0] == name)?;
        let [_, _, user, group, _, home, ..] = record[..] else { return None };
        let other_groups = records(&self.group).filter_map(|fields| match fields[..] {
            [_, _, id, members] if members.split(',').any(|one| one == name) => {
                id.parse::<u32>().ok()
            }
            _ => None,
        });
        let (user, group) = (user.parse().ok()?, group.parse().ok()?);
        Some((Identity { user, group, other_groups: other_groups.collect() }, home))
    }

    /// Adds a user, with a group of the same name, unless there is one already.
    pub fn add_user(&mut self, name: &str, least_id: u32) {
        if id_of(&self.passwd, name).is_none() {
            let (user, group) = (free_id(&self.passwd, least_id), self.add_group(name, least_id));
            append(&mut self.passwd, &format!("{name}:*:{user}:{group}::/:/bin/sh"));
        }
    }

    /// Adds a group unless there is one already, and returns its id.
    pub fn add_group(&mut self, name: &str, least_id: u32) -> u32 {
        id_of(&self.group, name).unwrap_or_else(|| {
            let id = free_id(&self.group, least_id);
            append(&mut self.group, &format!("{name}:x:{id}:"));
            id
        })
    }
}

fn records(file: &str) -> impl Iterator<Item = Vec<&str>> {
    file.lines().map(|line| line.split(':').collect())
}

fn id_of(file: &str, name: &str) -> Option<u32> {
    records(file).find(|fields| fields[0] == name)?.get(2)?.parse().ok()
}

fn free_id(file: &str, least_id: u32) -> u32 {
    let taken: Vec<u32> = records(file).filter_map(|fields| fields.get(2)?.parse().ok()).collect();
    (least_id..).find(|id| !taken.contains(id)).expect("a file has fewer lines than there are ids")
}

fn append(file: &mut String, line: &str) {
    if !file.is_empty() && !file.ends_with('\n') {
        file.push('\n');
    }
    file.extend([line, "\n"]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_user_gets_free_ids_and_an_old_one_keeps_its_own() {
        let passwd = "old:x:1000:7::/home/old:/bin/sh".to_owned();
        let mut accounts = Accounts { passwd, group: "staff:x:50:other,new\n".to_owned() };
        for name in ["new", "old", "new"] {
            accounts.add_user(name, Accounts::FIRST_USER_ID);
        }
        let new = Identity { user: 1001, group: 1000, other_groups: vec![50] };
        let old = Identity { user: 1000, group: 7, other_groups: vec![] };
        assert_eq!(accounts.find("new"), Some((new, "/")));
        assert_eq!(accounts.find("old"), Some((old, "/home/old")));
        assert_eq!((accounts.passwd.lines().count(), accounts.find("other")), (2, None));
    }
}
