/* The three kinds of file lock. */

#include "check.h"
#include <sys/file.h>

static char path[] = "/tmp/locks.XXXXXX";

static int scratch(void)
{
	int fd = mkstemp(path);
	CHECK(fd >= 0 && unlink(path) == 0);
	return fd;
}

/* Another open file for the same file. */
static int reopen(int fd, int flags)
{
	char name[32];
	sprintf(name, "/proc/self/fd/%d", fd);
	return open(name, flags);
}

static int set(int fd, int command, int type, off_t start, off_t length)
{
	return fcntl(fd, command, &(struct flock){ .l_type = type, .l_start = start, .l_len = length });
}

/* The lock that keeps a writer out, as an open file that holds none is told. */
static struct flock probe(int fd, off_t start, off_t length)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = start, .l_len = length };
	CHECK(fcntl(fd, F_OFD_GETLK, &lock) == 0);
	return lock;
}

CASE(record_locks_split_and_join)
{
	int fd = scratch();
	CHECK(set(fd, F_SETLK, F_WRLCK, 10, 20) == 0 && set(fd, F_SETLK, F_UNLCK, 15, 5) == 0);
	struct flock lock = probe(fd, 16, 0);
	CHECK(lock.l_start == 20 && lock.l_len == 10 && lock.l_pid == getpid());
	CHECK(set(fd, F_SETLK, F_WRLCK, 20, -5) == 0 && set(fd, F_SETLK, F_WRLCK, 30, 0) == 0);
	lock = probe(fd, 0, 0);
	CHECK(lock.l_type == F_WRLCK && lock.l_start == 10 && lock.l_len == 0);
	CHECK(finish(SPAWN(FAILS(set(fd, F_SETLK, F_RDLCK, 99, 1), EAGAIN))) == 0);
}

CASE(bad_requests_are_refused)
{
	int fd = scratch();
	FAILS(set(fd, F_SETLK, F_WRLCK, -1, 1), EINVAL);
	FAILS(set(fd, F_SETLK, F_WRLCK, 2, INT64_MAX), EOVERFLOW);
	FAILS(set(fd, F_SETLK, 77, 0, 0), EINVAL);
	FAILS(set(reopen(fd, O_RDONLY), F_SETLK, F_WRLCK, 0, 0), EBADF);
	FAILS(fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_pid = 1 }), EINVAL);
	FAILS(flock(fd, LOCK_SH | LOCK_EX), EINVAL);
}

CASE(record_locks_end_with_any_close_and_with_the_process)
{
	int fd = scratch();
	CHECK(set(fd, F_SETLK, F_WRLCK, 0, 0) == 0 && close(reopen(fd, O_RDONLY)) == 0);
	CHECK(probe(fd, 0, 0).l_type == F_UNLCK);
	CHECK(finish(SPAWN(CHECK(set(fd, F_SETLK, F_WRLCK, 0, 0) == 0))) == 0);
	CHECK(probe(fd, 0, 0).l_type == F_UNLCK);
}

CASE(locks_of_an_open_file_end_with_its_last_descriptor)
{
	int fd = scratch(), other = reopen(fd, O_RDWR), copy = dup(fd);
	CHECK(flock(fd, LOCK_EX) == 0 && probe(other, 0, 0).l_type == F_UNLCK);
	CHECK(set(fd, F_OFD_SETLK, F_WRLCK, 0, 1) == 0 && close(fd) == 0);
	CHECK(probe(other, 0, 0).l_pid == -1);
	FAILS(flock(other, LOCK_SH | LOCK_NB), EAGAIN);
	CHECK(close(copy) == 0 && flock(other, LOCK_EX | LOCK_NB) == 0);
	CHECK(probe(other, 0, 0).l_type == F_UNLCK);
}

static void ignore(int signal) { (void)signal; }

CASE(a_signal_ends_a_wait)
{
	int fd = scratch(), other = reopen(fd, O_RDWR);
	CHECK(flock(fd, LOCK_EX) == 0);
	on_signal(SIGALRM, ignore, 0);
	tick_every(20);
	FAILS(flock(other, LOCK_EX), EINTR);
}

/* Takes the byte that the other holds. Gives 0 if it waited for it, and 2 for a deadlock. */
static int cross(int fd, int byte)
{
	if (set(fd, F_SETLKW, F_WRLCK, byte, 1) == 0)
		return 0;
	CHECK(errno == EDEADLK && set(fd, F_SETLK, F_UNLCK, 0, 0) == 0);
	return 2;
}

CASE(one_of_two_who_wait_for_each_other_is_told)
{
	int fd = scratch();
	CHECK(set(fd, F_SETLK, F_WRLCK, 0, 1) == 0);
	pid_t child = SPAWN(set(fd, F_SETLK, F_WRLCK, 1, 1); _exit(cross(fd, 0)));
	while (probe(fd, 1, 1).l_type == F_UNLCK)
		usleep(1000);
	int own = cross(fd, 1);
	CHECK(own + finish(child) == 2);
}
