/* Messages of `bytes` between two processes: round trips, and transfers one way. On a machine with
 * more than one core, each process keeps to its own. */

#include "operations.h"
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define MAX_BYTES (64 * KIB)

/* What one process reads, and what it writes. */
struct ends {
	int in, out;
};

static struct ends ours, theirs;
static char message[MAX_BYTES] __attribute__((aligned(PAGE)));

static void pipes(void)
{
	int there[2], back[2];
	MUST(pipe(there) == 0 && pipe(back) == 0);
	ours = (struct ends){ back[0], there[1] };
	theirs = (struct ends){ there[0], back[1] };
}

static void use_sockets(int near, int far)
{
	ours = (struct ends){ near, near };
	theirs = (struct ends){ far, far };
}

static void unix_sockets(void)
{
	int pair[2];
	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
	use_sockets(pair[0], pair[1]);
}

static int bound_socket(int type)
{
	struct sockaddr_in any_port = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	int made = socket(AF_INET, type, 0);
	MUST(made >= 0 && bind(made, (struct sockaddr *)&any_port, sizeof any_port) == 0);
	return made;
}

static void connect_to(int from, int to)
{
	struct sockaddr address;
	socklen_t length = sizeof address;
	MUST(getsockname(to, &address, &length) == 0 && connect(from, &address, length) == 0);
}

static void tcp_sockets(void)
{
	int listener = bound_socket(SOCK_STREAM), client = bound_socket(SOCK_STREAM);
	MUST(listen(listener, 1) == 0);
	connect_to(client, listener);
	use_sockets(client, accept(listener, NULL, NULL));
	MUST(theirs.in >= 0 && close(listener) == 0);
}

static void udp_sockets(void)
{
	use_sockets(bound_socket(SOCK_DGRAM), bound_socket(SOCK_DGRAM));
	connect_to(ours.in, theirs.in);
	connect_to(theirs.in, ours.in);
}

static void keep_to_core(int core)
{
	cpu_set_t set;
	CPU_ZERO(&set);
	CPU_SET(core, &set);
	MUST(sched_setaffinity(0, sizeof set, &set) == 0);
}

static void start_peer(void (*serve)(void))
{
	cpu_set_t cores;
	MUST(bytes > 0 && bytes <= MAX_BYTES && sched_getaffinity(0, sizeof cores, &cores) == 0);
	pid_t peer = fork();
	MUST(peer >= 0);
	if (CPU_COUNT(&cores) > 1)
		keep_to_core(peer == 0);
	if (peer == 0) {
		/* It keeps both ends open, so it waits quietly until this comes. */
		MUST(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
		for (;;)
			serve();
	}
}

static void send_message(struct ends ends) { MUST(write(ends.out, message, bytes) == bytes); }

static void receive_message(struct ends ends)
{
	for (long done = 0, got; done < bytes; done += got)
		MUST((got = read(ends.in, message + done, bytes - done)) > 0);
}

static void echo(void)
{
	receive_message(theirs);
	message[bytes - 1]++;
	send_message(theirs);
}

static void round_trips(long count)
{
	while (count--) {
		message[bytes - 1] = count;
		send_message(ours);
		receive_message(ours);
		MUST(message[bytes - 1] == (char)(count + 1));
	}
}

/* Sends as many messages as it is asked for, and numbers each. */
static void supply(void)
{
	long messages;
	MUST(read(theirs.in, &messages, sizeof messages) == sizeof messages);
	while (messages--) {
		message[bytes - 1] = messages;
		send_message(theirs);
	}
}

static void transfer_kibibytes(long count)
{
	long messages = (count * KIB + bytes - 1) / bytes;
	MUST(write(ours.out, &messages, sizeof messages) == sizeof messages);
	while (messages--) {
		receive_message(ours);
		MUST(message[bytes - 1] == (char)messages);
	}
}

static void pipe_echo(void) { pipes(), start_peer(echo); }
static void unix_echo(void) { unix_sockets(), start_peer(echo); }
static void tcp_echo(void) { tcp_sockets(), start_peer(echo); }
static void udp_echo(void) { udp_sockets(), start_peer(echo); }
static void pipe_supply(void) { pipes(), start_peer(supply); }
static void unix_supply(void) { unix_sockets(), start_peer(supply); }
static void tcp_supply(void) { tcp_sockets(), start_peer(supply); }

const struct operation stream_operations[] = {
	{ "pipe-trip", pipe_echo, round_trips },
	{ "unix-trip", unix_echo, round_trips },
	{ "tcp-trip", tcp_echo, round_trips },
	{ "udp-trip", udp_echo, round_trips },
	{ "pipe-transfer", pipe_supply, transfer_kibibytes },
	{ "unix-transfer", unix_supply, transfer_kibibytes },
	{ "tcp-transfer", tcp_supply, transfer_kibibytes },
	{ NULL, NULL, NULL },
};
