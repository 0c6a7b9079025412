/* Runs the lines of a list of the Linux Test Project, from standard input. Prints `start NAME`
 * before a case, `| ` before each line of what one that failed had to say, and `pass`, `fail` or
 * `harm` after it. The last means that a service died, and ends the run. */

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <mntent.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define OUTPUT "/dev/shm/output"
#define SHOWN_LINES 24

/* The emulator skips idle time, so what a case costs is the time for which the core is busy. */
struct seconds { double elapsed, busy; };
static const struct seconds case_limit = { 120, 0.5 }, cleanup_limit = { 2, 0.05 };

static struct seconds now(void)
{
	double idle_ticks, waiting_ticks;
	struct timespec time;
	FILE *statistics = fopen("/proc/stat", "r");
	if (!statistics || fscanf(statistics, "cpu %*f %*f %*f %lf %lf", &idle_ticks, &waiting_ticks) != 2)
		err(1, "/proc/stat");
	fclose(statistics);
	clock_gettime(CLOCK_MONOTONIC, &time);
	double elapsed = time.tv_sec + time.tv_nsec / 1e9;
	return (struct seconds){ elapsed, elapsed - (idle_ticks + waiting_ticks) / 100 };
}

/* Gives the child's wait status, or -1 if it is still there at the limit. While the host serves a
 * disk, the clock jumps from one timer to the next, so short naps keep it from racing ahead. */
static int await(pid_t child, struct seconds limit)
{
	const struct timespec nap = { .tv_nsec = 10 * 1000 * 1000 };
	sigset_t ended;
	sigemptyset(&ended);
	sigaddset(&ended, SIGCHLD);
	struct seconds start = now(), last = start;
	while (last.elapsed - start.elapsed < limit.elapsed && last.busy - start.busy < limit.busy) {
		for (int naps = 0, status; naps < 10; naps++)
			if (sigtimedwait(&ended, NULL, &nap) > 0 && waitpid(child, &status, WNOHANG) == child)
				return status;
		last = now();
	}
	printf("| over the limit: %.2f s, %.2f s busy\n", last.elapsed - start.elapsed,
	       last.busy - start.busy);
	return -1;
}

static pid_t start(const char *command)
{
	pid_t child = fork();
	if (child < 0)
		err(1, "fork");
	if (child > 0)
		return child;
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 });
	setsid();
	dup2(open("/dev/null", O_RDONLY), 0);
	dup2(open(OUTPUT, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0666), 1);
	dup2(1, 2);
	closefrom(3);
	execl("/bin/sh", "sh", "-c", command, NULL);
	err(1, "sh");
}

static bool passes(const char *command)
{
	pid_t child = start(command);
	int status = await(child, case_limit);
	if (status == -1) {
		/* Its library then puts back the settings that it changed. */
		kill(child, SIGTERM);
		await(child, cleanup_limit);
	}
	kill(-1, SIGKILL);
	while (wait(NULL) > 0)
		;
	return status == 0;
}

static void show_output(void)
{
	char line[240];
	FILE *output = fopen(OUTPUT, "r");
	for (int shown = 0; output && shown < SHOWN_LINES && fgets(line, sizeof line, output);) {
		line[strcspn(line, "\n")] = 0;
		if (strcmp(line, "Summary:") == 0)
			break;
		if (*line && !strstr(line, "TPASS") && !(strstr(line, "TINFO") && strstr(line, "tst_")))
			printf("| %s\n", line), shown++;
	}
	if (output)
		fclose(output);
}

/* Takes away what a case left in /tmp, mounts included. */
static void tidy(void)
{
	FILE *mounts = setmntent("/proc/mounts", "r");
	for (struct mntent *mount; mounts && (mount = getmntent(mounts));)
		if (strncmp(mount->mnt_dir, "/tmp/", 5) == 0)
			umount2(mount->mnt_dir, MNT_DETACH);
	endmntent(mounts);
	await(start("rm -rf /tmp/*"), case_limit);
}

/* Each service and its generation. Linux has none. */
static struct services { char text[BUFSIZ]; } services(void)
{
	struct services all = { 0 };
	int list = open("/proc/mortise/services", O_RDONLY);
	if (list >= 0 && (read(list, all.text, sizeof all.text - 1) <= 0 || close(list)))
		err(1, "the list of services");
	return all;
}

int main(void)
{
	sigset_t ended;
	sigemptyset(&ended);
	sigaddset(&ended, SIGCHLD);
	sigprocmask(SIG_BLOCK, &ended, NULL);
	setlinebuf(stdout);
	/* No case may keep the core from its own time limit. */
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 99 }) || chdir("/tmp"))
		err(1, "setting up");

	struct services before = services();
	char name[64], command[512];
	while (scanf("%63s %511[^\n]", name, command) == 2) {
		printf("start %s\n", name);
		bool passed = passes(command);
		if (!passed) {
			show_output();
			tidy();
		}
		bool harmed = strcmp(before.text, services().text) != 0;
		puts(harmed ? "harm" : passed ? "pass" : "fail");
		if (harmed)
			return 1;
	}
}
