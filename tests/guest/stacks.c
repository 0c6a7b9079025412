/* Two network stacks, as in examples/two-stacks.toml. This runs as root in each: `agent` in `lab`,
 * and the other cases in `net`, which have the agent make sockets and run commands. */

#include "inet.h"
#include <net/if.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/un.h>

#define CHOOSE_STACK 0x4d4e4554
#define LAB_PORT 80

static const struct sockaddr_un meeting = { AF_UNIX, "\0stacks" };

/* What the agent answers: a command's status, or with no command a new socket. */
struct answer {
	int status;
	struct iovec data;
	struct msghdr message;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static struct msghdr *frame(struct answer *answer)
{
	answer->data = (struct iovec){ &answer->status, sizeof answer->status };
	answer->message = (struct msghdr){ NULL, 0, &answer->data, 1, answer->control, sizeof answer->control };
	return &answer->message;
}

CASE(agent)
{
	int door = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	CHECK(bind(door, (void *)&meeting, sizeof meeting) == 0 && listen(door, 1) == 0);
	for (int caller; (caller = accept(door, NULL, NULL)) >= 0; close(caller)) {
		char command[256] = "";
		CHECK(read(caller, command, sizeof command - 1) > 0);
		struct answer answer = { *command ? system(command) : 0 };
		int made = socket(AF_INET, SOCK_STREAM, 0);
		struct cmsghdr *header = CMSG_FIRSTHDR(frame(&answer));
		*header = (struct cmsghdr){ CMSG_LEN(sizeof made), SOL_SOCKET, SCM_RIGHTS };
		memcpy(CMSG_DATA(header), &made, sizeof made);
		CHECK(sendmsg(caller, &answer.message, 0) > 0 && close(made) == 0);
	}
}

static pid_t agent_pid;

static int ask_agent(const char *command)
{
	int door = socket(AF_UNIX, SOCK_SEQPACKET, 0), made;
	while (connect(door, (void *)&meeting, sizeof meeting) != 0)
		usleep(10000);
	struct answer answer;
	struct ucred peer;
	CHECK(getsockopt(door, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) == 0);
	agent_pid = peer.pid;
	CHECK(write(door, command, strlen(command) + 1) > 0 && recvmsg(door, frame(&answer), 0) > 0);
	memcpy(&made, CMSG_DATA(CMSG_FIRSTHDR(&answer.message)), sizeof made);
	close(door);
	return *command ? (close(made), answer.status) : made;
}

static int in_net(const char *command)
{
	return *command ? system(command) : socket(AF_INET, SOCK_STREAM, 0);
}

static const struct stack {
	const char *name, *nic, *subnet;
	/* Runs a command there, or with none makes a socket. */
	int (*act)(const char *command);
} stacks[] = { { "net", "eth0", "10.0.2", in_net }, { "lab", "lab0", "10.0.3", ask_agent } };

#define RUNS(stack, ...) ({ \
	char command[256]; \
	snprintf(command, sizeof command, __VA_ARGS__); \
	(stack)->act(command) == 0; \
})

struct connection { int listener, near, far; };

static struct connection connect_in(const struct stack *stack)
{
	struct connection made = { stack->act(""), stack->act("") };
	CHECK(bind_to(made.listener, named("127.0.0.1", 0)) == 0 && listen(made.listener, 1) == 0);
	struct name name = own_name(made.listener);
	CHECK(connect(made.near, AT(name)) == 0 && (made.far = accept(made.listener, NULL, NULL)) >= 0);
	return made;
}

static int carries(struct connection connection)
{
	char byte;
	return send(connection.near, "x", 1, MSG_NOSIGNAL) == 1 && read(connection.far, &byte, 1) == 1;
}

CASE(each_stack_shows_only_its_own_nic)
{
	for (int i = 0; i < 2; i++) {
		const struct stack *own = &stacks[i], *other = &stacks[1 - i];
		CHECK(RUNS(own, "ip -o address | grep -q '%s.*%s.15'", own->nic, own->subnet));
		CHECK(RUNS(own, "ping -qc1 %s.2 >/dev/null", own->subnet));
		CHECK(RUNS(own, "grep -q %s /proc/net/dev", own->nic));
		CHECK(RUNS(own, "! { ip address; ifconfig -a; cat /proc/net/*; } | grep -e %s -e %s.1",
			   other->nic, other->subnet));
		CHECK(RUNS(own, "! ip link set %s down 2>/dev/null", other->nic));
		CHECK(RUNS(own, "! ifconfig %s down 2>/dev/null", other->nic));
	}
	CHECK(ask_agent("! cat /sys/class/net/eth0/address 2>/dev/null") == 0);
}

CASE(root_has_no_way_into_another_stack)
{
	CHECK(ask_agent("echo >/tmp/page; until wget -qO- 127.0.0.1/page >/dev/null 2>&1; do sleep 0.1; done") == 0);
	struct name server = named("127.0.0.1", LAB_PORT);
	FAILS(connect(in_net(""), AT(server)), ECONNREFUSED);
	CHECK(in_net("! grep :0050 /proc/net/tcp /proc/net/tcp6") == 0);
	FAILS(prctl(CHOOSE_STACK, 1, 0, 0, 0), EPERM);
	/* A socket that it was handed is no handle on the rest of that stack. */
	FAILS(ioctl(ask_agent(""), SIOCGIFFLAGS, &(struct ifreq){ .ifr_name = "lab0" }), ENODEV);

	pid_t barred[] = { agent_pid, 1 };
	for (size_t i = 0; i < LENGTH(barred); i++) {
		char path[32];
		struct iovec piece = { path, 1 };
		FAILS(ptrace(PTRACE_SEIZE, barred[i], 0, 0), EPERM);
		FAILS(process_vm_writev(barred[i], &piece, 1, &piece, 1, 0), EPERM);
		FAILS(syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, barred[i], 0), 0, 0), EPERM);
		snprintf(path, sizeof path, "/proc/%d/fd/0", barred[i]);
		FAILS(open(path, O_RDONLY), EACCES);
	}
}

CASE(one_wait_spans_both_stacks)
{
	struct connection both[] = { connect_in(&stacks[0]), connect_in(&stacks[1]) };
	struct pollfd watched[] = { { both[0].far, POLLIN }, { both[1].far, POLLIN } };
	int list = epoll_create1(0);
	for (int i = 0; i < 2; i++)
		CHECK(epoll_ctl(list, EPOLL_CTL_ADD, both[i].far, &(struct epoll_event){ EPOLLIN, { .fd = i } }) == 0);
	for (int round = 0; round < 4; round++) {
		int i = round % 2;
		struct epoll_event events[2];
		pid_t writer = SPAWN(usleep(20000); CHECK(write(both[i].near, "x", 1) == 1));
		if (round < 2)
			CHECK(poll(watched, 2, -1) == 1 && watched[i].revents == POLLIN);
		else
			CHECK(epoll_wait(list, events, 2, -1) == 1 && events[0].data.fd == i);
		CHECK(read(both[i].far, events, 1) == 1 && finish(writer) == 0);
	}
}

CASE(killing_one_stack_leaves_the_other_alone)
{
	for (int i = 0; i < 2; i++) {
		const struct stack *victim = &stacks[i], *other = &stacks[1 - i];
		struct connection lost = connect_in(victim), kept = connect_in(other);
		CHECK(carries(lost) && write(kept.far, "y", 1) == 1);
		CHECK(RUNS(&stacks[0], "svcctl kill %s", victim->name));
		char byte;
		CHECK(carries(kept) && read(kept.near, &byte, 1) == 1 && byte == 'y');
		FAILS(read(lost.far, &byte, 1), ECONNRESET);
		/* Its listener and its settings come back, in that stack alone. */
		struct name name = own_name(lost.listener);
		CHECK(connect(victim->act(""), AT(name)) == 0);
		FAILS(connect(other->act(""), AT(name)), ECONNREFUSED);
		CHECK(RUNS(victim, "ping -qc1 %s.2 >/dev/null", victim->subnet));
	}
}
