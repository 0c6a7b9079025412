/* Operations on files. */

#include "operations.h"
#include <sys/epoll.h>

#define READ_BYTES (64 * KIB)

static int file;
static char buffer[READ_BYTES] __attribute__((aligned(PAGE)));

int make_file(void)
{
	int made = open(FILE_PATH, O_RDWR | O_CREAT | O_TRUNC, 0600);
	MUST(made >= 0);
	buffer[0] = 1;
	for (long done = 0; done < bytes; done += PAGE)
		MUST(write(made, buffer, PAGE) == PAGE);
	return made;
}

static void open_file(void) { file = make_file(); }
static void open_zero(void) { MUST((file = open("/dev/zero", O_RDONLY)) >= 0); }
static void open_null(void) { MUST((file = open("/dev/null", O_WRONLY)) >= 0); }

static void read_zero(long count)
{
	for (char byte = 1; count--; byte = 1)
		MUST(read(file, &byte, 1) == 1 && byte == 0);
}

static void write_null(long count)
{
	while (count--)
		MUST(write(file, "x", 1) == 1);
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

static void watch_ready_pipe(void)
{
	int watched[2];
	struct epoll_event event = { .events = EPOLLIN, .data.u32 = CHILD_STATUS };
	MUST(pipe(watched) == 0 && write(watched[1], "x", 1) == 1 && (file = epoll_create1(0)) >= 0);
	MUST(epoll_ctl(file, EPOLL_CTL_ADD, watched[0], &event) == 0);
}

static void epoll_one(long count)
{
	for (struct epoll_event events[8]; count--; events[0].data.u32 = 0)
		MUST(epoll_wait(file, events, 8, -1) == 1 && events[0].data.u32 == CHILD_STATUS);
}

/* Emptying the file is included, so that no system gains by putting work off until then. */
static void append(long count)
{
	for (long pages; count > 0; count -= pages) {
		MUST(ftruncate(file, 0) == 0 && lseek(file, 0, SEEK_SET) == 0);
		pages = least(count, bytes / PAGE);
		for (long page = 0; page < pages; page++)
			MUST(write(file, buffer, PAGE) == PAGE);
		MUST(lseek(file, 0, SEEK_END) == pages * PAGE);
	}
}

static void read_page(long count)
{
	for (; count--; buffer[0] = 0)
		MUST(pread(file, buffer, PAGE, count * PAGE % bytes) == PAGE && buffer[0] == 1);
}

static int ends[2];

static void open_pipe(void) { MUST(pipe(ends) == 0); }

static void write_and_read(long count)
{
	for (char byte = 0; count--; byte = 0)
		MUST(write(ends[1], "x", 1) == 1 && read(ends[0], &byte, 1) == 1 && byte == 'x');
}

static void read_kibibytes(long count)
{
	for (long done = 0; done < count * KIB; done += READ_BYTES) {
		if (done % bytes == 0)
			MUST(lseek(file, 0, SEEK_SET) == 0);
		buffer[READ_BYTES - PAGE] = 0;
		MUST(read(file, buffer, READ_BYTES) == READ_BYTES && buffer[READ_BYTES - PAGE] == 1);
	}
}

const struct operation file_operations[] = {
	{ "read", open_zero, read_zero },
	{ "write", open_null, write_null },
	{ "stat", open_file, stat_file },
	{ "open", open_file, open_close },
	{ "epoll", watch_ready_pipe, epoll_one },
	{ "append", open_file, append },
	{ "read-page", open_file, read_page },
	{ "own-pipe", open_pipe, write_and_read },
	{ "read-file", open_file, read_kibibytes },
	{ NULL, NULL, NULL },
};
