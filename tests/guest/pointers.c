/* A bad pointer gets EFAULT, whichever call it is given to. The calls are raw, because the C
 * library would touch some of the pointers itself. */

#include "check.h"
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/uio.h>

#define FAULTS(...) FAILS(syscall(__VA_ARGS__), EFAULT)

static int file_of_two_pages(void)
{
	int file = open("/tmp/pointers", O_RDWR | O_CREAT | O_TRUNC, 0600);
	CHECK(pwrite(file, map(2, PROT_READ), 2 * PAGE, 0) == 2 * PAGE);
	return file;
}

static void kernel_reads(void *bad)
{
	int file = file_of_two_pages(), ends[2];
	struct iovec vector = { bad, 8 };
	char *none[] = { NULL }, *bad_list[] = { bad, NULL }, room[256];
	CHECK(pipe(ends) == 0);

	FAULTS(SYS_write, file, bad, 8);
	FAULTS(SYS_write, ends[1], bad, 8);
	FAULTS(SYS_pwrite64, file, bad, 8, 0);
	FAULTS(SYS_writev, file, bad, 1);
	FAULTS(SYS_writev, file, &vector, 1);
	FAULTS(SYS_readv, file, bad, 1);
	FAULTS(SYS_openat, AT_FDCWD, bad, O_RDONLY);
	FAULTS(SYS_newfstatat, AT_FDCWD, bad, room, 0);
	FAULTS(SYS_faccessat, AT_FDCWD, bad, F_OK);
	FAULTS(SYS_mkdirat, AT_FDCWD, bad, 0700);
	FAULTS(SYS_unlinkat, AT_FDCWD, bad, 0);
	FAULTS(SYS_symlinkat, bad, AT_FDCWD, "/tmp/link");
	FAULTS(SYS_linkat, AT_FDCWD, "/tmp/pointers", AT_FDCWD, bad, 0);
	FAULTS(SYS_renameat, AT_FDCWD, "/tmp/pointers", AT_FDCWD, bad);
	FAULTS(SYS_fchmodat, AT_FDCWD, bad, 0600);
	FAULTS(SYS_utimensat, AT_FDCWD, "/tmp/pointers", bad, 0);
	FAULTS(SYS_chdir, bad);
	FAULTS(SYS_execve, bad, none, none);
	FAULTS(SYS_execve, "/bin/false", bad, none);
	FAULTS(SYS_execve, "/bin/false", bad_list, none);
	FAULTS(SYS_execve, "/bin/false", none, bad_list);
	FAULTS(SYS_nanosleep, bad, NULL);
	FAULTS(SYS_setitimer, ITIMER_REAL, bad, NULL);
	FAULTS(SYS_ppoll, bad, 1, &(struct timespec){ 0 }, NULL, 8);
	FAULTS(SYS_ppoll, NULL, 0, bad, NULL, 8);
	FAULTS(SYS_rt_sigaction, SIGUSR1, bad, NULL, 8);
	FAULTS(SYS_rt_sigprocmask, SIG_BLOCK, bad, NULL, 8);
	FAULTS(SYS_rt_sigsuspend, bad, 8);
	FAULTS(SYS_prlimit64, 0, RLIMIT_NOFILE, bad, NULL);
}

static void kernel_writes(void *bad)
{
	int file = file_of_two_pages(), ends[2];
	struct iovec vector = { bad, 8 };
	CHECK(pipe(ends) == 0 && write(ends[1], "12345678", 8) == 8);
	unlink("/tmp/link");
	CHECK(symlink("target", "/tmp/link") == 0);

	FAULTS(SYS_read, file, bad, 8);
	FAULTS(SYS_read, ends[0], bad, 8);
	FAULTS(SYS_read, open("/dev/zero", O_RDONLY), bad, 8);
	FAULTS(SYS_read, open("/proc/self/stat", O_RDONLY), bad, 8);
	FAULTS(SYS_pread64, file, bad, 8, 0);
	FAULTS(SYS_readv, file, &vector, 1);
	FAULTS(SYS_fstat, file, bad);
	FAULTS(SYS_newfstatat, AT_FDCWD, "/", bad, 0);
	FAULTS(SYS_statfs, "/", bad);
	FAULTS(SYS_readlinkat, AT_FDCWD, "/tmp/link", bad, 8);
	FAULTS(SYS_getdents64, open("/", O_RDONLY), bad, 512);
	FAULTS(SYS_getcwd, bad, 512);
	FAULTS(SYS_pipe2, bad, 0);
	FAULTS(SYS_ioctl, ends[0], FIONREAD, bad);
	FAULTS(SYS_uname, bad);
	FAULTS(SYS_sysinfo, bad);
	FAULTS(SYS_getrandom, bad, 8, 0);
	FAULTS(SYS_clock_gettime, CLOCK_REALTIME, bad);
	FAULTS(SYS_gettimeofday, bad, NULL);
	FAULTS(SYS_rt_sigaction, SIGUSR1, NULL, bad, 8);
	FAULTS(SYS_rt_sigprocmask, SIG_BLOCK, NULL, bad, 8);
	FAULTS(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, bad);
	FAULTS(SYS_wait4, SPAWN(), bad, 0, NULL);

	char kept[9] = "";
	CHECK(lseek(file, 0, SEEK_CUR) == 0);
	CHECK(fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0);
	CHECK(read(ends[0], kept, 8) == 8 && strcmp(kept, "12345678") == 0);
}

static void both(uintptr_t address)
{
	kernel_reads((void *)address);
	kernel_writes((void *)address);
}

CASE(near_null) { both(8); }
CASE(unmapped) { both(0x7000000000); }
CASE(inaccessible) { both((uintptr_t)map(1, PROT_NONE)); }
CASE(read_only) { kernel_writes(map(1, PROT_READ)); }
CASE(outside_both_halves) { both(0x0080000000000000); }
CASE(wrapping_around) { both(UINTPTR_MAX - 1); }
/* Where Mortise keeps its kernel, its first domain and its first process. */
CASE(kernel_image) { both(0xffffffff00200000); }
CASE(domain_image) { both(0xfffffffc00010000); }
CASE(process_image) { both(0x1000010000); }

CASE(a_transfer_stops_short_at_a_hole)
{
	int file = file_of_two_pages();
	char *memory = map(2, PROT_READ | PROT_WRITE);
	CHECK(munmap(memory + PAGE, PAGE) == 0);
	CHECK(pread(file, memory, 2 * PAGE, 0) == PAGE);
	CHECK(pwrite(file, memory, 2 * PAGE, 0) == PAGE);
}

CASE(a_path_may_end_at_a_hole_but_not_run_into_it)
{
	char *memory = map(2, PROT_READ | PROT_WRITE);
	CHECK(munmap(memory + PAGE, PAGE) == 0);
	memcpy(memory + PAGE - 5, "/tmp", 5);
	CHECK(chdir(memory + PAGE - 5) == 0);
	memory[PAGE - 1] = '/';
	FAULTS(SYS_chdir, memory + PAGE - 5);
}
