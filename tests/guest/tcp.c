/* TCP sockets: opening, carrying data, closing, sharing ports, and their options. */

#include "inet.h"
#include <sys/epoll.h>
#include <sys/sendfile.h>

static char bytes[8 << 20], copy[sizeof bytes];

static int listener(const char *address, int backlog)
{
	int fd = bound(address, SOCK_STREAM);
	CHECK(listen(fd, backlog) == 0);
	return fd;
}

static int dial(struct name name)
{
	int fd = socket(name.any.sa_family, SOCK_STREAM, 0);
	CHECK(connect(fd, AT(name)) == 0);
	return fd;
}

#define PAIR(client, server) \
	int door = listener("127.0.0.1", 1), client = dial(own_name(door)), server = accept(door, 0, 0)

static struct tcp_info info(int fd)
{
	struct tcp_info info = { 0 };
	CHECK(getsockopt(fd, SOL_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info }) == 0);
	return info;
}

CASE(a_socket_without_a_connection_says_so)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(events(fd, 0) == (POLLOUT | POLLHUP) && same(own_name(fd), named("0.0.0.0", 0)));
	FAILS(read(fd, bytes, 1), ENOTCONN);
	FAILS(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
	FAILS(shutdown(fd, SHUT_RDWR), ENOTCONN);
	FAILS(accept(fd, 0, 0), EINVAL);
	FAILS(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
	FAILS(socketpair(AF_INET, SOCK_STREAM, 0, (int[2]){}), EOPNOTSUPP);
	FAILS(bind_to(fd, named("192.0.2.1", 0)), EADDRNOTAVAIL);
	FAILS(bind_to(fd, named("::1", 0)), EAFNOSUPPORT);
	FAILS(bind(fd, &(struct sockaddr){ .sa_family = AF_INET }, 3), EINVAL);
	CHECK(listen(fd, 1) == 0 && port_of(own_name(fd)) >= 32768 && events(fd, 0) == 0);
	FAILS(bind_to(fd, named("127.0.0.1", 0)), EINVAL);
	FAILS(connect_to(fd, own_name(fd)), EISCONN);
}

CASE(both_ends_agree_on_their_names)
{
	for (int v6 = 0; v6 < 2; v6++) {
		int door = listener(v6 ? "::1" : "127.0.0.2", 1), client = dial(own_name(door));
		struct name peer = { .length = sizeof peer.v6 };
		int server = accept(door, &peer.any, &peer.length);
		CHECK(same(peer, own_name(client)) && same(own_name(server), own_name(door)));
		CHECK(same(peer, named(v6 ? "::1" : "127.0.0.1", port_of(peer))));
		CHECK(getpeername(client, &peer.any, &peer.length) == 0 && same(peer, own_name(door)));
		FAILS(connect_to(client, peer), EISCONN);
		FAILS(listen(client, 1), EINVAL);
	}
}

CASE(a_listener_of_ipv6_takes_ipv4_unless_told_not_to)
{
	int door = listener("::", 1), port = port_of(own_name(door));
	dial(named("127.0.0.1", port));
	CHECK(same(own_name(accept(door, 0, 0)), named("::ffff:127.0.0.1", port)));
	FAILS(bind_to(socket(AF_INET, SOCK_STREAM, 0), named("0.0.0.0", port)), EADDRINUSE);
	FAILS(set(door, SOL_IPV6, IPV6_V6ONLY, 1), EINVAL);

	int only = socket(AF_INET6, SOCK_STREAM, 0), v4 = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(set(only, SOL_IPV6, IPV6_V6ONLY, 1) == 0 && listen(only, 1) == 0);
	port = port_of(own_name(only));
	FAILS(connect_to(v4, named("127.0.0.1", port)), ECONNREFUSED);
	CHECK(bind_to(socket(AF_INET, SOCK_STREAM, 0), named("0.0.0.0", port)) == 0);
}

CASE(connecting_without_waiting_reports_later)
{
	int door = bound("127.0.0.1", SOCK_STREAM), fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	FAILS(connect_to(fd, own_name(door)), EINPROGRESS);
	CHECK(events(fd, POLLOUT) == (POLLIN | POLLOUT | POLLERR | POLLHUP | POLLRDHUP));
	CHECK(get(fd, SOL_SOCKET, SO_ERROR) == ECONNREFUSED && get(fd, SOL_SOCKET, SO_ERROR) == 0);
	FAILS(connect_to(fd, own_name(door)), ECONNABORTED);
	CHECK(listen(door, 1) == 0);
	FAILS(connect_to(fd, own_name(door)), EINPROGRESS);
	CHECK(events(fd, POLLOUT) == POLLOUT && connect_to(fd, own_name(door)) == 0);
	FAILS(connect_to(fd, own_name(door)), EISCONN);
}

CASE(a_full_backlog_makes_the_next_connection_wait)
{
	int door = listener("127.0.0.1", 2), late = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	for (int i = 0; i < 3; i++)
		dial(own_name(door));
	FAILS(connect_to(late, own_name(door)), EINPROGRESS);
	FAILS(connect_to(late, own_name(door)), EALREADY);
	CHECK(accept(door, 0, 0) >= 0 && events(late, POLLOUT) == POLLOUT);
	close(door);
	FAILS((events(late, POLLIN), read(late, bytes, 1)), ECONNRESET);
}

CASE(shutting_a_listener_down_wakes_accept)
{
	int door = listener("127.0.0.1", 1);
	pid_t child = SPAWN(FAILS(accept(door, 0, 0), EINVAL));
	usleep(20000);
	CHECK(shutdown(door, SHUT_RD) == 0 && finish(child) == 0);
}

CASE(a_long_stream_arrives_whole)
{
	PAIR(client, server);
	for (size_t i = 0; i < sizeof bytes; i++)
		bytes[i] = i ^ i >> 11;
	pid_t child = SPAWN(CHECK(write(client, bytes, sizeof bytes) == sizeof bytes));
	CHECK(recv(server, copy, sizeof copy, MSG_WAITALL) == sizeof copy && finish(child) == 0);
	CHECK(memcmp(bytes, copy, sizeof bytes) == 0);

	int file = memfd_create("file", 0);
	CHECK(write(file, bytes, 1 << 20) == 1 << 20);
	child = SPAWN(CHECK(sendfile(client, file, &(off_t){ 5 }, 900000) == 900000));
	CHECK(recv(server, copy, 900000, MSG_WAITALL) == 900000 && finish(child) == 0);
	CHECK(memcmp(bytes + 5, copy, 900000) == 0);
}

CASE(peeking_leaves_the_data)
{
	PAIR(client, server);
	CHECK(write(client, "abcdef", 6) == 6 && recv(server, bytes, 4, MSG_PEEK) == 4);
	CHECK(inquire(server, FIONREAD) == 6 && read(server, bytes, 99) == 6);
	CHECK(memcmp(bytes, "abcdef", 6) == 0);
	FAILS(recv(server, bytes, 1, MSG_DONTWAIT), EAGAIN);
	FAILS(write(client, map(1, PROT_NONE), 1), EFAULT);
}

CASE(bytes_that_promise_more_arrive_with_what_follows)
{
	PAIR(client, server);
	pid_t child = SPAWN(CHECK(read(server, bytes, sizeof bytes) == 8193));
	CHECK(send(client, bytes, 8192, MSG_MORE) == 8192 && send(client, bytes, 1, 0) == 1);
	CHECK(finish(child) == 0);

	CHECK(set(client, SOL_TCP, TCP_CORK, 1) == 0 && write(client, "ab", 2) == 2);
	CHECK(write(client, "c", 1) == 1 && set(client, SOL_TCP, TCP_CORK, 0) == 0);
	CHECK(read(server, bytes, 99) == 3);
	CHECK(send(client, "late", 4, MSG_MORE) == 4 && read(server, bytes, 99) == 4);
}

CASE(one_direction_can_close_before_the_other)
{
	PAIR(client, server);
	CHECK(write(client, "ask", 3) == 3 && shutdown(client, SHUT_WR) == 0);
	FAILS(send(client, "x", 1, MSG_NOSIGNAL), EPIPE);
	CHECK(events(server, POLLRDHUP) == (POLLIN | POLLOUT | POLLRDHUP));
	CHECK(read(server, bytes, 9) == 3 && read(server, bytes, 9) == 0);
	CHECK(info(server).tcpi_state == TCP_CLOSE_WAIT);
	CHECK(write(server, "reply", 5) == 5 && close(server) == 0);
	CHECK(events(client, POLLRDHUP) == (POLLIN | POLLOUT | POLLRDHUP | POLLHUP));
	CHECK(read(client, bytes, 9) == 5 && read(client, bytes, 9) == 0);
}

CASE(writing_to_a_peer_that_has_closed_breaks_the_pipe)
{
	PAIR(client, server);
	CHECK(close(server) == 0 && read(client, bytes, 1) == 0 && write(client, "x", 1) == 1);
	CHECK(events(client, POLLERR) & POLLHUP);
	CHECK(finish(SPAWN(CHECK(write(client, "x", 1) == 0))) == -SIGPIPE);
}

CASE(closing_with_data_unread_or_no_time_to_linger_resets)
{
	PAIR(client, server);
	CHECK(write(client, "x", 1) == 1 && events(server, POLLIN) && close(server) == 0);
	FAILS(read(client, bytes, 1), ECONNRESET);
	CHECK(read(client, bytes, 1) == 0);
	FAILS(getpeername(client, &(struct sockaddr){}, &(socklen_t){ 16 }), ENOTCONN);

	client = dial(own_name(door));
	struct linger at_once = { 1, 0 };
	CHECK(setsockopt(client, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once) == 0);
	server = accept(door, 0, 0);
	close(client);
	FAILS(read(server, bytes, 1), ECONNRESET);
}

CASE(what_is_queued_at_close_still_arrives)
{
	PAIR(client, server);
	ssize_t sent = 0, count;
	while ((count = send(client, bytes, 100000, MSG_DONTWAIT)) > 0)
		sent += count;
	CHECK(errno == EAGAIN && !(events(client, 0) & POLLOUT) && inquire(client, TIOCOUTQ) > 0);
	close(client);
	while ((count = read(server, bytes, 70000)) > 0)
		sent -= count;
	CHECK(count == 0 && sent == 0);
}

CASE(waiting_ends_at_the_time_out)
{
	PAIR(client, server);
	struct timeval brief = { 0, 20000 };
	CHECK(setsockopt(server, SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof brief) == 0);
	FAILS(read(server, bytes, 1), EAGAIN);
	CHECK(setsockopt(client, SOL_SOCKET, SO_SNDTIMEO, &brief, sizeof brief) == 0);
	while (write(client, bytes, sizeof bytes) > 0) {}
	CHECK(errno == EAGAIN);
}

CASE(every_arrival_is_an_edge)
{
	PAIR(client, server);
	int epoll = epoll_create1(0);
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, server, &event) == 0);
	for (int i = 0; i < 3; i++) {
		CHECK(write(client, "x", 1) == 1 && epoll_wait(epoll, &event, 1, -1) == 1);
		CHECK(epoll_wait(epoll, &event, 1, 0) == 0);
	}
}

CASE(an_urgent_byte_is_read_apart)
{
	PAIR(client, server);
	FAILS(recv(server, bytes, 1, MSG_OOB), EINVAL);
	CHECK(send(client, "ab!", 3, MSG_OOB) == 3 && write(client, "cd", 2) == 2);
	CHECK(events(server, POLLPRI) & POLLPRI && inquire(server, SIOCATMARK) == 0);
	CHECK(recv(server, bytes, 9, MSG_OOB) == 1 && *bytes == '!');
	FAILS(recv(server, bytes, 1, MSG_OOB), EINVAL);
	CHECK(read(server, bytes, 9) == 2 && inquire(server, SIOCATMARK) == 1);
	CHECK(read(server, bytes, 9) == 2 && *bytes == 'c');
}

static int reusing(int option, struct name name)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(set(fd, SOL_SOCKET, option, 1) == 0);
	return bind(fd, AT(name)) == 0 && listen(fd, 64) == 0 ? fd : -1;
}

CASE(a_port_in_time_wait_is_free_only_to_those_who_reuse_addresses)
{
	int door = reusing(SO_REUSEADDR, named("127.0.0.1", 0));
	struct name name = own_name(door);
	FAILS(reusing(SO_REUSEADDR, name), EADDRINUSE);
	int client = dial(name);
	CHECK(close(accept(door, 0, 0)) == 0 && read(client, bytes, 1) == 0);
	CHECK(close(client) == 0 && close(door) == 0);
	FAILS(bind_to(socket(AF_INET, SOCK_STREAM, 0), name), EADDRINUSE);
	CHECK(reusing(SO_REUSEADDR, name) >= 0);
}

CASE(listeners_that_reuse_a_port_share_its_connections)
{
	int first = reusing(SO_REUSEPORT, named("127.0.0.1", 0));
	struct name name = own_name(first);
	int second = reusing(SO_REUSEPORT, name);
	FAILS(reusing(SO_REUSEADDR, name), EADDRINUSE);
	for (int i = 0; i < 40; i++)
		dial(name);
	CHECK(events(first, 0) == POLLIN && events(second, 0) == POLLIN);
	CHECK(setuid(1234) == 0);
	FAILS(reusing(SO_REUSEPORT, name), EADDRINUSE);
	FAILS(reusing(SO_REUSEADDR, named("127.0.0.1", 80)), EACCES);
}

CASE(options_keep_their_values_and_pass_to_accepted_sockets)
{
	int door = listener("127.0.0.1", 1);
	CHECK(get(door, SOL_TCP, TCP_KEEPIDLE) == 7200 && get(door, SOL_SOCKET, SO_ACCEPTCONN) == 1);
	CHECK(set(door, SOL_TCP, TCP_NODELAY, 5) == 0 && set(door, SOL_TCP, TCP_KEEPIDLE, 30) == 0);
	CHECK(set(door, SOL_SOCKET, SO_RCVBUF, 10000) == 0 && set(door, SOL_IP, IP_TOS, 16) == 0);
	CHECK(setsockopt(door, SOL_TCP, TCP_CONGESTION, "reno", 4) == 0);
	FAILS(setsockopt(door, SOL_TCP, TCP_CONGESTION, "none", 4), ENOENT);
	FAILS(set(door, SOL_TCP, TCP_KEEPCNT, 0), EINVAL);
	FAILS(set(door, SOL_TCP, 999, 1), ENOPROTOOPT);
	FAILS(setsockopt(door, SOL_SOCKET, SO_KEEPALIVE, "", 1), EINVAL);
	int client = dial(own_name(door)), server = accept(door, 0, 0);
	CHECK(get(server, SOL_TCP, TCP_NODELAY) == 1 && get(server, SOL_TCP, TCP_KEEPIDLE) == 30);
	CHECK(get(server, SOL_SOCKET, SO_RCVBUF) == 20000 && get(client, SOL_TCP, TCP_NODELAY) == 0);
	CHECK(get(server, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP);
	CHECK(info(door).tcpi_state == TCP_LISTEN && info(server).tcpi_state == TCP_ESTABLISHED);
	CHECK(info(server).tcpi_snd_cwnd == 10 && info(server).tcpi_snd_mss > 1000);
}

CASE(a_deferred_connection_is_accepted_with_its_first_data)
{
	int door = listener("127.0.0.1", 1);
	CHECK(set(door, SOL_TCP, TCP_DEFER_ACCEPT, 30) == 0);
	int client = dial(own_name(door));
	CHECK(events(door, 0) == 0 && write(client, "GET", 3) == 3);
	CHECK(recv(accept(door, 0, 0), bytes, 9, 0) == 3);
}
