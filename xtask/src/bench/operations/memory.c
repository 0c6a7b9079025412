/* Page faults, in mappings of `bytes`. Mapping and unmapping are included, so that no system gains
 * by putting work off until then. */

#include "operations.h"

static int file = -1;

static void open_file(void) { file = make_file(); }

static void fault(long count, bool writes)
{
	const int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
	const char expected = writes || file >= 0;
	for (long pages; count > 0; count -= pages) {
		pages = least(count, bytes / PAGE);
		char *mapping = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, flags, file, 0);
		MUST(mapping != MAP_FAILED);
		/* Only a kernel with huge pages takes this advice, and only that one needs it. */
		madvise(mapping, pages * PAGE, MADV_NOHUGEPAGE);
		for (volatile char *page = mapping; page < mapping + pages * PAGE; page += PAGE) {
			if (writes)
				page[0] = 1;
			MUST(page[0] == expected && page[1] == 0);
		}
		MUST(munmap(mapping, pages * PAGE) == 0);
	}
}

static void fault_reading(long count) { fault(count, false); }
static void fault_writing(long count) { fault(count, true); }

const struct operation memory_operations[] = {
	{ "write-fault", NULL, fault_writing },
	{ "read-fault", NULL, fault_reading },
	{ "file-fault", open_file, fault_reading },
	{ "file-write-fault", open_file, fault_writing },
	{ NULL, NULL, NULL },
};
