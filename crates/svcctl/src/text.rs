//! Picking facts out of the supervisor's files.

/// What `fault` needs of a line of `services`.
#[derive(Debug, PartialEq, Eq)]
pub struct Service {
    pub generation: u32,
    pub is_up: bool,
}

/// The service called `name` in the text of `services`.
pub fn service(list: &str, name: &str) -> Option<Service> {
    let line = list.lines().find(|line| line.split(' ').next() == Some(name))?;
    let mut fields = line.split(' ').skip(2);
    Some(Service { generation: fields.next()?.parse().ok()?, is_up: fields.next()? == "up" })
}

/// The lines of `log` that `name` wrote, which read `[SECONDS] NAME: TEXT`.
pub fn lines_of<'a>(log: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    log.split_inclusive('\n').filter(move |line| {
        let author = line.split_once("] ").and_then(|(_, rest)| rest.split_once(':'));
        author.is_some_and(|(author, _)| author == name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_found_by_its_whole_name() {
        let list = "pipes domain 7 up pipes\npipe process 2 down pipe panicked: up\n";
        assert_eq!(service(list, "pipe"), Some(Service { generation: 2, is_up: false }));
        assert_eq!(service(list, "pipes"), Some(Service { generation: 7, is_up: true }));
        assert_eq!(service(list, "pi"), None);
    }

    #[test]
    fn the_log_is_filtered_by_author_and_not_by_mention() {
        let log = "[ 0.1] fs: ready\n[ 0.2] mem: [x] fs: gone\n[ 0.3] fsck: no\n[10.4] fs: again\n";
        assert_eq!(lines_of(log, "fs").collect::<String>(), "[ 0.1] fs: ready\n[10.4] fs: again\n");
    }
}
