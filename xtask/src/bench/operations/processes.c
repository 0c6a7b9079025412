/* Operations on processes, threads and signals. */

#include "operations.h"
#include <pthread.h>
#include <sys/syscall.h>

static pid_t own_pid, parent_pid;
static volatile sig_atomic_t caught;

static void catch(int signal) { caught = signal; }

static void know_self(void)
{
	own_pid = getpid();
	parent_pid = getppid();
	MUST(signal(SIGUSR1, catch) != SIG_ERR);
}

static void null_syscall(long count)
{
	while (count--)
		MUST(syscall(SYS_getppid) == parent_pid);
}

static void signal_caught(long count)
{
	for (; count--; caught = 0)
		MUST(kill(own_pid, SIGUSR1) == 0 && caught == SIGUSR1);
}

static void reap(pid_t child)
{
	int status;
	MUST(child > 0 && waitpid(child, &status, 0) == child);
	MUST(WIFEXITED(status) && WEXITSTATUS(status) == CHILD_STATUS);
}

void fork_exit(long count)
{
	while (count--) {
		pid_t child = fork();
		if (child == 0)
			_exit(CHILD_STATUS);
		reap(child);
	}
}

static void fork_exec(long count)
{
	while (count--) {
		pid_t child = fork();
		if (child == 0)
			MUST(execl(self, self, NULL) == 0);
		reap(child);
	}
}

static void *identity(void *argument) { return argument; }

static void create_join(long count)
{
	for (void *result = NULL; count--; result = NULL) {
		pthread_t thread;
		MUST(pthread_create(&thread, NULL, identity, &count) == 0);
		MUST(pthread_join(thread, &result) == 0 && result == &count);
	}
}

/* Has Mortise's supervisor repeat the command `subject`, as svcctl would. */
static void supervise(long count)
{
	char answer[8] = "";
	int control = open("/proc/mortise/control", O_RDWR);
	MUST(control >= 0 && dprintf(control, "%s %ld", subject, count) > 0);
	MUST(read(control, answer, 4) == 4 && strcmp(answer, "done") == 0 && close(control) == 0);
}

const struct operation process_operations[] = {
	{ "null", know_self, null_syscall },
	{ "signal", know_self, signal_caught },
	{ "fork", NULL, fork_exit },
	{ "exec", NULL, fork_exec },
	{ "thread", NULL, create_join },
	{ "svcctl", NULL, supervise },
	{ NULL, NULL, NULL },
};
