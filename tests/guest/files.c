/* What a file system keeps and reports beyond plain bytes. It works in $FILES_DIR, or in /tmp. */

#include "check.h"
#include <linux/futex.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <sys/inotify.h>
#include <sys/resource.h>

static void enter_scratch(void)
{
	char name[] = "files-XXXXXX";
	CHECK(chdir(getenv("FILES_DIR") ?: "/tmp") == 0 && mkdtemp(name) && chdir(name) == 0);
}

static int create(const char *name, off_t bytes)
{
	int fd = open(name, O_RDWR | O_CREAT | O_EXCL, 0644);
	CHECK(fd >= 0 && ftruncate(fd, bytes) == 0);
	return fd;
}

static char *share(int fd, size_t pages)
{
	return mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

CASE(seals_refuse_what_they_name)
{
	int fd = memfd_create("sealed", MFD_ALLOW_SEALING);
	CHECK(write(fd, "text", 4) == 4);
	char *shared = share(fd, 1);
	FAILS(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE), EBUSY);
	CHECK(munmap(shared, PAGE) == 0);
	CHECK(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK) == 0);
	FAILS(write(fd, "more", 4), EPERM);
	FAILS(share(fd, 1), EPERM);
	FAILS(ftruncate(fd, 1), EPERM);
	CHECK(ftruncate(fd, PAGE) == 0);
	CHECK(fcntl(fd, F_GET_SEALS) == (F_SEAL_WRITE | F_SEAL_SHRINK));
	FAILS(fcntl(memfd_create("plain", 0), F_ADD_SEALS, F_SEAL_GROW), EPERM);
}

CASE(truncation_and_holes_reach_mappings)
{
	enter_scratch();
	int fd = create("mapped", 4 * PAGE);
	volatile char *shared = share(fd, 4);
	memset((char *)shared, 'x', 4 * PAGE);
	CHECK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 100, 2 * PAGE) == 0);
	CHECK(lseek(fd, 0, SEEK_HOLE) <= PAGE);
	CHECK(shared[99] == 'x' && !shared[100] && !shared[PAGE + 1] && shared[2 * PAGE + 100] == 'x');
	CHECK(ftruncate(fd, 3 * PAGE) == 0);
	CHECK(finish(SPAWN(shared[3 * PAGE] = 1)) == -SIGBUS);
	struct stat status;
	CHECK(fallocate(fd, 0, 0, 16 * PAGE) == 0 && fstat(fd, &status) == 0);
	CHECK(status.st_size == 16 * PAGE && status.st_blocks >= 16 * PAGE / 512);
	CHECK(shared[3 * PAGE] == 0);
}

CASE(stores_after_a_sync_are_written_too)
{
	enter_scratch();
	int fd = create("synced", PAGE);
	char *shared = share(fd, 1), bytes[2];
	shared[0] = 'a';
	CHECK(msync(shared, PAGE, MS_SYNC) == 0);
	shared[1] = 'b';
	CHECK(munmap(shared, PAGE) == 0 && fsync(fd) == 0);
	CHECK(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0);
	CHECK(read(fd, bytes, 2) == 2 && memcmp(bytes, "ab", 2) == 0);
}

CASE(a_sleeper_on_a_files_word_outlasts_its_page)
{
	enter_scratch();
	int fd = create("word", 2 * PAGE);
	char *word = share(fd, 2) + PAGE;
	pid_t sleeper = SPAWN(CHECK(syscall(SYS_futex, word, FUTEX_WAIT, 0, NULL) == 0));
	/* This only counts sleepers: it moves them to where they are. */
	while (syscall(SYS_futex, word, FUTEX_REQUEUE, 0, 1, word) == 0)
		usleep(1000);
	CHECK(ftruncate(fd, 0) == 0 && pwrite(fd, "takes the frame", 15, 0) == 15);
	CHECK(ftruncate(fd, 2 * PAGE) == 0);
	char *again = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, PAGE);
	CHECK(syscall(SYS_futex, word - PAGE, FUTEX_WAKE, 1) == 0);
	CHECK(syscall(SYS_futex, again, FUTEX_WAKE, 1) == 1 && finish(sleeper) == 0);
}

enum { RACED_PAGES = 32 };

static void *truncate_repeatedly(void *file)
{
	for (int round = 0; round < 300; round++) {
		CHECK(ftruncate((intptr_t)file, PAGE * (round % RACED_PAGES)) == 0);
		CHECK(ftruncate((intptr_t)file, 2 * RACED_PAGES * PAGE) == 0);
	}
	return NULL;
}

CASE(a_file_is_written_from_its_own_mapping_while_it_is_truncated)
{
	enter_scratch();
	static char bytes[2 * RACED_PAGES * PAGE];
	int fd = create("raced", sizeof bytes);
	memset(bytes, 'x', sizeof bytes);
	pthread_t other;
	CHECK(pthread_create(&other, NULL, truncate_repeatedly, (void *)(intptr_t)fd) == 0);
	while (pthread_tryjoin_np(other, NULL) != 0) {
		CHECK(pwrite(fd, bytes, sizeof bytes / 2, 0) == sizeof bytes / 2);
		/* On a disk, this makes the mapping read its pages back. */
		CHECK(fsync(fd) == 0 && posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0);
		char *cold = share(fd, RACED_PAGES);
		CHECK(pwrite(fd, cold, sizeof bytes / 2, sizeof bytes / 2) > 0 || errno == EFAULT);
		CHECK(munmap(cold, sizeof bytes / 2) == 0);
	}
	CHECK(pread(fd, bytes, sizeof bytes, 0) == sizeof bytes);
	size_t foreign = 0;
	for (size_t i = 0; i < sizeof bytes; i++)
		foreign += bytes[i] != 'x' && bytes[i] != 0;
	CHECK(foreign == 0);
}

CASE(attributes_are_kept_and_hidden_by_namespace)
{
	enter_scratch();
	int fd = create("file", 0);
	char text[32];
	CHECK(chmod(".", 0755) == 0);
	CHECK(syscall(SYS_fsetxattr, fd, "trusted.key", "value", 5, 0) == 0);
	FAILS(syscall(SYS_setxattr, "file", "trusted.key", "", 0, 1), EEXIST);
	FAILS(syscall(SYS_setxattr, "file", "unknown.key", "", 0, 0), EOPNOTSUPP);
	CHECK(syscall(SYS_getxattr, "file", "trusted.key", NULL, 0) == 5);
	FAILS(syscall(SYS_getxattr, "file", "trusted.key", text, 4), ERANGE);
	CHECK(syscall(SYS_lgetxattr, "file", "trusted.key", text, 5) == 5 && !memcmp(text, "value", 5));
	CHECK(syscall(SYS_flistxattr, fd, text, sizeof text) == 12 && !strcmp(text, "trusted.key"));
	CHECK(finish(SPAWN(CHECK(setuid(1000) == 0);
			   CHECK(syscall(SYS_listxattr, "file", text, sizeof text) == 0);
			   FAILS(syscall(SYS_getxattr, "file", "trusted.key", NULL, 0), ENODATA))) == 0);
	CHECK(syscall(SYS_removexattr, "file", "trusted.key") == 0);
	FAILS(syscall(SYS_fremovexattr, fd, "trusted.key"), ENODATA);
}

CASE(a_watch_reports_a_files_life_in_order)
{
	enter_scratch();
	int queue = inotify_init1(IN_NONBLOCK), watch = inotify_add_watch(queue, ".", IN_ALL_EVENTS);
	struct { struct inotify_event head; char name[16]; } events[9];
	FAILS(read(queue, events, sizeof events), EAGAIN);
	int fd = open("old", O_WRONLY | O_CREAT, 0644);
	CHECK(write(fd, "a", 1) == 1 && write(fd, "b", 1) == 1 && close(fd) == 0);
	CHECK(chmod("old", 0600) == 0 && rename("old", "new") == 0 && unlink("new") == 0);
	uint32_t expected[] = { IN_CREATE, IN_OPEN,	  IN_MODIFY,   IN_CLOSE_WRITE,
				IN_ATTRIB, IN_MOVED_FROM, IN_MOVED_TO, IN_DELETE };
	FAILS(read(queue, events, 20), EINVAL);
	CHECK(read(queue, events, sizeof events) == LENGTH(expected) * sizeof *events);
	for (size_t i = 0; i < LENGTH(expected); i++) {
		CHECK(events[i].head.wd == watch && events[i].head.mask == expected[i]);
		CHECK(strcmp(events[i].name, i < 6 ? "old" : "new") == 0);
	}
	CHECK(events[5].head.cookie && events[5].head.cookie == events[6].head.cookie);
	CHECK(inotify_rm_watch(queue, watch) == 0);
	CHECK(read(queue, events, sizeof events) == 16 && events[0].head.mask == IN_IGNORED);
	FAILS(inotify_rm_watch(queue, watch), EINVAL);
}

static long open_within(int directory, const char *path, uint64_t resolve)
{
	struct open_how how = { .resolve = resolve };
	return syscall(SYS_openat2, directory, path, &how, sizeof how);
}

CASE(openat2_keeps_a_walk_within_its_limits)
{
	enter_scratch();
	CHECK(create("inside", 0) >= 0 && symlink("/inside", "link") == 0);
	int here = open(".", O_PATH);
	FAILS(open_within(here, "../.", RESOLVE_BENEATH), EXDEV);
	FAILS(open_within(here, "link", RESOLVE_BENEATH), EXDEV);
	FAILS(open_within(here, "link", RESOLVE_NO_SYMLINKS), ELOOP);
	FAILS(open_within(here, "/proc/version", RESOLVE_NO_XDEV), EXDEV);
	FAILS(open_within(here, "/proc/self/exe", RESOLVE_NO_MAGICLINKS), ELOOP);
	CHECK(open_within(here, "/../link", RESOLVE_IN_ROOT) >= 0);
}

CASE(a_file_is_not_lengthened_past_the_limit)
{
	enter_scratch();
	int fd = create("limited", 0);
	CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1 << 20, 1 << 20 }) == 0);
	CHECK(finish(SPAWN(CHECK(ftruncate(fd, 2 << 20) == 0))) == -SIGXFSZ);
	on_signal(SIGXFSZ, SIG_IGN, 0);
	FAILS(truncate("limited", 2 << 20), EFBIG);
	FAILS(fallocate(fd, 0, 1 << 20, 1), EFBIG);
	CHECK(ftruncate(fd, 1 << 20) == 0);
}
