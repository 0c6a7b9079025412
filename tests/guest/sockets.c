/* Unix sockets: connections, messages, names, limits, and the files that travel through them. */

#include "check.h"
#include <poll.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>

#define PAIR(name, type) int name[2]; CHECK(socketpair(AF_UNIX, type, 0, name) == 0)

static char bytes[1 << 20];

struct name { struct sockaddr_un address; socklen_t length; };
#define AT(name) (struct sockaddr *)&(name).address, (name).length

/* A leading @ stands for the NUL of an abstract name. */
static struct name named(const char *text)
{
	struct name name = { { AF_UNIX }, offsetof(struct sockaddr_un, sun_path) + strlen(text) };
	strcpy(name.address.sun_path, text);
	if (*text == '@')
		name.address.sun_path[0] = 0;
	return name;
}

static int bound(int type, struct name name)
{
	int fd = socket(AF_UNIX, type, 0);
	CHECK(bind(fd, AT(name)) == 0);
	return fd;
}

static int ready(int fd)
{
	struct pollfd entry = { fd, POLLIN | POLLOUT | POLLRDHUP };
	poll(&entry, 1, 0);
	return entry.revents;
}

static int option(int fd, int name)
{
	int value = -1;
	CHECK(getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){ sizeof value }) == 0);
	return value;
}

static ssize_t send_control(int through, int type, const void *data, size_t length)
{
	struct { struct cmsghdr header; char data[16]; } control = { { CMSG_LEN(length), SOL_SOCKET, type } };
	memcpy(control.data, data, length);
	struct iovec text = { "f", 1 };
	return sendmsg(through, &(struct msghdr){ NULL, 0, &text, 1, &control, CMSG_SPACE(length) }, 0);
}

static ssize_t send_file(int through, int file)
{
	return send_control(through, SCM_RIGHTS, &file, sizeof file);
}

/* Gives the file that came with `expected` bytes, or -1. */
static int receive_file(int through, ssize_t expected, int flags)
{
	struct { struct cmsghdr header; int file; } control = { .file = -1 };
	struct iovec text = { bytes, 100 };
	struct msghdr message = { NULL, 0, &text, 1, &control, sizeof control };
	CHECK(recvmsg(through, &message, flags) == expected);
	return control.file;
}

CASE(only_sockets_of_the_unix_family_answer)
{
	FAILS(socket(AF_MAX + 100, SOCK_STREAM, 0), EAFNOSUPPORT);
	FAILS(socket(AF_UNIX, SOCK_RDM, 0), ESOCKTNOSUPPORT);
	FAILS(socket(AF_UNIX, SOCK_STREAM, 6), EPROTONOSUPPORT);
	FAILS(socket(AF_UNIX, SOCK_STREAM | 0x100, 0), EINVAL);
	FAILS(listen(open("/dev/null", O_RDWR), 1), ENOTSOCK);
	FAILS(socketpair(AF_UNIX, SOCK_STREAM, 0, (int *)map(1, PROT_NONE)), EFAULT);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct stat facts;
	CHECK(fstat(fd, &facts) == 0 && S_ISSOCK(facts.st_mode));
	CHECK(fcntl(fd, F_GETFD) == FD_CLOEXEC && fcntl(fd, F_GETFL) == (O_RDWR | O_NONBLOCK));
	CHECK(option(fd, SO_TYPE) == SOCK_SEQPACKET && option(fd, SO_DOMAIN) == AF_UNIX);
	CHECK(ready(fd) == (POLLOUT | POLLHUP));
	FAILS(send(fd, "x", 1, 0), ENOTCONN);
}

CASE(a_stream_carries_more_than_it_holds)
{
	PAIR(ends, SOCK_STREAM);
	for (size_t i = 0; i < sizeof bytes; i++)
		bytes[i] = i % 251;
	struct iovec halves[] = { { bytes, 1000 }, { bytes + 1000, sizeof bytes - 1000 } };
	pid_t child = SPAWN(CHECK(writev(ends[0], halves, 2) == sizeof bytes);
			    CHECK(write(ends[0], bytes, sizeof bytes) == sizeof bytes));
	char *cold = map(sizeof bytes / PAGE, PROT_READ | PROT_WRITE);
	CHECK(recv(ends[1], cold, sizeof bytes, MSG_WAITALL) == sizeof bytes);
	CHECK(memcmp(cold, bytes, sizeof bytes) == 0);
	memset(cold, 0, sizeof bytes);
	struct iovec parts[] = { { cold, 50000 }, { cold + 50000, sizeof bytes - 50000 } };
	CHECK(recvmsg(ends[1], &(struct msghdr){ NULL, 0, parts, 2 }, MSG_WAITALL) == sizeof bytes);
	CHECK(memcmp(cold, bytes, sizeof bytes) == 0 && finish(child) == 0);
}

CASE(a_full_queue_refuses_until_it_is_drained)
{
	for (int type = SOCK_STREAM; type <= SOCK_DGRAM; type++) {
		PAIR(ends, type | SOCK_NONBLOCK);
		CHECK(setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){ 10000 }, sizeof(int)) == 0);
		CHECK(option(ends[0], SO_SNDBUF) == 20000);
		int sent = 0;
		while (sent < 100 && write(ends[0], bytes, 1000) == 1000)
			sent++;
		CHECK(errno == EAGAIN && sent <= 20 && ready(ends[0]) == 0);
		while (read(ends[1], bytes, 1000) == 1000)
			sent--;
		CHECK(sent == 0 && ready(ends[0]) == POLLOUT);
	}
}

CASE(each_direction_ends_by_itself)
{
	PAIR(ends, SOCK_STREAM);
	CHECK(write(ends[0], "last", 4) == 4 && shutdown(ends[0], SHUT_WR) == 0);
	CHECK(ready(ends[1]) == (POLLIN | POLLOUT | POLLRDHUP));
	CHECK(read(ends[1], bytes, 9) == 4 && read(ends[1], bytes, 9) == 0);
	FAILS(send(ends[0], "x", 1, MSG_NOSIGNAL), EPIPE);
	CHECK(finish(SPAWN(CHECK(write(ends[0], "x", 1) == 1))) == -SIGPIPE);
	CHECK(write(ends[1], "unread", 6) == 6 && close(ends[0]) == 0);
	CHECK(ready(ends[1]) == (POLLIN | POLLOUT | POLLRDHUP | POLLHUP | POLLERR));
	FAILS(read(ends[1], bytes, 9), ECONNRESET);
	CHECK(read(ends[1], bytes, 9) == 0 && option(ends[1], SO_ERROR) == 0);
}

CASE(messages_keep_their_bounds)
{
	for (int type = SOCK_DGRAM; type <= SOCK_SEQPACKET; type += SOCK_SEQPACKET - SOCK_DGRAM) {
		PAIR(ends, type);
		struct iovec parts[] = { { "one", 3 }, { bytes, 9000 } };
		CHECK(writev(ends[0], parts, 2) == 9003 && send(ends[0], "", 0, 0) == 0);
		CHECK(send(ends[0], "three", 5, 0) == 5);
		int count;
		CHECK(ioctl(ends[1], FIONREAD, &count) == 0 && count == (type == SOCK_DGRAM ? 9003 : 9008));
		CHECK(recv(ends[1], bytes, 2, MSG_PEEK | MSG_TRUNC) == 9003);
		struct msghdr message = { NULL, 0, (struct iovec[]){ { bytes, 1 }, { bytes + 2, 2 } }, 2 };
		CHECK(recvmsg(ends[1], &message, 0) == 3 && message.msg_flags == MSG_TRUNC);
		CHECK(bytes[0] == 'o' && bytes[3] == 'e');
		CHECK(recv(ends[1], bytes, 9, 0) == 0 && recv(ends[1], bytes, 9, 0) == 5);
		FAILS(recv(ends[1], bytes, 9, MSG_DONTWAIT), EAGAIN);
		FAILS(send(ends[0], bytes, sizeof bytes, 0), EMSGSIZE);
		FAILS(send(ends[0], map(1, PROT_NONE), 1, 0), EFAULT);
	}
}

CASE(batches_stop_where_the_messages_do)
{
	PAIR(ends, SOCK_DGRAM);
	struct mmsghdr batch[3] = {};
	struct iovec parts[] = { { bytes, 1 }, { bytes, 2 }, { bytes, 3 } };
	for (int i = 0; i < 3; i++)
		batch[i].msg_hdr = (struct msghdr){ NULL, 0, &parts[i], 1 };
	CHECK(sendmmsg(ends[0], batch, 2, 0) == 2 && batch[1].msg_len == 2);
	batch[1].msg_len = 0;
	CHECK(recvmmsg(ends[1], batch, 3, MSG_WAITFORONE, NULL) == 2 && batch[1].msg_len == 2);
}

CASE(a_path_leads_to_the_listener_while_both_last)
{
	struct name name = named("/tmp/listener"), seen = { .length = sizeof seen.address };
	int listener = bound(SOCK_STREAM, name), client = socket(AF_UNIX, SOCK_STREAM, 0);
	FAILS(bind(client, AT(name)), EADDRINUSE);
	FAILS(connect(client, AT(name)), ECONNREFUSED);
	FAILS(accept(listener, NULL, NULL), EINVAL);
	CHECK(listen(listener, 5) == 0 && option(listener, SO_ACCEPTCONN) == 1 && ready(listener) == 0);
	FAILS(connect(socket(AF_UNIX, SOCK_DGRAM, 0), AT(name)), EPROTOTYPE);
	CHECK(connect(client, AT(name)) == 0 && write(client, "early", 5) == 5);
	FAILS(connect(client, AT(name)), EISCONN);
	int server = accept4(listener, (struct sockaddr *)&seen.address, &seen.length, SOCK_NONBLOCK);
	CHECK(seen.length == sizeof(sa_family_t) && read(server, bytes, 9) == 5);
	FAILS(read(server, bytes, 9), EAGAIN);
	seen.length = sizeof seen.address;
	CHECK(getpeername(client, (struct sockaddr *)&seen.address, &seen.length) == 0);
	CHECK(seen.length == name.length + 1 && strcmp(seen.address.sun_path, "/tmp/listener") == 0);
	struct ucred peer;
	CHECK(getsockopt(server, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) == 0);
	CHECK(peer.pid == getpid() && peer.uid == geteuid());

	int late = socket(AF_UNIX, SOCK_STREAM, 0), later = socket(AF_UNIX, SOCK_STREAM, 0);
	CHECK(close(server) == 0 && connect(late, AT(name)) == 0 && close(listener) == 0);
	FAILS(read(late, bytes, 1), ECONNRESET);
	FAILS(connect(later, AT(name)), ECONNREFUSED);
	CHECK(unlink("/tmp/listener") == 0);
	FAILS(connect(later, AT(name)), ENOENT);
}

CASE(a_full_backlog_makes_callers_wait)
{
	struct name name = named("@backlog");
	int listener = bound(SOCK_STREAM, name);
	CHECK(listen(listener, 0) == 0);
	CHECK(connect(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), AT(name)) == 0);
	FAILS(connect(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), AT(name)), EAGAIN);
	pid_t child = SPAWN(CHECK(connect(socket(AF_UNIX, SOCK_STREAM, 0), AT(name)) == 0));
	usleep(20000);
	CHECK(accept(listener, NULL, NULL) >= 0 && accept(listener, NULL, NULL) >= 0);
	CHECK(finish(child) == 0);
}

CASE(a_datagram_says_where_it_came_from)
{
	struct name name = named("@inbox"), seen = { .length = sizeof seen.address };
	int inbox = bound(SOCK_DGRAM, name), sender = bound(SOCK_DGRAM, named(""));
	CHECK(sendto(sender, "hi", 2, 0, AT(name)) == 2);
	CHECK(recvfrom(inbox, bytes, 9, 0, (struct sockaddr *)&seen.address, &seen.length) == 2);
	CHECK(seen.length == sizeof(sa_family_t) + 6 && connect(inbox, AT(seen)) == 0);
	FAILS(sendto(socket(AF_UNIX, SOCK_DGRAM, 0), "x", 1, 0, AT(name)), EPERM);
	CHECK(write(inbox, "back", 4) == 4 && read(sender, bytes, 9) == 4 && close(sender) == 0);
	FAILS(write(inbox, "x", 1), ECONNREFUSED);
	FAILS(write(inbox, "x", 1), ENOTCONN);
}

static void ignore(int) {}

CASE(a_time_out_ends_the_wait_and_forbids_a_restart)
{
	PAIR(ends, SOCK_STREAM);
	struct timeval time = { .tv_usec = 20000 };
	CHECK(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &time, sizeof time) == 0);
	FAILS(read(ends[0], bytes, 1), EAGAIN);
	time.tv_sec = 1000;
	CHECK(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &time, sizeof time) == 0);
	on_signal(SIGALRM, ignore, SA_RESTART);
	tick_every(20);
	FAILS(read(ends[0], bytes, 1), EINTR);
	time.tv_usec = 1000000;
	FAILS(setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &time, sizeof time), EDOM);
}

CASE(a_file_travels_with_its_byte)
{
	PAIR(ends, SOCK_STREAM);
	int tube[2];
	CHECK(pipe2(tube, O_NONBLOCK) == 0 && write(ends[0], "ab", 2) == 2);
	CHECK(send_file(ends[0], tube[1]) == 1 && close(tube[1]) == 0 && write(ends[0], "cd", 2) == 2);
	FAILS(send_file(ends[0], 999), EBADF);
	CHECK(close(receive_file(ends[1], 3, MSG_PEEK)) == 0);
	int file = receive_file(ends[1], 3, MSG_CMSG_CLOEXEC);
	CHECK(fcntl(file, F_GETFD) == FD_CLOEXEC && write(file, "x", 1) == 1);
	CHECK(receive_file(ends[1], 2, 0) == -1 && read(tube[0], bytes, 9) == 1);

	struct msghdr no_room = { NULL, 0, &(struct iovec){ bytes, 1 }, 1 };
	CHECK(send_file(ends[0], file) == 1 && close(file) == 0 && ready(tube[0]) == 0);
	CHECK(recvmsg(ends[1], &no_room, 0) == 1 && no_room.msg_flags == MSG_CTRUNC);
	CHECK(ready(tube[0]) == POLLHUP);
}

CASE(a_long_chain_of_sockets_in_flight_is_closed_with_its_head)
{
	int tube[2];
	CHECK(pipe(tube) == 0);
	int held = tube[1];
	for (int i = 0; i < 300; i++) {
		PAIR(ends, SOCK_STREAM);
		CHECK(send_file(ends[0], held) == 1 && close(held) == 0 && close(ends[0]) == 0);
		held = ends[1];
	}
	CHECK(ready(tube[0]) == 0 && close(held) == 0 && read(tube[0], bytes, 1) == 0);
}

CASE(sockets_that_only_hold_each_other_are_closed)
{
	PAIR(ring, SOCK_STREAM);
	PAIR(keeper, SOCK_STREAM);
	int tube[2];
	CHECK(pipe(tube) == 0 && send_file(ring[0], tube[1]) == 1 && close(tube[1]) == 0);
	CHECK(send_file(ring[0], ring[1]) == 1 && send_file(keeper[0], ring[1]) == 1);
	CHECK(close(ring[1]) == 0 && close(ring[0]) == 0 && close(keeper[0]) == 0);
	CHECK(ready(tube[0]) == 0 && close(keeper[1]) == 0);
	for (int i = 0; i < 100 && poll(&(struct pollfd){ tube[0] }, 1, 50) == 0; i++)
		close(socket(AF_UNIX, SOCK_STREAM, 0));
	CHECK(ready(tube[0]) == POLLHUP);
}

CASE(a_user_can_neither_hoard_files_nor_pass_for_another)
{
	PAIR(ends, SOCK_STREAM);
	CHECK(setsockopt(ends[1], SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)) == 0);
	CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 16, 16 }) == 0 && setuid(1234) == 0);
	struct ucred root = { getpid(), 0, getgid() };
	FAILS(send_control(ends[0], SCM_CREDENTIALS, &root, sizeof root), EPERM);
	struct { struct cmsghdr header; struct ucred sender; } control;
	struct msghdr message = { NULL, 0, &(struct iovec){ bytes, 1 }, 1, &control, sizeof control };
	CHECK(write(ends[0], "x", 1) == 1 && recvmsg(ends[1], &message, 0) == 1);
	CHECK(control.header.cmsg_type == SCM_CREDENTIALS);
	CHECK(control.sender.pid == getpid() && control.sender.uid == 1234);
	int sent = 0;
	while (sent < 100 && send_file(ends[0], 1) == 1)
		sent++;
	CHECK(errno == ETOOMANYREFS && sent == 17);
}
