/* splice and its kin, the flags of vectored I/O, and the limits on files and descriptors. */

#include "check.h"
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

static int ends[2], others[2];
static char buffer[300000];
static volatile int caught;

static void count_signal(int signal)
{
	(void)signal;
	caught++;
}

/* A file without a name that holds `text`, open at its start. */
static int file_with(const char *text)
{
	int file = open("/tmp", O_TMPFILE | O_RDWR, 0600);
	CHECK(pwrite(file, text, strlen(text), 0) == (ssize_t)strlen(text));
	return file;
}

/* Whether one read gives just `text`. */
static int gives(int descriptor, const char *text)
{
	ssize_t length = read(descriptor, buffer, sizeof buffer);
	return length == (ssize_t)strlen(text) && memcmp(buffer, text, length) == 0;
}

static int holds(int file, const char *text)
{
	return lseek(file, 0, SEEK_SET) == 0 && gives(file, text);
}

static void limit(int resource, rlim_t value)
{
	CHECK(setrlimit(resource, &(struct rlimit){ value, value }) == 0);
}

CASE(a_written_pipe_can_be_read_through_dev_fd)
{
	char path[32];
	CHECK(pipe(ends) == 0 && write(ends[1], "data", 4) == 4 && close(ends[1]) == 0);
	sprintf(path, "/dev/fd/%d", ends[0]);
	int again = open(path, O_RDONLY);
	CHECK(gives(again, "data") && gives(again, ""));
}

CASE(splice_moves_the_offset_that_it_was_given)
{
	int from = file_with("abcdef"), to = file_with("......");
	loff_t offset = 2;
	CHECK(pipe(ends) == 0 && splice(from, &offset, ends[1], NULL, 3, 0) == 3 && offset == 5);
	CHECK(splice(from, NULL, ends[1], NULL, 1, 0) == 1 && lseek(from, 0, SEEK_CUR) == 1);
	offset = 1;
	CHECK(splice(ends[0], NULL, to, &offset, 100, 0) == 4 && offset == 5 && gives(to, ".cdea."));
	FAILS(splice(ends[0], NULL, to, NULL, 1, SPLICE_F_NONBLOCK), EAGAIN);
	CHECK(close(ends[1]) == 0 && splice(ends[0], NULL, to, NULL, 1, 0) == 0);
}

CASE(splice_refuses_what_linux_refuses)
{
	int file = file_with("abc");
	loff_t offset = 0;
	CHECK(pipe(ends) == 0 && write(ends[1], "12345678", 8) == 8);
	FAILS(splice(file, NULL, file_with(""), NULL, 1, 0), EINVAL);
	FAILS(splice(ends[0], NULL, ends[1], NULL, 1, 0), EINVAL);
	FAILS(splice(ends[0], &offset, file, NULL, 1, 0), ESPIPE);
	FAILS(splice(ends[1], NULL, file, NULL, 1, 0), EBADF);
	FAILS(splice(ends[0], NULL, eventfd(0, 0), NULL, 8, 0), EINVAL);
	CHECK(fcntl(file, F_SETFL, O_APPEND) == 0);
	FAILS(splice(ends[0], NULL, file, NULL, 1, 0), EINVAL);
	FAILS(tee(ends[0], file, 1, 0), EINVAL);
}

CASE(what_the_target_refuses_stays_in_the_pipe)
{
	signal(SIGPIPE, SIG_IGN);
	CHECK(pipe(ends) == 0 && pipe(others) == 0 && write(ends[1], "kept", 4) == 4);
	CHECK(close(others[0]) == 0);
	FAILS(splice(ends[0], NULL, others[1], NULL, 4, 0), EPIPE);
	CHECK(gives(ends[0], "kept"));
}

CASE(tee_copies_what_vmsplice_wrote)
{
	struct iovec parts[] = { { "ab", 2 }, { "cd", 2 } }, into = { buffer, 3 };
	CHECK(pipe(ends) == 0 && pipe(others) == 0 && vmsplice(ends[1], parts, 2, 0) == 4);
	CHECK(tee(ends[0], others[1], 100, 0) == 4 && gives(others[0], "abcd"));
	CHECK(vmsplice(ends[0], &into, 1, 0) == 3 && gives(ends[0], "d"));
	FAILS(vmsplice(file_with(""), parts, 2, 0), EBADF);
}

CASE(a_long_file_passes_through_two_pipes_unchanged)
{
	static char copy[sizeof buffer];
	int from = file_with(""), to = file_with("");
	for (size_t i = 0; i < sizeof buffer; i++)
		buffer[i] = i % 251;
	CHECK(pwrite(from, buffer, sizeof buffer, 0) == sizeof buffer && pipe(ends) == 0);
	SPAWN(while (sendfile(ends[1], from, NULL, 100001) > 0));
	CHECK(close(ends[1]) == 0 && pipe(others) == 0);
	SPAWN(while (splice(ends[0], NULL, others[1], NULL, 1 << 20, 0) > 0));
	CHECK(close(others[1]) == 0);
	while (splice(others[0], NULL, to, NULL, 7001, 0) > 0)
		;
	CHECK(pread(to, copy, sizeof copy, 0) == sizeof copy && memcmp(copy, buffer, sizeof copy) == 0);
}

/* Empties the pipe, by reading it or by splicing it to `file`, and sums its bytes. */
static void *drain(void *file)
{
	unsigned char piece[512];
	long sum = 0;
	for (ssize_t length = 1; length > 0;) {
		length = file ? splice(ends[0], NULL, *(int *)file, &(loff_t){ 0 }, sizeof piece, 0) :
				read(ends[0], piece, sizeof piece);
		CHECK(length >= 0 && (!file || pread(*(int *)file, piece, length, 0) == length));
		for (ssize_t i = 0; i < length; i++)
			sum += piece[i];
	}
	return (void *)sum;
}

CASE(rivals_that_read_and_splice_a_pipe_get_each_byte_once)
{
	int files[] = { file_with(""), file_with("") };
	void *targets[] = { NULL, &files[0], &files[1] }, *drained;
	pthread_t rivals[LENGTH(targets)];
	long sum = 0;
	CHECK(pipe(ends) == 0);
	for (size_t i = 0; i < LENGTH(rivals); i++)
		CHECK(pthread_create(&rivals[i], NULL, drain, targets[i]) == 0);
	for (size_t i = 0; i < sizeof buffer; i++)
		sum += buffer[i] = rand() & 127;
	CHECK(write(ends[1], buffer, sizeof buffer) == sizeof buffer && close(ends[1]) == 0);
	for (size_t i = 0; i < LENGTH(rivals); i++)
		CHECK(pthread_join(rivals[i], &drained) == 0), sum -= (long)drained;
	CHECK(sum == 0);
}

CASE(copy_file_range_stops_at_the_end_and_refuses_an_overlap)
{
	int from = file_with("abcdef"), to = file_with("");
	loff_t start = 2, target = 4;
	CHECK(copy_file_range(from, &start, to, NULL, 100, 0) == 4 && start == 6 && holds(to, "cdef"));
	CHECK(copy_file_range(from, &start, to, NULL, 100, 0) == 0);
	FAILS(copy_file_range(from, NULL, from, &target, 5, 0), EINVAL);
	CHECK(copy_file_range(from, NULL, from, &target, 4, 0) == 4 && holds(from, "abcdabcd"));
	FAILS(copy_file_range(from, NULL, open("/tmp", O_RDONLY), NULL, 1, 0), EISDIR);
	FAILS(copy_file_range(from, NULL, open("/dev/null", O_WRONLY), NULL, 1, 0), EINVAL);
}

CASE(a_vectored_call_has_flags_of_its_own)
{
	int file = file_with("abc");
	struct iovec one = { "x", 1 }, into = { buffer, 1 };
	CHECK(pwritev2(file, &one, 1, -1, RWF_DSYNC) == 1 && lseek(file, 0, SEEK_CUR) == 1);
	CHECK(pwritev2(file, &one, 1, 0, RWF_APPEND) == 1 && gives(file, "bcx"));
	CHECK(holds(file, "xbcx"));
	FAILS(preadv2(file, &into, 1, 0, 1 << 30), EOPNOTSUPP);
	FAILS(pread(file, buffer, 2, INT64_MAX), EINVAL);
	CHECK(pipe(ends) == 0);
	FAILS(preadv2(ends[0], &into, 1, -1, RWF_NOWAIT), EAGAIN);
}

CASE(a_file_grows_to_its_limit_and_then_gives_a_signal)
{
	int file = file_with("");
	on_signal(SIGXFSZ, count_signal, 0);
	limit(RLIMIT_FSIZE, 4);
	CHECK(write(file, "abcdef", 6) == 4 && caught == 0);
	FAILS(write(file, "g", 1), EFBIG);
	FAILS(ftruncate(file, 5), EFBIG);
	CHECK(caught == 2 && holds(file, "abcd"));
	CHECK(write(open("/dev/null", O_WRONLY), buffer, 100) == 100);
}

CASE(urandom_can_be_written)
{
	int random = open("/dev/urandom", O_RDWR);
	CHECK(write(random, buffer, 5000) == 5000);
	FAILS(write(random, map(1, PROT_NONE), 1), EFAULT);
}

CASE(the_lowest_free_descriptor_is_used_up_to_the_limit)
{
	limit(RLIMIT_NOFILE, 200);
	while (dup(0) >= 0)
		;
	FAILS(eventfd(0, 0), EMFILE);
	FAILS(dup2(0, 200), EBADF);
	FAILS(fcntl(0, F_DUPFD, 200), EINVAL);
	CHECK(close(150) == 0 && close(50) == 0 && close(100) == 0);
	CHECK(fcntl(0, F_DUPFD, 51) == 100 && dup(0) == 50);
	FAILS(pipe(ends), EMFILE);
	CHECK(dup(0) == 150);
}

static void *read_a_byte(void *descriptor)
{
	char byte;
	return (void *)read(*(int *)descriptor, &byte, 1);
}

CASE(a_blocked_read_outlives_its_descriptor)
{
	pthread_t reader;
	void *length = NULL;
	CHECK(pipe(ends) == 0 && pthread_create(&reader, NULL, read_a_byte, ends) == 0);
	usleep(200000);
	CHECK(close(ends[0]) == 0 && write(ends[1], "a", 1) == 1);
	CHECK(pthread_join(reader, &length) == 0 && length == (void *)1);
	struct pollfd entry = { .fd = ends[1] };
	CHECK(poll(&entry, 1, 0) == 1 && entry.revents == POLLERR);
}

static void *replace_the_hundredth(void *descriptor)
{
	long failed = 0;
	for (int i = 0; i < 2000; i++)
		failed += dup2(*(int *)descriptor, 100) != 100 || fcntl(100, F_GETFL) < 0;
	return (void *)failed;
}

CASE(dup2_leaves_no_gap_and_no_reference)
{
	pthread_t rival;
	void *failed = ends;
	CHECK(pipe(ends) == 0 && pthread_create(&rival, NULL, replace_the_hundredth, &ends[1]) == 0);
	CHECK(!replace_the_hundredth(&ends[0]) && pthread_join(rival, &failed) == 0 && !failed);
	CHECK(close(100) == 0 && close(ends[1]) == 0 && gives(ends[0], ""));
}

CASE(input_signals_the_owner_of_an_asynchronous_file)
{
	sigset_t set;
	siginfo_t info;
	sigemptyset(&set), sigaddset(&set, SIGIO), sigaddset(&set, SIGRTMIN);
	CHECK(sigprocmask(SIG_BLOCK, &set, NULL) == 0 && pipe(ends) == 0);
	CHECK(fcntl(ends[0], F_SETOWN, getpid()) == 0 && fcntl(ends[0], F_GETOWN) == getpid());
	CHECK(ioctl(ends[0], FIOASYNC, &(int){ 1 }) == 0 && fcntl(ends[0], F_GETFL) == O_ASYNC);
	CHECK(write(ends[1], "a", 1) == 1 && sigwaitinfo(&set, &info) == SIGIO);
	CHECK(fcntl(ends[0], F_SETSIG, SIGRTMIN) == 0 && fcntl(ends[0], F_GETSIG) == SIGRTMIN);
	CHECK(write(ends[1], "b", 1) == 1 && sigwaitinfo(&set, &info) == SIGRTMIN);
	CHECK(info.si_code == POLL_IN && info.si_fd == ends[0]);
	CHECK(fcntl(ends[0], F_SETFL, 0) == 0 && write(ends[1], "c", 1) == 1);
	FAILS(sigtimedwait(&set, &info, &(struct timespec){ 0, 20000000 }), EAGAIN);
	FAILS(fcntl(ends[0], F_SETOWN, 30000), ESRCH);
}
