//! The methods of services that programs may call. Any other is refused with `PERM`.
//!
//! Services check the caller's identity themselves. A method is missing here if it is meant for
//! another service, or has its caller vouch for something that is not checked below.

use crate::task::Task;
use mortise_interfaces::files::{Files, Lookup, OpenFlags, View};
use mortise_interfaces::locks::{Holder, Locks, Refusal, Request, Span};
use mortise_interfaces::network::Network;
use mortise_interfaces::pipes::Pipes;
use mortise_interfaces::processes::Processes;
use mortise_interfaces::sockets::{Envelope, Sender, Sockets};
use mortise_interfaces::stream::Stream;
use mortise_interfaces::supervisor::Supervisor;
use mortise_interfaces::terminal::Terminal;
use mortise_native::Endpoint;
use mortise_service::glue::{Head, Named, Outline};
use mortise_service::{Handle, Wire};

pub struct Rule {
    pub outline: Outline,
    /// Whether the task may call it with these arguments.
    pub allows: fn(&Task, &[u64]) -> bool,
    /// Whether it gives the caller new handles.
    pub opens: bool,
}

/// A name that the interface lacks stops the build.
const fn outline(mut methods: &[Outline], name: &str) -> Outline {
    while let [first, rest @ ..] = methods {
        if first.name.eq_ignore_ascii_case(name) {
            return *first;
        }
        methods = rest;
    }
    panic!("the interface has no such method")
}

/// `(opens)` marks a method that opens something, and `if` names its check.
macro_rules! rules {
    ($($interface:ident { $($method:ident $(($opens:ident))? $(if $allows:ident)?),* })*) => {
        const { &[$($(Rule {
            outline: outline(<dyn $interface>::METHODS, stringify!($method)),
            allows: rules!(@or $($allows)?),
            opens: rules!(@has $($opens)?),
        },)*)*] }
    };
    (@or) => { |_, _| true };
    (@or $allows:ident) => { $allows };
    (@has) => { false };
    (@has opens) => { true };
}

pub fn find(endpoint: Endpoint, method: Head) -> Option<&'static Rule> {
    let rules: &[Rule] = match endpoint {
        Endpoint::Runner => &[],
        Endpoint::Proc => rules! {
            Processes { describe, wait, set_group, new_session, change_ids, set_groups, groups }
        },
        Endpoint::Fs => rules! {
            Stream { read, write, seek }
            Files {
                open(opens) if is_not_to_run, stat, describe, access, list, resize, flush, change,
                root(opens), usage, flush_volumes, read_link, path, make, symlink, remove, rename,
                link if names_a_path, mount, mount_disk, remount, unmount
            }
            Locks { lock if takes_own_lock, unlock if drops_own_lock, conflict, lock_token }
        },
        Endpoint::Pipe => rules! {
            Stream { read, write, control }
            Pipes { create(opens) }
        },
        Endpoint::Unix => rules! {
            Sockets {
                receive, send if is_own_message, socket_pair(opens), shut_down, address,
                queued_bytes, option, set_option
            }
        },
        Endpoint::Net => rules! {
            Sockets {
                receive, send if is_own_message, accept(opens), socket(opens), bind, listen,
                connect, shut_down, address, queued_bytes, option, set_option
            }
            Network { configure, interface_name, report }
        },
        Endpoint::Tty => rules! {
            Stream { read, write, control }
            Terminal { open_console(opens) if is_root, configure, next_event }
        },
        Endpoint::Supervisor => rules! {
            Stream { read, write, seek }
            Supervisor { open(opens) }
        },
    };
    rules.iter().find(|rule| rule.outline.head == method)
}

fn is_root(task: &Task, _: &[u64]) -> bool {
    task.cx.caller.identity.user == 0
}

/// A handle for running can read a file whose mode does not allow that.
fn is_not_to_run(_: &Task, words: &[u64]) -> bool {
    <((View, Lookup), (OpenFlags, u16))>::take(words)
        .is_some_and(|(_, (flags, _))| !flags.contains(OpenFlags::EXECUTE))
}

/// Linking a file by its handle takes a privilege that `fs` leaves to its caller to check.
fn names_a_path(_: &Task, words: &[u64]) -> bool {
    <((View, Lookup), Handle)>::take(words).is_some_and(|((_, it), _)| !it.contains(Lookup::EMPTY))
}

fn is_own(task: &Task, holder: Holder) -> bool {
    !matches!(holder, Holder::Table(number) if number != task.process.pid.0.into())
}

/// A waiter that `fs` knew of would have to be withdrawn when it is killed.
fn takes_own_lock(task: &Task, words: &[u64]) -> bool {
    task.process.lock(&task.cx).holdings.has_locked = true;
    <((Handle, Request), Refusal)>::take(words)
        .is_some_and(|((_, it), refusal)| is_own(task, it.holder) && refusal == Refusal::GiveUp)
}

fn drops_own_lock(task: &Task, words: &[u64]) -> bool {
    <((Handle, Holder), Span)>::take(words).is_some_and(|((_, holder), _)| is_own(task, holder))
}

/// A message carries no files, and names its true sender or nobody.
fn is_own_message(task: &Task, words: &[u64]) -> bool {
    let identity = task.cx.caller.identity;
    let own = Sender { process: identity.client, user: identity.user, group: identity.group };
    <(Handle, Envelope)>::take(words).is_some_and(|(_, it)| {
        [own, mortise_native::NOBODY].contains(&it.sender)
            && it.ticket.is_none()
            && it.node.is_none()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use mortise_interfaces::files::{KnownLinks, Link, LinkKind};
    use mortise_interfaces::pages::Pages;
    use mortise_interfaces::processes::Pid;

    #[test]
    fn what_is_meant_for_services_is_not_for_programs() {
        let refused = |endpoint, outline: &Outline| find(endpoint, outline.head).is_none();
        assert!(<dyn Pages>::METHODS.iter().all(|it| refused(Endpoint::Fs, it)));
        assert!(refused(Endpoint::Fs, &outline(<dyn Stream>::METHODS, "close")));
        assert!(refused(Endpoint::Net, &outline(<dyn Network>::METHODS, "restore")));
        assert!(!refused(Endpoint::Net, &outline(<dyn Network>::METHODS, "report")));
    }

    #[test]
    fn every_handle_in_a_view_is_found() {
        let handle = |word| Handle::take(&[word]).unwrap();
        let mut links = KnownLinks::default();
        links.add(Link { pid: Pid::INIT, kind: LinkKind::Root }, Some(handle(3))).unwrap();
        let view = View { root: handle(1), start: handle(2), links, thread: Pid::NONE };
        let mut words = [0; <(View, Lookup)>::WORDS];
        (view, Lookup::FOLLOW).put(&mut words);
        let (mut found, stat) = (0, outline(<dyn Files>::METHODS, "stat"));
        (stat.given)(&words, &mut |it| found = found * 10 + mortise_native::word_of(it)).unwrap();
        assert_eq!(found, 123);
    }
}
