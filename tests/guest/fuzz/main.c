/* `fuzz SEED CALLS FOLDER...` makes that many syscalls as an ordinary user, with a worker in each
 * folder. It prints the calls that never worked, and any that is served but not in `calls.h`.
 *
 * A worker soon wrecks itself, so it lasts for one round. Its arguments follow from the seed and the
 * round's number; how the workers' calls interleave does not. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/file.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#define PAGE 4096L
#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define USER 1000
#define NUMBERS 512
#define ROUND_CALLS 2000
#define MAX_WORKERS 4
#define SYS_fchmodat2 452

#include "values.h"

enum kind { ORDINARY = 1, ENDS, IS_FUTILE };

#define CALL(name, ...) ROW(SYS_##name, #name, ORDINARY, __VA_ARGS__)
#define ENDING(name, ...) ROW(SYS_##name, #name, ENDS, __VA_ARGS__)
#define FUTILE(name, ...) ROW(SYS_##name, #name, IS_FUTILE, __VA_ARGS__)

static const struct { const char *name; enum kind kind; } known[NUMBERS] = {
#define ROW(number, name, kind, ...) [number] = { name, kind },
#include "calls.h"
#undef ROW
};

static void choose(long number, long arguments[6])
{
	switch (number) {
#define ROW(number, name, kind, ...) \
	case number: memcpy(arguments, (long[6]){ __VA_ARGS__ }, 6 * sizeof(long)); break;
#include "calls.h"
	default: memset(arguments, 0, 6 * sizeof(long));
	}
	for (int i = 0; i < 6; i++)
		if (BELOW(12) == 0)
			arguments[i] = BELOW(4) ? nasty() : arguments[i] ^ 1L << BELOW(32);
	/* A queue of another name could not be found and removed. */
	if (number == SYS_mq_open && arguments[0] != (long)QUEUE_NAME)
		arguments[0] %= PAGE;
}

/* Shared with the workers, at an address that no argument is near. */
static volatile struct {
	long calls[MAX_WORKERS], last[MAX_WORKERS];
	char worked[NUMBERS];
} *const score = (void *)0x5c04e0000;

/* A syscall. If it `splits`, the new thread exits without touching the stack, which it may share. */
static long enter(long number, const long a[6], long splits)
{
#ifdef __x86_64__
	register long r10 asm("r10") = a[3], r8 asm("r8") = a[4], r9 asm("r9") = a[5];
	asm volatile("syscall; test %1, %1; jz 1f; test %0, %0; jnz 1f; mov $60, %%eax; syscall; 1:"
		     : "+a"(number) : "b"(splits), "D"(a[0]), "S"(a[1]), "d"(a[2]), "r"(r10), "r"(r8), "r"(r9)
		     : "rcx", "r11", "memory");
	return number;
#else
	register long x0 asm("x0") = a[0], x1 asm("x1") = a[1], x2 asm("x2") = a[2], x3 asm("x3") = a[3],
		x4 asm("x4") = a[4], x5 asm("x5") = a[5], x8 asm("x8") = number, x9 asm("x9") = splits;
	asm volatile("svc 0; cbz x9, 1f; cbnz x0, 1f; mov x8, 93; svc 0; 1:"
		     : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8), "r"(x9) : "memory");
	return x0;
#endif
}

static int is_one_of(long number, const char *names)
{
	char word[32];
	snprintf(word, sizeof word, " %s ", known[number].name ?: "?");
	return strstr(names, word) != NULL;
}

static int is_ending(long number)
{
	return number >= 0 && number < NUMBERS && known[number].kind == ENDS;
}

static char splits[NUMBERS], only_waits[NUMBERS];
static volatile int was_signalled;

static void note_signal(int signal)
{
	was_signalled = signal;
}

static void become_user(void)
{
	const long limits[][2] = { { RLIMIT_AS, 128 << 20 }, { RLIMIT_FSIZE, 4 << 20 },
				   { RLIMIT_NPROC, 64 }, { RLIMIT_NOFILE, 256 } };
	for (size_t i = 0; i < LENGTH(limits); i++)
		setrlimit(limits[i][0], &(struct rlimit){ limits[i][1], limits[i][1] });
	if (setgid(USER) || setuid(USER))
		abort();
	prctl(PR_SET_DUMPABLE, 1);
}

/* Opens the descriptors of `values.h`, in their order. What an earlier round has spoilt may fail. */
static void set_up(void)
{
	int pair[2], flags = SOCK_NONBLOCK;
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, {} };
	socklen_t bytes = sizeof address;
	close_range(0, ~0u, 0);
	for (int fd = 0; fd < FILE_FD; fd++)
		open("/dev/null", O_RDWR);
	mkdir("folder", 0700), symlink("file", "link");
	open("file", O_RDWR | O_CREAT, 0600), open(".", O_RDONLY);
	pipe2(pair, O_NONBLOCK), socketpair(AF_UNIX, ONE(SOCK_STREAM, SOCK_DGRAM) | flags, 0, pair);
	socket(AF_INET, SOCK_DGRAM | flags, 0);
	for (int fd = LISTENER; fd <= UNUSED; fd++)
		socket(AF_INET, SOCK_STREAM | flags, 0);
	listen(LISTENER, 4), getsockname(LISTENER, (void *)&address, &bytes);
	port = address.sin_port, address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	connect(CONNECTED, (void *)&address, bytes), bind(UDP, (void *)&address, bytes);
	epoll_create1(0), eventfd(1, flags), timerfd_create(CLOCK_MONOTONIC, flags);
	signalfd(-1, &(sigset_t){}, flags), inotify_init1(flags), memfd_create("fuzz", MFD_ALLOW_SEALING);
	syscall(SYS_pidfd_open, ONE(self, child), 0);
	if (syscall(SYS_mq_open, QUEUE_NAME, O_RDWR | O_CREAT | flags, 0600, 0) < 0)
		dup(FILE_FD);
	open("/dev/ptmx", O_RDWR | O_NOCTTY | flags), pipe2(pair, O_NONBLOCK);

	int both = PROT_READ | PROT_WRITE, private = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS;
	mmap((void *)ARENA, ARENA_BYTES, both, private, -1, 0);
	mmap((void *)PLAYGROUND, 56 * PAGE, both, private, -1, 0);
	mmap((void *)PLAYGROUND + 32 * PAGE, 8 * PAGE, both, MAP_FIXED | MAP_SHARED, FILE_FD, 0);
	write(FILE_FD, (void *)ARENA, 6 * PAGE), write(PIPE_IN, "pipe", 4), write(PAIR, "pair", 4);
	fsetxattr(FILE_FD, "user.a", "a", 1, 0);
	messages = msgget(1, IPC_CREAT | 0600), semaphores = semget(1, 3, IPC_CREAT | 0600);
	segment = shmget(1, PAGE, IPC_CREAT | 0600), syscall(SYS_io_setup, 8, &requests);
}

static void work(int worker)
{
	become_user();
	for (int signal = 1; signal <= 64; signal++)
		if (signal != SIGSEGV && signal != SIGBUS && signal != SIGILL && signal != SIGTRAP)
			sigaction(signal, &(struct sigaction){ .sa_handler = note_signal }, NULL);
	self = getpid();
	while ((child = child ?: fork()) == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		while (getppid() == self)
			pause();
		_exit(0);
	}
	set_up();
	for (int made = 0; made < ROUND_CALLS;) {
		long number = BELOW(NUMBERS), arguments[6];
		if (known[number].kind != ORDINARY && BELOW(known[number].kind == IS_FUTILE ? 4 : 40) != 0)
			continue;
		/* The timer ends a call that blocks. A call may cancel it, and it would kill a new program. */
		if (is_ending(number))
			alarm(0);
		else if (made++ % 64 == 0 || only_waits[number])
			setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 20000 }, { 0, 1000 } }, NULL);
		choose(number, arguments);
		score->last[worker] = number, score->calls[worker]++;
		long result = enter(number, arguments, splits[number]);
		score->last[worker] = -1;
		if (!known[number].kind ? result != -ENOSYS
					: result >= 0 || result < -4095 || (only_waits[number] && result == -EINTR))
			score->worked[number] = 1;
		if (was_signalled)
			score->worked[SYS_rt_sigreturn] = 1;
	}
	_exit(0);
}

static int remove_one(const char *path, const struct stat *, int, struct FTW *)
{
	return remove(path), 0;
}

static void remove_objects(void)
{
	union { struct msqid_ds queue; struct semid_ds set; struct shmid_ds segment; char room[256]; } any;
	for (int i = msgctl(0, MSG_INFO, &any.queue); i >= 0; i--)
		msgctl(msgctl(i, MSG_STAT, &any.queue), IPC_RMID, NULL);
	for (int i = semctl(0, 0, SEM_INFO, &any); i >= 0; i--)
		semctl(semctl(i, 0, SEM_STAT, &any), 0, IPC_RMID);
	for (int i = shmctl(0, SHM_INFO, &any.segment); i >= 0; i--)
		shmctl(shmctl(i, SHM_STAT, &any.segment), IPC_RMID, NULL);
	syscall(SYS_mq_unlink, QUEUE_NAME);
}

/* Waits for a round to end. If its calls stop, it is signalled, and at last killed. A new program
 * gets longer. */
static void supervise(int worker, pid_t pid)
{
	int status, stalls = 0, ended = syscall(SYS_pidfd_open, pid, 0);
	for (long seen = -1; poll(&(struct pollfd){ ended, POLLIN, 0 }, 1, 20) == 0;) {
		stalls = seen == score->calls[worker] ? stalls + 1 : 0;
		seen = score->calls[worker];
		if (stalls > 0)
			kill(pid, stalls < (is_ending(score->last[worker]) ? 100 : 4) ? SIGCONT : SIGKILL);
	}
	close(ended);
	while (waitpid(pid, &status, __WALL) == pid && WIFSTOPPED(status)) {}
	long last = score->last[worker];
	if (WIFEXITED(status) && is_ending(last))
		score->worked[last] = 1;
}

static long total(void)
{
	long calls = 0;
	for (int worker = 0; worker < MAX_WORKERS; worker++)
		calls += score->calls[worker];
	return calls;
}

static void run_rounds(int worker, const char *folder, uint64_t first, long calls)
{
	char path[256];
	snprintf(path, sizeof path, "%s/fuzz", folder);
	/* Workers share its process group, and can orphan it while one of them is stopped. */
	signal(SIGHUP, SIG_IGN);
	for (uint64_t round = 0; total() < calls; round++) {
		seed = (first << 32) + round * MAX_WORKERS + worker;
		mkdir(path, 0700), chown(path, USER, USER);
		pid_t pid = fork();
		if (pid == 0)
			chdir(path), setpgid(0, getppid()), work(worker);
		supervise(worker, pid);
		nftw(path, remove_one, 16, FTW_DEPTH | FTW_PHYS);
		if (round % 8 == 0)
			remove_objects();
	}
	_exit(0);
}

int main(int argc, char **argv)
{
	if (argc < 4 || argc > 3 + MAX_WORKERS)
		return 2;
	mmap((void *)score, sizeof *score, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	for (int number = 0; number < NUMBERS; number++) {
		splits[number] = is_one_of(number, " clone clone3 fork vfork ");
		only_waits[number] = is_one_of(number, " pause rt_sigsuspend ");
	}
	for (int worker = 0; worker < argc - 3; worker++)
		if (fork() == 0)
			setsid(), run_rounds(worker, argv[3 + worker], atol(argv[1]), atol(argv[2]));
	for (int status; wait(&status) > 0;)
		if (status != 0)
			return printf("a process of root's ended with status %#x after %ld calls\n", status, total()), 1;
	if (fork() == 0)
		become_user(), kill(-1, SIGKILL), _exit(0);
	wait(NULL);
	remove_objects();

	for (int number = 0; number < NUMBERS; number++) {
		if (!known[number].kind && score->worked[number])
			printf("syscall %d is served, and not in the list\n", number);
		else if (known[number].kind && known[number].kind != IS_FUTILE && !score->worked[number])
			printf("%s never worked\n", known[number].name);
	}
	printf("made %s calls\n", total() >= atol(argv[2]) ? argv[2] : "too few");
}
