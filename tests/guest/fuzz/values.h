/* Seeded arguments. Each starts out plausible, and some are then spoilt. */

static uint64_t seed;

static long next(void)
{
	seed = seed * 6364136223846793005 + 1442695040888963407;
	return (seed ^ seed >> 32) * 0x9e3779b97f4a7c15 >> 1;
}

#define BELOW(limit) (next() % (long)(limit))
#define ONE(...) ({ long all[] = { __VA_ARGS__ }; all[BELOW(LENGTH(all))]; })
#define SOME(flags) (next() & next() & (long)(flags))

/* Calls that change the address space mostly aim at PLAYGROUND. ARENA has what they point to. */
#define PLAYGROUND 0x20000000L
#define ARENA 0x30000000L
#define ARENA_BYTES (16 * PAGE)
#define ADDRESS (PLAYGROUND + BELOW(48) * PAGE)
#define PAGES ((1 + BELOW(8)) * PAGE)
#define BUFFER (ARENA + ARENA_BYTES / 2 + BELOW(512) * 8)
#define BYTES ONE(1, 8, 24, 128, PAGE, BELOW(3 * PAGE))
#define OFFSET ONE(0, 1, PAGE, BELOW(20 * PAGE))

static long nasty(void)
{
	return ONE(0, -1, BELOW(40), BELOW(40), -BELOW(200), 1L << BELOW(64), (1UL << BELOW(64)) - 1,
		   next(), -next(), INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, BUFFER, BUFFER + 1, ADDRESS,
		   ARENA + ARENA_BYTES - BELOW(16), 0x7ffffffff000 - BELOW(2) * 8, -PAGE, -(1L << 31));
}

static long place(const void *value, size_t bytes)
{
	static size_t used;
	used = used + bytes > ARENA_BYTES / 2 ? 0 : used;
	char *at = memcpy((char *)ARENA + used, value, bytes);
	used += (bytes + 15) & ~15;
	if (bytes >= 4 && BELOW(8) == 0) {
		long word = nasty();
		size_t width = bytes >= 8 && BELOW(2) ? 8 : 4;
		memcpy(at + BELOW(bytes / width) * width, &word, width);
	}
	return (long)at;
}

/* The address of such a value. */
#define AT(type, ...) place(&(type){ __VA_ARGS__ }, sizeof(type))
#define WORDS(...) place((long[]){ __VA_ARGS__ }, sizeof((long[]){ __VA_ARGS__ }))
#define INTS(...) place((int[]){ __VA_ARGS__ }, sizeof((int[]){ __VA_ARGS__ }))
#define TEXT(...) ({ const char *all[] = { __VA_ARGS__ }; (long)all[BELOW(LENGTH(all))]; })

/* Every round starts with these descriptors and objects. */
enum {
	FILE_FD = 3, DIRECTORY, PIPE_OUT, PIPE_IN, PAIR, PAIR_TOO, UDP, LISTENER, CONNECTED, UNUSED, EPOLL,
	EVENT, TIMER, SIGNALS, WATCHES, MEMORY, PROCESS, QUEUE, TERMINAL, OTHER_OUT, OTHER_IN, LAST_FD,
};
static long self, child, port, messages, semaphores, segment, requests;
static const char QUEUE_NAME[] = "fuzz";

#define FD (FILE_FD + BELOW(LAST_FD + 4))
#define DATA ONE(FILE_FD, FILE_FD, MEMORY, FD)
#define FOLDER ONE(AT_FDCWD, AT_FDCWD, DIRECTORY, FD)
#define SOCKET (PAIR + BELOW(UNUSED + 1 - PAIR))
#define PID ONE(0, self, child)
#define OWNER ONE(USER, -1)
#define MODE ONE(0700, 0777, 0755, SOME(07777))
#define SIGNAL ONE(0, SIGUSR1, SIGUSR1, SIGCHLD, SIGURG, SIGCONT, 40)
#define MASK WORDS(SOME(~(1L << (SIGALRM - 1))))
#define CLOCK BELOW(8)
#define SOON WORDS(0, BELOW(20000))
#define PERIOD WORDS(0, ONE(0, 5000000), 0, BELOW(900000000))
#define VECTOR WORDS(BUFFER, BYTES, BUFFER, BYTES)
#define ATTRIBUTE TEXT("user.a", "user.b", "trusted.c", "system.posix_acl_access")
#define NAME TEXT("file", "file", "a", "b", "c", "folder", "folder/a", "link", "a/b")
#define PATH (BELOW(4) ? NAME : TEXT("", ".", "..", "folder/../link/", "/proc/self/fd/5", \
	"/proc/self/maps", "/proc/self/mem", "/proc/self/status", "/proc/self/task", "/proc/net/tcp", \
	"/proc/self/exe", "/proc/mortise/control", "/sys/class/net/lo", "/dev/ptmx", "/dev/zero"))
#define OPENING (BELOW(3) | O_NONBLOCK | SOME(O_CREAT | O_EXCL | O_TRUNC | O_APPEND | O_DIRECTORY | \
	O_NOFOLLOW | O_CLOEXEC) | ONE(0, 0, 0, O_PATH, O_TMPFILE, O_DIRECT))
#define LOOKUP SOME(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)
#define SENDING (MSG_DONTWAIT | MSG_NOSIGNAL | ONE(0, 0, MSG_MORE, MSG_OOB, MSG_EOR))
#define RECEIVING (MSG_DONTWAIT | ONE(0, 0, MSG_PEEK, MSG_TRUNC, MSG_WAITALL, MSG_ERRQUEUE))

/* Nothing leaves the guest: it has only loopback. */
#define PEER (BELOW(3) ? AT(struct sockaddr_in, AF_INET, ONE(port, 0), { htonl(INADDR_LOOPBACK) }, {}) \
	: BELOW(2) ? AT(struct sockaddr_un, AF_UNIX, "a") \
	: AT(struct sockaddr_in6, .sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT))
#define PEER_BYTES ONE(16, 16, 28)
#define RIGHTS INTS(20, 0, SOL_SOCKET, SCM_RIGHTS, FD, 0)
#define MESSAGE (BELOW(2) ? WORDS(0, 0, VECTOR, 2, RIGHTS, ONE(0, 24), 0, 0) \
	: WORDS(PEER, PEER_BYTES, VECTOR, 1, 0, 0, 0, 0))
#define OPTION_LEVEL ONE(SOL_SOCKET, SOL_SOCKET, IPPROTO_IP, IPPROTO_TCP, IPPROTO_IPV6)
#define SIGNAL_INFO place((int[32]){ SIGUSR1, 0, SI_QUEUE }, 128)
#define REQUEST WORDS(0, 0, BELOW(4) | DATA << 32, BUFFER, BYTES, OFFSET, 0, 0)
