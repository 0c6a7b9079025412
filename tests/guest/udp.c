/* Datagram sockets of the Internet: UDP and raw ones, their errors and their control messages. */

#include "inet.h"
#include <linux/errqueue.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>

static char bytes[70000];

static ssize_t send_to(int fd, const void *data, size_t length, int flags, struct name name)
{
	return sendto(fd, data, length, flags, AT(name));
}

/* Receives a message, and gives the data of its control message of `type`, or NULL. */
static void *receive_control(int fd, int flags, int level, int type)
{
	static _Alignas(struct cmsghdr) char control[256];
	struct msghdr message = { .msg_iov = &(struct iovec){ bytes, 99 }, .msg_iovlen = 1,
				  .msg_control = control, .msg_controllen = sizeof control };
	CHECK(recvmsg(fd, &message, flags) >= 0);
	for (struct cmsghdr *c = CMSG_FIRSTHDR(&message); c; c = CMSG_NXTHDR(&message, c))
		if (c->cmsg_level == level && c->cmsg_type == type)
			return CMSG_DATA(c);
	return NULL;
}

CASE(messages_keep_their_bounds_and_their_sender)
{
	for (int v6 = 0; v6 < 2; v6++) {
		int a = bound(v6 ? "::1" : "127.0.0.1", SOCK_DGRAM), b = bound(v6 ? "::" : "0.0.0.0", SOCK_DGRAM);
		struct name to = own_name(a), from = { .length = sizeof from.v6 };
		int longest = v6 ? 65527 : 65507;
		FAILS(write(b, "x", 1), EDESTADDRREQ);
		FAILS(send_to(b, bytes, longest + 1, 0, to), EMSGSIZE);
		FAILS(send_to(b, map(1, PROT_NONE), 1, 0, to), EFAULT);
		CHECK(send_to(b, "hello", 5, 0, to) == 5 && send_to(b, "", 0, 0, to) == 0);
		CHECK(send_to(b, bytes, longest, 0, to) == longest);
		CHECK(recv(a, bytes, 2, MSG_PEEK | MSG_TRUNC) == 5 && inquire(a, FIONREAD) == 5);
		CHECK(recvfrom(a, bytes, 2, 0, &from.any, &from.length) == 2);
		CHECK(same(from, named(v6 ? "::1" : "127.0.0.1", port_of(own_name(b)))));
		CHECK(recv(a, bytes, 9, 0) == 0 && read(a, bytes, sizeof bytes) == longest);
		CHECK(events(a, 0) == POLLOUT);
	}
}

CASE(a_socket_with_a_peer_hears_only_that)
{
	int a = socket(AF_INET, SOCK_DGRAM, 0), b = bound("127.0.0.1", SOCK_DGRAM);
	CHECK(connect_to(a, own_name(b)) == 0);
	struct name name = own_name(a);
	CHECK(same(name, named("127.0.0.1", port_of(name))) && port_of(name) != 0);
	CHECK(send_to(socket(AF_INET, SOCK_DGRAM, 0), "other", 5, 0, name) == 5);
	CHECK(send_to(b, "peer", 4, 0, name) == 4 && read(a, bytes, 9) == 4);
	CHECK(connect(a, &(struct sockaddr){ .sa_family = AF_UNSPEC }, 16) == 0);
	CHECK(same(own_name(a), named("0.0.0.0", 0)));
}

CASE(a_closed_port_is_reported_to_those_who_can_tell)
{
	int gone = bound("127.0.0.1", SOCK_DGRAM), fd = socket(AF_INET, SOCK_DGRAM, 0);
	struct name name = own_name(gone);
	CHECK(set(fd, SOL_IP, IP_RECVERR, 1) == 0 && bind_to(fd, named("127.0.0.1", 0)) == 0);
	CHECK(close(gone) == 0 && send_to(fd, "lost", 4, 0, name) == 4 && events(fd, POLLERR) & POLLERR);
	struct sock_extended_err *error = receive_control(fd, MSG_ERRQUEUE, SOL_IP, IP_RECVERR);
	CHECK(error && error->ee_errno == ECONNREFUSED && error->ee_origin == SO_EE_ORIGIN_ICMP);
	CHECK(memcmp(bytes, "lost", 4) == 0 && events(fd, 0) == POLLOUT);

	CHECK(set(fd, SOL_IP, IP_RECVERR, 0) == 0 && send_to(fd, "x", 1, 0, name) == 1);
	CHECK(events(fd, 0) == POLLOUT && connect_to(fd, name) == 0 && write(fd, "x", 1) == 1);
	FAILS(read(fd, bytes, 1), ECONNREFUSED);
}

CASE(pieces_that_promise_more_make_one_message)
{
	int fd = bound("127.0.0.1", SOCK_DGRAM);
	CHECK(connect_to(fd, own_name(fd)) == 0);
	CHECK(send(fd, bytes, 8192, MSG_MORE) == 8192 && events(fd, 0) == POLLOUT);
	CHECK(send(fd, bytes, 1, 0) == 1 && read(fd, bytes, sizeof bytes) == 8193);
	CHECK(set(fd, SOL_UDP, UDP_CORK, 1) == 0 && write(fd, "a", 1) == 1 && write(fd, "b", 1) == 1);
	CHECK(set(fd, SOL_UDP, UDP_CORK, 0) == 0 && read(fd, bytes, 9) == 2);
}

CASE(control_messages_describe_the_packet)
{
	int fd = bound("0.0.0.0", SOCK_DGRAM);
	CHECK(set(fd, SOL_IP, IP_PKTINFO, 1) == 0 && set(fd, SOL_IP, IP_RECVTTL, 1) == 0);
	CHECK(set(fd, SOL_IP, IP_TTL, 7) == 0);
	CHECK(send_to(fd, "x", 1, 0, named("127.0.0.9", port_of(own_name(fd)))) == 1);
	int *number = receive_control(fd, MSG_PEEK, SOL_IP, IP_TTL);
	CHECK(number && *number == 7);
	struct in_pktinfo *info = receive_control(fd, 0, SOL_IP, IP_PKTINFO);
	CHECK(info && info->ipi_ifindex == 1 && info->ipi_addr.s_addr == inet_addr("127.0.0.9"));

	fd = bound("::1", SOCK_DGRAM);
	CHECK(set(fd, SOL_IPV6, IPV6_RECVTCLASS, 1) == 0 && connect_to(fd, own_name(fd)) == 0);
	struct { struct cmsghdr header; int value; } class = {
		{ .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_IPV6, .cmsg_type = IPV6_TCLASS }, 40
	};
	struct msghdr message = { .msg_iov = &(struct iovec){ "x", 1 }, .msg_iovlen = 1,
				  .msg_control = &class, .msg_controllen = sizeof class };
	CHECK(sendmsg(fd, &message, 0) == 1);
	number = receive_control(fd, 0, SOL_IPV6, IPV6_TCLASS);
	CHECK(number && *number == 40);
	class.value = 256;
	FAILS(sendmsg(fd, &message, 0), EINVAL);
}

CASE(a_socket_of_ipv6_exchanges_with_ipv4)
{
	int v6 = bound("::", SOCK_DGRAM), v4 = bound("127.0.0.1", SOCK_DGRAM);
	struct name from = { .length = sizeof from.v6 };
	CHECK(send_to(v4, "x", 1, 0, named("127.0.0.1", port_of(own_name(v6)))) == 1);
	CHECK(recvfrom(v6, bytes, 9, 0, &from.any, &from.length) == 1);
	CHECK(same(from, named("::ffff:127.0.0.1", port_of(own_name(v4)))));
	CHECK(send_to(v6, "yz", 2, 0, from) == 2 && read(v4, bytes, 9) == 2);
}

CASE(a_broadcast_needs_leave_and_reaches_all_who_share_the_port)
{
	int a = socket(AF_INET, SOCK_DGRAM, 0), b = socket(AF_INET, SOCK_DGRAM, 0);
	CHECK(set(a, SOL_SOCKET, SO_REUSEADDR, 1) == 0 && bind_to(a, named("0.0.0.0", 0)) == 0);
	FAILS(bind_to(b, own_name(a)), EADDRINUSE);
	CHECK(set(b, SOL_SOCKET, SO_REUSEADDR, 1) == 0 && bind_to(b, own_name(a)) == 0);
	struct name all = named("127.255.255.255", port_of(own_name(a)));
	FAILS(send_to(a, "x", 1, 0, all), EACCES);
	CHECK(set(a, SOL_SOCKET, SO_BROADCAST, 1) == 0 && send_to(a, "x", 1, 0, all) == 1);
	CHECK(read(a, bytes, 9) == 1 && read(b, bytes, 9) == 1);
}

CASE(a_member_hears_its_group)
{
	int fd = bound("0.0.0.0", SOCK_DGRAM);
	struct name group = named("239.1.2.3", port_of(own_name(fd)));
	struct ip_mreqn on_loopback = { .imr_multiaddr = group.v4.sin_addr, .imr_ifindex = 1 };
	CHECK(setsockopt(fd, SOL_IP, IP_MULTICAST_IF, &on_loopback, sizeof on_loopback) == 0);
	CHECK(send_to(fd, "early", 5, 0, group) == 5);
	CHECK(setsockopt(fd, SOL_IP, IP_ADD_MEMBERSHIP, &on_loopback, sizeof on_loopback) == 0);
	FAILS(setsockopt(fd, SOL_IP, IP_ADD_MEMBERSHIP, &on_loopback, sizeof on_loopback), EADDRINUSE);
	CHECK(send_to(fd, "x", 1, 0, group) == 1 && read(fd, bytes, 9) == 1);
}

CASE(a_raw_socket_sees_an_echo_and_its_answer)
{
	int fd = socket(AF_INET, SOCK_RAW, IPPROTO_ICMP);
	struct icmphdr echo = { .type = ICMP_ECHO, .checksum = 0xffff ^ ICMP_ECHO };
	CHECK(send_to(fd, &echo, sizeof echo, 0, named("127.0.0.1", 0)) == sizeof echo);
	CHECK(read(fd, bytes, 99) == 28 && bytes[0] == 0x45 && bytes[20] == ICMP_ECHO);
	CHECK(read(fd, bytes, 99) == 28 && bytes[20] == ICMP_ECHOREPLY);
	CHECK(setuid(1234) == 0);
	FAILS(socket(AF_INET, SOCK_RAW, IPPROTO_ICMP), EPERM);
}
