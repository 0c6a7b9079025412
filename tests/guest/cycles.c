/* `cycles COUNT`: forks, executes and exits COUNT times, shared among four workers. */

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORKERS 4
#define EXECUTED 42

static int child_exits_with(int expected)
{
	int status;
	return wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == expected;
}

static int work(const char *self, int count)
{
	while (count--) {
		if (fork() == 0)
			_exit(execl(self, self, NULL));
		if (!child_exits_with(EXECUTED))
			return 1;
	}
	return 0;
}

int main(int argc, char **argv)
{
	if (argc == 1)
		return EXECUTED;
	for (int i = 0; i < WORKERS; i++)
		if (fork() == 0)
			return work(argv[0], (atoi(argv[1]) + i) / WORKERS);
	for (int i = 0; i < WORKERS; i++)
		if (!child_exits_with(0))
			return 1;
	return 0;
}
