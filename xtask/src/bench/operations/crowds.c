/* Programs that have nothing to do with each other: `bytes` of them at once, each on a core of its
 * own and in a folder of its own. They share the count between them. */

#include "operations.h"
#include <sys/socket.h>

#define PIECE_BYTES (16 * KIB)

static char piece[PIECE_BYTES];

static void at_once(long count, void (*work)(const char *path, long count))
{
	for (long worker = 0; worker < bytes; worker++) {
		pid_t child = fork();
		MUST(child >= 0);
		if (child > 0)
			continue;
		cpu_set_t own;
		CPU_ZERO(&own);
		CPU_SET(worker, &own);
		char folder[] = "/tmp/XXXXXX", path[32];
		MUST(sched_setaffinity(0, sizeof own, &own) == 0 && mkdtemp(folder));
		snprintf(path, sizeof path, "%s/file", folder);
		work(path, (count + worker) / bytes);
		_exit(rmdir(folder));
	}
	for (int status, worker = 0; worker < bytes; worker++)
		MUST(wait(&status) > 0 && status == 0);
}

/* Writes a file, finds it, reads it back and removes it. */
static void use_files(const char *path, long count)
{
	for (struct stat status; count--;) {
		int file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
		MUST(write(file, piece, PIECE_BYTES) == PIECE_BYTES && close(file) == 0);
		MUST(stat(path, &status) == 0 && status.st_size == PIECE_BYTES);
		file = open(path, O_RDONLY);
		MUST(read(file, piece, PIECE_BYTES) == PIECE_BYTES && close(file) == 0);
		MUST(unlink(path) == 0);
	}
}

/* Sends itself a KiB through a pipe, and one through a pair of sockets. */
static void use_streams(const char *path, long count)
{
	(void)path;
	int ends[2][2];
	MUST(pipe(ends[0]) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, ends[1]) == 0);
	for (long turn = 0; turn < 2 * count; turn++) {
		MUST(write(ends[turn % 2][1], piece, KIB) == KIB);
		MUST(read(ends[turn % 2][0], piece, KIB) == KIB);
	}
}

/* Maps sixteen pages, stores to each and unmaps them. */
static void use_memory(const char *path, long count)
{
	(void)path;
	while (count--) {
		volatile char *pages = mmap(NULL, 16 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		MUST(pages != MAP_FAILED);
		for (long at = 0; at < 16 * PAGE; at += PAGE)
			MUST(pages[at]++ == 0);
		MUST(munmap((void *)pages, 16 * PAGE) == 0);
	}
}

static void use_processes(const char *path, long count)
{
	(void)path;
	fork_exit(count);
}

static void files(long count) { at_once(count, use_files); }
static void streams(long count) { at_once(count, use_streams); }
static void memory(long count) { at_once(count, use_memory); }
static void processes(long count) { at_once(count, use_processes); }

const struct operation crowd_operations[] = {
	{ "crowd-files", NULL, files },
	{ "crowd-streams", NULL, streams },
	{ "crowd-memory", NULL, memory },
	{ "crowd-processes", NULL, processes },
	{ NULL, NULL, NULL },
};
