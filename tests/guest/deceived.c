/* Uses a network service that answers with nonsense. Any call may fail, but none may overrun a
 * buffer, and what does not use the network must work on. */

#include "inet.h"
#include <net/if.h>
#include <sys/epoll.h>

#define ROOM 16

/* Only `inner` is ever lent. */
static struct { char before[1024], inner[sizeof(struct ifreq)], after[1024]; } guarded;

static void use(int fd, int list)
{
	struct name to = named("127.0.0.1", 7);
	struct iovec pieces[] = { { guarded.inner, 4 }, { guarded.inner + 4, 4 } };
	struct msghdr message = { guarded.inner + 8, 8, pieces, 2, guarded.inner + 16, 24, 0 };
	struct epoll_event event = { .events = EPOLLIN | EPOLLOUT };
	bind_to(fd, to);
	connect_to(fd, to);
	listen(fd, 1);
	set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	close(accept4(fd, (void *)guarded.inner, &(socklen_t){ ROOM }, SOCK_NONBLOCK));
	getsockname(fd, (void *)guarded.inner, &(socklen_t){ ROOM });
	getsockopt(fd, SOL_SOCKET, SO_ERROR, guarded.inner, &(socklen_t){ ROOM });
	ioctl(fd, SIOCGIFFLAGS, guarded.inner);
	ioctl(fd, FIONREAD, guarded.inner);
	CHECK(read(fd, guarded.inner, ROOM) <= ROOM);
	CHECK(send(fd, guarded.inner, ROOM, MSG_NOSIGNAL) <= ROOM);
	CHECK(recvmsg(fd, &message, 0) <= 8 && message.msg_controllen <= 24);
	CHECK(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 0) >= 0);
	epoll_ctl(list, EPOLL_CTL_ADD, fd, &event);
	CHECK(epoll_wait(list, &event, 1, 0) >= 0);
	shutdown(fd, SHUT_RDWR);
}

/* A descriptor stays in flight meanwhile, for a false ticket to find. */
CASE(nonsense_harms_no_bystander)
{
	int pair[2], ends[2], list = epoll_create1(0), made = 0;
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && pipe(ends) == 0);
	union { struct cmsghdr head; char bytes[CMSG_SPACE(sizeof(int))]; } rights = {
		{ CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS }
	};
	char byte = 'x';
	struct msghdr parcel = { NULL, 0, &(struct iovec){ &byte, 1 }, 1, &rights, sizeof rights, 0 };
	memcpy(CMSG_DATA(&rights.head), &ends[1], sizeof(int));
	CHECK(sendmsg(pair[0], &parcel, 0) == 1 && close(ends[1]) == 0);

	for (int round = 0; round < 150; round++) {
		int fd = socket(AF_INET, (round % 2 ? SOCK_STREAM : SOCK_DGRAM) | SOCK_NONBLOCK, 0);
		made += fd >= 0;
		for (int again = 0; again < 4 && fd >= 0; again++)
			use(fd, list);
		close(fd);
		fd = open("/proc/net/tcp", O_RDONLY);
		CHECK(read(fd, guarded.inner, ROOM) <= ROOM && close(fd) == 0);
	}
	static const char zeros[sizeof guarded.before];
	CHECK(made > 0);
	CHECK(!memcmp(guarded.before, zeros, sizeof zeros) && !memcmp(guarded.after, zeros, sizeof zeros));

	CHECK(recvmsg(pair[1], &parcel, 0) == 1 && parcel.msg_controllen == sizeof rights);
	memcpy(&ends[1], CMSG_DATA(&rights.head), sizeof(int));
	CHECK(write(ends[1], "y", 1) == 1 && read(ends[0], &byte, 1) == 1 && byte == 'y');
}
