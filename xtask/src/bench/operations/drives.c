/* Requests to a drive, one at a time and past any cache. Its file system leaves this part unused. */

#include "operations.h"

#define START (200 * KIB * KIB)
#define SPAN (16 * KIB * KIB)

static int drive;
static char *buffer;

static void fill(void)
{
	drive = open("/dev/sda", O_RDWR | O_DIRECT);
	buffer = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(drive >= 0 && buffer != MAP_FAILED);
	memset(buffer, 1, bytes);
	MUST(pwrite(drive, buffer, bytes, START) == bytes);
}

static void read_drive(long count)
{
	while (count--)
		MUST(pread(drive, buffer, bytes, START + count * bytes % SPAN) == bytes);
	MUST(buffer[bytes - 1] == 1);
}

static void write_drive(long count)
{
	while (count--)
		MUST(pwrite(drive, buffer, bytes, START + count * bytes % SPAN) == bytes);
}

const struct operation drive_operations[] = {
	{ "drive-read", fill, read_drive },
	{ "drive-write", fill, write_drive },
	{ NULL, NULL, NULL },
};
