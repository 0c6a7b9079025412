// The vDSO's functions on x86_64. None uses the stack, and each leaves its arguments in place for
// the syscall that it may fall back on.

.macro vdso_functions apply
    \apply __vdso_clock_gettime
    \apply __vdso_clock_getres
    \apply __vdso_gettimeofday
    \apply __vdso_time
.endm

// Sets the carry flag if the clock id in edi, which is below 32, is in `clocks`.
.macro vdso_is_among clocks
    mov ecx, \clocks
    bt ecx, edi
.endm

// Leaves nanoseconds since boot in rax and the date at boot in r10, or jumps to `changing`.
.macro vdso_read changing
    lea r8, [rip + .Lvdso - {image_bytes}]
    mov r9, [r8 + {sequence}]
    test r9b, 1
    jnz \changing
    lfence                                  // the counter is not read ahead of earlier loads
    rdtsc
    shl rdx, 32
    or rax, rdx
    xor edx, edx
    sub rax, [r8 + {origin}]
    cmovb rax, rdx
    mul qword ptr [r8 + {scale}]
    shrd rax, rdx, 32
    mov r10, [r8 + {boot_date}]
    cmp r9, [r8 + {sequence}]
    jne \changing
.endm

// Divides rax, and leaves the remainder in rdx.
.macro vdso_divide by
    xor edx, edx
    mov ecx, \by
    div rcx
.endm

.macro vdso_syscall number
    mov eax, \number
    syscall
    ret
.endm

.macro vdso_code
.L__vdso_clock_gettime:
    cmp edi, 32
    jae 3f
    vdso_is_among {served_clocks}
    jnc 3f
    vdso_read 3f
    vdso_is_among {date_clocks}
    jnc 2f
    add rax, r10
2:  vdso_divide 1000000000
    mov [rsi], rax
    mov [rsi + 8], rdx
    xor eax, eax
    ret
3:  vdso_syscall 228
.L__vdso_clock_gettime_end:

.L__vdso_clock_getres:
    cmp edi, 32
    jae 3f
    vdso_is_among {precise_clocks}
    jnc 3f
    xor eax, eax
    test rsi, rsi
    jz 2f
    mov [rsi], rax
    mov qword ptr [rsi + 8], 1
2:  ret
3:  vdso_syscall 229
.L__vdso_clock_getres_end:

.L__vdso_gettimeofday:
    test rdi, rdi
    jz 3f
    test rsi, rsi                           // the time zone is the shim's to tell
    jnz 3f
    vdso_read 3f
    add rax, r10
    vdso_divide 1000
    vdso_divide 1000000
    mov [rdi], rax
    mov [rdi + 8], rdx
    xor eax, eax
    ret
3:  vdso_syscall 96
.L__vdso_gettimeofday_end:

.L__vdso_time:
    vdso_read 3f
    add rax, r10
    vdso_divide 1000000000
    test rdi, rdi
    jz 2f
    mov [rdi], rax
2:  ret
3:  vdso_syscall 201
.L__vdso_time_end:
.endm
