/* What the programs that use Internet sockets have in common. They stay on loopback. */

#include "check.h"
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

struct name {
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	};
	socklen_t length;
};
#define AT(name) &(name).any, (name).length

static inline struct name named(const char *text, int port)
{
	struct name name = { .v4 = { .sin_family = AF_INET, .sin_port = htons(port) }, sizeof name.v4 };
	if (inet_pton(AF_INET, text, &name.v4.sin_addr) != 1) {
		name.v6.sin6_family = AF_INET6;
		name.length = sizeof name.v6;
		CHECK(inet_pton(AF_INET6, text, &name.v6.sin6_addr) == 1);
	}
	return name;
}

static inline int port_of(struct name name)
{
	return ntohs(name.v4.sin_port);
}

static inline int same(struct name a, struct name b)
{
	return a.length == b.length && memcmp(&a.any, &b.any, a.length) == 0;
}

static inline struct name own_name(int fd)
{
	struct name name = { .length = sizeof name.v6 };
	CHECK(getsockname(fd, &name.any, &name.length) == 0);
	return name;
}

static inline int bind_to(int fd, struct name name)
{
	return bind(fd, AT(name));
}

static inline int connect_to(int fd, struct name name)
{
	return connect(fd, AT(name));
}

/* A socket at `address`, on a port of the system's choice. */
static inline int bound(const char *address, int type)
{
	struct name name = named(address, 0);
	int fd = socket(name.any.sa_family, type, 0);
	CHECK(bind(fd, AT(name)) == 0);
	return fd;
}

static inline int set(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof value);
}

static inline int get(int fd, int level, int name)
{
	int value = -99;
	CHECK(getsockopt(fd, level, name, &value, &(socklen_t){ sizeof value }) == 0);
	return value;
}

static inline int inquire(int fd, int request)
{
	int value = -99;
	CHECK(ioctl(fd, request, &value) == 0);
	return value;
}

/* All that `fd` is ready for, once it is ready for any of `awaited`, or at once if that is 0. */
static inline int events(int fd, int awaited)
{
	struct pollfd entry = { fd, awaited, 0 };
	CHECK(!awaited || poll(&entry, 1, -1) == 1);
	entry.events = POLLIN | POLLOUT | POLLPRI | POLLRDHUP;
	CHECK(poll(&entry, 1, 0) >= 0);
	return entry.revents;
}
