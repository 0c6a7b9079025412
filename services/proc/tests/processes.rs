//! The rules of `proc`, driven as the shim drives them.

#![allow(clippy::disallowed_types, clippy::disallowed_methods)]

use core::time::Duration;
use mortise_interfaces::processes::*;
use mortise_proc::{Peers, Server};
use mortise_service::{Context, Error, Identity, Result, Service};
use mortise_testkit::Machine;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use zerocopy::IntoBytes;

const SECOND: Usage = Usage {
    user: Duration::from_secs(1),
    system: Duration::ZERO,
    energy_nj: 0,
    faults: 1,
    peak_resident_pages: 1,
};
const STOP: Change = Change::Stopped(20);

struct World {
    machine: &'static Machine,
    proc: Server,
}

impl World {
    fn new() -> Self {
        let machine = Machine::new();
        let proc = Server::start(&machine.context(Identity::default()), Peers {}).unwrap();
        let world = Self { machine, proc };
        assert_eq!(world.fork(Pid::NONE), Pid::INIT);
        world
    }

    fn cx(&self, pid: Pid) -> Context {
        self.machine.context(Identity { client: pid.0, ..Identity::default() })
    }

    fn fork(&self, parent: Pid) -> Pid {
        self.proc.fork(&self.cx(parent)).unwrap()
    }

    /// A child of the first process, with every user id `user`.
    fn user(&self, user: u32) -> Pid {
        let pid = self.fork(Pid::INIT);
        self.set_user(pid, IdChange::One(user)).unwrap();
        pid
    }

    /// A session's leader, and its child in a group of its own.
    fn shell_and_job(&self) -> (Pid, Pid) {
        let shell = self.fork(Pid::INIT);
        self.proc.new_session(&self.cx(shell)).unwrap();
        let job = self.fork(shell);
        self.proc.set_group(&self.cx(shell), job, job).unwrap();
        (shell, job)
    }

    fn exit(&self, pid: Pid) -> Vec<Departure> {
        let mut steps: Vec<Departure> = Vec::new();
        while steps.last().is_none_or(|step| step.subject != pid) {
            steps.push(self.proc.exit(&self.cx(pid), Change::Exited(7), SECOND).unwrap());
        }
        steps
    }

    fn report(&self, pid: Pid, change: Change) {
        self.proc.report(&self.cx(pid), pid, change, Usage::default()).unwrap();
    }

    fn wait(&self, pid: Pid, chosen: Selector, awaited: Awaited) -> Result<Option<(Pid, Change)>> {
        let event = self.proc.wait(&self.cx(pid), chosen, awaited)?;
        Ok(event.map(|event| (event.child, event.change)))
    }

    fn describe(&self, pid: Pid) -> Result<Description> {
        self.proc.describe(&self.cx(Pid::NONE), pid)
    }

    fn pids(&self) -> Vec<Pid> {
        let next = |&pid: &Pid| self.proc.next(&self.cx(Pid::NONE), pid).unwrap();
        core::iter::successors(Some(Pid::INIT), next).collect()
    }

    fn set_user(&self, pid: Pid, change: IdChange) -> Result<[u32; 3]> {
        let ids = self.proc.change_ids(&self.cx(pid), IdKind::User, change)?.user;
        Ok([ids.real, ids.effective, ids.saved])
    }
}

#[test]
fn a_child_is_a_zombie_until_it_is_waited_for() {
    let w = World::new();
    let child = w.fork(Pid::INIT);
    let ended = Ok(Some((child, Change::Exited(7))));
    assert_eq!(w.wait(Pid::INIT, Selector::Any, Awaited::EXITED), Ok(None));
    w.exit(child);
    assert_eq!(w.wait(Pid::INIT, Selector::Any, Awaited::STOPPED), Err(Error::CHILD));
    assert_eq!(w.wait(Pid::INIT, Selector::Any, Awaited::EXITED | Awaited::PEEK), ended);
    assert!(w.describe(child).is_ok());
    assert_eq!(w.wait(Pid::INIT, Selector::Any, Awaited::EXITED), ended);
    assert_eq!(w.describe(child), Err(Error::SRCH));
    assert_eq!(w.wait(Pid::INIT, Selector::Any, Awaited::EXITED), Err(Error::CHILD));
}

#[test]
fn a_wait_chooses_among_children_by_pid_or_group() {
    let w = World::new();
    let (shell, job) = w.shell_and_job();
    let (other, grandchild) = (w.fork(shell), w.fork(job));
    w.exit(other);
    let wait = |chosen| w.wait(shell, chosen, Awaited::EXITED);
    assert_eq!(wait(Selector::Process(job)), Ok(None));
    assert_eq!(wait(Selector::Group(job)), Ok(None));
    assert_eq!(wait(Selector::Process(grandchild)), Err(Error::CHILD));
    assert_eq!(wait(Selector::Group(shell)), Ok(Some((other, Change::Exited(7)))));
}

#[test]
fn a_stop_is_reported_once_and_only_on_request() {
    let w = World::new();
    let (shell, job) = w.shell_and_job();
    let wait = |awaited| w.wait(shell, Selector::Any, awaited);
    w.report(job, STOP);
    assert_eq!(wait(Awaited::EXITED), Ok(None));
    assert_eq!(wait(Awaited::STOPPED), Ok(Some((job, STOP))));
    assert_eq!(wait(Awaited::STOPPED), Ok(None));
    w.report(job, STOP);
    w.report(job, Change::Continued);
    assert_eq!(wait(Awaited::STOPPED), Ok(None));
    assert_eq!(wait(Awaited::CONTINUED), Ok(Some((job, Change::Continued))));
}

#[test]
fn the_first_process_adopts_orphans_and_hears_of_the_dead_ones() {
    let w = World::new();
    let parent = w.fork(Pid::INIT);
    let (living, dead) = (w.fork(parent), w.fork(parent));
    w.exit(dead);
    let steps: Vec<_> = w.exit(parent).iter().map(|s| (s.subject, s.ended.is_some())).collect();
    assert_eq!(steps, [(living, false), (dead, true), (parent, true)]);
    assert_eq!(w.describe(living).unwrap().parent, Pid::INIT);
}

#[test]
fn only_children_that_were_waited_for_count_towards_usage() {
    let w = World::new();
    let parent = w.fork(Pid::INIT);
    let (awaited, ignored) = (w.fork(parent), w.fork(parent));
    w.exit(awaited);
    w.exit(ignored);
    w.proc.discard(&w.cx(ignored), ignored).unwrap();
    w.wait(parent, Selector::Any, Awaited::EXITED).unwrap();
    w.exit(parent);
    w.wait(Pid::INIT, Selector::Any, Awaited::EXITED).unwrap();
    assert_eq!(w.describe(Pid::INIT).unwrap().children, SECOND + SECOND);
}

#[test]
fn a_group_is_hung_up_when_it_loses_its_shell_only_if_it_is_stopped() {
    for is_stopped in [false, true] {
        let w = World::new();
        let (shell, job) = w.shell_and_job();
        let second = w.fork(shell);
        w.proc.set_group(&w.cx(shell), second, job).unwrap();
        if is_stopped {
            w.report(job, STOP);
        }
        assert_eq!(w.proc.is_orphaned(&w.cx(job), job), Ok(false));
        let orphaned: Vec<_> = w.exit(shell).iter().filter_map(|step| step.orphaned).collect();
        assert_eq!(orphaned, Vec::from_iter(is_stopped.then_some(job)));
        assert_eq!(w.proc.is_orphaned(&w.cx(job), job), Ok(true));
    }
}

#[test]
fn a_stopped_group_is_hung_up_when_its_only_tie_to_the_shell_exits() {
    let w = World::new();
    let (_, job) = w.shell_and_job();
    w.report(w.fork(job), STOP);
    assert_eq!(w.exit(job).last().unwrap().orphaned, Some(job));
}

#[test]
fn setpgid_and_setsid_refuse_what_linux_refuses() {
    let w = World::new();
    let (shell, job) = w.shell_and_job();
    let (_, foreign) = w.shell_and_job();
    let set_group = |pid, group| w.proc.set_group(&w.cx(shell), pid, group);
    assert_eq!(set_group(shell, job), Err(Error::PERM));
    assert_eq!(set_group(job, foreign), Err(Error::PERM));
    assert_eq!(set_group(job, Pid(999)), Err(Error::PERM));
    assert_eq!(set_group(foreign, foreign), Err(Error::SRCH));
    assert_eq!(w.proc.new_session(&w.cx(job)), Err(Error::PERM));
    w.proc.exec(&w.cx(job), None, None).unwrap();
    assert_eq!(set_group(job, shell), Err(Error::ACCES));
}

#[test]
fn pids_wrap_around_but_spare_one_that_still_names_a_group() {
    let w = World::new();
    let cycle = || {
        let pid = w.fork(Pid::INIT);
        w.proc.discard(&w.cx(pid), pid).unwrap();
        pid
    };
    while cycle() < Pid(400) {}
    let founder = w.fork(Pid::INIT);
    w.proc.set_group(&w.cx(founder), founder, founder).unwrap();
    w.fork(founder);
    w.exit(founder);
    w.wait(Pid::INIT, Selector::Process(founder), Awaited::EXITED).unwrap();
    let pids: Vec<_> = (0..Pid::END.0).map(|_| cycle()).collect();
    assert!(pids.contains(&Pid(400)) && !pids.contains(&founder));
    assert!(pids.iter().all(|&pid| pid < Pid::END));
}

#[test]
fn root_can_return_from_seteuid_but_not_from_setuid() {
    let w = World::new();
    let pid = w.fork(Pid::INIT);
    assert_eq!(w.set_user(pid, IdChange::Three(None, Some(5), None)), Ok([0, 5, 0]));
    assert_eq!(w.set_user(pid, IdChange::One(6)), Err(Error::PERM));
    assert_eq!(w.set_user(pid, IdChange::One(0)), Ok([0, 0, 0]));
    assert_eq!(w.set_user(pid, IdChange::One(u32::MAX)), Err(Error::INVAL));
    assert_eq!(w.set_user(pid, IdChange::One(5)), Ok([5, 5, 5]));
    assert_eq!(w.set_user(pid, IdChange::One(0)), Err(Error::PERM));
}

#[test]
fn a_set_user_program_saves_its_id_until_setreuid_replaces_it() {
    let w = World::new();
    let pid = w.user(5);
    w.proc.exec(&w.cx(pid), Some(9), None).unwrap();
    assert_eq!(w.set_user(pid, IdChange::Two(None, Some(5))), Ok([5, 5, 9]));
    assert_eq!(w.set_user(pid, IdChange::Two(Some(9), None)), Err(Error::PERM));
    assert_eq!(w.set_user(pid, IdChange::Two(Some(5), None)), Ok([5, 5, 5]));
}

#[test]
fn a_user_may_signal_only_its_own_processes() {
    let w = World::new();
    let (sender, own, other) = (w.user(5), w.user(5), w.user(6));
    let may = |from, to| {
        w.proc.recipient(&w.cx(from), Selector::Process(to), Pid::NONE).unwrap().unwrap().permitted
    };
    assert!(may(sender, own) && may(Pid::INIT, other));
    assert!(!may(sender, other) && !may(sender, Pid::INIT));
}

#[test]
fn supplementary_groups_are_set_by_root_and_inherited() {
    let w = World::new();
    w.proc.set_groups(&w.cx(Pid::INIT), [30u32, 10].as_bytes().into()).unwrap();
    let child = w.user(5);
    let (cx, mut groups) = (w.cx(child), [0u32; 3]);
    assert_eq!(w.proc.groups(&cx, child, groups.as_mut_bytes().into()), Ok(2));
    assert_eq!(groups, [10, 30, 0]);
    assert_eq!((w.proc.in_group(&cx, 30), w.proc.in_group(&cx, 20)), (Ok(true), Ok(false)));
    assert_eq!(w.proc.set_groups(&cx, groups.as_bytes().into()), Err(Error::PERM));
}

#[test]
fn a_user_can_lower_a_limit_and_is_then_held_to_it() {
    let w = World::new();
    let user = w.user(5);
    let limit = |pid, soft, hard| {
        w.proc.limit(&w.cx(user), pid, Resource::PROCESSES, Some(Limit { soft, hard })).map(drop)
    };
    assert_eq!(limit(user, 2, 2), Ok(()));
    assert_eq!(limit(user, 2, 3), Err(Error::PERM));
    assert_eq!(limit(user, 2, 1), Err(Error::INVAL));
    assert_eq!(limit(Pid::INIT, 1, 1), Err(Error::PERM));
    assert_eq!(w.proc.limit(&w.cx(user), user, Resource(16), None), Err(Error::INVAL));
    let child = w.fork(user);
    assert_eq!(w.proc.fork(&w.cx(child)), Err(Error::AGAIN));
}

#[test]
fn a_thread_has_its_own_credentials_and_bequeaths_them_by_fork_and_exec() {
    let w = World::new();
    let pid = w.fork(Pid::INIT);
    let tid = w.proc.add_thread(&w.cx(pid)).unwrap();
    let user = |id| w.describe(id).map(|each| (each.pid, each.credentials.user.real));
    w.set_user(tid, IdChange::One(5)).unwrap();
    assert_eq!((user(pid), user(tid)), (Ok((pid, 0)), Ok((pid, 5))));
    let child = w.fork(tid);
    assert_eq!((user(child), w.describe(child).unwrap().parent), (Ok((child, 5)), pid));
    w.proc.exec(&w.cx(tid), None, None).unwrap();
    assert_eq!((user(pid), user(tid)), (Ok((pid, 5)), Err(Error::SRCH)));
}

#[test]
fn threads_count_towards_the_limit_on_processes() {
    let w = World::new();
    let pid = w.user(5);
    let cx = w.cx(pid);
    w.proc.limit(&cx, pid, Resource::PROCESSES, Some(Limit { soft: 2, hard: 2 })).unwrap();
    let tid = w.proc.add_thread(&cx).unwrap();
    assert_eq!((w.proc.add_thread(&cx), w.proc.fork(&cx)), (Err(Error::AGAIN), Err(Error::AGAIN)));
    w.proc.remove_thread(&cx, tid).unwrap();
    assert!(w.proc.fork(&cx).is_ok());
}

#[test]
fn an_orphan_goes_to_the_nearest_ancestor_that_adopts() {
    let w = World::new();
    let guardian = w.fork(Pid::INIT);
    w.proc.set_adopting(&w.cx(guardian), true).unwrap();
    let parent = w.fork(w.fork(guardian));
    let orphan = w.fork(parent);
    assert_eq!(w.exit(parent)[0].parent, guardian);
    w.exit(guardian);
    assert_eq!(w.describe(orphan).unwrap().parent, Pid::INIT);
}

#[test]
fn a_set_user_program_gives_privileges_unless_they_were_sworn_off() {
    let w = World::new();
    let (plain, sworn) = (w.user(5), w.user(5));
    w.proc.change_privileges(&w.cx(sworn), PrivilegeChange::GainNothing).unwrap();
    let run = |pid| {
        let credentials = w.proc.exec(&w.cx(pid), Some(0), None).unwrap();
        (credentials.user.effective, credentials.privileges.permitted)
    };
    assert_eq!(run(plain), (0, Privileges::all()));
    assert_eq!(run(sworn), (5, Privileges::empty()));
}

#[test]
fn root_does_not_get_back_what_has_left_its_bounding_set() {
    let w = World::new();
    let cx = w.cx(w.fork(Pid::INIT));
    w.proc.change_privileges(&cx, PrivilegeChange::Unbound(Privileges::SETUID)).unwrap();
    w.proc.exec(&cx, None, None).unwrap();
    assert_eq!(w.proc.change_ids(&cx, IdKind::User, IdChange::One(5)), Err(Error::PERM));
}

#[test]
fn a_wait_finds_the_lowest_pid_among_hundreds_of_children() {
    let w = World::new();
    let parent = w.fork(Pid::INIT);
    let children: Vec<_> = (0..300).map(|_| w.fork(parent)).collect();
    children.iter().rev().for_each(|&child| drop(w.exit(child)));
    let reaped = std::iter::from_fn(|| w.wait(parent, Selector::Any, Awaited::EXITED).ok()?);
    assert_eq!(reaped.map(|(pid, _)| pid).collect::<Vec<_>>(), children);
    assert_eq!(w.exit(parent).len(), 1);
}

#[test]
fn families_on_several_threads_keep_their_children_apart_as_pids_wrap_around() {
    let w = World::new();
    let heads = [(); 4].map(|()| w.fork(Pid::INIT));
    std::thread::scope(|scope| {
        for head in heads {
            let w = &w;
            w.proc.set_adopting(&w.cx(head), true).unwrap();
            scope.spawn(move || {
                for _ in 0..Pid::END.0 / 6 {
                    let child = w.fork(head);
                    for ending in [child, w.fork(child)] {
                        w.exit(ending);
                        let reaped = w.wait(head, Selector::Any, Awaited::EXITED);
                        assert_eq!(reaped, Ok(Some((ending, Change::Exited(7)))));
                    }
                }
            });
        }
    });
    assert_eq!(w.pids()[1..], heads);
}

#[test]
fn births_on_several_threads_stop_exactly_at_their_users_limit() {
    let (w, limit) = (World::new(), Limit { soft: 500, hard: 500 });
    let first = w.user(5);
    w.proc.limit(&w.cx(first), first, Resource::PROCESSES, Some(limit)).unwrap();
    std::thread::scope(|scope| {
        for maker in [(); 4].map(|()| w.fork(first)) {
            let w = &w;
            scope.spawn(move || while w.proc.fork(&w.cx(maker)).is_ok() {});
        }
    });
    assert_eq!(w.pids().len(), 1 + 500);
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 64,
        ..Config::default()
    })]

    #[test]
    fn whatever_happens_groups_stay_in_one_session_and_every_process_can_be_reaped(
        steps in prop::collection::vec((0..7u8, any::<usize>(), any::<usize>()), 0..80),
    ) {
        let w = World::new();
        let mut living = vec![Pid::INIT];
        for (action, first, second) in steps {
            let (pid, other) = (living[first % living.len()], living[second % living.len()]);
            match action {
                0 | 1 => living.push(w.fork(pid)),
                2 if pid != Pid::INIT => {
                    w.exit(pid);
                    living.retain(|&each| each != pid);
                }
                3 => drop(w.wait(pid, Selector::Any, Awaited::EXITED | Awaited::STOPPED)),
                4 => drop(w.proc.set_group(&w.cx(pid), pid, other)),
                5 => drop(w.proc.new_session(&w.cx(pid))),
                _ => w.report(pid, STOP),
            }
            for each in w.pids().into_iter().skip(1).map(|pid| w.describe(pid).unwrap()) {
                prop_assert!(living.contains(&each.parent));
                prop_assert_eq!(w.proc.group_session(&w.cx(pid), each.group), Ok(each.session));
            }
        }
        living[1..].iter().for_each(|&pid| drop(w.exit(pid)));
        while let Ok(Some(_)) = w.wait(Pid::INIT, Selector::Any, Awaited::EXITED) {}
        prop_assert_eq!(w.pids(), [Pid::INIT]);
    }
}
