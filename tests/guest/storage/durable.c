/* `durable write FIRST` makes numbered files in /data for ever, and prints a line for each once
 * its fsync has returned. `durable verify COUNT` checks that the first COUNT are whole. */

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_BYTES 150000
#define MUST(condition) ((condition) ? (void)0 : err(1, "file %s: %s", name, #condition))

static char name[32], expected[MOST_BYTES], found[MOST_BYTES + 1];

/* Sets `name` and `expected` for a file, and gives its length. */
static ssize_t describe(uint32_t number)
{
	uint32_t state = number * 2654435761u + 1;
	ssize_t bytes = state % MOST_BYTES + 1;
	for (ssize_t i = 0; i < bytes; i++)
		expected[i] = (state = state * 1664525 + 1013904223) >> 24;
	snprintf(name, sizeof name, "%u", number);
	return bytes;
}

static int make(const char *path, ssize_t bytes)
{
	int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
	MUST(file >= 0 && write(file, expected, bytes) == bytes);
	return file;
}

static void write_from(uint32_t number)
{
	int directory = open(".", O_RDONLY);
	for (;; number++) {
		ssize_t bytes = describe(number);
		/* Changes that nobody syncs, so that a crash finds blocks being freed and reused. */
		MUST(close(make("scratch", bytes / 2)) == 0 && rename("scratch", "replaced") == 0);
		int orphan = make("orphan", bytes / 3);
		MUST(unlink("orphan") == 0);

		int file = make(name, bytes);
		MUST(fsync(file) == 0 && fsync(directory) == 0);
		dprintf(1, "%s\n", name);
		MUST(close(file) == 0 && close(orphan) == 0);
	}
}

static void verify(uint32_t count)
{
	for (uint32_t number = 0; number < count; number++) {
		ssize_t bytes = describe(number);
		int file = open(name, O_RDONLY);
		MUST(file >= 0 && read(file, found, sizeof found) == bytes);
		MUST(memcmp(found, expected, bytes) == 0 && close(file) == 0);
	}
}

int main(int count, char **arguments)
{
	MUST(count == 3 && chdir("/data") == 0);
	(strcmp(arguments[1], "write") == 0 ? write_from : verify)(atoi(arguments[2]));
}
