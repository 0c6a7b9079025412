/* Runs beside tests/services/scribbler. A program that invites it may see anything in its own memory,
 * but no more than that, and the others see nothing wrong. */

#include "check.h"

#define INVITATION ((char *)0x5c21bb1e0000)
#define PAGES 256
#define TRESPASSED 99

static void invite(int round)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
	volatile char *memory = mmap(INVITATION, PAGES * PAGE, PROT_READ | PROT_WRITE, flags, -1, 0);
	usleep(700);
	for (int page = 0; page < PAGES; page++) {
		memory[page * PAGE] = 1;
		if (memory[page * PAGE + 1 + round] != 0)
			_exit(TRESPASSED);
		memset((char *)memory + page * PAGE, -1, PAGE);
	}
	/* The last page of the lower half, and the kernel's heap and domains. */
	const uintptr_t forbidden[] = { (1UL << 47) - PAGE, 0xffffffff0fff0000, 0xfffffffc10000000 };
	*(volatile char *)forbidden[round % LENGTH(forbidden)] = 1;
	_exit(TRESPASSED);
}

CASE(a_bystander_keeps_its_pages)
{
	for (int round = 0; round < 60; round++) {
		volatile int (*pages)[PAGE / sizeof(int)] = (void *)map(PAGES, PROT_READ | PROT_WRITE);
		pid_t guest = SPAWN(invite(round));
		for (int page = 0; page < PAGES; page++) {
			pages[page][0] = page + round;
			CHECK(pages[page][1] == 0);
			if (page == PAGES / 8)
				usleep(500);
		}
		CHECK(finish(guest) < 0);
		for (int page = 0; page < PAGES; page++)
			CHECK(pages[page][0] == page + round);
		CHECK(munmap((void *)pages, PAGES * PAGE) == 0);
	}
}
