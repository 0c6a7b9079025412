/* The TEE as libteec's users see it, through the application in tests/tas/probe. */

#include "../check.h"
#include <pthread.h>
#include <sched.h>
#include <tee_client_api.h>

enum { ECHO, SPIN, PANIC, USE_FP, CRASH_UART };

static const TEEC_UUID probe = {
	0x0b7e4c52, 0x19d3, 0x4f68, { 0xb2, 0xa7, 0x8e, 0x5d, 0x1c, 0x6f, 0x3a, 0x90 }
}, keystore = { 0x5f1c9a3e, 0x7b42, 0x4d86, { 0xa1, 0xe0, 0x6c, 0x3b, 0x8d, 0x2f, 0x9e, 0x74 } };

static TEEC_Context context;
static uint32_t origin;

static TEEC_Session open_session(const TEEC_UUID *uuid, TEEC_Result expected)
{
	TEEC_Session session;
	if (!context.fd)
		CHECK(TEEC_InitializeContext(NULL, &context) == 0);
	CHECK(TEEC_OpenSession(&context, &session, uuid, TEEC_LOGIN_PUBLIC, NULL, NULL, &origin) == expected);
	return session;
}

static void run_on(int core)
{
	cpu_set_t set = { 0 };
	CPU_SET(core % sysconf(_SC_NPROCESSORS_ONLN), &set);
	CHECK(sched_setaffinity(0, sizeof set, &set) == 0);
}

static TEEC_Result echo(TEEC_Session *session, size_t size, uint32_t calls)
{
	static unsigned char bytes[(256 << 10) + 1];
	for (size_t i = 0; i < size; i++)
		bytes[i] = i % 251;
	TEEC_Operation operation = {
		.paramTypes = TEEC_PARAM_TYPES(TEEC_VALUE_INOUT, TEEC_MEMREF_TEMP_INOUT, 0, 0),
		.params = { { .value = { 40, 2 } }, { .tmpref = { size ? bytes : NULL, size } } },
	};
	TEEC_Result result = TEEC_InvokeCommand(session, ECHO, &operation, &origin);
	if (result == TEEC_SUCCESS) {
		size_t wrong = 0;
		for (size_t i = 0; i < size; i++)
			wrong += bytes[size - 1 - i] != i % 251;
		CHECK(wrong == 0 && operation.params[1].tmpref.size == size);
		CHECK(operation.params[0].value.a == 42 && operation.params[0].value.b == calls);
	}
	return result;
}

static TEEC_Result spin(TEEC_Session *session, uint32_t milliseconds, TEEC_SharedMemory *memory)
{
	TEEC_Operation operation = {
		.paramTypes = TEEC_PARAM_TYPES(TEEC_VALUE_INPUT, memory ? TEEC_MEMREF_WHOLE : 0, 0, 0),
		.params = { { .value.a = milliseconds }, { .memref.parent = memory } },
	};
	return TEEC_InvokeCommand(session, SPIN, &operation, NULL);
}

CASE(values_and_memory_go_both_ways)
{
	TEEC_Session session = open_session(&probe, 0), other = open_session(&probe, 0);
	CHECK(echo(&session, 0, 1) == 0 && echo(&session, 5000, 2) == 0 && echo(&other, 1, 1) == 0);
	CHECK(echo(&session, 256 << 10, 3) == 0);
	CHECK(echo(&session, (256 << 10) + 1, 0) == TEEC_ERROR_EXCESS_DATA && origin == TEEC_ORIGIN_TEE);
	CHECK(TEEC_InvokeCommand(&session, 99, NULL, &origin) == TEEC_ERROR_BAD_PARAMETERS);
	CHECK(origin == TEEC_ORIGIN_TRUSTED_APP);
	open_session(&(TEEC_UUID){ .timeLow = 1 }, TEEC_ERROR_ITEM_NOT_FOUND);
}

CASE(more_callers_than_slots_are_served_from_every_core)
{
	pid_t children[12];
	for (size_t i = 0; i < LENGTH(children); i++)
		children[i] = SPAWN(run_on(i); TEEC_Session session = open_session(&probe, 0);
			for (int round = 0; round < 3; round++) {
				run_on(i + round);
				CHECK(spin(&session, 5, NULL) == 0 && echo(&session, 100 + i, 2 * round + 2) == 0);
			});
	for (size_t i = 0; i < LENGTH(children); i++)
		CHECK(finish(children[i]) == 0);
}

static void *scribble(void *word)
{
	for (;; usleep(1000))
		++*(volatile uint64_t *)word;
	return NULL;
}

/* Both threads have the same core, so the change also shows that the call let Linux run. */
CASE(memory_that_changes_during_a_long_call_is_refused)
{
	run_on(0);
	TEEC_Session session = open_session(&probe, 0);
	TEEC_SharedMemory memory = { .size = 64, .flags = TEEC_MEM_INPUT };
	CHECK(TEEC_AllocateSharedMemory(&context, &memory) == 0 && spin(&session, 20, &memory) == 0);
	CHECK(pthread_create(&(pthread_t){ 0 }, NULL, scribble, memory.buffer) == 0);
	TEEC_Result result;
	while ((result = spin(&session, 50, &memory)) == TEEC_SUCCESS) {}
	CHECK(result == TEEC_ERROR_SECURITY);
}

CASE(a_crash_ends_one_applications_sessions)
{
	TEEC_Session session = open_session(&probe, 0), idle = open_session(&probe, 0);
	TEEC_Session bystander = open_session(&keystore, 0);
	CHECK(TEEC_InvokeCommand(&session, PANIC, NULL, &origin) == TEEC_ERROR_TARGET_DEAD);
	CHECK(origin == TEEC_ORIGIN_TEE);
	TEEC_Operation name = {
		.paramTypes = TEEC_MEMREF_TEMP_INPUT, .params[0].tmpref = { "bystander", 9 },
	};
	CHECK(TEEC_InvokeCommand(&bystander, 0, &name, NULL) == 0);
	TEEC_Session fresh = open_session(&probe, 0);
	CHECK(echo(&fresh, 8, 1) == 0);
	CHECK(echo(&session, 8, 0) == TEEC_ERROR_TARGET_DEAD && echo(&idle, 8, 0) == TEEC_ERROR_TARGET_DEAD);
}

CASE(linuxs_fp_registers_are_out_of_reach)
{
	TEEC_Session session = open_session(&probe, 0);
	register double kept asm("d8") = 1.5;
	asm volatile("" : "+w"(kept));
	TEEC_Result result = TEEC_InvokeCommand(&session, USE_FP, NULL, NULL);
	asm volatile("" : "+w"(kept));
	CHECK(result == TEEC_ERROR_TARGET_DEAD && kept == 1.5);
}

CASE(a_crashed_driver_serves_again)
{
	TEEC_Session session = open_session(&probe, 0);
	for (int round = 0; round < 2; round++)
		CHECK(TEEC_InvokeCommand(&session, CRASH_UART, NULL, NULL) == 0);
}
