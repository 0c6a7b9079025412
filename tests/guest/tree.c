/* What /proc tells of processes, and mounts that are bound and moved. */

#include "check.h"
#include <dirent.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/klog.h>
#include <sys/mount.h>
#include <sys/prctl.h>

/* The text of a file, or an empty one. It lasts until the next call. */
static const char *text_of(const char *format, ...)
{
	static char text[1 << 16];
	char path[64];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(path, sizeof path, format, arguments);
	va_end(arguments);
	int fd = open(path, O_RDONLY), length = 0, count;
	while ((count = read(fd, text + length, sizeof text - 1 - length)) > 0)
		length += count;
	close(fd);
	text[length] = 0;
	return text;
}

CASE(a_rewind_renews_a_report)
{
	char name[16] = "";
	int fd = open("/proc/self/comm", O_RDWR);
	CHECK(read(fd, name, sizeof name) > 0 && write(fd, "other", 5) == 5);
	CHECK(lseek(fd, 0, SEEK_SET) == 0 && read(fd, name, sizeof name) == 6);
	CHECK(memcmp(name, "other\n", 6) == 0);
}

CASE(maps_show_a_region_and_its_pages)
{
	char *memory = map(5, PROT_NONE) + PAGE, line[64];
	CHECK(mprotect(memory, 3 * PAGE, PROT_READ | PROT_WRITE) == 0);
	memset(memory, 1, 3 * PAGE);
	sprintf(line, "%lx-%lx rw-p 00000000 00:00 0", (long)memory, (long)memory + 3 * PAGE);
	CHECK(strstr(text_of("/proc/self/maps"), line) && strstr(text_of("/proc/self/maps"), "[stack]\n"));
	const char *region = strstr(text_of("/proc/self/smaps"), line);
	CHECK(region && atoi(strstr(region, "Rss:") + 4) == 12);
}

CASE(another_process_is_read_as_it_is_now)
{
	program_invocation_name[0] = '@';
	pid_t child = SPAWN(pause());
	program_invocation_name[0] = '/';
	CHECK(text_of("/proc/%d/cmdline", child)[0] == '@');
	CHECK(strcmp(text_of("/proc/%d/environ", child), environ[0]) == 0);
	CHECK(finish(SPAWN({
		CHECK(setuid(7) == 0 && strstr(text_of("/proc/%d/status", child), "Threads:\t1\n"));
		FAILS(open("/proc/1/maps", O_RDONLY), EACCES);
		FAILS(open("/proc/1/environ", O_RDONLY), EACCES);
	})) == 0);
	kill(child, SIGKILL);
}

static void *look_at_self(void *unused)
{
	char link[64] = "", expected[64];
	sprintf(expected, "%d/task/%d", getpid(), gettid());
	CHECK(readlink("/proc/thread-self", link, sizeof link) > 0 && strcmp(link, expected) == 0);
	CHECK(prctl(PR_SET_NAME, "second") == 0 && atoi(text_of("/proc/%s/stat", link)) == gettid());
	CHECK(strcmp(text_of("/proc/%s/comm", link), "second\n") == 0);
	int sum = 0;
	DIR *threads = opendir("/proc/self/task");
	for (struct dirent *entry; (entry = readdir(threads));)
		sum += atoi(entry->d_name);
	CHECK(sum == getpid() + gettid());
	return unused;
}

CASE(each_thread_has_a_directory)
{
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, look_at_self, NULL) == 0 && pthread_join(thread, NULL) == 0);
	FAILS(access("/proc/self/task/1", F_OK), ENOENT);
}

CASE(fdinfo_shows_the_offset)
{
	int fd = open("/proc/self/exe", O_RDONLY);
	CHECK(lseek(fd, 42, SEEK_SET) == 42 && strstr(text_of("/proc/self/fdinfo/%d", fd), "pos:\t42\n"));
	FAILS(open("/proc/self/fdinfo/99", O_RDONLY), ENOENT);
}

/* Works in a new tmpfs with the directories a, b and c, and a file on another at a/in. */
static void enter_scratch(void)
{
	char path[] = "/tmp/tree.XXXXXX";
	CHECK(mkdtemp(path) && mount("scratch", path, "tmpfs", 0, NULL) == 0 && chdir(path) == 0);
	CHECK(mkdir("a", 0755) + mkdir("b", 0755) + mkdir("c", 0755) + mkdir("a/in", 0755) == 0);
	CHECK(mount("inner", "a/in", "tmpfs", 0, NULL) == 0 && mknod("a/in/file", 0644, 0) == 0);
}

CASE(only_a_recursive_bind_brings_the_mounts_below)
{
	enter_scratch();
	CHECK(mount("a", "b", NULL, MS_BIND, NULL) == 0 && access("b/in", F_OK) == 0);
	FAILS(access("b/in/file", F_OK), ENOENT);
	CHECK(strstr(text_of("/proc/self/mountinfo"), " /a /tmp/tree."));
	CHECK(mount("a", "c", NULL, MS_BIND | MS_REC, NULL) == 0 && access("c/in/file", F_OK) == 0);
	FAILS(umount("c"), EBUSY);
	CHECK(mount(NULL, "b", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL) == 0);
	FAILS(mkdir("b/new", 0755), EROFS);
	CHECK(mkdir("a/new", 0755) == 0 && access("b/new/../../c", F_OK) == 0);
	CHECK(mount(NULL, "a/in", NULL, MS_UNBINDABLE, NULL) == 0);
	FAILS(mount("a/in", "a/new", NULL, MS_BIND, NULL), EINVAL);
	CHECK(umount2(".", MNT_DETACH) == 0);
}

CASE(a_file_is_bound_on_a_file)
{
	enter_scratch();
	FAILS(mount("/dev/null", "b", NULL, MS_BIND, NULL), ENOTDIR);
	struct stat status;
	CHECK(mount("/dev/null", "a/in/file", NULL, MS_BIND, NULL) == 0);
	CHECK(stat("a/in/file", &status) == 0 && S_ISCHR(status.st_mode));
	FAILS(unlink("a/in/file"), EBUSY);
	CHECK(umount("a/in/file") == 0 && unlink("a/in/file") == 0 && umount2(".", MNT_DETACH) == 0);
}

CASE(a_mount_moves_but_not_into_itself)
{
	enter_scratch();
	CHECK(mount("a/in", "b", NULL, MS_MOVE, NULL) == 0 && access("b/file", F_OK) == 0);
	CHECK(rmdir("a/in") == 0 && mkdir("b/below", 0755) == 0);
	FAILS(mount("b", "b/below", NULL, MS_MOVE, NULL), ELOOP);
	FAILS(mount("a", "c", NULL, MS_MOVE, NULL), EINVAL);
	CHECK(umount2(".", MNT_DETACH) == 0);
}

CASE(a_directory_moved_out_of_a_bind_leads_nowhere_else)
{
	enter_scratch();
	CHECK(mkdir("a/out", 0755) == 0 && mount("a", "b", NULL, MS_BIND, NULL) == 0);
	int inside = open("b/out", O_PATH);
	CHECK(rename("a/out", "out") == 0);
	FAILS(faccessat(inside, "../c", F_OK, 0), ENOENT);
	CHECK(umount2(".", MNT_DETACH) == 0);
}

CASE(a_volume_is_mounted_in_steps)
{
	enter_scratch();
	FAILS(fsopen("nothing", 0), ENODEV);
	int draft = fsopen("tmpfs", FSOPEN_CLOEXEC);
	struct stat status;
	FAILS(fsmount(draft, 0, 0), EINVAL);
	FAILS(fsconfig(draft, FSCONFIG_SET_STRING, "mode", NULL, 0), EINVAL);
	CHECK(fsconfig(draft, FSCONFIG_SET_STRING, "mode", "750", 0) == 0);
	CHECK(fsconfig(draft, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0);
	int loose = fsmount(draft, 0, MOUNT_ATTR_NOEXEC);
	CHECK(mknodat(loose, "early", 0755, 0) == 0 && access("b/early", F_OK) == -1);
	CHECK(move_mount(loose, "", AT_FDCWD, "b", MOVE_MOUNT_F_EMPTY_PATH) == 0);
	CHECK(stat("b", &status) == 0 && status.st_mode == (S_IFDIR | 0750));
	FAILS(access("b/early", X_OK), EACCES);

	int picked = fspick(AT_FDCWD, "b", 0);
	CHECK(fsconfig(picked, FSCONFIG_SET_FLAG, "ro", NULL, 0) == 0);
	CHECK(fsconfig(picked, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) == 0);
	FAILS(unlink("b/early"), EROFS);
	FAILS(fspick(AT_FDCWD, "c", 0), EINVAL);
	CHECK(close(draft) + close(loose) + close(picked) == 0 && umount("b") == 0);
	CHECK(umount2(".", MNT_DETACH) == 0);
}

CASE(a_copy_of_a_tree_is_restricted_before_it_is_shown)
{
	enter_scratch();
	int copy = open_tree(AT_FDCWD, "a/in", OPEN_TREE_CLONE);
	struct mount_attr change = { .attr_set = MOUNT_ATTR_RDONLY };
	CHECK(mount_setattr(copy, "", AT_EMPTY_PATH, &change, sizeof change) == 0);
	CHECK(move_mount(copy, "", AT_FDCWD, "b", MOVE_MOUNT_F_EMPTY_PATH) == 0);
	FAILS(unlink("b/file"), EROFS);
	CHECK(mknod("a/in/other", 0644, 0) == 0);
	CHECK(mount_setattr(AT_FDCWD, ".", AT_RECURSIVE, &change, sizeof change) == 0);
	FAILS(unlink("a/in/other"), EROFS);
	CHECK(umount2(".", MNT_DETACH) == 0);
}

CASE(the_system_log_is_read_up_to_a_length)
{
	char text[9] = "";
	CHECK(klogctl(10, NULL, 0) >= 0 && klogctl(3, text, 8) >= 0 && text[8] == 0);
	FAILS(klogctl(3, text, -1), EINVAL);
	FAILS(klogctl(99, text, 8), EINVAL);
}
