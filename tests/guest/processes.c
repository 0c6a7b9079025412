/* What a process is entitled to, whom it belongs to, and the descriptors that stand for it. */

#include "check.h"
#include <linux/capability.h>
#include <linux/kcmp.h>
#include <linux/sched.h>
#include <poll.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/resource.h>

static struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
static struct __user_cap_data_struct sets[2];

CASE(a_capability_outlasts_setuid_only_if_it_is_kept)
{
	CHECK(finish(SPAWN(setuid(5); syscall(SYS_capget, &header, sets); CHECK(!sets[0].permitted))) == 0);
	CHECK(prctl(PR_SET_KEEPCAPS, 1) == 0 && setuid(5) == 0);
	FAILS(kill(getppid(), 0), EPERM);
	sets[0].effective = sets[0].permitted = 1 << CAP_KILL;
	CHECK(syscall(SYS_capset, &header, sets) == 0 && kill(getppid(), 0) == 0);
	FAILS(setuid(0), EPERM);
	sets[0].permitted |= 1 << CAP_SETUID;
	FAILS(syscall(SYS_capset, &header, sets), EPERM);
}

static int shell(const char *script)
{
	return finish(SPAWN(execl("/bin/sh", "sh", "-c", script, NULL); abort()));
}

CASE(only_an_ambient_capability_outlasts_exec)
{
	CHECK(prctl(PR_SET_KEEPCAPS, 1) == 0 && setuid(5) == 0);
	sets[0].effective = sets[0].permitted = sets[0].inheritable = 1 << CAP_KILL;
	CHECK(syscall(SYS_capset, &header, sets) == 0);
	CHECK(shell("kill -0 1 2>/dev/null") == 1);
	CHECK(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_KILL, 0, 0) == 0);
	CHECK(shell("kill -0 1") == 0);
}

CASE(files_are_made_as_the_file_user)
{
	struct stat made;
	CHECK(setfsuid(5) == 0 && setfsuid(-1) == 5 && geteuid() == 0);
	CHECK(fstat(open("/tmp/file-user", O_CREAT | O_EXCL, 0600), &made) == 0 && made.st_uid == 5);
	CHECK(unlink("/tmp/file-user") == 0);
}

CASE(a_subreaper_adopts_an_orphan_which_hears_of_its_parents_end)
{
	int ready[2], status;
	char byte;
	CHECK(pipe(ready) == 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
	pid_t parent = SPAWN(SPAWN(prctl(PR_SET_PDEATHSIG, SIGUSR2); CHECK(write(ready[1], "", 1)); pause());
			     CHECK(read(ready[0], &byte, 1)));
	CHECK(finish(parent) == 0);
	CHECK(wait(&status) > 0 && WTERMSIG(status) == SIGUSR2);
}

CASE(a_pidfd_signals_polls_and_waits_for_its_process)
{
	int pidfd;
	siginfo_t info;
	struct clone_args arguments = { CLONE_PIDFD, (uintptr_t)&pidfd, .exit_signal = SIGCHLD };
	pid_t child = syscall(SYS_clone3, &arguments, sizeof arguments);
	while (child == 0)
		pause();
	struct pollfd end = { syscall(SYS_pidfd_open, child, O_NONBLOCK), POLLIN, 0 };
	CHECK(close(syscall(SYS_pidfd_open, child, 0)) == 0);
	CHECK(poll(&end, 1, 0) == 0);
	FAILS(waitid(P_PIDFD, end.fd, &info, WEXITED), EAGAIN);
	CHECK(fcntl(syscall(SYS_pidfd_getfd, pidfd, 1, 0), F_GETFD) == FD_CLOEXEC);
	FAILS(syscall(SYS_pidfd_getfd, pidfd, pidfd, 0), EBADF);
	CHECK(syscall(SYS_pidfd_send_signal, pidfd, SIGTERM, NULL, 0) == 0);
	CHECK(poll(&end, 1, -1) == 1);
	CHECK(waitid(P_PIDFD, pidfd, &info, WEXITED) == 0 && info.si_status == SIGTERM);
	FAILS(syscall(SYS_pidfd_send_signal, pidfd, SIGTERM, NULL, 0), ESRCH);
}

CASE(a_process_is_signalled_through_its_directory)
{
	char path[32];
	pid_t child = SPAWN(pause());
	sprintf(path, "/proc/%d", child);
	int directory = open(path, O_DIRECTORY);
	FAILS(syscall(SYS_pidfd_send_signal, open("/proc", O_DIRECTORY), 0, NULL, 0), EBADF);
	CHECK(syscall(SYS_pidfd_send_signal, directory, SIGTERM, NULL, 0) == 0);
	CHECK(finish(child) == -SIGTERM);
	FAILS(syscall(SYS_pidfd_send_signal, directory, SIGTERM, NULL, 0), ESRCH);
}

CASE(a_program_can_be_run_by_its_descriptor)
{
	char *words[] = { "sh", "-c", "exit 4", NULL };
	CHECK(finish(SPAWN(fexecve(open("/bin/sh", O_PATH | O_CLOEXEC), words, environ))) == 4);
	CHECK(finish(SPAWN(syscall(SYS_execveat, open("/bin", O_RDONLY), "sh", words, NULL, 0))) == 4);
}

CASE(a_fixed_priority_takes_privilege_and_can_be_kept_from_children)
{
	struct sched_param ten = { 10 }, found;
	CHECK(finish(SPAWN(setuid(5); FAILS(sched_setscheduler(0, SCHED_RR, &ten), EPERM))) == 0);
	FAILS(sched_setscheduler(0, SCHED_OTHER, &ten), EINVAL);
	CHECK(sched_setscheduler(0, SCHED_RR | SCHED_RESET_ON_FORK, &ten) == 0);
	CHECK(sched_getparam(0, &found) == 0 && found.sched_priority == 10);
	CHECK(finish(SPAWN(CHECK(sched_getscheduler(0) == SCHED_OTHER))) == 0);
}

CASE(a_table_of_descriptors_is_shared_until_it_is_unshared)
{
	for (int unshares = 0; unshares < 2; unshares++) {
		int fd = dup(1);
		pid_t child = syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
		if (child == 0)
			_exit((unshares && unshare(CLONE_FILES)) || close(fd));
		CHECK(finish(child) == 0 && (fcntl(fd, F_GETFD) == 0) == unshares);
	}
}

CASE(a_child_shares_open_files_and_nothing_else)
{
	const int is_copy = 1027; /* F_DUPFD_QUERY */
	int file = open("/", O_RDONLY), copy = dup(file), other = open("/", O_RDONLY);
	pid_t self = getpid(), child = SPAWN(pause());
	CHECK(syscall(SYS_kcmp, self, child, KCMP_FILE, file, copy) == 0);
	CHECK(syscall(SYS_kcmp, self, child, KCMP_FILE, file, other) > 0);
	CHECK(syscall(SYS_kcmp, self, child, KCMP_VM) > 0 && syscall(SYS_kcmp, self, self, KCMP_FILES) == 0);
	FAILS(syscall(SYS_kcmp, self, child, KCMP_FILE, file, 999), EBADF);
	CHECK(fcntl(file, is_copy, copy) == 1 && fcntl(file, is_copy, other) == 0);
	kill(child, SIGKILL);
}

#define RACERS 3
#define RACES 60

/* A child and a grandchild end at the same time. The child's count of children is then in doubt,
 * and so is whose the grandchild is. Only one that the child has not dropped is adopted. */
static void end_in_pairs(int drops_children)
{
	CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
	for (int race = 0; race < RACES; race++) {
		SPAWN(signal(SIGCHLD, drops_children ? SIG_IGN : SIG_DFL); SPAWN());
		int reaped = 0;
		for (int status; wait(&status) > 0; reaped++)
			CHECK(status == 0);
		CHECK(errno == ECHILD && (reaped == 2 || (drops_children && reaped == 1)));
	}
}

CASE(no_child_is_lost_when_generations_end_at_once)
{
	pid_t racers[RACERS];
	for (int racer = 0; racer < RACERS; racer++)
		racers[racer] = SPAWN(end_in_pairs(racer % 2));
	for (int racer = 0; racer < RACERS; racer++)
		CHECK(finish(racers[racer]) == 0);
}

/* Each descendant holds the pipe open, so its end means that the signal has missed none. */
CASE(a_signal_to_a_group_reaches_the_children_that_are_being_born)
{
	for (int race = 0; race < RACES / 4; race++) {
		int ends[2];
		char byte;
		CHECK(pipe(ends) == 0);
		pid_t leader = SPAWN(setpgid(0, 0); fork(); for (;;) SPAWN(CHECK(write(ends[1], "", 1) == 1); pause()));
		close(ends[1]);
		CHECK(read(ends[0], &byte, 1) == 1 && kill(-leader, SIGKILL) == 0);
		while (read(ends[0], &byte, 1) == 1)
			;
		CHECK(finish(leader) == -SIGKILL && close(ends[0]) == 0);
	}
}
