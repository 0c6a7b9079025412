/* Who gets the core. It runs under --icount, where CPU time counts instructions. */

#include "check.h"
#include <sched.h>
#include <sys/resource.h>

static void *shared(void)
{
	return mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static void become(int policy, int priority)
{
	CHECK(sched_setscheduler(0, policy, &(struct sched_param){ priority }) == 0);
}

static long milliseconds(clockid_t clock)
{
	struct timespec time;
	CHECK(clock_gettime(clock, &time) == 0);
	return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static void spin_for(long length)
{
	for (long end = milliseconds(CLOCK_THREAD_CPUTIME_ID) + length;
	     milliseconds(CLOCK_THREAD_CPUTIME_ID) < end;)
		for (volatile int i = 0; i < 10000; i++)
			;
}

/* Kills a child, and gives the microseconds that it had. */
static long reap(pid_t child)
{
	struct rusage usage;
	CHECK(kill(child, SIGKILL) == 0 && wait4(child, NULL, 0, &usage) == child);
	return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 + usage.ru_utime.tv_usec +
	       usage.ru_stime.tv_usec;
}

CASE(five_steps_of_nice_are_a_third_of_the_share)
{
	pid_t eager = SPAWN(for (;;)), modest = SPAWN(CHECK(nice(5) == 5); for (;;));
	become(SCHED_FIFO, 1);
	CHECK(usleep(200000) == 0);
	long more = reap(eager), less = reap(modest);
	CHECK(more > 2 * less && more < 4 * less);
}

/* Starts two equals under `policy`, and gives whether the second ran before the first had ended. */
static int equals_overlap(int policy)
{
	_Atomic int *state = shared();
	struct timespec turn;
	become(SCHED_RR, 20);
	CHECK(sched_rr_get_interval(0, &turn) == 0);
	become(policy, 20);
	pid_t first = SPAWN(for (long spun = 0; !state[1] && spun < 3 * turn.tv_nsec / 1000000; spun++)
				    spin_for(1);
			    state[0] = 1);
	pid_t second = SPAWN(state[1] = state[0] ? 1 : 2);
	CHECK(finish(first) == 0 && finish(second) == 0);
	return state[1] == 2;
}

CASE(round_robin_takes_turns)
{
	CHECK(equals_overlap(SCHED_RR));
}

CASE(first_in_keeps_the_core)
{
	CHECK(!equals_overlap(SCHED_FIFO));
}

CASE(a_preempted_thread_stays_ahead_of_its_equals)
{
	_Atomic int *has_ended = shared();
	become(SCHED_FIFO, 20);
	pid_t first = SPAWN(spin_for(20); *has_ended = 1), second = SPAWN(CHECK(*has_ended));
	become(SCHED_FIFO, 30);
	for (int i = 0; i < 5; i++)
		CHECK(usleep(1000) == 0);
	CHECK(finish(first) == 0 && finish(second) == 0);
}

/* The writer is nearly always inside the file's lock when the hog takes the core from it. */
CASE(a_lock_s_owner_runs_with_the_priority_of_its_waiter)
{
	static char block[256 * PAGE];
	_Atomic int *state = shared();
	int file = memfd_create("contended", 0);
	memset(block, 1, sizeof block);
	pid_t writer = SPAWN(for (;;) CHECK(pwrite(file, block, sizeof block, 0) > 0));
	/* Linux lends no priority through its file locks. */
	if (access("/proc/mortise", F_OK) == 0) {
		become(SCHED_FIFO, 30);
		for (int round = 0; round < 5; round++) {
			CHECK(usleep(3000) == 0);
			pid_t hog = SPAWN(become(SCHED_FIFO, 20); spin_for(300); *state = 1);
			CHECK(usleep(1000) == 0 && pwrite(file, block, 1, 0) == 1 && *state == 0);
			reap(hog);
		}
	}
	reap(writer);
}

CASE(what_services_do_for_a_program_is_in_its_account)
{
	static char block[64 * PAGE];
	int file = memfd_create("busy", 0);
	/* Work that is left from the boot may take a share of a round, but nothing can add to one. */
	long charged = 0;
	for (int round = 0; round < 20 && charged <= 90; round++) {
		long start = milliseconds(CLOCK_MONOTONIC), own = milliseconds(CLOCK_PROCESS_CPUTIME_ID);
		while (milliseconds(CLOCK_MONOTONIC) < start + 100)
			CHECK(pwrite(file, block, sizeof block, 0) == sizeof block);
		charged = milliseconds(CLOCK_PROCESS_CPUTIME_ID) - own;
	}
	CHECK(charged > 90);
	struct rusage usage;
	CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
	CHECK(usage.ru_stime.tv_sec > 0 || usage.ru_stime.tv_usec > 70000);
}
