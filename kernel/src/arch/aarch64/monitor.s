// The monitor: all the code that runs at EL2 after boot. Its MMU is off and it has no data. It keeps
// the caller's X1 in TPIDR_EL2, and changes no other register.

.macro mortise_constant register, value
    movz \register, #(\value) & 0xffff
    movk \register, #(\value) >> 16, lsl #16
.endm

.balign 2048
.global mortise_el2_vectors
mortise_el2_vectors:
    .rept 8                         // From EL2 itself, which has nothing that could fault.
    .balign 128
    b .Lel2_stop
    .endr
    .balign 128                     // From EL1 or EL0.
    msr tpidr_el2, x1
    mrs x1, esr_el2
    cmp sp, x1                      // With no stack, SP can hold the syndrome of the one write
    b.ne .Lel2_rare                     // that is allowed: a switch of address space.
    msr ttbr0_el1, x0
    mrs x1, elr_el2
    add x1, x1, #4
    msr elr_el2, x1
.Lel2_return:
    mrs x1, tpidr_el2
    eret
    .rept 7                         // Interrupts go straight to EL1, and nothing is AArch32.
    .balign 128
    b .Lel2_stop
    .endr

.Lel2_rare:
    lsr x1, x1, #26
    cmp x1, #{hypervisor_call}
    b.eq .Lel2_seal
    cmp x1, #{secure_call}
    b.ne .Lel2_refuse
    mortise_constant w1, {system_off}
    sub w1, w0, w1                  // The firmware may stop or reset the machine. It may not start
    cmp w1, #1                      // a core, which would be at EL2.
    b.hi .Lel2_refuse
    smc #0

.Lel2_refuse:                           // EL1 takes an exception, as if from the processor.
    mrs x1, esr_el2
    lsr x1, x1, #26
    orr x1, x1, #{refused} << 26
    msr esr_el1, x1
    mrs x1, far_el2
    msr far_el1, x1
    mrs x1, elr_el2
    msr elr_el1, x1
    mrs x1, spsr_el2
    msr spsr_el1, x1
    and x1, x1, #0xf
    cmp x1, #0b0100                 // EL1 on SP_EL0, which is a domain.
    mrs x1, vbar_el1
    b.eq 1f
    add x1, x1, #0x200
    b.hi 1f
    add x1, x1, #0x200
1:  msr elr_el2, x1
    mortise_constant x1, 0x4003c5   // EL1 on its own stack, with PAN and every mask.
    msr spsr_el2, x1
    b .Lel2_return

.Lel2_seal:                             // X0 is the second stage's top table. It is heard only once.
    mrs x1, hcr_el2
    tbnz x1, #0, .Lel2_refuse
    msr vttbr_el2, x0
    mortise_constant x1, {translation_control}
    msr vtcr_el2, x1
    mortise_constant x1, {space_switch}
    mov sp, x1
    mortise_constant x1, {traps}
    orr x1, x1, #3 << 40            // PAC stays EL1's own.
    msr hcr_el2, x1
    isb
    tlbi alle1
    dsb nsh
    b .Lel2_return

.Lel2_stop:
    wfi
    b .Lel2_stop
