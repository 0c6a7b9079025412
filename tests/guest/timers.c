/* Timers that send signals, the clocks of processor time, and the limits on both. */

#include "check.h"
#include <pthread.h>
#include <sys/timex.h>
#include <sys/resource.h>

static sigset_t block(int signal)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, signal);
	sigprocmask(SIG_BLOCK, &set, NULL);
	return set;
}

static timer_t start(clockid_t clock, struct sigevent event, long first_ms, long interval_ms)
{
	timer_t timer;
	struct itimerspec setting = { { 0, interval_ms * 1000000 }, { 0, first_ms * 1000000 } };
	CHECK(timer_create(clock, &event, &timer) == 0);
	CHECK(timer_settime(timer, 0, &setting, NULL) == 0);
	return timer;
}

static long milliseconds(clockid_t clock)
{
	struct timespec now;
	CHECK(clock_gettime(clock, &now) == 0);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

CASE(expiries_behind_a_pending_signal_are_counted_as_overruns)
{
	siginfo_t info;
	sigset_t set = block(SIGRTMIN);
	struct sigevent event = { .sigev_signo = SIGRTMIN, .sigev_value.sival_int = 42 };
	timer_t timer = start(CLOCK_MONOTONIC, event, 2, 2);
	usleep(100000);
	CHECK(sigwaitinfo(&set, &info) == SIGRTMIN);
	CHECK(info.si_code == SI_TIMER && info.si_int == 42 && info.si_overrun >= 10);
	CHECK(timer_getoverrun(timer) == info.si_overrun);
	CHECK(timer_delete(timer) == 0);
	FAILS(timer_delete(timer), EINVAL);
}

CASE(a_silent_timer_runs_down_all_the_same)
{
	struct itimerspec left;
	timer_t timer = start(CLOCK_REALTIME, (struct sigevent){ .sigev_notify = SIGEV_NONE }, 1, 0);
	usleep(5000);
	CHECK(timer_gettime(timer, &left) == 0 && left.it_value.tv_nsec == 0);
}

static volatile int rung;

static void ring_in_thread(union sigval value)
{
	rung = value.sival_int;
}

CASE(a_timer_can_start_a_thread)
{
	struct sigevent event = { .sigev_notify = SIGEV_THREAD, .sigev_value.sival_int = 3 };
	event.sigev_notify_function = ring_in_thread;
	start(CLOCK_REALTIME, event, 1, 0);
	while (!rung)
		usleep(1000);
	CHECK(rung == 3);
}

static void ring(int signal)
{
	rung = signal;
}

CASE(timers_of_processor_time_wait_for_work)
{
	static const int kinds[][2] = { { ITIMER_VIRTUAL, SIGVTALRM }, { ITIMER_PROF, SIGPROF } };
	for (size_t i = 0; i < LENGTH(kinds); i++) {
		long before = milliseconds(CLOCK_PROCESS_CPUTIME_ID);
		rung = 0;
		on_signal(kinds[i][1], ring, 0);
		CHECK(setitimer(kinds[i][0], &(struct itimerval){ .it_value.tv_usec = 80000 }, NULL) == 0);
		usleep(120000);
		CHECK(!rung);
		while (!rung)
			;
		CHECK(rung == kinds[i][1] && milliseconds(CLOCK_PROCESS_CPUTIME_ID) - before >= 40);
	}
}

static void *work([[maybe_unused]] void *unused)
{
	while (milliseconds(CLOCK_THREAD_CPUTIME_ID) < 200)
		;
	return NULL;
}

CASE(a_thread_has_its_own_clock_and_adds_to_that_of_the_process)
{
	pthread_t thread;
	clockid_t clock;
	pthread_create(&thread, NULL, work, NULL);
	pthread_join(thread, NULL);
	CHECK(pthread_getcpuclockid(pthread_self(), &clock) == 0 && milliseconds(clock) < 200);
	CHECK(clock_getcpuclockid(getpid(), &clock) == 0 && milliseconds(clock) >= 200);
}

CASE(a_process_over_its_processor_time_is_warned)
{
	CHECK(finish(SPAWN(setrlimit(RLIMIT_CPU, &(struct rlimit){ 1, 5 }); for (;;);)) == -SIGXCPU);
}

CASE(the_queue_of_signals_is_limited)
{
	int queued = 0;
	block(SIGRTMIN);
	setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){ 8, 8 });
	while (queued < 100 && sigqueue(getpid(), SIGRTMIN, (union sigval){ 0 }) == 0)
		queued++;
	CHECK(errno == EAGAIN && queued > 0 && queued <= 8);
}

CASE(a_parent_learns_what_its_child_used)
{
	struct rusage usage;
	pid_t child = SPAWN(memset(map(1024, PROT_READ | PROT_WRITE), 1, 1024 * PAGE));
	CHECK(wait4(child, NULL, 0, &usage) == child);
	CHECK(usage.ru_maxrss >= 3000 && usage.ru_minflt > 0);
}

CASE(the_date_is_stepped_and_said_to_be_unsynchronised)
{
	struct timex before = { 0 }, step = { .modes = ADJ_SETOFFSET, .time.tv_sec = 100000 };
	CHECK(adjtimex(&before) == TIME_ERROR && before.tick == 10000 && before.status & STA_UNSYNC);
	CHECK(adjtimex(&step) == TIME_ERROR && step.time.tv_sec >= before.time.tv_sec + 100000);
	step = (struct timex){ .modes = ADJ_SETOFFSET, .time.tv_sec = -100000 };
	CHECK(clock_adjtime(CLOCK_REALTIME, &step) == TIME_ERROR && time(NULL) < before.time.tv_sec + 50000);
	FAILS(adjtimex(&(struct timex){ .modes = ADJ_TICK, .tick = 1 }), EINVAL);
	FAILS(clock_adjtime(CLOCK_MONOTONIC, &before), EOPNOTSUPP);
	CHECK(setuid(7) == 0 && adjtimex(&(struct timex){ .modes = ADJ_OFFSET_SS_READ }) == TIME_ERROR);
	FAILS(adjtimex(&(struct timex){ .modes = ADJ_MAXERROR }), EPERM);
}
