//! Picking facts out of the supervisor's files.

/// What `kill` and `fault` need of a line of `services`.
#[derive(Debug, PartialEq, Eq)]
pub struct Service {
    pub generation: u32,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Up,
    Down,
    Failed,
}

/// The service called `name` in the text of `services`.
pub fn service(list: &str, name: &str) -> Option<Service> {
    let line = list.lines().find(|line| line.split(' ').next() == Some(name))?;
    let mut fields = line.split(' ').skip(2);
    let generation = fields.next()?.parse().ok()?;
    let state = match fields.next()? {
        "up" => State::Up,
        "failed" => State::Failed,
        _ => State::Down,
    };
    Some(Service { generation, state })
}

/// The lines of `log`, which read `[SECONDS] NAME: TEXT`, that `name` wrote, and those in which the
/// kernel or the supervisor tells of its deaths and starts.
pub fn lines_of<'a>(log: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let mut is_subject = false;
    log.split_inclusive('\n').filter(move |line| {
        let parts = line.split_once("] ").and_then(|(_, rest)| rest.split_once(':'));
        let (author, text) = parts.unwrap_or_default();
        let is_report = matches!(author, "kernel" | "supervisor");
        // A backtrace belongs to the report before it.
        if is_report && !text.trim_start().starts_with('#') {
            let mut words = text.split([' ', ':', '\n']).filter(|word| !word.is_empty());
            let prefixes = ["restarted", "cannot", "start", "the", "thread", "of"];
            is_subject = words.find(|word| !prefixes.contains(word)) == Some(name);
        }
        author == name || is_report && is_subject
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_found_by_its_whole_name() {
        let list = "pipes domain 7 up pipes\npipe process 2 down pipe panicked: up\n";
        assert_eq!(service(list, "pipe"), Some(Service { generation: 2, state: State::Down }));
        assert_eq!(service(list, "pipes"), Some(Service { generation: 7, state: State::Up }));
        assert_eq!(service(list, "pi"), None);
    }

    #[test]
    fn the_log_is_filtered_by_author_and_not_by_mention() {
        let log = "[ 0.1] fs: ready\n[ 0.2] mem: [x] fs: gone\n[ 0.3] fsck: no\n[10.4] fs: again\n";
        assert_eq!(lines_of(log, "fs").collect::<String>(), "[ 0.1] fs: ready\n[10.4] fs: again\n");
    }

    #[test]
    fn the_log_of_a_service_has_its_deaths_and_restarts() {
        let own = "[1] kernel: net panicked: oops\n[2] kernel:   #0 0x1 f\n[3] supervisor: restarted net\n";
        let other = "[4] kernel: tty panicked: net\n[5] kernel:   #0 0x2 g\n[6] supervisor: restarted tty\n";
        assert_eq!(lines_of(&[other, own, other].concat(), "net").collect::<String>(), own);
    }
}
