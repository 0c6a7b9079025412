// The vDSO's functions on AArch64. None uses the stack, and each leaves its arguments in place for
// the syscall that it may fall back on.

.macro vdso_functions apply
    \apply __kernel_rt_sigreturn
    \apply __kernel_clock_gettime
    \apply __kernel_clock_getres
    \apply __kernel_gettimeofday
.endm

// Jumps to `otherwise` unless the clock id in w0, which is below 32, is in `clocks`.
.macro vdso_require clocks, otherwise
    mov w9, \clocks
    lsr w9, w9, w0
    tbz w9, 0, \otherwise
.endm

// Leaves nanoseconds since boot in x2 and the date at boot in x3, or jumps to `changing`.
.macro vdso_read changing
    adr x9, .Lvdso - {image_bytes}
    ldr x10, [x9, {sequence}]
    tbnz x10, 0, \changing
    dmb ishld
    ldr x11, [x9, {origin}]
    ldr x12, [x9, {scale}]
    ldr x3, [x9, {boot_date}]
    isb                                     // the counter is not read ahead of earlier instructions
    mrs x2, cntvct_el0
    subs x2, x2, x11
    csel x2, x2, xzr, hs
    umulh x11, x2, x12
    mul x2, x2, x12
    extr x2, x11, x2, 32
    dmb ishld
    ldr x11, [x9, {sequence}]
    cmp x10, x11
    b.ne \changing
.endm

// Splits the nanoseconds in x2 into seconds in x2 and the rest in x3.
.macro vdso_split
    movz x9, 1000000000 & 0xffff
    movk x9, 1000000000 >> 16, lsl 16
    udiv x10, x2, x9
    msub x3, x10, x9, x2
    mov x2, x10
.endm

.macro vdso_syscall number
    mov x8, \number
    svc 0
.endm

.macro vdso_code
    nop                                     // an unwinder looks just before a return address
// Unwinders know a signal frame by these very two instructions.
.L__kernel_rt_sigreturn:
    vdso_syscall 139
.L__kernel_rt_sigreturn_end:

.L__kernel_clock_gettime:
    cmp w0, 32
    b.hs 3f
    vdso_require {served_clocks}, 3f
    vdso_read 3f
    vdso_require {date_clocks}, 2f
    add x2, x2, x3
2:  vdso_split
    stp x2, x3, [x1]
    mov x0, 0
    ret
3:  vdso_syscall 113
    ret
.L__kernel_clock_gettime_end:

.L__kernel_clock_getres:
    cmp w0, 32
    b.hs 3f
    vdso_require {precise_clocks}, 3f
    cbz x1, 2f
    mov x2, 1
    stp xzr, x2, [x1]
2:  mov x0, 0
    ret
3:  vdso_syscall 114
    ret
.L__kernel_clock_getres_end:

.L__kernel_gettimeofday:
    cbz x0, 3f
    cbnz x1, 3f                             // the time zone is the shim's to tell
    vdso_read 3f
    add x2, x2, x3
    vdso_split
    mov x9, 1000
    udiv x3, x3, x9
    stp x2, x3, [x0]
    mov x0, 0
    ret
3:  vdso_syscall 169
    ret
.L__kernel_gettimeofday_end:
.endm
