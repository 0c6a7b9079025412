/* A program that never enters the kernel cannot keep a core. A failure here is a hang. */

#include "check.h"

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

CASE(a_spinner_can_be_stopped)
{
	pid_t spinner = SPAWN(for (;;));
	CHECK(usleep(20000) == 0 && kill(spinner, SIGSTOP) == 0);
	CHECK(waitpid(spinner, NULL, WUNTRACED) == spinner);
	CHECK(kill(spinner, SIGKILL) == 0 && finish(spinner) == -SIGKILL);
}
