/* A normal world with no operating system, for the calls that Linux's driver will not make.
 * SECURE is the address of the TEE's image. It prints a line for each check that fails. */

#include <stdint.h>

#define CHECK(condition) ((condition) || (print("false: " #condition "\n"), 0))

enum { OPEN, INVOKE };
enum { VALUE_INOUT = 3, MEMORY_INOUT = 11, META_VALUE = 0x101 };
enum { NOT_RESUMABLE = 3, BAD_ADDRESS = 4, BAD_COMMAND = 5 };
#define BAD_PARAMETERS 0xffff0006

struct message {
	uint32_t command, function, session, cancel_id, padding, result, origin, count;
	struct { uint64_t attributes, a, b, c; } parameters[2];
};

struct answer { uint64_t a, b, c; };

/* The vector of synchronous exceptions skips the instruction, and returns the syndrome. */
asm(".section .start, \"ax\"\n"
    ".global _start\n"
    "_start: adr x0, _start + 0x80000; mov sp, x0\n"
    "adr x0, _start; msr vbar_el1, x0; isb; b run\n"
    ".org 0x200; mrs x0, elr_el1; add x0, x0, #4; msr elr_el1, x0; mrs x0, esr_el1; eret\n"
    "touch: mov x1, x0; mov x0, #0; ldr x1, [x1]; ret\n"
    ".text");
uint64_t touch(uint64_t address);

static void print(const char *text)
{
	while (*text)
		*(volatile uint32_t *)0x09000000 = *text++;
}

static struct answer smc(uint64_t function, uint64_t a, uint64_t b, uint64_t c)
{
	register uint64_t x0 asm("x0") = function, x1 asm("x1") = a, x2 asm("x2") = b, x3 asm("x3") = c;
	asm volatile("smc #0" : "+r"(x0), "+r"(x1), "+r"(x2), "+r"(x3) : : "memory");
	return (struct answer){ x0, x1, x2 };
}

static uint64_t call(uint64_t message)
{
	return smc(0x32000004, message >> 32, (uint32_t)message, 0).a;
}

static uint32_t echo(volatile struct message *message, uint64_t address, uint64_t size)
{
	message->command = INVOKE;
	message->parameters[0].attributes = VALUE_INOUT;
	message->parameters[1].attributes = MEMORY_INOUT;
	message->parameters[1].a = address;
	message->parameters[1].b = size;
	CHECK(call((uint64_t)message) == 0);
	return message->result;
}

void run(void)
{
	const uint64_t data_abort = 0x25;
	struct answer shared = smc(0xb2000007, 0, 0, 0);
	uint64_t start = shared.b, end = shared.b + shared.c;
	CHECK(touch(start) == 0);
	for (uint64_t address = 0x0e000000; address < 0x0f000000; address += 0x1000)
		CHECK(touch(address) >> 26 == data_abort);
	/* The flash with the device key, and the secure UART. */
	CHECK(touch(0x40000) >> 26 == data_abort && touch(0x09040000) >> 26 == data_abort);

	volatile struct message *message = (void *)start;
	message->count = 2;
	message->parameters[0].attributes = message->parameters[1].attributes = META_VALUE;
	message->parameters[0].a = __builtin_bswap64(0x0b7e4c5219d34f68);
	message->parameters[0].b = __builtin_bswap64(0xb2a78e5d1c6f3a90);
	CHECK(call(start) == 0 && message->result == 0);
	CHECK(echo(message, end - 8, 8) == 0);

	CHECK(echo(message, SECURE, 8) == BAD_PARAMETERS);
	CHECK(echo(message, start - 4, 8) == BAD_PARAMETERS);
	CHECK(echo(message, end - 8, 9) == BAD_PARAMETERS);
	CHECK(echo(message, end - 8, -1) == BAD_PARAMETERS);
	CHECK(echo(message, -4, 8) == BAD_PARAMETERS);
	CHECK(echo(message, end - 8, SECURE - (end - 8)) == BAD_PARAMETERS);
	message->count = -1;
	CHECK(echo(message, end - 8, 8) == BAD_PARAMETERS);
	message->count = 2;

	CHECK(call(SECURE) == BAD_ADDRESS && call(end - 16) == BAD_ADDRESS && call(-8) == BAD_ADDRESS);
	CHECK(smc(0x32000003, 0, 0, 0).a == NOT_RESUMABLE && smc(0x32000003, 0, 0, -1).a == NOT_RESUMABLE);
	CHECK(smc(0x32001234, 0, 0, 0).a == BAD_COMMAND && smc(0xb2001234, 0, 0, 0).a == 0xffffffff);
	CHECK(echo(message, end - 8, 8) == 0);
	print("done\n");
	smc(0x84000008, 0, 0, 0);
}
