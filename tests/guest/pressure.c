/* Programs that take all that they can, or die at the worst moment. Each case cleans up after itself. */

#include "check.h"
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define MIB (1L << 20)
#define READ_WRITE (PROT_READ | PROT_WRITE)

static void take(long bytes)
{
	volatile char *memory = map(bytes / PAGE, READ_WRITE);
	for (long at = 0; at < bytes; at += PAGE)
		memory[at] = 1;
}

/* Forks for ever, each process taking `bytes` of its own. Once enough forks have failed, or
 * processes have been killed, the whole group is. */
static void run_bomb(long bytes)
{
	int ends[2];
	CHECK(pipe2(ends, O_NONBLOCK) == 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
	pid_t first = SPAWN(setpgid(0, 0); for (int status;;) {
		pid_t child = fork();
		if (child == 0)
			take(bytes);
		else if (child < 0 || waitpid(-1, &status, WNOHANG) > 0)
			(void)!write(ends[1], "!", 1), sched_yield();
	});
	char news[64];
	for (long heard = 0; heard < 20; heard += read(ends[0], news, sizeof news))
		CHECK(poll(&(struct pollfd){ ends[0], POLLIN, 0 }, 1, -1) == 1);
	CHECK(kill(-first, SIGKILL) == 0);
	while (wait(NULL) > 0)
		;
}

/* For the counts from before. */
CASE(nothing) {}

CASE(a_fork_bomb) { run_bomb(PAGE); }

CASE(a_fork_bomb_that_fills_memory) { run_bomb(3 * MIB); }

CASE(most_of_the_memory) { take(85 * MIB); }

CASE(a_hog)
{
	pid_t modest = SPAWN(take(8 * MIB); raise(SIGSTOP));
	CHECK(waitpid(modest, NULL, WUNTRACED) == modest);
	CHECK(finish(SPAWN(for (;;) take(MIB))) == -SIGKILL);
	/* The same, where it is the kernel that stores. */
	int zeros = open("/dev/zero", O_RDONLY);
	CHECK(finish(SPAWN(for (;;) (void)!read(zeros, map(256, READ_WRITE), MIB))) == -SIGKILL);
	CHECK(kill(modest, SIGCONT) == 0 && finish(modest) == 0);
}

CASE(a_sleeping_hog_makes_way)
{
	pid_t sleeper = SPAWN(take(75 * MIB); raise(SIGSTOP));
	CHECK(waitpid(sleeper, NULL, WUNTRACED) == sleeper);
	CHECK(finish(SPAWN(take(50 * MIB))) == 0 && finish(sleeper) == -SIGKILL);
}

/* Keeps one kind of call under way in some service, or asleep behind one. */
static void keep_calling(int kind, const char *self)
{
	static char buffer[64 << 10];
	int ends[2];
	for (;;)
		switch (kind) {
		case 0: {
			int file = open("/tmp", O_TMPFILE | O_RDWR, 0600);
			CHECK(write(file, buffer, sizeof buffer) == sizeof buffer);
			char *shown = mmap(NULL, sizeof buffer, READ_WRITE, MAP_SHARED, file, 0);
			shown[0] = 1;
			CHECK(close(file) == 0 && munmap(shown, sizeof buffer) == 0);
			break;
		}
		case 1:
			CHECK(munmap(mmap(NULL, MIB, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0), MIB) == 0);
			break;
		case 2:
			CHECK(pipe(ends) == 0);
			for (;;)
				CHECK(write(ends[1], buffer, 20000) > 0);
		case 3:
			CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
			CHECK(write(ends[0], buffer, 9000) > 0 && read(ends[1], buffer, 4000) > 0);
			CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
			break;
		case 4:
			finish(SPAWN(execl(self, self, "nothing", NULL)));
			break;
		default:
			ends[0] = open("/proc/self/maps", O_RDONLY);
			CHECK(read(ends[0], buffer, sizeof buffer) > 0 && close(ends[0]) == 0);
		}
}

CASE(a_thousand_deaths_in_mid_call)
{
	/* Init outlives the test, and must keep nothing for this. */
	CHECK(close(syscall(SYS_pidfd_open, 1, 0)) == 0);
	int started[2], quiet = open("/dev/null", O_WRONLY);
	pid_t victims[8];
	CHECK(pipe(started) == 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
	for (int born = 0; born < 1000;) {
		for (size_t index = 0; index < LENGTH(victims); index++, born++) {
			victims[index] = SPAWN(setpgid(0, 0); dup2(quiet, 1); (void)!write(started[1], "!", 1);
					       keep_calling(born % 6, "/proc/self/exe"));
			CHECK(read(started[0], &(char){ 0 }, 1) == 1);
		}
		for (size_t index = 0; index < LENGTH(victims); index++)
			CHECK(kill(-victims[index], SIGKILL) == 0);
		for (size_t index = 0; index < LENGTH(victims); index++)
			CHECK(finish(victims[index]) == -SIGKILL);
		while (wait(NULL) > 0)
			;
	}
}
