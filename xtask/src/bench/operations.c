/* `operations NAME COUNT` performs one operation COUNT times, and prints the nanoseconds that each
 * took. Every result is checked, since a failing call is a fast one.
 *
 * Set-up and warm-up do not depend on COUNT, so a run with a COUNT of 0 costs just those. */

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define FAULT_BATCH_PAGES 1024
#define WARM_UP 64
#define FILE_PATH "/tmp/operations"
#define CHILD_STATUS 42

#define MUST(condition) \
	if (!(condition)) \
		perror("operations: " #condition), _exit(1)

static const char *self;
static pid_t own_pid, parent_pid;
static int zero, null, to_echo[2], from_echo[2];
static volatile sig_atomic_t caught;

static void null_syscall(long count)
{
	while (count--)
		MUST(syscall(SYS_getppid) == parent_pid);
}

static void read_zero(long count)
{
	for (char byte = 1; count--; byte = 1)
		MUST(read(zero, &byte, 1) == 1 && byte == 0);
}

static void write_null(long count)
{
	while (count--)
		MUST(write(null, "x", 1) == 1);
}

static void stat_file(long count)
{
	for (struct stat status; count--;)
		MUST(stat(FILE_PATH, &status) == 0 && S_ISREG(status.st_mode));
}

static void open_close(long count)
{
	while (count--)
		MUST(close(open(FILE_PATH, O_RDONLY)) == 0);
}

static void catch(int signal) { caught = signal; }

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

static pid_t start_echo(void)
{
	MUST(pipe(to_echo) == 0 && pipe(from_echo) == 0);
	pid_t child = fork();
	if (child == 0) {
		close(to_echo[1]);
		for (char byte; read(to_echo[0], &byte, 1) == 1;)
			MUST(write(from_echo[1], &byte, 1) == 1);
		_exit(CHILD_STATUS);
	}
	close(from_echo[1]);
	return child;
}

static void pipe_round_trip(long count)
{
	while (count--) {
		char sent = count, received;
		MUST(write(to_echo[1], &sent, 1) == 1);
		MUST(read(from_echo[0], &received, 1) == 1 && received == sent);
	}
}

/* Mapping and unmapping are included, so that no system gains by putting work off until then. */
static void anonymous_fault(long count)
{
	for (long pages; count > 0; count -= pages) {
		pages = count < FAULT_BATCH_PAGES ? count : FAULT_BATCH_PAGES;
		volatile char *memory = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE,
					     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		MUST(memory != MAP_FAILED);
		/* Only a kernel with huge pages takes this advice, and only that one needs it. */
		madvise((char *)memory, pages * PAGE, MADV_NOHUGEPAGE);
		for (long page = 0; page < pages; page++) {
			memory[page * PAGE] = 1;
			MUST(memory[page * PAGE] == 1 && memory[page * PAGE + 1] == 0);
		}
		MUST(munmap((char *)memory, pages * PAGE) == 0);
	}
}

static void fork_exit(long count)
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

static const struct operation {
	const char *name;
	void (*repeat)(long count);
} operations[] = {
	{ "null syscall", null_syscall },
	{ "read", read_zero },
	{ "write", write_null },
	{ "stat", stat_file },
	{ "open+close", open_close },
	{ "signal caught", signal_caught },
	{ "pipe round trip", pipe_round_trip },
	{ "anonymous fault", anonymous_fault },
	{ "fork", fork_exit },
	{ "fork+exec", fork_exec },
	{ NULL, NULL },
};

static double nanoseconds(void)
{
	struct timespec now;
	MUST(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return CHILD_STATUS;
	const struct operation *operation = operations;
	while (operation->name && strcmp(operation->name, argv[1]) != 0)
		operation++;
	MUST(operation->name);
	long count = atol(argv[2]);

	self = argv[0];
	own_pid = getpid();
	parent_pid = getppid();
	MUST((zero = open("/dev/zero", O_RDONLY)) >= 0 && (null = open("/dev/null", O_WRONLY)) >= 0);
	MUST(close(creat(FILE_PATH, 0600)) == 0 && signal(SIGUSR1, catch) != SIG_ERR);
	pid_t echo = operation->repeat == pipe_round_trip ? start_echo() : 0;

	operation->repeat(WARM_UP);
	double start = nanoseconds();
	operation->repeat(count);
	double elapsed = nanoseconds() - start;

	if (echo) {
		close(to_echo[1]);
		reap(echo);
	}
	printf("%.1f\n", count ? elapsed / count : 0);
	return 0;
}
