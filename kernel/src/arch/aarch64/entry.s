// Into user mode and back, and every interrupt and exception.
//
// Whatever leaves the kernel first pushes two words: the address to come back to and, for user
// mode, a pointer to a program's registers or zero. SP_EL1 stays on them, so traps run on the
// stack below, and popping them ends the visit.

.set SYNCHRONOUS, 0
.set INTERRUPT, 1

// Stores or loads X2 to X29 in the `Registers` at `base`.
.macro mortise_pairs instruction, base
    \instruction x2, x3, [\base, #16]
    mortise_later_pairs \instruction, \base
.endm

.macro mortise_later_pairs instruction, base
    \instruction x4, x5, [\base, #32]
    \instruction x6, x7, [\base, #48]
    \instruction x8, x9, [\base, #64]
    \instruction x10, x11, [\base, #80]
    \instruction x12, x13, [\base, #96]
    \instruction x14, x15, [\base, #112]
    \instruction x16, x17, [\base, #128]
    \instruction x18, x19, [\base, #144]
    \instruction x20, x21, [\base, #160]
    \instruction x22, x23, [\base, #176]
    \instruction x24, x25, [\base, #192]
    \instruction x26, x27, [\base, #208]
    \instruction x28, x29, [\base, #224]
.endm

// Stores X30, the interrupted stack pointer, the program counter and the flags. Uses X2 and X3.
.macro mortise_save_rest base
    mrs x2, sp_el0
    stp x30, x2, [\base, #240]
    mrs x2, elr_el1
    mrs x3, spsr_el1
    stp x2, x3, [\base, #256]
.endm

.macro mortise_clear registers:vararg
    .irp register, \registers
    mov x\register, #0
    .endr
.endm

// A trap whose whole state goes on the stack.
.macro mortise_trap kind
    stp x0, x1, [sp, #-{frame_bytes}]!
    mov x1, #\kind
    b .Ltrap
.endm

.macro mortise_from_user kind, process
    stp x0, x1, [sp, #-16]!
    ldr x0, [sp, #24]
    cbz x0, \process
    mov x1, #\kind
    b .Lfrom_program
.endm

.balign 2048
.global mortise_vectors
mortise_vectors:
    .irp kind, SYNCHRONOUS, INTERRUPT, SYNCHRONOUS, SYNCHRONOUS     // From a domain.
    .balign 128
    mortise_trap \kind
    .endr
    .balign 128                                                     // From the kernel.
    mrs x16, spsr_el1
    tbnz x16, #{open}, .Lcopy_failed
    b .Lfatal
    .balign 128
    mortise_trap INTERRUPT
    .rept 2
    .balign 128
    b .Lfatal
    .endr
    .balign 128                                                     // From user mode.
    mortise_from_user SYNCHRONOUS, .Lprocess_synchronous
    .balign 128
    mortise_from_user INTERRUPT, .Lprocess_interrupt
    .rept 6
    .balign 128
    b .Lfatal
    .endr

.Lfrom_program:                     // X0 points at its registers, and X1 is the kind of trap.
    mortise_pairs stp, x0
    mortise_save_rest x0
    ldp x2, x3, [sp], #16
    stp x2, x3, [x0]
    mov x0, x1
.Lleave:
    ldr x30, [sp], #16
    ret

.Lprocess_interrupt:
    ldp x0, x1, [sp], #16
    mortise_trap INTERRUPT

.Lprocess_synchronous:
    mrs x0, esr_el1
    lsr w0, w0, #26
    cmp w0, #{supervisor_call}
    ldp x0, x1, [sp], #16
    b.eq 1f
    mortise_trap SYNCHRONOUS
1:  cmn x0, #1                      // A reply, or a call.
    b.ne 2f
    mov x0, x1
    b .Lleave
2:  mrs x9, elr_el1
    mrs x3, sp_el0
    stp x9, x3, [sp, #-16]!
    bl {from_process}
    ldp x9, x10, [sp], #16
    tbnz x0, #{leave}, .Lleave
    msr elr_el1, x9
    msr sp_el0, x10
.Lto_process:                       // Nothing of the kernel's is shown.
    msr spsr_el1, xzr
    mortise_clear 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 30
    eret

// X0 is the inbox, X1 the stack and X2 the entry point.
.global mortise_enter_process
mortise_enter_process:
    stp x30, xzr, [sp, #-16]!
    msr sp_el0, x1
    msr elr_el1, x2
    mortise_clear 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29
    b .Lto_process

// X0 points at a program's registers.
.global mortise_run_program
mortise_run_program:
    stp x30, x0, [sp, #-16]!
    ldp x30, x1, [x0, #240]
    ldp x2, x3, [x0, #256]
    and x3, x3, #0xf0000000
    msr sp_el0, x1
    msr elr_el1, x2
    msr spsr_el1, x3
    mortise_pairs ldp, x0
    ldp x0, x1, [x0]
    eret

.Ltrap:                             // X1 is the kind of trap.
    mortise_pairs stp, sp
    mortise_save_rest sp
    mov x0, sp
    bl {trap}
    tbz x0, #{leave}, 1f
    add sp, sp, #{frame_bytes}
    b .Lleave
1:  ldp x30, x1, [sp, #240]
    ldp x2, x3, [sp, #256]
    msr sp_el0, x1
    msr elr_el1, x2
    msr spsr_el1, x3
    mortise_pairs ldp, sp
    ldp x0, x1, [sp], #{frame_bytes}
    eret

.Lcopy_failed:                      // `try_copy` has faulted in `memcpy`, which is a leaf.
    msr elr_el1, x30
    mov x0, #0
    eret

.Lfatal:                            // The fault may be the stack's, so this is on the boot stack.
    adrp x0, __boot_stack_top
    mov sp, x0
    mortise_trap SYNCHRONOUS
