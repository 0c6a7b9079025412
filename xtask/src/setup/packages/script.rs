//! Reads the alternatives and the users out of a maintainer script, without running it.
//!
//! It sees each command as if it were reached, and knows only variables that are set to plain
//! text. A command that needs more is left out.

use std::collections::HashMap;

/// One link of `update-alternatives --install`.
#[derive(Debug, PartialEq, Eq)]
pub struct Alternative {
    pub priority: i32,
    pub link: String,
    pub target: String,
}

/// What a script would have added to the system.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Effects {
    pub alternatives: Vec<Alternative>,
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

impl Effects {
    /// Adds those of `script`.
    pub fn read(&mut self, script: &str) {
        let script = script.replace("\\\n", " ");
        let mut variables = HashMap::new();
        for line in script.lines().filter(|line| !line.trim_start().starts_with('#')) {
            for command in line.split([';', '|', '&']) {
                let words = words(command, &variables);
                let words: Vec<&str> = words.iter().map(String::as_str).collect();
                match words[..] {
                    [word] if let Some((name, value)) = word.split_once('=') => {
                        variables.insert(name.to_owned(), value.to_owned());
                    }
                    _ => self.command(&words),
                }
            }
        }
    }

    fn command(&mut self, words: &[&str]) {
        let start = words.iter().position(|word| !matches!(*word, "if" | "then" | "else" | "!"));
        let Some([program, arguments @ ..]) = start.map(|start| &words[start..]) else { return };
        match program.rsplit('/').next() {
            Some("update-alternatives") => self.alternatives.extend(alternatives(arguments)),
            Some("adduser" | "useradd") => self.users.extend(account(arguments)),
            Some("addgroup" | "groupadd") => self.groups.extend(account(arguments)),
            _ => {}
        }
    }
}

/// Splits a command at blanks outside quotes, up to its first redirection.
fn words(command: &str, variables: &HashMap<String, String>) -> Vec<String> {
    let mut quoted = false;
    let words = command.split(|c: char| {
        quoted ^= matches!(c, '"' | '\'');
        !quoted && c.is_whitespace()
    });
    let words = words.filter(|word| !word.is_empty()).take_while(|word| !word.contains('>'));
    words.map(|word| expand(&word.replace(['"', '\''], ""), variables)).collect()
}

/// Replaces `$NAME` and `${NAME}`. One that is not known leaves its `$`.
fn expand(word: &str, variables: &HashMap<String, String>) -> String {
    let mut parts = word.split('$');
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let braced = part.strip_prefix('{').and_then(|part| part.split_once('}'));
        let (name, rest) = braced.unwrap_or_else(|| part.split_at(end.unwrap_or(part.len())));
        expanded.extend([variables.get(name).map_or("$", String::as_str), rest]);
    }
    expanded
}

fn alternatives(arguments: &[&str]) -> Vec<Alternative> {
    let priority = arguments.windows(5).find(|words| words[0] == "--install");
    let Some(priority) = priority.and_then(|words| words[4].parse().ok()) else { return vec![] };
    let is_plain =
        |path: &str| path.starts_with('/') && !path.contains('$') && !path.contains("..");
    let links = arguments.windows(4).filter_map(|words| match *words {
        ["--install" | "--slave", link, _, target] if is_plain(link) && is_plain(target) => {
            Some(Alternative { priority, link: link.into(), target: target.into() })
        }
        _ => None,
    });
    links.collect()
}

/// The name of the system account that a command makes.
fn account(arguments: &[&str]) -> Option<String> {
    const WITH_VALUE: [&str; 13] = [
        "--comment",
        "--gecos",
        "--gid",
        "--home",
        "--home-dir",
        "--ingroup",
        "--shell",
        "--uid",
        "-c",
        "-d",
        "-g",
        "-s",
        "-u",
    ];
    arguments.iter().find(|word| matches!(**word, "--system" | "-r"))?;
    let before = [""].iter().chain(arguments);
    let mut operands = before.zip(arguments).filter(|(before, _)| !WITH_VALUE.contains(before));
    let name = operands.find(|(_, word)| !word.starts_with('-'))?.1;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    (!name.is_empty() && name.chars().all(is_plain)).then(|| (*name).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::RngSeed};

    fn effects(script: &str) -> Effects {
        let mut effects = Effects::default();
        effects.read(script);
        effects
    }

    #[test]
    fn alternatives_are_found_across_lines_and_through_variables() {
        let found = effects(
            "bin=/usr/bin\nupdate-alternatives --quiet \\\n --install ${bin}/cc cc \"$bin/gcc\" 20 \\\n\
             --slave /a a /b --slave /c c $unknown/d --slave /../e e /f\n\
             # update-alternatives --install /x x /y 1",
        );
        let found = found.alternatives.iter().map(|a| (a.priority, &*a.link, &*a.target));
        assert_eq!(Vec::from_iter(found), [(20, "/usr/bin/cc", "/usr/bin/gcc"), (20, "/a", "/b")]);
    }

    #[test]
    fn system_accounts_are_found_and_memberships_are_not() {
        let found = effects(
            "USER=\"redis\"\nif ! adduser --system --gecos 'A server' --home /x $USER >/dev/null; then\n\
             getent group ssl || addgroup --system ssl\nadduser redis ssl\nadduser --system $other",
        );
        assert_eq!((found.users, found.groups), (vec!["redis".into()], vec!["ssl".into()]));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn no_script_makes_an_account_that_would_break_its_file(text in "[a-c:é${}='\" \n;-]{0,24}") {
            for name in effects(&format!("a={text}\nadduser --system {text} $a")).users {
                prop_assert!(!name.is_empty() && !name.contains([':', '\n', '$']));
            }
        }
    }
}
