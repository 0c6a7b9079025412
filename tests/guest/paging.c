/* Faults that the kernel resolves by itself, alone and in races with what changes their mappings. */

#include "check.h"
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/resource.h>

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define WORKERS 3
/* Several times what the log of faults holds. A prime, so that any stride visits every page. */
#define SLICE_PAGES 401
#define ROUNDS 12

static long resident_pages(void)
{
	long size, resident;
	FILE *file = fopen("/proc/self/statm", "r");
	CHECK(file && fscanf(file, "%ld %ld", &size, &resident) == 2 && fclose(file) == 0);
	return resident;
}

static char *map_small(size_t pages)
{
	char *memory = map(pages, READ_WRITE);
	madvise(memory, pages * PAGE, MADV_NOHUGEPAGE);
	return memory;
}

static void map_at(volatile void *address, size_t pages, int protection)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
	CHECK(mmap((void *)address, pages * PAGE, protection, flags, -1, 0) == address);
}

CASE(reading_zeros_takes_no_memory_and_a_store_changes_one_page)
{
	volatile char *memory = map_small(4096);
	long before = resident_pages(), sum = 0;
	for (int page = 0; page < 4096; page++)
		sum += memory[page * PAGE];
	CHECK(sum == 0 && resident_pages() < before + 512);
	CHECK(mprotect((char *)memory, 8 * PAGE, PROT_READ) == 0);
	CHECK(mprotect((char *)memory, 8 * PAGE, READ_WRITE) == 0);
	memory[PAGE] = 1;
	CHECK(read(open("/proc/self/stat", O_RDONLY), (char *)memory + 2 * PAGE, 1) == 1);
	CHECK(finish(SPAWN(memory[3 * PAGE] = 1)) == 0);
	CHECK(memory[PAGE] == 1 && memory[2 * PAGE] != 0);
	CHECK(memory[0] == 0 && memory[3 * PAGE] == 0 && memory[4095 * PAGE] == 0);
}

CASE(every_fault_is_counted)
{
	volatile char *memory = map_small(1000);
	struct rusage before, after;
	CHECK(getrusage(RUSAGE_SELF, &before) == 0);
	for (int page = 0; page < 1000; page++)
		memory[page * PAGE] = 1;
	CHECK(getrusage(RUSAGE_SELF, &after) == 0);
	long faults = after.ru_minflt - before.ru_minflt;
	CHECK(faults >= 1000 && faults < 1020);
}

CASE(each_of_many_regions_keeps_its_own_permissions)
{
	volatile char *memory = map_small(400);
	int ends[2];
	CHECK(pipe(ends) == 0);
	for (int page = 0; page < 400; page += 2)
		CHECK(mprotect((char *)memory + page * PAGE, PAGE, PROT_READ) == 0);
	for (int page = 0; page < 400; page += 2) {
		memory[(page + 1) * PAGE] = memory[page * PAGE] + 1;
		CHECK(write(ends[1], "x", 1) == 1);
		FAILS(read(ends[0], (char *)memory + page * PAGE, 1), EFAULT);
		CHECK(memory[page * PAGE] == 0 && memory[(page + 1) * PAGE] == 1);
	}
}

CASE(a_refusal_ends_with_the_mapping_that_it_was_about)
{
	int file = memfd_create("refused", 0);
	CHECK(ftruncate(file, PAGE) == 0);
	char *memory = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, file, 0);
	FAILS(getcwd(memory, PAGE) ? 0 : -1, EFAULT);
	CHECK(finish(SPAWN(*memory = 1)) == -SIGSEGV && *memory == 0);
	CHECK(mprotect(memory, PAGE, READ_WRITE) == 0);
	*(volatile char *)memory = 1;
}

CASE(a_shared_file_tells_what_is_cached_and_can_lose_it)
{
	unsigned char states[70];
	int file = memfd_create("punched", 0);
	CHECK(ftruncate(file, 71 * PAGE) == 0 && pwrite(file, "x", 1, 2 * PAGE) == 1);
	CHECK(pwrite(file, "y", 1, 67 * PAGE) == 1);
	char *memory = mmap(NULL, 70 * PAGE, READ_WRITE, MAP_SHARED, file, PAGE);
	CHECK(mincore(memory, 70 * PAGE, states) == 0);
	for (int page = 0; page < 70; page++)
		CHECK((states[page] & 1) == (page == 1 || page == 66));
	CHECK(memory[PAGE] == 'x' && madvise(memory, 2 * PAGE, MADV_REMOVE) == 0);
	CHECK(memory[PAGE] == 0 && memory[66 * PAGE] == 'y');
	FAILS(madvise(map_small(1), PAGE, MADV_REMOVE), EINVAL);
	FAILS(madvise(mmap(NULL, PAGE, READ_WRITE, MAP_PRIVATE, file, 0), PAGE, MADV_REMOVE), EACCES);
}

typedef volatile long Page[PAGE / sizeof(long)];
static Page *slices, *contested;
static atomic_int working = WORKERS;
static int zeros;

/* The store is tried again until its page allows it. */
static void try_again(int signal)
{
	(void)signal;
	sched_yield();
}

/* Each round stamps every page of a slice twice, first on fresh zeros and then on its own stamp. */
static void *stamp(void *argument)
{
	Page *slice = argument;
	for (long round = 1; round <= ROUNDS; round++) {
		for (long pass = 0; pass < 2; pass++)
			for (long step = 0; step < SLICE_PAGES; step++) {
				long index = step * (round + 7 * pass) % SLICE_PAGES;
				volatile long *page = slice[index];
				if (step % 2)
					CHECK(page[0] == pass * (round + index));
				page[1 + pass] = ~round;
				CHECK(page[0] == pass * (round + index));
				page[0] = round + index;
				/* The kernel stores too, unless the page is protected just then. */
				if (step % 8 == 0) {
					page[3] = 1;
					CHECK(read(zeros, (long *)page + 3, sizeof(long)) < 0 || page[3] == 0);
				}
			}
		for (long index = 0; index < SLICE_PAGES; index++)
			CHECK(slice[index][1] == ~round && slice[index][2] == ~round);
		map_at(slice, SLICE_PAGES, READ_WRITE);
	}
	working--;
	return NULL;
}

static void *trespass(void *unused)
{
	for (long step = 0; working; step++)
		contested[step * 5 % SLICE_PAGES][0] = 1;
	return unused;
}

/* Whatever the parent's threads go on to do, the child's copy stands still, and is its own. */
static void check_snapshot(void)
{
	long sums[2] = {};
	for (int look = 0; look < 2; look++, sched_yield())
		for (int index = 0; index < WORKERS * SLICE_PAGES; index++)
			sums[look] += slices[index][0] + slices[index][1] + slices[index][2];
	CHECK(sums[0] == sums[1]);
	for (int index = 0; index < WORKERS * SLICE_PAGES; index += 3)
		slices[index][0] = -1;
}

CASE(faults_race_with_fork_munmap_and_mprotect)
{
	pthread_t threads[WORKERS + 1];
	size_t bytes = WORKERS * SLICE_PAGES * PAGE;
	slices = (Page *)map_small((WORKERS + 1) * SLICE_PAGES);
	contested = slices + WORKERS * SLICE_PAGES;
	CHECK((zeros = open("/dev/zero", O_RDONLY)) >= 0);
	on_signal(SIGSEGV, try_again, 0);
	for (int index = 0; index <= WORKERS; index++)
		CHECK(pthread_create(&threads[index], NULL, index < WORKERS ? stamp : trespass,
				     (void *)(slices + index * SLICE_PAGES)) == 0);
	do {
		pid_t child = SPAWN(check_snapshot());
		CHECK(mprotect((void *)slices, bytes, PROT_READ) == 0);
		CHECK(mprotect((void *)slices, bytes, READ_WRITE) == 0);
		/* A page that a fault slipped in behind the unmapping would show here. */
		CHECK(munmap((void *)contested, SLICE_PAGES * PAGE) == 0);
		map_at(contested, SLICE_PAGES, PROT_READ);
		for (int index = 0; index < SLICE_PAGES; index++)
			CHECK(contested[index][0] == 0);
		CHECK(mprotect((void *)contested, SLICE_PAGES * PAGE, READ_WRITE) == 0);
		CHECK(finish(child) == 0);
	} while (working);
	for (int index = 0; index <= WORKERS; index++)
		CHECK(pthread_join(threads[index], NULL) == 0);
}
