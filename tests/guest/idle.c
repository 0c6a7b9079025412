/* What idle connections cost a server that watches them all with epoll. Run it with --icount on one
 * core, where a nanosecond is an instruction. */

#include "inet.h"
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

enum { FEW = 10, MANY = 10000, REQUESTS = 2000, REQUEST_BYTES = 4000 };
static char bytes[REQUEST_BYTES];

static void serve(int door)
{
	int epoll = epoll_create1(0);
	struct epoll_event event = { EPOLLIN, { .fd = door } };
	CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, door, &event) == 0);
	while (!failures && epoll_wait(epoll, &event, 1, -1) == 1) {
		int fd = event.data.fd;
		if (fd == door) {
			event.data.fd = accept(door, 0, 0);
			CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, event.data.fd, &event) == 0);
			continue;
		}
		ssize_t count = read(fd, bytes, sizeof bytes);
		if (count <= 0)
			return;
		CHECK(write(fd, bytes, count) == count);
	}
}

static void request(int fd)
{
	CHECK(write(fd, bytes, sizeof bytes) == sizeof bytes);
	CHECK(recv(fd, bytes, sizeof bytes, MSG_WAITALL) == sizeof bytes);
}

/* Every connection carries one request, so that it has had buffers. */
static int dial(struct name name)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(connect(fd, AT(name)) == 0);
	request(fd);
	return fd;
}

static long free_bytes(void)
{
	struct sysinfo info;
	CHECK(sysinfo(&info) == 0);
	return info.freeram * info.mem_unit;
}

static long nanoseconds(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long cost_of_request(int fd)
{
	long start = nanoseconds();
	for (int i = 0; i < REQUESTS && !failures; i++)
		request(fd);
	return (nanoseconds() - start) / REQUESTS;
}

static void open_idle(struct name name, int count)
{
	while (count-- && !failures)
		dial(name);
}

CASE(idle_connections_cost_no_time_and_little_memory)
{
	int door = bound("127.0.0.1", SOCK_STREAM);
	CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 2 * MANY, 2 * MANY }) == 0);
	CHECK(listen(door, 128) == 0);
	pid_t server = SPAWN(serve(door));
	int busy = dial(own_name(door));
	open_idle(own_name(door), FEW);
	long among_few = cost_of_request(busy), before = free_bytes();
	open_idle(own_name(door), MANY - FEW);
	long among_many = cost_of_request(busy), held = (before - free_bytes()) / (MANY - FEW);
	dprintf(1, "a request: %ld ns among %d, %ld among %d; both ends of one hold %ld bytes\n",
		among_few, FEW, among_many, MANY, held);
	CHECK(among_many * 100 <= among_few * 120);
	CHECK(held > 0 && held < 16 << 10);
	CHECK(close(busy) == 0 && finish(server) == 0);
}
