/* `kills SEED COUNT DRIVER` kills ext4 and the disk driver COUNT times in all, while workers use the
 * working directory and check every result. */

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))
#define PAGE 4096
#define WORKERS 2
#define KILLS_PER_FLOOD 100

static struct {
	atomic_bool is_over;
	atomic_long rounds[WORKERS];
} *shared;

static atomic_long *own_rounds;

static int goes_on(void)
{
	++*own_rounds;
	return !shared->is_over;
}

/* Writes the file's pages to the disk and drops them, so that a read shows what is there. */
static void evict(int file)
{
	MUST(fsync(file) == 0 && posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED) == 0);
}

/* Each step fails if it, or the one before, is lost or done twice. */
static void rename_and_append(void)
{
	char old[32] = "0", new[32];
	long count = 0, found;
	int log = open(old, O_RDWR | O_CREAT | O_EXCL | O_APPEND, 0600);
	for (; goes_on(); strcpy(old, new)) {
		MUST(write(log, &count, sizeof count) == sizeof count);
		snprintf(new, sizeof new, "%ld", ++count);
		MUST(renameat2(AT_FDCWD, old, AT_FDCWD, new, RENAME_NOREPLACE) == 0);
		MUST(mkdir(old, 0700) == 0 && link(new, "alias") == 0);
		if (count % 16 == 0)
			MUST(fsync(log) == 0);
		MUST(rmdir(old) == 0 && unlink("alias") == 0);
	}
	evict(log);
	for (long record = 0; record < count; record++)
		MUST(pread(log, &found, sizeof found, record * sizeof found) == sizeof found && found == record);
	MUST(lseek(log, 0, SEEK_END) == count * (long)sizeof count && unlink(old) == 0);
}

/* A file with no name keeps its offset, its lock and its mapping. */
static void hold(void)
{
	struct flock lock = { .l_type = F_WRLCK };
	int file = open("held", O_RDWR | O_CREAT | O_EXCL, 0600), other = open("held", O_RDWR);
	MUST(unlink("held") == 0 && ftruncate(file, PAGE) == 0 && fcntl(file, F_OFD_SETLK, &lock) == 0);
	long *mapped = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), found;
	MUST(mapped != MAP_FAILED && lseek(file, PAGE, SEEK_SET) == PAGE);
	for (long count = 0; goes_on(); count++) {
		MUST((*mapped)++ == count && write(file, &count, sizeof count) == sizeof count);
		evict(file);
		MUST(pread(other, &found, sizeof found, 0) == sizeof found && found == count + 1);
		MUST(pread(other, &found, sizeof found, PAGE + count * sizeof count) == sizeof found);
		MUST(found == count && fcntl(other, F_OFD_SETLK, &lock) == -1 && errno == EAGAIN);
		usleep(20000);
	}
}

/* Writes `bytes` of `memory`, whose pages it numbers first, and leaves them dirty. */
static int flood(long *memory, long bytes, long round)
{
	int file = open("flood", O_RDWR | O_CREAT | O_EXCL, 0600);
	for (long at = 0; at < bytes; at += PAGE)
		memory[at / sizeof *memory] = round << 40 | at;
	MUST(write(file, memory, bytes) == bytes);
	return file;
}

static void check_flood(int file, long *memory, long bytes, long round)
{
	long *found = memory + bytes / sizeof *memory;
	evict(file);
	MUST(pread(file, found, bytes + 1, 0) == bytes);
	for (long at = 0; at < bytes; at += PAGE)
		MUST(found[at / sizeof *found] == (round << 40 | at));
	MUST(close(file) == 0 && unlink("flood") == 0);
}

/* It does not wait for the restart, so the next kill can come early in the recovery. */
static void kill_service(const char *name)
{
	char answer[8] = "";
	for (int tries = 0; strcmp(answer, "done") != 0; usleep(200)) {
		int control = open("/proc/mortise/control", O_RDWR);
		MUST(tries++ < 100000 && dprintf(control, "kill %s", name) > 0);
		MUST(read(control, answer, 4) == 4 && close(control) == 0);
	}
}

static long microseconds(void)
{
	struct timespec now;
	MUST(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Waits until each worker has got on, and gives the time that this took. */
static long await_progress(void)
{
	long start = microseconds();
	for (int worker = 0; worker < WORKERS; worker++)
		for (long seen = shared->rounds[worker]; shared->rounds[worker] == seen; usleep(2000))
			MUST(waitpid(-1, NULL, WNOHANG) == 0);
	return microseconds() - start;
}

static void kill_some(int count, const char *driver)
{
	static long recovery_us = 1;
	while (count--) {
		kill_service(random() % 3 ? "ext4" : driver);
		if (random() % 3 == 0) {
			recovery_us = await_progress() + 1;
			usleep(random() % 50000);
		} else {
			/* Somewhere in the recovery from this kill, however fast the machine is. */
			usleep(random() % recovery_us / 3);
		}
	}
}

int main(int argc, char **argv)
{
	void (*workers[WORKERS])(void) = { rename_and_append, hold };
	shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	MUST(argc == 4 && shared != MAP_FAILED);
	for (int worker = 0; worker < WORKERS; worker++) {
		own_rounds = &shared->rounds[worker];
		if (fork() == 0)
			return workers[worker](), 0;
	}

	/* Most of memory is taken, and a flood is as much as may be dirty: an eighth. */
	struct sysinfo machine;
	MUST(sysinfo(&machine) == 0);
	long eighth = machine.totalram * machine.mem_unit / 8 / PAGE * PAGE;
	long *memory = mmap(NULL, 5 * eighth, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	MUST(memory != MAP_FAILED);
	srandom(atoi(argv[1]));
	for (int left = atoi(argv[2]); left > 0; left -= KILLS_PER_FLOOD) {
		int file = flood(memory, eighth, left);
		kill_some(left < KILLS_PER_FLOOD ? left : KILLS_PER_FLOOD, argv[3]);
		check_flood(file, memory, eighth, left);
	}
	await_progress();
	shared->is_over = 1;
	for (int worker = 0, status; worker < WORKERS; worker++)
		MUST(wait(&status) > 0 && status == 0);
}
