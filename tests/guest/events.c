/* eventfd, timerfd, signalfd and epoll. */

#include "check.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <sys/uio.h>

#define MILLISECOND 1000000

static int ends[2];
static uint64_t count;
static struct epoll_event found[8];

static int change(int list, int operation, int descriptor, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.u64 = ~(uint64_t)descriptor };
	return epoll_ctl(list, operation, descriptor, &event);
}

static int list_of(int descriptor, uint32_t events)
{
	int list = epoll_create1(0);
	CHECK(change(list, EPOLL_CTL_ADD, descriptor, events) == 0);
	return list;
}

/* The events of a list's one ready file, or zero. */
static uint32_t events(int list, int timeout_ms)
{
	int ready = epoll_wait(list, found, LENGTH(found), timeout_ms);
	CHECK(ready == 0 || ready == 1);
	return ready == 1 ? found[0].events : 0;
}

static int polled(int descriptor, int timeout_ms)
{
	struct pollfd entry = { .fd = descriptor, .events = POLLIN | POLLOUT };
	CHECK(poll(&entry, 1, timeout_ms) >= 0);
	return entry.revents;
}

static int set_timer(int timer, int flags, struct timespec first, long interval_ns)
{
	struct itimerspec times = { .it_value = first, .it_interval.tv_nsec = interval_ns };
	return timerfd_settime(timer, flags, &times, NULL);
}

static void nothing(int signal)
{
	(void)signal;
}

CASE(an_empty_counter_that_does_not_block_gives_eagain)
{
	int counter = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	CHECK(counter >= 0 && fcntl(counter, F_GETFD) == FD_CLOEXEC);
	CHECK(fcntl(counter, F_GETFL) == (O_RDWR | O_NONBLOCK));
	FAILS(read(counter, &count, 8), EAGAIN);
	FAILS(eventfd(0, O_APPEND), EINVAL);
	char path[32], name[32] = "";
	sprintf(path, "/proc/self/fd/%d", counter);
	CHECK(readlink(path, name, sizeof name) > 0 && strcmp(name, "anon_inode:[eventfd]") == 0);
}

CASE(a_counter_adds_up_to_its_limit)
{
	int counter = eventfd(3, EFD_NONBLOCK);
	CHECK(eventfd_write(counter, 4) == 0);
	FAILS(read(counter, &count, 7), EINVAL);
	FAILS(write(counter, &count, 7), EINVAL);
	struct iovec halves[] = { { &count, 3 }, { (char *)&count + 3, 5 } };
	CHECK(readv(counter, halves, 2) == 8 && count == 7 && polled(counter, 0) == POLLOUT);
	FAILS(eventfd_write(counter, UINT64_MAX), EINVAL);
	CHECK(eventfd_write(counter, UINT64_MAX - 1) == 0 && polled(counter, 0) == POLLIN);
	FAILS(eventfd_write(counter, 1), EAGAIN);
}

CASE(a_semaphore_gives_one_at_a_time_and_loses_none)
{
	int counter = eventfd(0, EFD_SEMAPHORE);
	pid_t taker = SPAWN(for (int i = 0; i < 300; i++)
		CHECK(eventfd_read(counter, &count) == 0 && count == 1));
	for (int i = 0; i < 100; i++)
		CHECK(eventfd_write(counter, 3) == 0);
	CHECK(finish(taker) == 0 && polled(counter, 0) == POLLOUT);
}

CASE(a_timer_expires_once_and_not_early)
{
	int timer = timerfd_create(CLOCK_MONOTONIC, 0);
	struct timespec start, end;
	struct itimerspec left;
	CHECK(polled(timer, 0) == 0 && clock_gettime(CLOCK_MONOTONIC, &start) == 0);
	CHECK(set_timer(timer, 0, (struct timespec){ 0, 20 * MILLISECOND }, 0) == 0);
	CHECK(read(timer, &count, 8) == 8 && count == 1 && clock_gettime(CLOCK_MONOTONIC, &end) == 0);
	CHECK((end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec >= 20 * MILLISECOND);
	CHECK(polled(timer, 30) == 0 && timerfd_gettime(timer, &left) == 0);
	CHECK(left.it_value.tv_sec == 0 && left.it_value.tv_nsec == 0);
	FAILS(write(timer, &count, 8), EINVAL);
	FAILS(timerfd_gettime(0, &left), EINVAL);
	FAILS(timerfd_create(CLOCK_PROCESS_CPUTIME_ID, 0), EINVAL);
}

CASE(a_timer_in_the_past_counts_the_intervals_since)
{
	int timer = timerfd_create(CLOCK_REALTIME, 0);
	struct timespec past = { time(NULL) - 10, 0 };
	CHECK(set_timer(timer, TFD_TIMER_ABSTIME, past, 100 * MILLISECOND) == 0);
	CHECK(read(timer, &count, 8) == 8 && count > 100);
	int list = list_of(timer, EPOLLIN | EPOLLET);
	for (int i = 0; i < 2; i++)
		CHECK(events(list, -1) == EPOLLIN && events(list, 0) == 0 && read(timer, &count, 8) == 8);
}

CASE(setting_a_timer_wakes_its_reader)
{
	int timer = timerfd_create(CLOCK_MONOTONIC, 0);
	pid_t reader = SPAWN(CHECK(read(timer, &count, 8) == 8));
	usleep(20000);
	CHECK(set_timer(timer, 0, (struct timespec){ 0, MILLISECOND }, 0) == 0 && finish(reader) == 0);
}

CASE(setting_the_date_cancels_a_timer_that_asks_for_it)
{
	int timer = timerfd_create(CLOCK_REALTIME, 0);
	struct timespec now, later = { time(NULL) + 1000, 0 };
	CHECK(set_timer(timer, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, later, 0) == 0);
	pid_t reader = SPAWN(FAILS(read(timer, &count, 8), ECANCELED));
	usleep(20000);
	CHECK(clock_gettime(CLOCK_REALTIME, &now) == 0 && clock_settime(CLOCK_REALTIME, &now) == 0);
	CHECK(finish(reader) == 0 && polled(timer, 0) == 0);
}

CASE(signals_are_read_with_their_causes)
{
	sigset_t set;
	struct signalfd_siginfo got[3];
	sigemptyset(&set), sigaddset(&set, SIGCHLD), sigaddset(&set, SIGRTMIN);
	CHECK(sigprocmask(SIG_BLOCK, &set, NULL) == 0);
	int reader = signalfd(-1, &set, 0), list = list_of(reader, EPOLLIN);
	pid_t child = SPAWN(usleep(20000); _exit(7));
	CHECK(events(list, -1) == EPOLLIN && sigqueue(getpid(), SIGRTMIN, (union sigval){ 42 }) == 0);
	FAILS(read(reader, got, sizeof *got - 1), EINVAL);
	CHECK(read(reader, got, sizeof got) == 2 * sizeof *got && events(list, 0) == 0);
	CHECK(got[0].ssi_signo == SIGCHLD && got[0].ssi_pid == (uint32_t)child && got[0].ssi_status == 7);
	CHECK(got[1].ssi_code == SI_QUEUE && got[1].ssi_int == 42);
	SPAWN(usleep(20000));
	CHECK(read(reader, got, sizeof got) == sizeof *got && got[0].ssi_code == CLD_EXITED);
	sigdelset(&set, SIGRTMIN);
	CHECK(raise(SIGRTMIN) == 0 && signalfd(reader, &set, 0) == reader && polled(reader, 0) == 0);
	FAILS(signalfd(list, &set, 0), EINVAL);
}

CASE(a_level_is_reported_while_it_lasts)
{
	CHECK(pipe(ends) == 0);
	int list = list_of(ends[0], EPOLLIN);
	CHECK(events(list, 10) == 0 && write(ends[1], "a", 1) == 1);
	CHECK(events(list, 0) == EPOLLIN && events(list, 0) == EPOLLIN);
	CHECK(found[0].data.u64 == ~(uint64_t)ends[0]);
	CHECK(read(ends[0], &count, 1) == 1 && events(list, 0) == 0);
	CHECK(close(ends[1]) == 0 && events(list, 0) == EPOLLHUP);
}

CASE(every_write_to_a_counter_is_an_edge)
{
	int counter = eventfd(0, 0), list = list_of(counter, EPOLLIN | EPOLLET);
	for (int i = 0; i < 3; i++)
		CHECK(eventfd_write(counter, 1) == 0 && events(list, 0) == EPOLLIN && events(list, 0) == 0);
	CHECK(change(list, EPOLL_CTL_MOD, counter, EPOLLIN | EPOLLET) == 0);
	FAILS(epoll_wait(list, (void *)map(1, PROT_READ), 1, 0), EFAULT);
	CHECK(events(list, 0) == EPOLLIN);
}

CASE(every_write_to_a_pipe_is_an_edge_and_no_read_is)
{
	CHECK(pipe(ends) == 0);
	int list = list_of(ends[0], EPOLLIN | EPOLLET);
	for (int i = 0; i < 3; i++) {
		CHECK(write(ends[1], "ab", 2) == 2 && events(list, 0) == EPOLLIN);
		CHECK(read(ends[0], &count, 1) == 1 && events(list, 0) == 0);
	}
}

CASE(one_shot_is_silent_until_it_is_armed_again)
{
	int counter = eventfd(1, 0), list = list_of(counter, EPOLLIN | EPOLLONESHOT);
	CHECK(events(list, 0) == EPOLLIN && eventfd_write(counter, 1) == 0 && events(list, 0) == 0);
	CHECK(change(list, EPOLL_CTL_MOD, counter, EPOLLOUT) == 0 && events(list, 0) == EPOLLOUT);
}

CASE(a_small_array_starves_no_file)
{
	int list = epoll_create1(0), seen = 0;
	for (int i = 0; i < 6; i++)
		CHECK(change(list, EPOLL_CTL_ADD, eventfd(1, 0), EPOLLIN) == 0);
	for (int i = 0; i < 3; i++) {
		CHECK(epoll_wait(list, found, 2, 0) == 2);
		seen |= 1 << ~found[0].data.u64 | 1 << ~found[1].data.u64;
	}
	CHECK(__builtin_popcount(seen) == 6);
}

CASE(a_file_leaves_the_list_with_its_last_descriptor)
{
	CHECK(pipe(ends) == 0);
	int list = list_of(ends[1], EPOLLOUT), copy = dup(ends[1]);
	CHECK(close(ends[1]) == 0 && events(list, 0) == EPOLLOUT);
	CHECK(close(copy) == 0 && read(ends[0], &count, 1) == 0);
	int counter = eventfd(1, 0);
	CHECK(counter == ends[1] && events(list, 0) == 0);
	FAILS(change(list, EPOLL_CTL_DEL, counter, 0), ENOENT);
	CHECK(change(list, EPOLL_CTL_ADD, counter, EPOLLIN) == 0 && events(list, 0) == EPOLLIN);
}

CASE(adding_a_ready_file_wakes_a_waiter)
{
	int list = epoll_create1(0), counter = eventfd(1, 0);
	pid_t waiter = SPAWN(CHECK(events(list, -1) == EPOLLIN));
	usleep(20000);
	CHECK(change(list, EPOLL_CTL_ADD, counter, EPOLLIN) == 0 && finish(waiter) == 0);
}

CASE(five_lists_nest_and_make_no_loop)
{
	int counter = eventfd(0, 0), first = list_of(counter, EPOLLIN), last = first;
	for (int i = 1; i < 5; i++)
		last = list_of(last, EPOLLIN);
	FAILS(change(first, EPOLL_CTL_ADD, last, EPOLLIN), ELOOP);
	CHECK(change(epoll_create1(0), EPOLL_CTL_ADD, last, EPOLLIN) == -1);
	CHECK(polled(last, 0) == 0);
	pid_t waiter = SPAWN(CHECK(events(last, -1) == EPOLLIN));
	usleep(20000);
	CHECK(eventfd_write(counter, 1) == 0 && finish(waiter) == 0 && polled(last, 0) == POLLIN);
	CHECK(close(first + 1) == 0 && change(first, EPOLL_CTL_ADD, last, EPOLLIN) == 0);
}

CASE(bad_changes_are_refused)
{
	int counter = eventfd(0, 0), list = list_of(counter, EPOLLIN | EPOLLEXCLUSIVE);
	FAILS(change(list, EPOLL_CTL_ADD, counter, EPOLLIN), EEXIST);
	FAILS(change(list, EPOLL_CTL_MOD, counter, EPOLLIN), EINVAL);
	FAILS(change(list, EPOLL_CTL_ADD, dup(counter), EPOLLEXCLUSIVE | EPOLLONESHOT), EINVAL);
	FAILS(change(list, EPOLL_CTL_MOD, dup(counter), EPOLLIN), ENOENT);
	FAILS(change(list, EPOLL_CTL_ADD, dup(list), EPOLLIN), EINVAL);
	FAILS(change(counter, EPOLL_CTL_ADD, list, EPOLLIN), EINVAL);
	FAILS(change(list, EPOLL_CTL_ADD, open("/proc/self/exe", O_RDONLY), EPOLLIN), EPERM);
	FAILS(change(list, EPOLL_CTL_ADD, -1, EPOLLIN), EBADF);
	FAILS(syscall(SYS_epoll_pwait, list, found, 0, 0, NULL, 0), EINVAL);
}

CASE(a_handler_ends_a_wait_under_its_own_mask)
{
	sigset_t none, blocked;
	sigemptyset(&none), sigemptyset(&blocked), sigaddset(&blocked, SIGUSR1);
	on_signal(SIGUSR1, nothing, SA_RESTART);
	CHECK(sigprocmask(SIG_BLOCK, &blocked, NULL) == 0 && raise(SIGUSR1) == 0);
	FAILS(epoll_pwait(epoll_create1(0), found, 1, -1, &none), EINTR);
	CHECK(sigprocmask(SIG_BLOCK, NULL, &none) == 0 && sigismember(&none, SIGUSR1));
}
