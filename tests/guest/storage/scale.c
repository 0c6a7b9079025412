/* `scale names|pages|threads COUNT` does that many of one thing in the working directory, checks
 * the result, and prints the nanoseconds of CPU time that each took. */

#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

static const char *name(long number)
{
	static char text[32];
	snprintf(text, sizeof text, "file-%ld", number);
	return text;
}

static void names(long count)
{
	for (long i = 0; i < count; i++)
		MUST(close(open(name(i), O_WRONLY | O_CREAT | O_EXCL, 0644)) == 0);
	for (long i = 0; i < count; i++)
		MUST(access(name(i * 7919 % count), F_OK) == 0);
	DIR *directory = opendir(".");
	long listed = 0;
	for (struct dirent *entry; (entry = readdir(directory));)
		listed += strncmp(entry->d_name, "file-", 5) == 0;
	MUST(listed == count);
	for (long i = 0; i < count; i++)
		MUST(unlink(name(i)) == 0);
}

static void pages(long count)
{
	static long page[512];
	int file = open("large", O_RDWR | O_CREAT | O_EXCL, 0644);
	for (long i = 0; i < count; i++) {
		page[0] = page[511] = i;
		MUST(write(file, page, sizeof page) == sizeof page);
	}
	MUST(fsync(file) == 0 && lseek(file, 0, SEEK_SET) == 0);
	for (long i = 0; i < count; i++)
		MUST(read(file, page, sizeof page) == sizeof page && page[0] == i && page[511] == i);
	MUST(close(file) == 0 && unlink("large") == 0);
}

static sem_t arrived, released;

static void *block(void *result)
{
	MUST(sem_post(&arrived) == 0 && sem_wait(&released) == 0);
	return result;
}

static void threads(long count)
{
	pthread_t *all = calloc(count, sizeof *all);
	pthread_attr_t small;
	MUST(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 128 << 10) == 0);
	MUST(sem_init(&arrived, 0, 0) == 0 && sem_init(&released, 0, 0) == 0);
	for (long i = 0; i < count; i++)
		MUST(pthread_create(&all[i], &small, block, (void *)i) == 0 && sem_wait(&arrived) == 0);
	for (long i = 0; i < count; i++)
		MUST(sem_post(&released) == 0);
	for (long i = 0; i < count; i++) {
		void *result;
		MUST(pthread_join(all[i], &result) == 0 && result == (void *)i);
	}
}

int main(int count, char **arguments)
{
	MUST(count == 3);
	char kind = arguments[1][0];
	long operations = atol(arguments[2]);
	struct timespec start, end;
	MUST(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &start) == 0);
	(kind == 'n' ? names : kind == 'p' ? pages : threads)(operations);
	MUST(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &end) == 0);
	long spent = (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec;
	printf("%ld\n", spent / operations);
}
