/* Unusual ELF files, where programs are placed, and the vDSO. */

#include "check.h"
#include <elf.h>
#include <sys/auxv.h>
#include <sys/personality.h>

#define MIB (1L << 20)
#define PROGRAM "/tmp/loader-sample"

#ifdef __x86_64__
#define MACHINE EM_X86_64
/* Adds 42 to the byte 2 MiB after itself and exits with the sum. */
static const unsigned char add_and_exit[] = {
	0x48, 0x8d, 0x35, 0xf9, 0xff, 0x1f, 0x00, /* lea rsi, [rip + 2 MiB - 7] */
	0x80, 0x06, 42, 0x0f, 0xb6, 0x3e,         /* add byte [rsi], 42; movzx edi, byte [rsi] */
	0xb8, 60, 0, 0, 0, 0x0f, 0x05,            /* exit */
};
/* Writes its own address and its stack pointer to standard output. */
static const unsigned char tell_addresses[] = {
	0x48, 0x8d, 0x05, 0xf9, 0xff, 0xff, 0xff,   /* lea rax, [rip - 7] */
	0x54, 0x50, 0x48, 0x89, 0xe6,               /* push rsp; push rax; mov rsi, rsp */
	0x6a, 1, 0x5f, 0x6a, 16, 0x5a, 0x89, 0xf8, 0x0f, 0x05, /* write */
	0x31, 0xff, 0xb8, 60, 0, 0, 0, 0x0f, 0x05,  /* exit */
};
#else
#define MACHINE EM_AARCH64
static const uint32_t add_and_exit[] = {
	0x10000001, 0x91480021,             /* adr x1, .; add x1, x1, 2 MiB */
	0x39400020, 0x1100a800, 0x39000020, /* ldrb w0, [x1]; add w0, w0, 42; strb w0, [x1] */
	0xd2800ba8, 0xd4000001,             /* exit */
};
static const uint32_t tell_addresses[] = {
	0x10000003, 0x910003e4, 0xa9bf13e3, /* adr x3, .; mov x4, sp; stp x3, x4, [sp, -16]! */
	0xd2800020, 0x910003e1, 0xd2800202, 0xd2800808, 0xd4000001, /* write */
	0xd2800000, 0xd2800ba8, 0xd4000001, /* exit */
};
#endif

#define CODE_OFFSET 0x200
#define TEXT(address, alignment) \
	{ PT_LOAD, PF_R | PF_X, 0, address, 0, PAGE, PAGE, alignment }

/* Writes a file of two pages: headers and code, and then bytes that are all 1. */
static void build(int type, uint64_t base, const Elf64_Phdr *segments, int count, const void *code,
		  size_t code_bytes)
{
	static char file[2 * PAGE];
	Elf64_Ehdr header = {
		{ 0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT }, type, MACHINE, EV_CURRENT,
		base + CODE_OFFSET, sizeof header, .e_phentsize = sizeof *segments, .e_phnum = count,
	};
	memcpy(file, &header, sizeof header);
	memcpy(file + sizeof header, segments, count * sizeof *segments);
	memcpy(file + CODE_OFFSET, code, code_bytes);
	memset(file + PAGE, 1, PAGE);
	unlink(PROGRAM);
	int fd = open(PROGRAM, O_WRONLY | O_CREAT, 0755);
	CHECK(write(fd, file, sizeof file) == sizeof file && close(fd) == 0);
}

/* Runs that file with a null environment. */
static int run(int output)
{
	return finish(SPAWN(dup2(output, 1); CHECK(!syscall(SYS_execve, PROGRAM, (char *[]){ "", NULL }, NULL))));
}

static int run_with_data(int type, uint64_t base, Elf64_Phdr first, Elf64_Phdr second)
{
	build(type, base, (Elf64_Phdr[]){ first, second }, 2, add_and_exit, sizeof add_and_exit);
	return run(1);
}

CASE(a_segment_without_file_bytes_may_have_any_offset)
{
	Elf64_Phdr text = TEXT(4 * MIB, PAGE);
	Elf64_Phdr zeros = { PT_LOAD, PF_R | PF_W, 0x123457, 6 * MIB + 16, 0, 0, PAGE, PAGE };
	CHECK(run_with_data(ET_EXEC, 4 * MIB, text, zeros) == 42);
}

CASE(segments_may_differ_in_alignment_and_come_in_any_order)
{
	for (uint64_t base = 0; base <= 4 * MIB; base += 4 * MIB) {
		Elf64_Phdr text = TEXT(base, 2 * MIB);
		Elf64_Phdr data = { PT_LOAD, PF_R | PF_W, PAGE, base + 2 * MIB, 0, PAGE, PAGE, PAGE };
		CHECK(run_with_data(ET_DYN, base, text, data) == 43);
		if (base != 0)
			CHECK(run_with_data(ET_EXEC, base, data, text) == 43);
	}
}

CASE(the_end_of_a_data_page_is_cleared)
{
	Elf64_Phdr text = TEXT(0, PAGE), data = { PT_LOAD, PF_R | PF_W, PAGE, 2 * MIB, 0, 8, PAGE, PAGE };
	CHECK(run_with_data(ET_DYN, 0, text, data) == 42);
}

struct addresses { uint64_t code, stack; };

static struct addresses addresses_of_a_run(uint64_t alignment)
{
	struct addresses told = { 0 };
	int ends[2];
	CHECK(pipe(ends) == 0);
	build(ET_DYN, 0, &(Elf64_Phdr)TEXT(0, alignment), 1, tell_addresses, sizeof tell_addresses);
	CHECK(run(ends[1]) == 0 && close(ends[1]) == 0 && read(ends[0], &told, sizeof told) == sizeof told);
	return told;
}

CASE(a_program_moves_from_run_to_run_and_keeps_its_alignment)
{
	struct addresses runs[3];
	for (size_t i = 0; i < LENGTH(runs); i++) {
		runs[i] = addresses_of_a_run(2 * MIB);
		CHECK(runs[i].code % (2 * MIB) == CODE_OFFSET);
	}
	CHECK(runs[0].code != runs[1].code || runs[0].code != runs[2].code);
	CHECK(runs[0].stack != runs[1].stack || runs[0].stack != runs[2].stack);
}

CASE(a_personality_keeps_a_program_in_place)
{
	CHECK(personality(ADDR_NO_RANDOMIZE) != -1);
	struct addresses first = addresses_of_a_run(PAGE), second = addresses_of_a_run(PAGE);
	CHECK(first.code == second.code && first.stack == second.stack);
}

static int64_t nanoseconds(struct timespec time)
{
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

static int64_t by_syscall(clockid_t clock)
{
	struct timespec time;
	CHECK(syscall(SYS_clock_gettime, clock, &time) == 0);
	return nanoseconds(time);
}

static void compare_clocks(void)
{
	clockid_t clocks[] = {
		CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_BOOTTIME, CLOCK_TAI,
		CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE, CLOCK_PROCESS_CPUTIME_ID,
	};
	struct timespec time, expected;
	for (int round = 0; round < 800 && !failures; round++) {
		clockid_t clock = clocks[round % LENGTH(clocks)];
		int64_t before = by_syscall(clock);
		CHECK(clock_gettime(clock, &time) == 0 && time.tv_nsec < 1000000000);
		CHECK(before <= nanoseconds(time) && nanoseconds(time) <= by_syscall(clock));
		CHECK(clock_getres(clock, &time) == 0 && syscall(SYS_clock_getres, clock, &expected) == 0);
		CHECK(nanoseconds(time) == nanoseconds(expected));
	}
	struct timeval day;
	int64_t before = by_syscall(CLOCK_REALTIME) / 1000;
	CHECK(gettimeofday(&day, NULL) == 0);
	int64_t microseconds = day.tv_sec * 1000000 + day.tv_usec;
	CHECK(before <= microseconds && microseconds <= by_syscall(CLOCK_REALTIME) / 1000);
	FAILS(clock_gettime(99, &time), EINVAL);
}

CASE(the_vdso_agrees_with_the_syscalls_also_after_the_date_is_set)
{
	compare_clocks();
	for (int days = 1; days >= -1; days -= 2) {
		struct timespec date;
		clock_gettime(CLOCK_REALTIME, &date);
		date.tv_sec += days * 86400;
		CHECK(clock_settime(CLOCK_REALTIME, &date) == 0);
		CHECK(labs(time(NULL) - date.tv_sec) < 3600);
		compare_clocks();
	}
}

/* The syscall answers a bad pointer with EFAULT, so only the vDSO can die of one. */
CASE(the_c_library_finds_the_vdso)
{
	CHECK(memcmp((void *)getauxval(AT_SYSINFO_EHDR), ELFMAG, SELFMAG) == 0);
	CHECK(finish(SPAWN(clock_gettime(CLOCK_MONOTONIC, (void *)map(1, PROT_NONE)))) == -SIGSEGV);
}
