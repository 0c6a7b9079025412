/* Control groups: their tree, their members, and the limits on memory, threads and processor time. */

#include "check.h"
#include <pthread.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#define TOP "/sys/fs/cgroup"
#define MIB (1L << 20)

static int put(const char *path, const char *value)
{
	int file = open(path, O_WRONLY), result = file < 0 ? -1 : write(file, value, strlen(value));
	int error = errno;
	close(file);
	errno = error;
	return result < 0 ? -1 : 0;
}

static const char *get(const char *path)
{
	static char text[1024];
	int file = open(path, O_RDONLY), length = read(file, text, sizeof text - 1);
	CHECK(length >= 0 && close(file) == 0);
	text[length < 0 ? 0 : length] = 0;
	return text;
}

#define READS(path, text) CHECK(strcmp(get(path), text) == 0)

/* The number after `key` in a file. */
static long count(const char *path, const char *key)
{
	const char *found = strstr(get(path), key);
	CHECK(found);
	return found ? atol(found + strlen(key)) : -1;
}

/* Makes a group with every controller, and works in its directory. */
static void begin(const char *name)
{
	CHECK(chdir(TOP) == 0 && put("cgroup.subtree_control", "+cpu +memory +pids") == 0);
	CHECK(mkdir(name, 0755) == 0 && chdir(name) == 0);
}

static void end(const char *name) { CHECK(chdir(TOP) == 0 && rmdir(name) == 0); }

static void join(const char *procs) { CHECK(put(procs, "0") == 0); }

static void touch(long bytes)
{
	volatile char *memory = map(bytes / PAGE, PROT_READ | PROT_WRITE);
	for (long at = 0; at < bytes; at += PAGE)
		memory[at] = 1;
}

/* Starts a child in a group, and returns once it has taken `bytes` there or been killed. Linux can
 * choose a second victim while the first one's memory is on its way back. */
static pid_t resident(const char *procs, long bytes, const char *adjustment)
{
	pid_t child = SPAWN(join(procs); CHECK(put("/proc/self/oom_score_adj", adjustment) == 0);
			    touch(bytes); raise(SIGSTOP));
	CHECK(waitid(P_PID, child, &(siginfo_t){}, WSTOPPED | WEXITED | WNOWAIT) == 0);
	return child;
}

static int dismiss(pid_t child)
{
	kill(child, SIGCONT);
	return finish(child);
}

CASE(every_mount_shows_the_one_tree)
{
	struct statfs volume;
	begin("shown");
	CHECK(mkdir("/tmp/groups", 0755) == 0 && mount("none", "/tmp/groups", "cgroup2", 0, NULL) == 0);
	CHECK(statfs("/tmp/groups/shown", &volume) == 0 && volume.f_type == 0x63677270);
	FAILS(mkdir(TOP "/shown", 0755), EEXIST);
	FAILS(open("file", O_CREAT | O_WRONLY, 0644), EACCES);
	FAILS(unlink("cgroup.procs"), EPERM);
	FAILS(rmdir("cgroup.procs"), ENOTDIR);
	CHECK(finish(SPAWN(CHECK(setuid(1000) == 0); FAILS(mkdir("mine", 0755), EACCES);
			   FAILS(put("cgroup.procs", "0"), EACCES))) == 0);
	int file = open("pids.max", O_RDONLY);
	end("shown");
	FAILS(read(file, &volume, 1), ENODEV);
	FAILS(access("/tmp/groups/shown", F_OK), ENOENT);
	CHECK(umount("/tmp/groups") == 0 && rmdir("/tmp/groups") == 0);
}

CASE(controllers_pass_downwards_to_groups_without_processes)
{
	begin("outer");
	CHECK(mkdir("inner", 0755) == 0);
	READS("cgroup.controllers", "cpu memory pids\n");
	READS("inner/cgroup.controllers", "");
	FAILS(access("inner/memory.max", F_OK), ENOENT);
	FAILS(put("inner/cgroup.subtree_control", "+memory"), ENOENT);
	FAILS(put("cgroup.subtree_control", "memory"), EINVAL);
	FAILS(put("cgroup.subtree_control", "+nothing"), EINVAL);
	CHECK(put("cgroup.subtree_control", "+memory +pids\n") == 0);
	FAILS(put("cgroup.procs", "0"), EBUSY);
	CHECK(put("inner/pids.max", "5") == 0 && put("cgroup.subtree_control", "-pids") == 0);
	READS("cgroup.subtree_control", "memory\n");
	CHECK(put("cgroup.subtree_control", "+pids") == 0);
	READS("inner/pids.max", "max\n");
	CHECK(put("inner/cgroup.subtree_control", "+memory") == 0);
	FAILS(put("cgroup.subtree_control", "-memory"), EBUSY);
	FAILS(rmdir(TOP "/outer"), EBUSY);
	CHECK(rmdir("inner") == 0);
	end("outer");
}

CASE(children_are_born_into_the_group_and_keep_it_in_being)
{
	char line[32];
	begin("family");
	pid_t child = resident("cgroup.procs", PAGE, "0");
	sprintf(line, "%d\n", child);
	READS("cgroup.procs", line);
	FAILS(rmdir(TOP "/family"), EBUSY);
	FAILS(put("cgroup.subtree_control", "+memory"), EBUSY);
	FAILS(put("cgroup.procs", "999999"), ESRCH);
	CHECK(put(TOP "/cgroup.procs", line) == 0);
	READS("cgroup.procs", "");
	CHECK(dismiss(child) == 0);
	READS("/proc/self/cgroup", "0::/\n");
	CHECK(finish(SPAWN(join("cgroup.procs");
			   CHECK(finish(SPAWN(READS("/proc/self/cgroup", "0::/family\n"))) == 0))) == 0);
	end("family");
}

static void *rest(void *unused)
{
	pause();
	return unused;
}

static void fill_with_threads(void)
{
	pthread_t thread;
	siginfo_t info;
	join("inner/cgroup.procs");
	CHECK(pthread_create(&thread, NULL, rest, NULL) == 0);
	pid_t zombie = SPAWN();
	CHECK(waitid(P_PID, zombie, &info, WEXITED | WNOWAIT) == 0);
	READS("pids.current", "3\n");
	FAILS(fork(), EAGAIN);
	CHECK(pthread_create(&thread, NULL, rest, NULL) == EAGAIN);
	CHECK(finish(zombie) == 0 && finish(SPAWN()) == 0);
}

CASE(threads_and_zombies_count_against_the_limits_above)
{
	begin("few");
	CHECK(mkdir("inner", 0755) == 0 && put("pids.max", "3") == 0);
	FAILS(put("pids.max", "-1"), EINVAL);
	READS("pids.max", "3\n");
	CHECK(finish(SPAWN(fill_with_threads())) == 0);
	CHECK(rmdir("inner") == 0);
	end("few");
}

CASE(the_largest_in_a_full_group_is_killed_and_nobody_outside)
{
	begin("small");
	READS("memory.max", "max\n");
	FAILS(put("memory.max", "lots"), EINVAL);
	CHECK(put("memory.max", "24M") == 0 && count("memory.max", "") == 24 * MIB);
	pid_t outside = resident(TOP "/cgroup.procs", 32 * MIB, "0");
	pid_t large = resident("cgroup.procs", 18 * MIB, "0");
	long used = count("memory.current", "");
	CHECK(used >= 18 * MIB && used < 21 * MIB && count("memory.events", "oom_kill ") == 0);
	pid_t modest = resident("cgroup.procs", 10 * MIB, "0");
	CHECK(finish(large) == -SIGKILL);
	long kills = count("memory.events", "oom_kill ");
	CHECK(kills == 1 || (kills == 2 && access("/proc/mortise", F_OK) != 0));
	CHECK(count("memory.events", "max ") > 0 && count("memory.peak", "") <= 25 * MIB);
	CHECK(dismiss(modest) == (kills == 1 ? 0 : -SIGKILL) && dismiss(outside) == 0);
	CHECK(count("memory.current", "") < 3 * MIB);
	end("small");
}

CASE(an_adjustment_turns_the_killer_to_another)
{
	begin("adjusted");
	CHECK(put("memory.max", "24M") == 0);
	pid_t willing = resident("cgroup.procs", 6 * MIB, "1000");
	pid_t large = resident("cgroup.procs", 20 * MIB, "0");
	CHECK(finish(willing) == -SIGKILL);
	/* A limit below what is in use takes effect at once. */
	CHECK(put("memory.max", "8M") == 0 && finish(large) == -SIGKILL);
	end("adjusted");
	FAILS(put("/proc/self/oom_score_adj", "1001"), EINVAL);
	CHECK(put("/proc/self/oom_score_adj", "-1000") == 0);
	CHECK(finish(SPAWN(READS("/proc/self/oom_score_adj", "-1000\n"); READS("/proc/self/oom_score", "0\n"))) == 0);
}

CASE(a_file_in_memory_is_charged_to_its_writer_until_it_is_removed)
{
	begin("writer");
	int file = open("/dev/shm/charged", O_CREAT | O_WRONLY, 0600);
	CHECK(finish(SPAWN(join("cgroup.procs"); CHECK(fallocate(file, 0, 0, 8 * MIB) == 0))) == 0);
	CHECK(count("memory.current", "") >= 8 * MIB);
	CHECK(close(file) == 0 && unlink("/dev/shm/charged") == 0);
	CHECK(count("memory.current", "") < 3 * MIB);
	end("writer");
}

static pid_t spin(const char *procs)
{
	cpu_set_t first = {};
	CPU_SET(0, &first);
	pid_t child = SPAWN(join(procs); CHECK(sched_setaffinity(0, sizeof first, &first) == 0);
			    raise(SIGSTOP); for (;;));
	CHECK(waitpid(child, NULL, WUNTRACED) == child);
	return child;
}

CASE(groups_share_a_core_by_weight_however_many_threads_they_have)
{
	begin("weighed");
	CHECK(put("cgroup.subtree_control", "+cpu") == 0);
	CHECK(mkdir("light", 0755) == 0 && mkdir("heavy", 0755) == 0);
	READS("light/cpu.weight", "100\n");
	FAILS(put("heavy/cpu.weight", "0"), ERANGE);
	CHECK(put("heavy/cpu.weight", "400") == 0);
	pid_t spinners[] = { spin("heavy/cgroup.procs"), spin("light/cgroup.procs"),
			     spin("light/cgroup.procs"), spin("light/cgroup.procs") };
	long light = -count("light/cpu.stat", "usage_usec "), heavy = -count("heavy/cpu.stat", "usage_usec ");
	for (size_t index = 0; index < LENGTH(spinners); index++)
		kill(spinners[index], SIGCONT);
	while (light + count("light/cpu.stat", "usage_usec ") < 300000)
		usleep(50000);
	light += count("light/cpu.stat", "usage_usec "), heavy += count("heavy/cpu.stat", "usage_usec ");
	/* Without the weights, it would have had a third as much. */
	CHECK(heavy > 2 * light && heavy < 8 * light);
	for (size_t index = 0; index < LENGTH(spinners); index++)
		CHECK(kill(spinners[index], SIGKILL) == 0 && finish(spinners[index]) == -SIGKILL);
	CHECK(count("cpu.stat", "usage_usec ") >= light + heavy);
	CHECK(rmdir("light") == 0 && rmdir("heavy") == 0);
	end("weighed");
}
