/* No program can keep a core from the others. A failure here is a hang. */

#include "check.h"
#include <sched.h>

CASE(a_sleeper_wakes_among_spinners_and_kills_them)
{
	int ends[2];
	char byte;
	pid_t spinners[6];
	CHECK(pipe(ends) == 0);
	for (size_t i = 0; i < LENGTH(spinners); i++) {
		spinners[i] = SPAWN(CHECK(write(ends[1], "!", 1) == 1); for (;;));
		CHECK(read(ends[0], &byte, 1) == 1);
	}
	CHECK(usleep(50000) == 0);
	for (size_t i = 0; i < LENGTH(spinners); i++)
		CHECK(kill(spinners[i], SIGTERM) == 0 && finish(spinners[i]) == -SIGTERM);
}

CASE(two_spinners_take_turns)
{
	_Atomic int *turn = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t players[2];
	for (int player = 0; player < 2; player++)
		players[player] = SPAWN(for (int mine = player; mine < 20; mine += 2) {
			while (*turn != mine)
				;
			++*turn;
		});
	CHECK(finish(players[0]) == 0 && finish(players[1]) == 0 && *turn == 20);
}

static void spin_for(clock_t microseconds)
{
	for (clock_t start = clock(); clock() - start < microseconds;)
		;
}

CASE(a_crowd_of_sleepers_leaves_time_for_a_spinner)
{
	cpu_set_t first;
	CPU_ZERO(&first);
	CPU_SET(0, &first);
	CHECK(sched_setaffinity(0, sizeof first, &first) == 0);
	/* Each sleeps far more than it runs, and together they want two cores. */
	pid_t sleepers[24];
	for (size_t i = 0; i < LENGTH(sleepers); i++)
		sleepers[i] = SPAWN(for (;; usleep(5000)) spin_for(500));
	spin_for(30000);
	for (size_t i = 0; i < LENGTH(sleepers); i++)
		CHECK(kill(sleepers[i], SIGKILL) == 0 && finish(sleepers[i]) == -SIGKILL);
}

CASE(a_spinner_can_be_stopped)
{
	pid_t spinner = SPAWN(for (;;));
	CHECK(usleep(20000) == 0 && kill(spinner, SIGSTOP) == 0);
	CHECK(waitpid(spinner, NULL, WUNTRACED) == spinner);
	CHECK(kill(spinner, SIGKILL) == 0 && finish(spinner) == -SIGKILL);
}

CASE(spinners_that_start_on_one_core_spread_over_all)
{
	cpu_set_t all, first;
	_Atomic int *cores = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t spinners[24];
	CHECK(sched_getaffinity(0, sizeof all, &all) == 0);
	int count = CPU_COUNT(&all), is_even = 0;
	CPU_ZERO(&first);
	CPU_SET(0, &first);
	/* Each other core has a spinner already, so none is idle and takes work by itself. */
	for (int i = 0; i < 3 * count; i++) {
		cpu_set_t start = first;
		if (i < count) {
			CPU_ZERO(&start);
			CPU_SET(i, &start);
		}
		spinners[i] = SPAWN(CHECK(sched_setaffinity(0, sizeof start, &start) == 0);
				    while (!cores[100]) cores[i] = 1 + sched_getcpu();
				    CHECK(sched_setaffinity(0, sizeof all, &all) == 0);
				    for (;;) cores[i] = 1 + sched_getcpu());
		while (!cores[i])
			usleep(1000);
	}
	for (cores[100] = 1; !is_even; usleep(10000)) {
		int counts[8] = { 0 };
		for (int i = 0; i < 3 * count; i++)
			counts[cores[i] - 1]++;
		is_even = 1;
		for (int core = 0; core < count; core++)
			is_even &= counts[core] >= 2;
	}
	for (int i = 0; i < 3 * count; i++)
		CHECK(kill(spinners[i], SIGKILL) == 0 && finish(spinners[i]) == -SIGKILL);
}
