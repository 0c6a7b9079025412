/* A plug-in for QEMU that counts the instructions that the guest executes, and samples its stacks.
 * It needs nothing of the guest's kernel, and idle time adds nothing to its count. It assumes that
 * one thread runs all the cores, as under -icount.
 *
 * Arguments: out=FILE, init=ADDRESS (the first program's entry), stacks=on, and tally=FILE,
 * which then holds a `struct tally` for a host that opens and closes windows itself. It writes lines:
 *
 *   boot COUNT                  from the kernel's first instruction in the upper half to init's
 *   next                        the guest has begun a job
 *   window COUNT                from a start mark to a stop mark
 *   stack COUNT PC RETURN...    a sample in a window, and the instructions that it stands for */

#include "../marks.h"
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define FIRST_PERIOD 128
/* After so many samples the period doubles, so a window of any length gives a file of modest size. */
#define SAMPLES_PER_PERIOD 20000
#define MAX_DEPTH 48

/* As much as is used of version 4 of QEMU's interface, and of GLib. Debian ships no header for it. */
typedef struct { void *data; unsigned length; } array;
typedef struct { void *handle; const char *name, *feature; } register_description;
typedef void callback(unsigned core, void *argument);
enum { NO_REGISTERS, READS_REGISTERS };
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t id, void *block));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, callback, int flags, void *argument);
void qemu_plugin_register_vcpu_insn_exec_cb(void *insn, callback, int flags, void *argument);
size_t qemu_plugin_tb_n_insns(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
size_t qemu_plugin_insn_data(const void *insn, void *bytes, size_t length);
uint64_t qemu_plugin_insn_vaddr(const void *insn);
array *qemu_plugin_get_registers(void);
int qemu_plugin_read_register(void *handle, array *bytes);
bool qemu_plugin_read_memory_vaddr(uint64_t address, array *bytes, size_t length);
array *g_byte_array_new(void);
array *g_byte_array_set_size(array *, unsigned length);
int qemu_plugin_version = 4;

static FILE *out;
static struct tally { volatile uint64_t executed, in_window; } own_tally, *tally = &own_tally;
static uint64_t init_entry, kernel_start, window_start, samples, until_sample;
static bool wants_stacks, in_kernel, booted;
static array *scratch;

/* QEMU has inline counters too, but in 10.0 they corrupt a guest whose cores share a thread. */
static void count(unsigned core, void *instructions)
{
	(void)core;
	tally->executed += (uintptr_t)instructions;
}

static uint64_t frame_pointer(void)
{
	static const register_description *found;
	if (!found) {
		found = qemu_plugin_get_registers()->data;
		while (strcmp(found->name, "rbp") != 0 && strcmp(found->name, "x29") != 0)
			found++;
	}
	uint64_t value;
	qemu_plugin_read_register(found->handle, g_byte_array_set_size(scratch, 0));
	memcpy(&value, scratch->data, sizeof value);
	return value;
}

static void sample(unsigned core, void *pc)
{
	(void)core;
	if (!tally->in_window || until_sample-- > 1)
		return;
	uint64_t period = (uint64_t)FIRST_PERIOD << samples++ / SAMPLES_PER_PERIOD;
	/* The gap varies, or it could keep step with a loop. */
	until_sample = period / 2 + random() % (period + 1);

	fprintf(out, "stack %" PRIu64 " %" PRIxPTR, period, (uintptr_t)pc);
	/* On both architectures a frame starts with the caller's, and a return address. */
	uint64_t frame[2] = { frame_pointer() };
	for (int depth = 0; depth < MAX_DEPTH && frame[0] && frame[0] % 8 == 0; depth++) {
		if (!qemu_plugin_read_memory_vaddr(frame[0], scratch, sizeof frame))
			break;
		memcpy(frame, scratch->data, sizeof frame);
		fprintf(out, " %" PRIx64, frame[1]);
	}
	fputc('\n', out);
}

static void mark(unsigned core, void *kind)
{
	(void)core;
	tally->in_window = (uintptr_t)kind == MARK_START;
	if (tally->in_window) {
		window_start = tally->executed;
		samples = until_sample = 0;
	} else if ((uintptr_t)kind == MARK_STOP) {
		fprintf(out, "window %" PRIu64 "\n", tally->executed - window_start);
	} else {
		fputs("next\n", out);
	}
	fflush(out);
}

static enum mark mark_of(const void *instruction)
{
	uint8_t bytes[8];
	size_t length = qemu_plugin_insn_data(instruction, bytes, sizeof bytes);
	bool is_x86_nop = length == 7 && memcmp(bytes, "\x0f\x1f\x80", 3) == 0;
	if (!is_x86_nop && length != 4)
		return MARKS;
	uint32_t word;
	memcpy(&word, bytes + length - sizeof word, sizeof word);
	enum mark kind = 0;
	while (kind < MARKS && word != (is_x86_nop ? X86_MARK(kind) : ARM_MARK(kind)))
		kind++;
	return kind;
}

/* A block is translated just before it first runs, which is when boot's two ends are noticed. */
static void follow_boot(uint64_t address)
{
	if (!in_kernel && address >> 63) {
		in_kernel = true;
		kernel_start = tally->executed;
	} else if (in_kernel && !booted && address == init_entry) {
		booted = true;
		fprintf(out, "boot %" PRIu64 "\n", tally->executed - kernel_start);
	}
}

static void translate(uint64_t id, void *block)
{
	(void)id;
	size_t length = qemu_plugin_tb_n_insns(block);
	follow_boot(qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(block, 0)));
	qemu_plugin_register_vcpu_tb_exec_cb(block, count, NO_REGISTERS, (void *)length);
	for (size_t index = 0; index < length; index++) {
		void *instruction = qemu_plugin_tb_get_insn(block, index);
		uintptr_t kind = mark_of(instruction), pc = qemu_plugin_insn_vaddr(instruction);
		if (kind < MARKS)
			qemu_plugin_register_vcpu_insn_exec_cb(instruction, mark, NO_REGISTERS, (void *)kind);
		if (wants_stacks)
			qemu_plugin_register_vcpu_insn_exec_cb(instruction, sample, READS_REGISTERS, (void *)pc);
	}
}

int qemu_plugin_install(uint64_t id, const void *machine, int argc, char **argv)
{
	(void)machine;
	for (int i = 0; i < argc; i++) {
		if (strncmp(argv[i], "out=", 4) == 0)
			out = fopen(argv[i] + 4, "w");
		if (strncmp(argv[i], "tally=", 6) == 0)
			tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED,
				     open(argv[i] + 6, O_RDWR), 0);
		sscanf(argv[i], "init=%" SCNx64, &init_entry);
		wants_stacks |= strcmp(argv[i], "stacks=on") == 0;
	}
	scratch = g_byte_array_new();
	qemu_plugin_register_vcpu_tb_trans_cb(id, translate);
	return !out || tally == MAP_FAILED;
}
