/* Copy-on-write, mmap, mprotect, munmap and brk. */

#include "check.h"

#define RW (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static int reading(volatile char *byte) { return finish(SPAWN((void)*byte)); }
static int writing(volatile char *byte) { return finish(SPAWN(*byte = 1)); }

static int all(const char *bytes, size_t length, char value)
{
	return bytes[0] == value && memcmp(bytes, bytes + 1, length - 1) == 0;
}

static int file_holding(const char *text)
{
	int file = open("/tmp/memory", O_RDWR | O_CREAT | O_TRUNC, 0600);
	CHECK(write(file, text, strlen(text)) == (ssize_t)strlen(text));
	return file;
}

CASE(fresh_memory_is_zero_even_when_reused)
{
	for (int round = 0; round < 4; round++) {
		char *memory = map(600, RW);
		CHECK(all(memory, 600 * PAGE, 0));
		memset(memory, 0xff, 600 * PAGE);
		CHECK(munmap(memory, 600 * PAGE) == 0);
	}
}

CASE(writing_one_page_that_was_read_leaves_the_others_zero)
{
	volatile char *memory = map(2, RW);
	CHECK(memory[0] == 0 && memory[PAGE] == 0);
	memory[0] = 1;
	CHECK(memory[0] == 1 && memory[PAGE] == 0);
}

CASE(parent_and_child_do_not_see_each_others_writes)
{
	const size_t length = 64 * PAGE;
	char *memory = map(64, RW), go;
	int ends[2];
	CHECK(pipe(ends) == 0);
	memset(memory, 'a', length);
	pid_t child = SPAWN(
		CHECK(read(ends[0], &go, 1) == 1);
		CHECK(all(memory, length, 'a'));
		memset(memory, 'c', length));
	memset(memory, 'p', length / 2);
	CHECK(write(ends[1], "!", 1) == 1 && finish(child) == 0);
	CHECK(all(memory, length / 2, 'p') && all(memory + length / 2, length / 2, 'a'));
}

CASE(the_kernel_copies_before_it_writes_too)
{
	int file = file_holding("new");
	char *memory = strcpy(map(1, RW), "old");
	CHECK(finish(SPAWN(CHECK(pread(file, memory, 3, 0) == 3 && !strcmp(memory, "new")))) == 0);
	CHECK(strcmp(memory, "old") == 0);
}

CASE(mprotect_does_not_end_copy_on_write)
{
	char *memory = strcpy(map(1, RW), "old");
	CHECK(mprotect(memory, PAGE, PROT_READ) == 0);
	CHECK(finish(SPAWN(CHECK(mprotect(memory, PAGE, RW) == 0); strcpy(memory, "new"))) == 0);
	CHECK(strcmp(memory, "old") == 0);
}

static void scribble(char *memory, char depth)
{
	pid_t children[2] = { 0 };
	for (int i = 0; i < 2 && depth > 0; i++)
		children[i] = SPAWN(CHECK(all(memory, 32 * PAGE, depth)); memset(memory, depth - 1, 32 * PAGE);
				    scribble(memory, depth - 1));
	memset(memory, 'x' + depth, 32 * PAGE);
	for (int i = 0; i < 2 && depth > 0; i++)
		CHECK(finish(children[i]) == 0);
	CHECK(all(memory, 32 * PAGE, 'x' + depth));
}

CASE(a_tree_of_processes_copies_at_once) { scribble(memset(map(32, RW), 4, 32 * PAGE), 4); }

CASE(shared_memory_stays_shared_across_fork)
{
	char *memory = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(memory != MAP_FAILED && writing(memory) == 0 && *memory == 1);
}

CASE(mprotect_changes_only_its_range_and_keeps_the_contents)
{
	char *memory = memset(map(3, RW), 'a', 3 * PAGE);
	CHECK(mprotect(memory + PAGE, PAGE, PROT_READ) == 0);
	CHECK(reading(memory + PAGE) == 0 && writing(memory + PAGE) == -SIGSEGV);
	CHECK(writing(memory) == 0 && writing(memory + 2 * PAGE) == 0);
	CHECK(mprotect(memory + PAGE, PAGE, PROT_NONE) == 0 && reading(memory + PAGE) == -SIGSEGV);
	CHECK(mprotect(memory, 3 * PAGE, RW) == 0 && all(memory, 3 * PAGE, 'a'));
}

/* With no fork in between, so that a stale translation would let the access through. */
CASE(a_page_in_use_is_withdrawn_at_once)
{
	volatile char *memory = map(1, RW);
	CHECK(finish(SPAWN(*memory = 1; mprotect((char *)memory, PAGE, PROT_READ); *memory = 2)) == -SIGSEGV);
	CHECK(finish(SPAWN(*memory = 1; munmap((char *)memory, PAGE); (void)*memory)) == -SIGSEGV);
}

CASE(munmap_and_map_fixed_cut_a_mapping)
{
	char *memory = memset(map(4, RW), 'a', 4 * PAGE);
	CHECK(munmap(memory + PAGE, PAGE) == 0 && reading(memory + PAGE) == -SIGSEGV);
	FAILS(mprotect(memory, 4 * PAGE, RW), ENOMEM);
	CHECK(mmap(memory + PAGE, 2 * PAGE, RW, ANONYMOUS | MAP_FIXED, -1, 0) == memory + PAGE);
	CHECK(all(memory, PAGE, 'a') && all(memory + PAGE, 2 * PAGE, 0) && memory[3 * PAGE] == 'a');
}

CASE(data_runs_only_once_it_is_made_executable)
{
#ifdef __x86_64__
	const unsigned char ret[] = { 0xc3 };
#else
	const unsigned char ret[] = { 0xc0, 0x03, 0x5f, 0xd6 };
#endif
	char *code = memcpy(map(1, RW), ret, sizeof ret);
	CHECK(finish(SPAWN(((void (*)(void))code)())) == -SIGSEGV);
	CHECK(mprotect(code, PAGE, PROT_READ | PROT_EXEC) == 0);
	__builtin___clear_cache(code, code + sizeof ret);
	CHECK(finish(SPAWN(((void (*)(void))code)())) == 0);
}

CASE(a_program_cannot_touch_the_kernel_a_domain_or_its_own_code)
{
	CHECK(reading((char *)0xffffffff00200000) == -SIGSEGV);
	CHECK(reading((char *)0xfffffffc00010000) == -SIGSEGV);
	CHECK(writing((char *)reading) == -SIGSEGV);
}

CASE(only_a_shared_mapping_changes_its_file)
{
	int file = file_holding("abc");
	char *private = mmap(NULL, PAGE, RW, MAP_PRIVATE, file, 0), now[4] = "";
	char *shared = mmap(NULL, 2 * PAGE, RW, MAP_SHARED, file, 0);
	CHECK(strcmp(private, "abc") == 0 && all(private + 3, PAGE - 3, 0));
	private[0] = 'P';
	shared[1] = 'S';
	CHECK(pwrite(file, "W", 1, 2) == 1 && pread(file, now, 3, 0) == 3);
	CHECK(!strcmp(now, "aSW") && !strcmp(shared, "aSW") && !strcmp(private, "Pbc"));
	CHECK(reading(shared + PAGE) == -SIGBUS);
}

CASE(wrong_arguments_get_their_errno)
{
	char *memory = map(1, RW);
	CHECK(close(file_holding("abc")) == 0);
	FAILS(mmap(NULL, 0, RW, ANONYMOUS, -1, 0), EINVAL);
	FAILS(mmap(NULL, PAGE, RW, MAP_ANONYMOUS, -1, 0), EINVAL);
	FAILS(mmap(NULL, SIZE_MAX - PAGE, RW, ANONYMOUS, -1, 0), ENOMEM);
	FAILS(mmap(memory + 1, PAGE, RW, ANONYMOUS | MAP_FIXED, -1, 0), EINVAL);
	FAILS(mmap((void *)0xffffffff00200000, PAGE, RW, ANONYMOUS | MAP_FIXED, -1, 0), ENOMEM);
	FAILS(mmap(NULL, PAGE, RW, MAP_PRIVATE, 99, 0), EBADF);
	FAILS(mmap(NULL, PAGE, RW, MAP_SHARED, open("/tmp/memory", O_RDONLY), 0), EACCES);
	FAILS(munmap(memory + 1, PAGE), EINVAL);
	FAILS(munmap(memory, 0), EINVAL);
	FAILS(munmap((void *)0xffffffff00200000, PAGE), EINVAL);
	FAILS(mprotect(memory + 1, PAGE, RW), EINVAL);
}

CASE(the_heap_grows_and_shrinks)
{
	char *start = sbrk(16 * PAGE);
	memset(start, 'a', 16 * PAGE);
	CHECK(brk(start) == 0 && reading(start + 8 * PAGE) == -SIGSEGV);
	CHECK(sbrk(16 * PAGE) == start && start[8 * PAGE] == 0);
}

static int descend(unsigned pages)
{
	volatile char frame[PAGE];
	frame[0] = 1;
	return pages ? descend(pages - 1) + frame[0] : 0;
}

CASE(the_stack_grows_up_to_a_limit)
{
	CHECK(descend(512) == 512);
	CHECK(finish(SPAWN(descend(UINT32_MAX))) == -SIGSEGV);
}
