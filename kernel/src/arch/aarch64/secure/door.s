// Where the secure monitor enters, with every interrupt masked. It keeps each core's EL1 registers
// between entries, and passes only X1 to X4 on to the normal world.

.set RETURN_ON_DONE, 0xbe000001
.set RETURN_CALL_DONE, 0xbe000005

// All up to the literals runs at its physical address, and must not cross a page.
.balign 512
.global mortise_monitor_vectors
mortise_monitor_vectors:
    b .Ldoor_call                   // A call that may be interrupted.
    b .Ldoor_call                   // A fast one.
    b .Ldoor_core_on
    // A core goes off, resumes or is suspended; a secure interrupt, of which none is enabled; the
    // machine goes off or is reset. No core holds any state of the kernel's, so all are only answered.
    .irp done, 2, 4, 3, 6, 7, 8
    b .Ldoor_done_\done
    .endr
    .irp done, 2, 3, 4, 6, 7, 8
.Ldoor_done_\done:
    ldr w0, =0xbe000000 + \done
    b .Ldoor_done
    .endr

.Ldoor_core_on:                     // The MMU is off.
    adrp x0, {settings}
    add x0, x0, :lo12:{settings}
    .irp register, mair_el1, tcr_el1, ttbr0_el1, ttbr1_el1, vbar_el1, tpidr_el1
    ldr x1, [x0], #8
    msr \register, x1
    .endr
    msr cpacr_el1, xzr
    isb
    tlbi vmalle1
    dsb nsh
    ldr x1, [x0]
    msr sctlr_el1, x1
    isb
    ldr w0, =RETURN_ON_DONE
.Ldoor_done:
    mov x1, #0
    smc #0

.Ldoor_call:
    ldr x9, =.Ldoor_take_stack
    br x9
.ltorg

// Each stack's lowest word says whether it is taken. X19 points at that word.
.Ldoor_take_stack:
    mov x10, #0
    mov w12, #1
1:  adrp x19, mortise_door_stacks
    add x19, x19, x10, lsl #{stack_order}
    add x10, x10, #1
    and x10, x10, #{stacks} - 1
    ldaxr w11, [x19]
    cbnz w11, 1b
    stxr w11, w12, [x19]
    cbnz w11, 1b

    add sp, x19, #1 << {stack_order}
    stp w0, w1, [sp, #-16]!
    stp w2, w3, [sp, #8]
    mov x0, sp
    mov x29, #0
    bl {arrive}
    ldp w1, w2, [sp]
    ldp w3, w4, [sp, #8]
    stlr wzr, [x19]
    ldr w0, =RETURN_CALL_DONE
    smc #0
.ltorg

.section .bss.door, "aw", @nobits
.balign 4096
.global mortise_door_stacks
mortise_door_stacks:
    .skip {stacks} << {stack_order}

.text
