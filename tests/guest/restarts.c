/* What becomes of descriptors when `net`, `pipe` or `tty` is killed. */

#include "inet.h"
#include <pty.h>
#include <sys/epoll.h>
#include <sys/un.h>

static void restart(const char *service)
{
	CHECK(finish(SPAWN(dup2(open("/dev/null", O_WRONLY), 1);
			   CHECK(execlp("svcctl", "svcctl", "kill", service, NULL) == 0))) == 0);
}

static void await_sleep(pid_t child)
{
	char path[32], text[256] = "";
	sprintf(path, "/proc/%d/stat", child);
	while (!strstr(text, ") S ") && !strstr(text, ") Z ")) {
		usleep(1000);
		int fd = open(path, O_RDONLY);
		CHECK(read(fd, text, sizeof text - 1) > 0 && close(fd) == 0);
	}
}

/* A child that has gone to sleep in the statements. */
#define SLEEPER(...) ({ pid_t sleeper = SPAWN(__VA_ARGS__); await_sleep(sleeper); sleeper; })

static int epoll_of(int fd, int flags)
{
	int list = epoll_create1(0);
	CHECK(epoll_ctl(list, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN | flags }) == 0);
	return list;
}

static int next_events(int list, int milliseconds)
{
	struct epoll_event event = { 0 };
	CHECK(epoll_wait(list, &event, 1, milliseconds) >= 0);
	return event.events;
}

static int listener(const char *address)
{
	int fd = bound(address, SOCK_STREAM);
	CHECK(listen(fd, 8) == 0);
	return fd;
}

static int dial(struct name name)
{
	int fd = socket(name.any.sa_family, SOCK_STREAM, 0);
	CHECK(connect_to(fd, name) == 0);
	return fd;
}

static int carries(int from, int to)
{
	char byte = 0;
	return write(from, "\n", 1) == 1 && read(to, &byte, 1) == 1 && byte == '\n';
}

/* Kills `service` under threads that read, poll and epoll one of its descriptors. */
static void only_its_own_fail(const char *service, int error)
{
	int server = listener("127.0.0.1"), tcp[2], ends[2], pair[2], pty[2], byte;
	tcp[1] = dial(own_name(server));
	tcp[0] = accept(server, NULL, NULL);
	CHECK(pipe(ends) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
	CHECK(openpty(&pty[1], &pty[0], NULL, NULL, NULL) == 0);
	struct { const char *service; int *ends; } all[] = {
		{ "net", tcp }, { "pipe", ends }, { "pipe", pair }, { "tty", pty },
	};
	int doomed = *service == 'n' ? tcp[0] : *service == 'p' ? ends[0] : pty[0];
	pid_t sleepers[] = {
		SLEEPER(FAILS(read(doomed, &byte, 1), error)),
		SLEEPER(CHECK(events(doomed, POLLIN) & POLLHUP)),
		SLEEPER(CHECK(next_events(epoll_of(doomed, EPOLLET), -1) & EPOLLHUP)),
	};
	restart(service);
	for (size_t i = 0; i < LENGTH(sleepers); i++)
		CHECK(finish(sleepers[i]) == 0);
	for (size_t i = 0; i < LENGTH(all); i++) {
		int *two = all[i].ends, is_socket = two == tcp || two == pair;
		if (strcmp(all[i].service, service) != 0) {
			CHECK(carries(two[1], two[0]));
			continue;
		}
		FAILS(write(two[1], "x", 1), is_socket ? ECONNRESET : EIO);
		CHECK(!is_socket || get(two[0], SOL_SOCKET, SO_ERROR) == ECONNRESET);
		CHECK(close(two[0]) == 0 && close(two[1]) == 0);
	}
}

CASE(the_death_of_net_resets_only_its_connections)
{
	only_its_own_fail("net", ECONNRESET);
}

CASE(the_death_of_pipe_fails_only_pipes_and_unix_connections)
{
	only_its_own_fail("pipe", EIO);
}

CASE(the_death_of_tty_fails_only_pseudo_terminals)
{
	only_its_own_fail("tty", EIO);
}

CASE(a_netlink_socket_fails_once_and_then_ends)
{
	int fd = socket(AF_NETLINK, SOCK_RAW, 0), byte;
	restart("net");
	FAILS(recv(fd, &byte, 1, 0), EIO);
	CHECK(recv(fd, &byte, 1, 0) == 0);
}

CASE(those_who_wait_on_a_listener_notice_nothing)
{
	int fds[] = { listener("127.0.0.1"), listener("::1"), listener("0.0.0.0") };
	int list = epoll_of(fds[2], EPOLLET);
	struct name names[] = { own_name(fds[0]), own_name(fds[1]), own_name(fds[2]) };
	for (int round = 0; round < 3; round++) {
		pid_t sleepers[] = {
			SLEEPER(CHECK(accept(fds[0], NULL, NULL) >= 0)),
			SLEEPER(CHECK(events(fds[1], POLLIN) == POLLIN && accept(fds[1], NULL, NULL) >= 0)),
			SLEEPER(CHECK(next_events(list, -1) == EPOLLIN && accept(fds[2], NULL, NULL) >= 0)),
		};
		restart("net");
		restart("net");
		for (size_t i = 0; i < LENGTH(fds); i++) {
			CHECK(events(fds[i], 0) == 0 && same(own_name(fds[i]), names[i]));
			int client = dial(names[i]);
			CHECK(finish(sleepers[i]) == 0 && close(client) == 0);
		}
	}
}

CASE(an_idle_listener_keeps_its_port_and_options_without_its_privileges)
{
	struct name name = named("127.0.0.1", 81);
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(set(fd, SOL_SOCKET, SO_KEEPALIVE, 1) == 0 && bind_to(fd, name) == 0 && listen(fd, 1) == 0);
	CHECK(set(fd, SOL_TCP, TCP_KEEPCNT, 3) == 0 && set(fd, SOL_TCP, TCP_KEEPCNT, 4) == 0);
	pid_t killer = SLEEPER(while (getppid() != 1 && access("/tmp/shed", F_OK)) usleep(1000); restart("net"));
	CHECK(setuid(1000) == 0 && creat("/tmp/shed", 0600) >= 0 && finish(killer) == 0);
	int client = dial(name);
	CHECK(carries(client, accept(fd, NULL, NULL)));
	CHECK(get(fd, SOL_SOCKET, SO_KEEPALIVE) == 1 && get(fd, SOL_TCP, TCP_KEEPCNT) == 4);
}

CASE(a_closed_listener_stays_closed)
{
	int fd = listener("127.0.0.1"), list = epoll_of(fd, 0);
	struct name name = own_name(fd);
	CHECK(close(fd) == 0);
	restart("net");
	CHECK(next_events(list, 0) == 0);
	FAILS(connect_to(socket(AF_INET, SOCK_STREAM, 0), name), ECONNREFUSED);
}

CASE(datagram_sockets_keep_their_addresses_and_peers)
{
	int server = bound("127.0.0.1", SOCK_DGRAM), client = socket(AF_INET, SOCK_DGRAM, 0), byte;
	CHECK(connect_to(client, own_name(server)) == 0);
	pid_t sleeper = SLEEPER(CHECK(read(server, &byte, 1) == 1));
	restart("net");
	CHECK(write(client, "x", 1) == 1 && finish(sleeper) == 0);
}

CASE(unix_listeners_come_back_under_their_names)
{
	struct sockaddr_un names[] = { { AF_UNIX, "/tmp/restarts.socket" }, { AF_UNIX, "\0restarts" } };
	for (size_t i = 0; i < LENGTH(names); i++) {
		int fd = socket(AF_UNIX, SOCK_STREAM, 0);
		CHECK(bind(fd, (void *)&names[i], sizeof names[i]) == 0 && listen(fd, 1) == 0);
		pid_t sleeper = SLEEPER(CHECK(accept(fd, NULL, NULL) >= 0));
		restart("pipe");
		int client = socket(AF_UNIX, SOCK_STREAM, 0);
		struct ucred peer = { 0 };
		CHECK(connect(client, (void *)&names[i], sizeof names[i]) == 0 && finish(sleeper) == 0);
		CHECK(getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) == 0);
		CHECK(peer.pid == getpid());
	}
}

/* No process has a descriptor of it when the service comes back. */
CASE(a_listener_in_flight_comes_back_when_it_is_used)
{
	int fd = listener("127.0.0.1"), pair[2];
	struct name name = own_name(fd);
	union { struct cmsghdr head; char bytes[CMSG_SPACE(sizeof fd)]; } rights = {
		{ CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS }
	};
	struct msghdr parcel = { NULL, 0, &(struct iovec){ &(char){ 0 }, 1 }, 1, &rights, sizeof rights, 0 };
	memcpy(CMSG_DATA(&rights.head), &fd, sizeof fd);
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
	CHECK(sendmsg(pair[0], &parcel, 0) == 1 && close(fd) == 0);
	restart("net");
	CHECK(close(socket(AF_INET, SOCK_STREAM, 0)) == 0 && recvmsg(pair[1], &parcel, 0) == 1);
	memcpy(&fd, CMSG_DATA(&rights.head), sizeof fd);
	CHECK(events(fd, 0) == 0);
	int client = dial(name);
	CHECK(carries(client, accept(fd, NULL, NULL)));
}
