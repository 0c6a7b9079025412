/* Pipes, FIFOs, and waiting for them with poll and select. */

#include "check.h"
#include <limits.h>
#include <poll.h>
#include <sys/select.h>

static int ends[2];
static char buffer[100000];

static int events(int descriptor, int timeout_ms)
{
	struct pollfd entry = { .fd = descriptor, .events = POLLIN | POLLOUT };
	int ready = poll(&entry, 1, timeout_ms);
	CHECK(ready == (entry.revents != 0));
	return entry.revents;
}

CASE(bytes_arrive_in_order_and_then_the_end)
{
	CHECK(pipe(ends) == 0);
	pid_t writer = SPAWN(
		for (size_t i = 0; i < sizeof buffer; i++)
			buffer[i] = i % 251;
		for (int round = 0; round < 10; round++)
			CHECK(write(ends[1], buffer, sizeof buffer) == sizeof buffer));
	CHECK(close(ends[1]) == 0);
	size_t total = 0, wrong = 0;
	for (ssize_t length; (length = read(ends[0], buffer, 7001)) > 0;)
		for (ssize_t i = 0; i < length; i++)
			wrong += buffer[i] != (char)(total++ % sizeof buffer % 251);
	CHECK(total == 10 * sizeof buffer && wrong == 0 && finish(writer) == 0);
}

CASE(small_writes_are_not_interleaved)
{
	CHECK(pipe(ends) == 0);
	for (int writer = 0; writer < 4; writer++)
		SPAWN(for (int round = 0; round < 50; round++)
			CHECK(write(ends[1], memset(buffer, writer, PIPE_BUF), PIPE_BUF) == PIPE_BUF));
	CHECK(close(ends[1]) == 0);
	FILE *reader = fdopen(ends[0], "r");
	int whole = 0;
	while (fread(buffer, PIPE_BUF, 1, reader) == 1)
		whole += memcmp(buffer, buffer + 1, PIPE_BUF - 1) == 0;
	CHECK(whole == 200);
}

CASE(no_wake_up_is_lost)
{
	int back[2];
	CHECK(pipe(ends) == 0 && pipe(back) == 0);
	pid_t echo = SPAWN(close(ends[1]);
		while (events(ends[0], -1) & POLLIN)
			CHECK(read(ends[0], buffer, 1) == 1 && write(back[1], buffer, 1) == 1));
	for (int round = 0; round < 1000; round++)
		CHECK(write(ends[1], "x", 1) == 1 && read(back[0], buffer, 1) == 1);
	CHECK(close(ends[1]) == 0 && finish(echo) == 0);
}

CASE(writing_with_no_reader_is_a_signal_or_an_error)
{
	CHECK(pipe(ends) == 0 && close(ends[0]) == 0);
	CHECK(finish(SPAWN(on_signal(SIGPIPE, SIG_DFL, 0); FAILS(write(ends[1], "x", 1), 0))) == -SIGPIPE);
	on_signal(SIGPIPE, SIG_IGN, 0);
	FAILS(write(ends[1], "x", 1), EPIPE);
	CHECK(events(ends[1], 0) & POLLERR);
}

CASE(a_pipe_that_does_not_block_holds_64_kib)
{
	CHECK(pipe2(ends, O_NONBLOCK) == 0);
	FAILS(read(ends[0], buffer, 1), EAGAIN);
	CHECK(write(ends[1], buffer, sizeof buffer) == 65536);
	FAILS(write(ends[1], buffer, 1), EAGAIN);
	CHECK(events(ends[1], 0) == 0);
	CHECK(read(ends[0], buffer, sizeof buffer) == 65536 && events(ends[1], 0) == POLLOUT);
}

CASE(each_end_goes_one_way_and_does_not_seek)
{
	struct stat status;
	CHECK(pipe(ends) == 0 && fstat(ends[0], &status) == 0 && S_ISFIFO(status.st_mode));
	FAILS(read(ends[1], buffer, 1), EBADF);
	FAILS(write(ends[0], buffer, 1), EBADF);
	FAILS(lseek(ends[0], 0, SEEK_SET), ESPIPE);
}

CASE(poll_follows_data_and_hang_up)
{
	CHECK(pipe(ends) == 0 && events(ends[0], 0) == 0);
	int copy = dup(ends[1]);
	CHECK(write(ends[1], "x", 1) == 1 && close(ends[1]) == 0 && events(ends[0], 0) == POLLIN);
	CHECK(close(copy) == 0 && events(ends[0], 0) == (POLLIN | POLLHUP));
	CHECK(read(ends[0], buffer, 8) == 1 && events(ends[0], 0) == POLLHUP);
	CHECK(events(copy, 0) == POLLNVAL && events(-1, 0) == 0);
	CHECK(events(open("/bin/sh", O_RDONLY), 0) == (POLLIN | POLLOUT));
}

CASE(poll_does_not_time_out_early)
{
	struct timespec start, end;
	CHECK(pipe(ends) == 0 && clock_gettime(CLOCK_MONOTONIC, &start) == 0);
	CHECK(events(ends[0], 50) == 0 && clock_gettime(CLOCK_MONOTONIC, &end) == 0);
	CHECK((end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec >= 50000000);
}

CASE(select_wakes_for_the_one_that_is_ready)
{
	int quiet[2];
	fd_set set;
	CHECK(pipe(quiet) == 0 && pipe(ends) == 0);
	FD_ZERO(&set);
	FD_SET(quiet[0], &set);
	FD_SET(ends[0], &set);
	pid_t writer = SPAWN(usleep(20000); CHECK(write(ends[1], "x", 1) == 1));
	CHECK(select(ends[0] + 1, &set, NULL, NULL, NULL) == 1);
	CHECK(FD_ISSET(ends[0], &set) && !FD_ISSET(quiet[0], &set) && finish(writer) == 0);
}

CASE(a_fifo_joins_those_who_open_it)
{
	CHECK(mkfifo("/tmp/fifo", 0600) == 0);
	FAILS(open("/tmp/fifo", O_WRONLY | O_NONBLOCK), ENXIO);
	pid_t writer = SPAWN(CHECK(write(open("/tmp/fifo", O_WRONLY), "hello", 5) == 5));
	int reader = open("/tmp/fifo", O_RDONLY);
	CHECK(read(reader, buffer, 8) == 5 && read(reader, buffer + 5, 8) == 0);
	CHECK(!strcmp(buffer, "hello") && finish(writer) == 0 && unlink("/tmp/fifo") == 0);
}
