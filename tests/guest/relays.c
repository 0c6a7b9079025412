/* The many ways to move data through an Internet socket, and to ask about interfaces. */

#include "inet.h"
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

struct ends { int near, far; };

static struct ends connected(void)
{
	int listener = bound("127.0.0.1", SOCK_STREAM), near = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(listen(listener, 1) == 0 && connect_to(near, own_name(listener)) == 0);
	struct ends ends = { near, accept(listener, NULL, NULL) };
	close(listener);
	return ends;
}

enum { LONG = 3 << 20 };

static char *pattern(void)
{
	char *bytes = map(LONG / PAGE, PROT_READ | PROT_WRITE);
	for (int i = 0; i < LONG; i += 61)
		bytes[i] = i / 61 % 251 + 1;
	return bytes;
}

/* Expects exactly `length` of `bytes` from `fd`, in a child. */
static pid_t expect(struct ends ends, const char *bytes, size_t length)
{
	return SPAWN(
		close(ends.near);
		char *into = map(LONG / PAGE + 1, PROT_READ | PROT_WRITE);
		struct iovec pieces[] = { { into, 1 }, { NULL, 0 }, { into + 1, 70000 }, { into + 70001, LONG - 70000 } };
		struct msghdr message = { .msg_iov = pieces, .msg_iovlen = LENGTH(pieces) };
		CHECK(recvmsg(ends.far, &message, MSG_WAITALL) == (ssize_t)length);
		CHECK(memcmp(into, bytes, length) == 0));
}

CASE(pieces_of_any_size_arrive_in_order)
{
	struct ends ends = connected();
	char *bytes = pattern();
	pid_t reader = expect(ends, bytes, LONG);
	struct iovec small[] = { { bytes, 3 }, { bytes + 3, 7 } };
	struct iovec large[] = { { bytes + 10, 90 }, { NULL, 0 }, { bytes + 100, LONG - 100 }, { NULL, 0 } };
	CHECK(writev(ends.near, small, LENGTH(small)) == 10);
	CHECK(writev(ends.near, large, LENGTH(large)) == LONG - 10);
	close(ends.near);
	CHECK(finish(reader) == 0);
}

CASE(a_file_is_sent_whole_though_the_socket_fills)
{
	struct ends ends = connected();
	char *bytes = pattern();
	int file = open("/tmp", O_TMPFILE | O_RDWR, 0600);
	CHECK(write(file, bytes, LONG) == LONG);
	CHECK(set(ends.near, SOL_SOCKET, SO_SNDBUF, 50000) == 0);
	CHECK(fcntl(ends.near, F_SETFL, O_NONBLOCK) == 0);
	off_t offset = 5;
	while (sendfile(ends.near, file, &offset, LONG) > 0) {}
	CHECK(errno == EAGAIN && offset > 5 && offset < LONG);
	pid_t reader = expect(ends, bytes + 5, LONG - 5);
	while (events(ends.near, POLLOUT) && sendfile(ends.near, file, &offset, LONG) != 0 && !failures) {}
	CHECK(offset == LONG && lseek(file, 0, SEEK_CUR) == LONG);
	close(ends.near);
	CHECK(finish(reader) == 0);
}

CASE(splicing_carries_one_connection_into_another)
{
	struct ends in = connected(), out = connected();
	char *bytes = pattern();
	pid_t writer = SPAWN(CHECK(write(in.near, bytes, 200000) == 200000));
	close(in.near);
	pid_t reader = expect(out, bytes, 200000);
	int through[2];
	CHECK(pipe(through) == 0);
	for (ssize_t count; (count = splice(in.far, NULL, through[1], NULL, 30000, 0)) > 0;)
		CHECK(splice(through[0], NULL, out.near, NULL, count, 0) == count);
	close(out.near);
	CHECK(finish(writer) == 0 && finish(reader) == 0);
}

CASE(a_peek_can_wait_for_all_and_bytes_can_be_dropped_unseen)
{
	struct ends ends = connected();
	char text[8] = "";
	CHECK(write(ends.near, "abc", 3) == 3);
	pid_t writer = SPAWN(usleep(50000); CHECK(write(ends.near, "def", 3) == 3));
	CHECK(recv(ends.far, text, 5, MSG_PEEK | MSG_WAITALL) == 5 && !strcmp(text, "abcde"));
	CHECK(recv(ends.far, NULL, 4, MSG_TRUNC) == 4 && finish(writer) == 0);
	close(ends.near);
	CHECK(recv(ends.far, text, 5, MSG_PEEK | MSG_WAITALL) == 2 && !memcmp(text, "ef", 2));
}

CASE(a_batch_of_datagrams_goes_in_one_call)
{
	int to = bound("::1", SOCK_DGRAM), from = bound("::1", SOCK_DGRAM);
	char texts[3][4] = { "one", "two" }, seen[3][4] = {};
	struct iovec sent[2], got[3];
	struct mmsghdr out[2], in[3];
	for (int i = 0; i < 3; i++) {
		got[i] = (struct iovec){ seen[i], sizeof seen[i] };
		in[i] = (struct mmsghdr){ .msg_hdr = { .msg_iov = &got[i], .msg_iovlen = 1 } };
	}
	for (int i = 0; i < 2; i++) {
		sent[i] = (struct iovec){ texts[i], 3 };
		out[i] = (struct mmsghdr){ .msg_hdr = { .msg_iov = &sent[i], .msg_iovlen = 1 } };
	}
	CHECK(connect_to(from, own_name(to)) == 0 && sendmmsg(from, out, 2, 0) == 2);
	CHECK(recvmmsg(to, in, 2, 0, NULL) == 2 && in[1].msg_len == 3);
	CHECK(memcmp(texts, seen, sizeof texts) == 0);
	FAILS(recvmmsg(to, in, 3, MSG_DONTWAIT, NULL), EAGAIN);
}

CASE(a_lingering_close_waits_until_its_time_is_up)
{
	struct ends ends = connected();
	char *bytes = pattern();
	while (send(ends.near, bytes, LONG, MSG_DONTWAIT) > 0) {}
	CHECK(setsockopt(ends.near, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 1 }, 8) == 0);
	struct timespec before, after;
	clock_gettime(CLOCK_MONOTONIC, &before);
	CHECK(close(ends.near) == 0);
	clock_gettime(CLOCK_MONOTONIC, &after);
	CHECK((after.tv_sec - before.tv_sec) * 1000 + (after.tv_nsec - before.tv_nsec) / 1000000 >= 900);

	/* It would hang, if acknowledgement or exit did not end the wait. */
	struct linger for_long = { 1, 100000 };
	ends = connected();
	CHECK(setsockopt(ends.near, SOL_SOCKET, SO_LINGER, &for_long, 8) == 0);
	CHECK(write(ends.near, "a", 1) == 1 && close(ends.near) == 0);
	CHECK(finish(SPAWN(
		ends = connected();
		while (send(ends.near, bytes, LONG, MSG_DONTWAIT) > 0) {}
		CHECK(setsockopt(ends.near, SOL_SOCKET, SO_LINGER, &for_long, 8) == 0))) == 0);
}

CASE(the_c_library_finds_loopback)
{
	char name[IF_NAMESIZE];
	CHECK(if_nametoindex("lo") == 1 && !strcmp(if_indextoname(1, name), "lo"));
	CHECK(if_nametoindex("none") == 0 && errno == ENODEV);
	struct ifaddrs *all;
	int families = 0;
	CHECK(getifaddrs(&all) == 0);
	for (struct ifaddrs *one = all; one; one = one->ifa_next) {
		CHECK(!strcmp(one->ifa_name, "lo") && (one->ifa_flags & 0xffff) == (IFF_UP | IFF_LOOPBACK | IFF_RUNNING));
		families |= 1 << one->ifa_addr->sa_family;
		if (one->ifa_addr->sa_family == AF_INET)
			CHECK(!memcmp(one->ifa_netmask->sa_data + 2, "\xff\0\0", 4));
	}
	CHECK(families == (1 << AF_INET | 1 << AF_INET6 | 1 << AF_PACKET));
}

CASE(the_list_of_addresses_is_measured_and_cut_to_whole_entries)
{
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	struct ifreq entries[2];
	struct ifconf list = {};
	CHECK(ioctl(fd, SIOCGIFCONF, &list) == 0 && list.ifc_len == sizeof *entries);
	list = (struct ifconf){ sizeof *entries - 1, { .ifcu_req = entries } };
	CHECK(ioctl(fd, SIOCGIFCONF, &list) == 0 && list.ifc_len == 0);
	list.ifc_len = sizeof entries;
	CHECK(ioctl(fd, SIOCGIFCONF, &list) == 0 && !strcmp(entries->ifr_name, "lo"));
	list.ifc_buf = map(1, PROT_NONE);
	FAILS(ioctl(fd, SIOCGIFCONF, &list), EFAULT);
	FAILS(ioctl(fd, SIOCGIFFLAGS, NULL), EFAULT);
}

CASE(netlink_gives_each_socket_a_port_and_returns_a_bad_request)
{
	int first = socket(AF_NETLINK, SOCK_RAW, 0), second = socket(AF_NETLINK, SOCK_DGRAM, 0);
	struct sockaddr_nl name = { .nl_family = AF_NETLINK };
	CHECK(bind(first, (void *)&name, sizeof name) == 0);
	CHECK(getsockname(first, (void *)&name, &(socklen_t){ sizeof name }) == 0);
	CHECK(name.nl_pid == (unsigned)getpid());
	FAILS(bind(second, (void *)&name, sizeof name), EADDRINUSE);
	FAILS(socket(AF_NETLINK, SOCK_STREAM, 0), ESOCKTNOSUPPORT);

	struct { struct nlmsghdr header; struct ifinfomsg link; } request = {
		{ sizeof request, RTM_GETLINK, NLM_F_REQUEST, 7, 0 }, { .ifi_index = 99 } };
	struct { struct nlmsghdr header; struct nlmsgerr error; } answer;
	CHECK(write(second, &request, sizeof request) == sizeof request);
	CHECK(recv(second, &answer, sizeof answer, MSG_TRUNC) == sizeof answer + sizeof request.link);
	CHECK(answer.header.nlmsg_type == NLMSG_ERROR && answer.header.nlmsg_seq == 7);
	CHECK(answer.error.error == -ENODEV && (int)answer.header.nlmsg_pid < 0);
	FAILS(recv(second, &answer, sizeof answer, MSG_DONTWAIT), EAGAIN);
}
