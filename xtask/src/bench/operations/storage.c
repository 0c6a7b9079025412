/* Operations on /data, and how soon its services serve again once they have been killed. */

#include "operations.h"

static void kill_service(const char *name)
{
	char answer[8] = "";
	int control = open("/proc/mortise/control", O_RDWR);
	MUST(control >= 0 && dprintf(control, "kill %s", name) > 0);
	MUST(read(control, answer, 4) == 4 && strcmp(answer, "done") == 0 && close(control) == 0);
}

/* A block device is not cached, so each read reaches the driver. */
static void kill_driver(long count)
{
	char sector[512];
	int disk = open("/dev/vda", O_RDONLY);
	while (count--) {
		kill_service("virtio-blk");
		MUST(pread(disk, sector, sizeof sector, 0) == sizeof sector);
	}
	MUST(close(disk) == 0);
}

/* Each instance dies with `bytes` new files uncommitted, whose making is counted too. */
static void kill_ext4(long count)
{
	while (count--) {
		char folder[] = "/data/XXXXXX", name[32];
		MUST(mkdtemp(folder) && chdir(folder) == 0);
		for (long made = 1; made < bytes; made++) {
			snprintf(name, sizeof name, "%ld", made);
			MUST(mknod(name, S_IFREG | 0600, 0) == 0);
		}
		kill_service("ext4");
		MUST(mkdir("served", 0700) == 0);
	}
}

static pid_t spinner;

static void stop_spinner(void) { kill(spinner, SIGKILL); }

static void start_spinner(void)
{
	MUST((spinner = fork()) >= 0);
	while (spinner == 0)
		continue;
	atexit(stop_spinner);
}

/* The spinner's instructions count too, so each wake-up that waits for a tick adds millions. */
static void sync_appends(long count)
{
	static char block[PAGE];
	int file = open("/data/synced", O_WRONLY | O_CREAT | O_TRUNC, 0600);
	while (count--)
		MUST(write(file, block, PAGE) == PAGE && fsync(file) == 0);
	MUST(close(file) == 0);
}

const struct operation storage_operations[] = {
	{ "fsync-beside-spinner", start_spinner, sync_appends },
	{ "kill-disk-driver", NULL, kill_driver },
	{ "kill-ext4", NULL, kill_ext4 },
	{ NULL, NULL, NULL },
};
