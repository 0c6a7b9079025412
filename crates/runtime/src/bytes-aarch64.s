// `memcpy`, `memset` and `memcmp` for AArch64. The compiler's own avoid unaligned accesses, which RAM allows
// once the MMU is on, and take about five times the instructions for a small structure.
//
// Each does the bulk in blocks, and the rest with one more block that ends where the range does.

.section .text.memcpy, "ax"
.global memcpy
.type memcpy, %function
memcpy:
    add x4, x1, x2                  // The ends.
    add x5, x0, x2
    cmp x2, #16
    b.lo 4f
    mov x3, x0
    subs x2, x2, #64
    b.ls 2f
1:  ldp x6, x7, [x1]
    ldp x8, x9, [x1, #16]
    ldp x10, x11, [x1, #32]
    ldp x12, x13, [x1, #48]
    stp x6, x7, [x3]
    stp x8, x9, [x3, #16]
    stp x10, x11, [x3, #32]
    stp x12, x13, [x3, #48]
    add x1, x1, #64
    add x3, x3, #64
    subs x2, x2, #64
    b.hi 1b
2:  adds x2, x2, #64 - 16
    b.le 3f
7:  ldp x6, x7, [x1], #16
    stp x6, x7, [x3], #16
    subs x2, x2, #16
    b.gt 7b
3:  ldp x6, x7, [x4, #-16]
    stp x6, x7, [x5, #-16]
    ret
4:  tbz x2, #3, 5f
    ldr x6, [x1]
    ldr x7, [x4, #-8]
    str x6, [x0]
    str x7, [x5, #-8]
    ret
5:  cbz x2, 6f
    sub x2, x2, #1
    ldrb w6, [x1, x2]
    strb w6, [x0, x2]
    b 5b
6:  ret
.size memcpy, . - memcpy

.section .text.memset, "ax"
.global memset
.type memset, %function
memset:
    cmp x2, #16
    b.lo 3f
    and x1, x1, #0xff
    mov x3, #0x0101010101010101
    mul x1, x1, x3
    add x5, x0, x2
    mov x3, x0
    subs x2, x2, #16
    b.eq 2f
1:  stp x1, x1, [x3], #16
    subs x2, x2, #16
    b.hi 1b
2:  stp x1, x1, [x5, #-16]
    ret
3:  cbz x2, 4f
    sub x2, x2, #1
    strb w1, [x0, x2]
    b 3b
4:  ret
.size memset, . - memset

.section .text.memcmp, "ax"
.global memcmp
.type memcmp, %function
memcmp:
    mov x3, #0
    subs x2, x2, #8
    b.lo 3f
1:  ldr x4, [x0, x3]
    ldr x5, [x1, x3]
    cmp x4, x5
    b.ne 2f
    add x3, x3, #8
    cmp x3, x2
    b.lo 1b
    ldr x4, [x0, x2]
    ldr x5, [x1, x2]
2:  rev x4, x4                      // The first byte becomes the most significant.
    rev x5, x5
    b 5f
3:  adds x2, x2, #8
    b.eq 6f
4:  ldrb w4, [x0], #1
    ldrb w5, [x1], #1
    subs x2, x2, #1
    ccmp x4, x5, #0, ne
    b.eq 4b
5:  cmp x4, x5
6:  cset w0, ne
    cneg w0, w0, lo
    ret
.size memcmp, . - memcmp

.text
