/* The harness of the guest programs. Each case runs in a child of its own, so that one which
 * fails or crashes hides no other. Arguments, if there are any, name the cases to run. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* Both go on after a failure, so that one run shows all that is wrong. */
#define CHECK(condition) check(!!(condition), __LINE__, #condition)
#define FAILS(call, expected) (errno = 0, fails((long)(call), expected, __LINE__, #call))

static int failures;

static inline void check(int holds, int line, const char *text)
{
	if (holds)
		return;
	dprintf(1, "  line %d: %s is false (errno %s)\n", line, text, strerror(errno));
	failures++;
}

static inline void fails(long result, int expected, int line, const char *text)
{
	if (result == -1 && errno == expected)
		return;
	dprintf(1, "  line %d: %s gave %ld (%s), not %s\n", line, text, result, strerror(errno),
		strerror(expected));
	failures++;
}

/* Runs the statements in a child, which exits with 1 if a check fails. Gives the child's pid. */
#define SPAWN(...) ({ \
	pid_t spawned = fork(); \
	if (spawned == 0) { \
		failures = 0; \
		__VA_ARGS__; \
		_exit(failures != 0); \
	} \
	if (spawned < 0) \
		abort(); \
	spawned; \
})

/* Waits for a child to end. Gives its exit status, or the negated signal that killed it. */
static inline int finish(pid_t child)
{
	int status;
	while (waitpid(child, &status, 0) != child)
		if (errno != EINTR)
			abort();
	return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static inline char *map(size_t pages, int protection)
{
	void *memory = mmap(NULL, pages * PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		abort();
	return memory;
}

static inline void on_signal(int signal, void (*handler)(int), int flags)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = flags };
	CHECK(sigaction(signal, &action, NULL) == 0);
}

/* Raises SIGALRM again and again, so that no case depends on when the first one lands. */
static inline void tick_every(int milliseconds)
{
	struct timeval period = { .tv_usec = milliseconds * 1000 };
	CHECK(setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL) == 0);
}

static struct { const char *name; void (*run)(void); } cases[64];
static size_t case_count;

#define CASE(title) \
	static void title(void); \
	__attribute__((constructor(200 + __LINE__))) static void add_##title(void) \
	{ \
		cases[case_count].name = #title; \
		cases[case_count++].run = title; \
	} \
	static void title(void)

int main(int argc, char **argv)
{
	int ran = 0, failed = 0;
	for (size_t i = 0; i < case_count; i++) {
		int wanted = argc == 1;
		for (int j = 1; j < argc; j++)
			wanted |= strcmp(argv[j], cases[i].name) == 0;
		if (!wanted)
			continue;
		int status = finish(SPAWN(cases[i].run()));
		if (status == 0)
			dprintf(1, "ok %s\n", cases[i].name);
		else
			dprintf(1, "FAILED %s (status %d)\n", cases[i].name, status);
		ran++;
		failed += status != 0;
	}
	dprintf(1, "%d ran, %d failed\n", ran, failed);
	return failed || !ran;
}
