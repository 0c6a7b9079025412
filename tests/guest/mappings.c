/* Resizing, advice, locking and limits of mappings. */

#include "check.h"
#include <pthread.h>
#include <sys/resource.h>
#include <sys/uio.h>

#define RW (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define MIB (1L << 20)

/* How many of the pages have a frame, or -1 if some are not mapped. */
static int resident(void *start, size_t pages)
{
	unsigned char states[64];
	int count = 0;
	if (mincore(start, pages * PAGE, states) != 0)
		return -1;
	while (pages--)
		count += states[pages] & 1;
	return count;
}

static void limit(int resource, rlim_t bytes)
{
	CHECK(setrlimit(resource, &(struct rlimit){ bytes, bytes }) == 0);
}

CASE(a_mapping_grows_in_place_or_moves_with_its_contents)
{
	char *old = map(4, RW);
	old[0] = 1, old[PAGE] = 2;
	CHECK(mremap(old, 4 * PAGE, 2 * PAGE, 0) == old && resident(old + 2 * PAGE, 1) == -1);
	CHECK(mremap(old, 2 * PAGE, 4 * PAGE, 0) == old && old[3 * PAGE] == 0);
	FAILS(mremap(old, 2 * PAGE, 3 * PAGE, 0), ENOMEM);
	char *new = mremap(old, 2 * PAGE, 64 * MIB, MREMAP_MAYMOVE);
	CHECK(new != old && new[0] == 1 && new[PAGE] == 2 && new[64 * MIB - 1] == 0);
	CHECK(resident(old, 1) == -1 && resident(old + 2 * PAGE, 2) >= 0);
}

CASE(a_fixed_move_replaces_its_target_and_may_leave_its_source_mapped)
{
	char *source = map(2, RW), *target = map(3, RW);
	source[0] = 5, target[0] = 6, target[PAGE] = 7;
	int fixed = MREMAP_MAYMOVE | MREMAP_FIXED;
	CHECK(mremap(source, PAGE, PAGE, fixed | MREMAP_DONTUNMAP, target) == target);
	CHECK(source[0] == 0 && target[0] == 5 && target[PAGE] == 7);
	CHECK(mremap(target, 2 * PAGE, PAGE, fixed, source) == source);
	CHECK(source[0] == 5 && resident(target + PAGE, 1) == -1);
}

CASE(a_moved_page_is_still_copied_on_write)
{
	char *old = map(2, RW);
	old[0] = 1;
	CHECK(finish(SPAWN(*(char *)mremap(old, PAGE, 9 * PAGE, MREMAP_MAYMOVE) = 2)) == 0);
	CHECK(old[0] == 1);
}

CASE(an_empty_source_maps_shared_pages_again)
{
	volatile char *first = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	volatile char *second = mremap((void *)first, 0, PAGE, MREMAP_MAYMOVE);
	first[1] = 9;
	CHECK(second != first && second[1] == 9);
}

CASE(a_shared_mapping_can_show_its_pages_in_another_order)
{
	char *pages = mmap(NULL, 2 * PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pages[0] = 1, pages[PAGE] = 2;
	CHECK(remap_file_pages(pages, PAGE, 0, 1, 0) == 0 && pages[0] == 2);
	CHECK(remap_file_pages(pages, 2 * PAGE, 0, 0, 0) == 0 && pages[0] == 1);
	FAILS(remap_file_pages(map(1, RW), PAGE, 0, 0, 0), EINVAL);
}

CASE(bad_moves_are_refused)
{
	char *start = map(4, RW);
	munmap(start + 3 * PAGE, PAGE);
	FAILS(mremap(start + 1, PAGE, PAGE, 0), EINVAL);
	FAILS(mremap(start, PAGE, 0, 0), EINVAL);
	FAILS(mremap(start, PAGE, PAGE, MREMAP_FIXED, start + PAGE), EINVAL);
	FAILS(mremap(start, 2 * PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, start + PAGE), EINVAL);
	FAILS(mremap(start, PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL), EINVAL);
	FAILS(mremap(start, 0, PAGE, MREMAP_MAYMOVE), EINVAL);
	FAILS(mremap(start + 3 * PAGE, PAGE, PAGE, 0), EFAULT);
	FAILS(mremap(start, 4 * PAGE, 8 * PAGE, MREMAP_MAYMOVE), EFAULT);
}

CASE(advice_decides_what_a_child_inherits)
{
	volatile char *pages = map(3, RW);
	pages[0] = pages[PAGE] = pages[2 * PAGE] = 1;
	CHECK(madvise((void *)pages, 2 * PAGE, MADV_DONTFORK) == 0);
	CHECK(madvise((void *)pages + PAGE, PAGE, MADV_DOFORK) == 0);
	CHECK(madvise((void *)pages + 2 * PAGE, PAGE, MADV_WIPEONFORK) == 0);
	CHECK(finish(SPAWN(CHECK(pages[PAGE] == 1 && pages[2 * PAGE] == 0))) == 0);
	CHECK(finish(SPAWN(pages[0])) == -SIGSEGV);
	CHECK(pages[0] == 1 && pages[2 * PAGE] == 1);
	void *shared = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	FAILS(madvise(shared, PAGE, MADV_WIPEONFORK), EINVAL);
	FAILS(madvise(shared, PAGE, MADV_FREE), EINVAL);
}

CASE(pages_are_brought_in_and_dropped_on_request)
{
	char *pages = map(4, RW);
	CHECK(resident(pages, 4) == 0);
	CHECK(madvise(pages, 3 * PAGE, MADV_POPULATE_WRITE) == 0 && resident(pages, 4) == 3);
	munmap(pages + PAGE, PAGE);
	FAILS(madvise(pages, 4 * PAGE, MADV_DONTNEED), ENOMEM);
	CHECK(resident(pages, 1) == 0 && resident(pages + 2 * PAGE, 2) == 0);
	FAILS(madvise(map(1, PROT_READ), PAGE, MADV_POPULATE_WRITE), EINVAL);
	CHECK(resident(mmap(NULL, 5 * PAGE, RW, ANONYMOUS | MAP_POPULATE, -1, 0), 5) == 5);
}

CASE(locked_pages_are_present_and_stay)
{
	char *pages = map(4, RW);
	CHECK(mlock(pages + 1, PAGE) == 0 && resident(pages, 4) == 2);
	CHECK(mlock2(pages + 2 * PAGE, PAGE, MLOCK_ONFAULT) == 0 && resident(pages, 4) == 2);
	FAILS(madvise(pages, PAGE, MADV_DONTNEED), EINVAL);
	FAILS(msync(pages, PAGE, MS_INVALIDATE), EBUSY);
	CHECK(finish(SPAWN(CHECK(madvise(pages, PAGE, MADV_DONTNEED) == 0))) == 0);
	CHECK(munlock(pages, 4 * PAGE) == 0 && madvise(pages, PAGE, MADV_DONTNEED) == 0);
	CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0 && resident(pages, 4) == 4);
	CHECK(resident(map(3, RW), 3) == 3);
	CHECK(munlockall() == 0 && resident(map(3, RW), 3) == 0);
}

CASE(a_user_locks_no_more_than_the_limit)
{
	char *pages = map(4, RW);
	limit(RLIMIT_MEMLOCK, 2 * PAGE);
	CHECK(setuid(1000) == 0);
	CHECK(mlock(pages, 2 * PAGE) == 0 && mlock(pages, PAGE) == 0);
	FAILS(mlock(pages, 3 * PAGE), ENOMEM);
	FAILS(mlockall(MCL_CURRENT), ENOMEM);
	FAILS(mmap(NULL, PAGE, RW, ANONYMOUS | MAP_LOCKED, -1, 0), EAGAIN);
	limit(RLIMIT_MEMLOCK, 0);
	FAILS(mlock(pages, PAGE), EPERM);
}

CASE(the_address_space_and_its_data_have_limits)
{
	limit(RLIMIT_AS, 64 * MIB);
	limit(RLIMIT_DATA, 16 * MIB);
	FAILS(mmap(NULL, 64 * MIB, PROT_NONE, ANONYMOUS, -1, 0), ENOMEM);
	FAILS(mmap(NULL, 16 * MIB, RW, ANONYMOUS, -1, 0), ENOMEM);
	FAILS(mprotect(map(16 * MIB / PAGE, PROT_NONE), 16 * MIB, RW), ENOMEM);
	FAILS(mremap(map(1, RW), PAGE, 16 * MIB, MREMAP_MAYMOVE), ENOMEM);
	FAILS(sbrk(16 * MIB), ENOMEM);
	CHECK(sbrk(MIB) != (void *)-1);
}

CASE(a_terabyte_can_be_reserved_and_cut_into_many_mappings)
{
	char *start = map((1L << 40) / PAGE, PROT_NONE);
	long made = 0;
	while (made < 4000 && mprotect(start + 2 * made * PAGE, PAGE, RW) == 0)
		made++;
	CHECK(made == 4000);
	CHECK(finish(SPAWN(start[2 * 3999 * PAGE] = 1)) == 0);
	CHECK(munmap(start, 1L << 40) == 0);
}

CASE(the_memory_of_another_process_is_copied_up_to_the_first_bad_page)
{
	char *pages = map(3, RW), got[16] = "";
	strcpy(pages + PAGE - 3, "before");
	munmap(pages + 2 * PAGE, PAGE);
	pid_t child = SPAWN(pause());
	strcpy(pages + PAGE - 3, "after");
	struct iovec here[] = { { got, 2 }, { got + 2, 14 } };
	struct iovec there[] = { { pages + PAGE - 3, 7 }, { pages + 2 * PAGE - 1, 9 } };
	CHECK(process_vm_readv(child, here, 2, there, 2, 0) == 8 && strcmp(got, "before") == 0);
	CHECK(process_vm_writev(child, &(struct iovec){ "in", 2 }, 1, there, 1, 0) == 2);
	CHECK(process_vm_readv(child, here, 2, there, 1, 0) == 7 && strcmp(got, "infore") == 0);
	CHECK(strcmp(pages + PAGE - 3, "after") == 0);
	FAILS(process_vm_readv(child, here, 1, &(struct iovec){ pages + 2 * PAGE, 1 }, 1, 0), EFAULT);
	CHECK(finish(SPAWN(CHECK(setuid(1000) == 0);
			   FAILS(process_vm_readv(child, here, 1, there, 1, 0), EPERM))) == 0);
	CHECK(kill(child, SIGKILL) == 0 && finish(child) == -SIGKILL);
}

#ifdef MAP_32BIT
CASE(a_low_mapping_has_a_32_bit_address)
{
	CHECK((uintptr_t)mmap(NULL, MIB, RW, ANONYMOUS | MAP_32BIT, -1, 0) + MIB - 1 < 1UL << 31);
}
#endif

static void *count_in_every_page(void *pages)
{
	for (int page = 0; page < 512; page++)
		__atomic_fetch_add((int *)(pages + page * PAGE), 1, __ATOMIC_RELAXED);
	return NULL;
}

CASE(threads_that_fault_on_the_same_pages_lose_no_store)
{
	int file = open("/tmp/mappings", O_RDWR | O_CREAT | O_TRUNC, 0600);
	CHECK(ftruncate(file, 512 * PAGE) == 0 && unlink("/tmp/mappings") == 0);
	int kinds[] = { ANONYMOUS, MAP_PRIVATE, MAP_SHARED };
	for (size_t kind = 0; kind < LENGTH(kinds); kind++) {
		char *pages = mmap(NULL, 512 * PAGE, RW, kinds[kind], file, 0);
		pthread_t threads[4];
		for (size_t i = 0; i < LENGTH(threads); i++)
			CHECK(pthread_create(&threads[i], NULL, count_in_every_page, pages) == 0);
		for (size_t i = 0; i < LENGTH(threads); i++)
			pthread_join(threads[i], NULL);
		int total = 0;
		for (int page = 0; page < 512; page++)
			total += *(int *)(pages + page * PAGE);
		CHECK(total == 512 * LENGTH(threads));
	}
}
