// From a loader, PSCI or a spin table to Rust in the upper half. The image may be at any multiple of 2 MiB.
//
// The boot tables map the gigabyte that holds the image at its own address and at the direct map,
// the image at the kernel window, and devices in the others of the first four.

.set NORMAL_BLOCK, 0x701
.set DEVICE_BLOCK, 0x0060000000000405

.macro mortise_address register, symbol
    adrp \register, \symbol
    add \register, \register, :lo12:\symbol
.endm

.section .boot, "ax"
.global _start
_start:
    b .Lfirst_core
    .long 0
    .quad 0                         // Offset from the start of RAM.
    .quad 0                         // Size, which the image builder fills in.
    .quad 0b1010                    // Little-endian, 4 KiB pages, anywhere in RAM.
    .quad 0, 0, 0
    .ascii "ARM\x64"
    .long 0

.Lfirst_core:                       // X0 is the device tree.
    mortise_address x2, __boot_tables
    add x3, x2, #0x1000             // Lower half: the top table, then gigabytes.
    add x4, x2, #0x2000             // Upper half: the top table, gigabytes, then the image.
    add x5, x2, #0x3000
    add x6, x2, #0x4000
    orr x7, x3, #3
    str x7, [x2]
    orr x7, x5, #3
    str x7, [x4, #511 * 8]
    orr x7, x6, #3
    str x7, [x5, #508 * 8]
    ldr x7, =DEVICE_BLOCK
    mov x8, #0
1:  orr x9, x7, x8, lsl #30
    str x9, [x3, x8, lsl #3]
    add x8, x8, #1
    cmp x8, #4
    b.lo 1b
    adr x1, _start
    lsr x8, x1, #30
    mov x9, #NORMAL_BLOCK
    orr x7, x9, x8, lsl #30
    str x7, [x3, x8, lsl #3]
    str x7, [x5, #509 * 8]
    orr x7, x1, x9
    mov x8, #1
1:  str x7, [x6, x8, lsl #3]
    add x7, x7, #0x200, lsl #12
    add x8, x8, #1
    cmp x8, #15
    b.lo 1b
    dmb sy
    add x3, x2, #0x5000             // These were written around the caches.
1:  dc ivac, x2
    add x2, x2, #16
    cmp x2, x3
    b.lo 1b
    dsb sy

.global mortise_any_core
mortise_any_core:                   // X0 is zero on a later core.
    msr daifset, #0xf
    mrs x10, CurrentEL
    cmp x10, #2 << 2
    b.ne 1f
    mov x2, #1 << 31                // At EL2: give EL1 the timer, FP and PAC, and go down to it.
    orr x2, x2, #3 << 40
    msr hcr_el2, x2
    ldr x2, =0x30c51830             // The monitor has no MMU, and only its instructions are cached.
    msr sctlr_el2, x2
    mortise_address x2, mortise_el2_vectors
    msr vbar_el2, x2
    mov x2, #3
    msr cnthctl_el2, x2
    msr cntvoff_el2, xzr
    mov x2, #0x33ff
    msr cptr_el2, x2
    msr hstr_el2, xzr               // These have no known value after a reset, and would trap
    msr vttbr_el2, xzr              // watchpoints, tag the TLB or hide the core's identity.
    mrs x2, mdcr_el2
    and x2, x2, #0x1f
    msr mdcr_el2, x2
    mrs x2, midr_el1
    msr vpidr_el2, x2
    mrs x2, mpidr_el1
    msr vmpidr_el2, x2
    ldr x2, =0x30d00800             // EL1 starts with its MMU and caches off.
    msr sctlr_el1, x2
    mov x2, #0x3c5
    msr spsr_el2, x2
    adr x2, 1f
    msr elr_el2, x2
    eret
1:  msr spsel, #1
    ldr x2, =0x4404ff               // Attribute 0 is cached memory, 1 a device, 2 uncached memory.
    msr mair_el1, x2
    ldr x2, =0x10b5103510           // Two 48-bit halves of 4 KiB pages, 16-bit ASIDs, no tags.
    mrs x3, id_aa64mmfr0_el1
    and x3, x3, #0xf
    mov x4, #5
    cmp x3, x4
    csel x3, x3, x4, lo
    bfi x2, x3, #32, #3
    msr tcr_el1, x2
    mortise_address x2, __boot_tables
    msr ttbr0_el1, x2
    add x2, x2, #0x2000
    msr ttbr1_el1, x2
    isb
    tlbi vmalle1
    dsb nsh
    ldr x2, =0x34d5d91d             // MMU and caches; EL0 may use cache maintenance and WFE.
    msr sctlr_el1, x2
    isb
    adr x1, _start
    ldr x2, =__boot_stack_top
    mov sp, x2
    mov x29, #0
    mov x30, #0
    lsr x2, x10, #2
    ldr x3, ={main}
    br x3

// Called at its physical address, so that no translation is in use while the upper half changes.
.global mortise_replace_upper_half
mortise_replace_upper_half:
    dsb ish
    msr ttbr1_el1, x0
    isb
    tlbi vmalle1
    dsb nsh
    isb
    ret
.ltorg

.section .bss.boot, "aw", @nobits
.balign 4096
__boot_tables:
    .skip 5 * 4096
    .skip 8 * 4096
.global __boot_stack_top
__boot_stack_top:

.text
