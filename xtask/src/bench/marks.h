/* Instructions that do nothing, by which the guest's program speaks to the host's probe. */

enum mark { MARK_NEXT, MARK_START, MARK_STOP, MARKS };

/* The displacement of a `nopl DISPLACEMENT(%rax)`, whose first bytes are 0f 1f 80. */
#define X86_MARK(kind) (0x4d6f7200 + (kind))
/* A `movz xzr, #IMMEDIATE`. */
#define ARM_MARK(kind) (0xd280001fu | (0x4d70 + (kind)) << 5)
