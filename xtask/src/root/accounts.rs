//! The text of `/etc/passwd` and `/etc/group`.

/// The users and groups of a root.
#[derive(Debug, Default)]
pub struct Accounts {
    pub passwd: String,
    pub group: String,
}

impl Accounts {
    /// Where Debian starts to number the accounts that packages make.
    pub const FIRST_SYSTEM_ID: u32 = 100;

    /// Adds a user, with a group of the same name, unless there is one already.
    pub fn add_user(&mut self, name: &str, least_id: u32) {
        if id_of(&self.passwd, name).is_none() {
            let (user, group) = (free_id(&self.passwd, least_id), self.add_group(name, least_id));
            append(&mut self.passwd, &format!("{name}:x:{user}:{group}::/:/bin/sh"));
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
