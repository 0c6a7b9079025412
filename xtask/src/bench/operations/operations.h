/* The guest's side of the benchmark. Every result is checked, since a failing call is a fast one. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define KIB 1024L
#define PAGE (4 * KIB)
#define FILE_PATH "/tmp/operations"
#define CHILD_STATUS 42

#define MUST(condition) \
	if (!(condition)) \
		perror("operations: " #condition), _exit(1)

struct operation {
	const char *name;
	/* Runs once, and is not measured. It may be null. */
	void (*prepare)(void);
	void (*repeat)(long count);
};

/* Each ends with an entry that has no name. */
extern const struct operation crowd_operations[], drive_operations[], file_operations[],
	memory_operations[], process_operations[],
	ring_operations[], storage_operations[], stream_operations[];

/* This program's path, and the operation's argument as text and as a size. */
extern const char *self, *subject;
extern long bytes;

/* Makes FILE_PATH `bytes` long, and returns it open. Each page starts with a byte of 1. */
int make_file(void);

/* Forks `count` children in turn, each of which exits at once. */
void fork_exit(long count);

static inline long least(long a, long b) { return a < b ? a : b; }
