/* operations repeat NAME COUNT ARGUMENT  measures COUNT repeats of an operation
 * operations run COMMAND [ARG...]        measures a command
 * operations next                        tells the probe that a job begins
 *
 * A measurement lies between two marks, which the host's probe sees. It ends with the line
 * `measured NANOSECONDS TRAPS DOMAIN_SWITCHES SPACE_SWITCHES CALLS LOCK_SPINS LOCK_WAITS`, whose
 * counts only Mortise has. */

#include "operations.h"
#include "../marks.h"
#include <time.h>

/* A job that waits for ever is killed, so that the others can run. Under -icount an idle clock
 * races, which brings this soon, and makes a wait for the disk last many seconds. */
#define LIMIT_SECONDS 20000
#define COUNTS 6

#ifdef __x86_64__
#define MARK(kind) __asm__ volatile(".byte 0x0f, 0x1f, 0x80; .long %c0" ::"i"(X86_MARK(kind)) : "memory")
#else
#define MARK(kind) __asm__ volatile(".inst %c0" ::"i"(ARM_MARK(kind)) : "memory")
#endif

const char *self, *subject;
long bytes;

struct counts {
	bool known;
	long long of[COUNTS];
};

static struct counts read_counts(void)
{
	static const char *const keys[COUNTS] = { "\ntraps ", "\nswitches.domain ", "\nswitches.space ",
						  "\ncalls ", "\nlocks.spins ", "\nlocks.waits " };
	static char text[16 * KIB] = "\n";
	struct counts counts = { 0 };
	int file = open("/proc/mortise/stats", O_RDONLY);
	if (file < 0)
		return counts;
	long length = 1;
	for (long got; (got = read(file, text + length, sizeof text - 1 - length)) > 0;)
		length += got;
	text[length] = 0;
	MUST(close(file) == 0);
	for (int i = 0; i < COUNTS; i++) {
		const char *line = strstr(text, keys[i]);
		MUST(line);
		counts.of[i] = atoll(line + strlen(keys[i]));
	}
	counts.known = true;
	return counts;
}

static long long nanoseconds(void)
{
	struct timespec now;
	MUST(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void measure(void (*work)(long), long count)
{
	/* The first reading warms the path, and the next two show what a reading costs. */
	read_counts();
	struct counts early = read_counts(), before = read_counts();
	long long start = nanoseconds();
	MARK(MARK_START);
	work(count);
	MARK(MARK_STOP);
	long long elapsed = nanoseconds() - start;
	struct counts after = read_counts();

	printf("\nmeasured %lld", elapsed);
	for (int i = 0; after.known && i < COUNTS; i++)
		printf(" %lld", (after.of[i] - before.of[i]) - (before.of[i] - early.of[i]));
	printf("\n");
}

static char **command;

static void run_command(long count)
{
	while (count--) {
		int status;
		pid_t child = fork();
		if (child == 0)
			MUST(execvp(command[0], command) == 0);
		MUST(child > 0 && waitpid(child, &status, 0) == child);
		if (status != 0)
			fprintf(stderr, "%s ended with status %#x\n", command[0], status), _exit(1);
	}
}

static const struct operation *find(const char *name)
{
	const struct operation *lists[] = { crowd_operations, drive_operations, file_operations,
					    memory_operations, process_operations, ring_operations,
					    storage_operations, stream_operations };
	for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
		for (const struct operation *operation = lists[i]; operation->name; operation++)
			if (strcmp(operation->name, name) == 0)
				return operation;
	return NULL;
}

int main(int argc, char **argv)
{
	if (argc == 1)
		return CHILD_STATUS;
	self = argv[0];
	alarm(LIMIT_SECONDS);
	if (strcmp(argv[1], "next") == 0) {
		MARK(MARK_NEXT);
	} else if (strcmp(argv[1], "run") == 0) {
		MUST(argc > 2);
		command = argv + 2;
		measure(run_command, 1);
	} else {
		MUST(strcmp(argv[1], "repeat") == 0 && argc == 5);
		const struct operation *operation = find(argv[2]);
		long count = atol(argv[3]);
		bytes = atol(subject = argv[4]);
		MUST(operation && count > 0);
		if (operation->prepare)
			operation->prepare();
		operation->repeat(count / 4 + 1);
		measure(operation->repeat, count);
		unlink(FILE_PATH);
	}
	return 0;
}
