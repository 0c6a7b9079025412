/* What execve accepts and what it refuses. Broken programs are made from a minimal good one. */

#include "check.h"
#include <elf.h>
#include <stddef.h>

#define BASE 0x400000
#define PATH "/tmp/program"

/* The code calls exit(42). */
#ifdef __x86_64__
#define MACHINE EM_X86_64
#define CODE { 0xbf, 42, 0, 0, 0, 0xb8, 60, 0, 0, 0, 0x0f, 0x05 }
#else
#define MACHINE EM_AARCH64
#define CODE { 0x40, 0x05, 0x80, 0xd2, 0xa8, 0x0b, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4 }
#endif

static struct program {
	Elf64_Ehdr header;
	Elf64_Phdr load;
	unsigned char code[12];
} program = {
	.header = {
		.e_ident = { 0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
		.e_type = ET_EXEC,
		.e_machine = MACHINE,
		.e_version = EV_CURRENT,
		.e_entry = BASE + offsetof(struct program, code),
		.e_phoff = offsetof(struct program, load),
		.e_ehsize = sizeof(Elf64_Ehdr),
		.e_phentsize = sizeof(Elf64_Phdr),
		.e_phnum = 1,
	},
	.load = {
		.p_type = PT_LOAD,
		.p_flags = PF_R | PF_X,
		.p_vaddr = BASE,
		.p_filesz = sizeof(struct program),
		.p_memsz = sizeof(struct program),
		.p_align = PAGE,
	},
	.code = CODE,
};

static void install(const void *bytes, size_t length)
{
	unlink(PATH);
	int file = open(PATH, O_WRONLY | O_CREAT, 0755);
	CHECK(write(file, bytes, length) == (ssize_t)length && close(file) == 0);
}

static int execute(const char *path)
{
	return execve(path, (char *[]){ "program", NULL }, (char *[]){ NULL });
}

static void refused(size_t length)
{
	install(&program, length);
	FAILS(execute(PATH), ENOEXEC);
}

/* Linux finds these too late to return, and kills the process. Refusing them is as good. */
static void refused_or_killed(void)
{
	int status = finish(SPAWN(install(&program, sizeof program); execute(PATH); _exit(errno)));
	CHECK(status == ENOEXEC || status == -SIGSEGV);
}

CASE(the_minimal_program_runs)
{
	install(&program, sizeof program);
	CHECK(finish(SPAWN(execute(PATH))) == 42);
}

CASE(empty) { refused(0); }
CASE(cut_in_the_header) { refused(20); }
CASE(cut_in_the_program_headers) { refused(sizeof(Elf64_Ehdr) + 8); }
CASE(wrong_magic) { program.header.e_ident[1] = 'F', refused(sizeof program); }
CASE(wrong_machine) { program.header.e_machine = EM_RISCV, refused(sizeof program); }
CASE(not_an_executable) { program.header.e_type = ET_REL, refused(sizeof program); }
CASE(wrong_entry_size) { program.header.e_phentsize = 8, refused(sizeof program); }
CASE(no_program_headers) { program.header.e_phnum = 0, refused(sizeof program); }
CASE(too_many_program_headers) { program.header.e_phnum = 0xffff, refused(sizeof program); }
CASE(headers_beyond_the_file) { program.header.e_phoff = UINT64_MAX - 8, refused(sizeof program); }
CASE(segment_in_the_kernel) { program.load.p_vaddr = 0xffffffff00200000, refused_or_killed(); }
CASE(segment_that_wraps) { program.load.p_memsz = UINT64_MAX - PAGE, refused_or_killed(); }
CASE(more_in_the_file_than_in_memory) { program.load.p_memsz = 8, refused_or_killed(); }
CASE(misaligned_segment) { program.load.p_offset = 1, refused_or_killed(); }
CASE(entry_in_the_kernel) { program.header.e_entry = 0xffffffff00200000, refused_or_killed(); }
CASE(entry_outside_both_halves) { program.header.e_entry = 1ul << 55, refused_or_killed(); }

CASE(only_an_executable_file_runs)
{
	install(&program, sizeof program);
	CHECK(chmod(PATH, 0644) == 0);
	FAILS(execute(PATH), EACCES);
	FAILS(execute("/tmp"), EACCES);
	FAILS(execute("/tmp/nothing"), ENOENT);
}

CASE(a_script_runs_in_its_interpreter)
{
	const char *good = "#!/bin/sh -e\nexit 9\n", *orphan = "#!/nothing\n", *loop = "#!" PATH "\n";
	install(good, strlen(good));
	CHECK(finish(SPAWN(execute(PATH))) == 9);
	install(orphan, strlen(orphan));
	FAILS(execute(PATH), ENOENT);
	install(loop, strlen(loop));
	FAILS(execute(PATH), ELOOP);
}

CASE(an_oversized_argument_is_refused)
{
	char *word = map(64, PROT_READ | PROT_WRITE);
	memset(word, 'x', 64 * PAGE - 1);
	FAILS(execl("/bin/false", "false", word, NULL), E2BIG);
}

CASE(only_marked_descriptors_close)
{
	int null = open("/dev/null", O_WRONLY);
	CHECK(dup3(null, 7, 0) == 7 && dup3(null, 8, O_CLOEXEC) == 8);
	const char *script = "test -e /proc/self/fd/7 && test ! -e /proc/self/fd/8 && exit 5";
	CHECK(finish(SPAWN(execl("/bin/sh", "sh", "-c", script, NULL))) == 5);
}
