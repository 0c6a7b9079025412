# Into user mode and back, and every interrupt and exception.
#
# Leaving the kernel is a `call`. It records the stack pointer in the core's `kernel_sp`, and
# what was entered ends with a `ret` from there. Traps in between run on the stack below.

.macro mortise_push_registers
    .irp register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
    push \register
    .endr
.endm

.macro mortise_pop_registers
    .irp register, r15, r14, r13, r12, r11, r10, r9, r8, rbp, rdi, rsi, rdx, rcx, rbx, rax
    pop \register
    .endr
.endm

# RDI points at a program's registers, whose RIP and RFLAGS are safe to load.
.global mortise_run_program
mortise_run_program:
    mov gs:[{kernel_sp}], rsp
    mov rax, [rdi + {rip}]
    mov rdx, [rdi + {rflags}]
    cmp rax, [rdi + {rcx}]
    jne 2f
    cmp rdx, [rdi + {r11}]
    jne 2f
    test edx, 0x100                 # SYSRET would take a single step too early.
    jnz 2f
    mov rsp, rdi
    mortise_pop_registers
    mov rsp, [rsp + 16]
    swapgs
    sysretq
2:  push {user_data}
    push [rdi + {rsp}]
    push rdx
    push {user_code}
    push rax
    mov gs:[{scratch}], rsp
    mov rsp, rdi
    mortise_pop_registers
    mov rsp, gs:[{scratch}]
    swapgs
    iretq

# RDI is the inbox, RSI the stack and RCX the entry point. Nothing else of the kernel's is shown.
.global mortise_enter_process
mortise_enter_process:
    mov gs:[{kernel_sp}], rsp
    lea rsp, [rsi - 8]
    mov r11d, 0x202
    .irp register, eax, ebx, edx, ebp, r8d, r9d, r10d, r12d, r13d, r14d, r15d
    xor \register, \register
    .endr
    swapgs
    sysretq

.global mortise_syscall
mortise_syscall:
    swapgs
    mov gs:[{scratch}], rsp
    mov rsp, gs:[{kernel_sp}]
    cmp qword ptr [rsp + 8], 0
    je 2f
    mov rsp, [rsp + 8]              # A program: its registers go back where they came from.
    add rsp, {rsp} + 8
    push gs:[{scratch}]
    push r11
    push rcx
    mortise_push_registers
    mov rsp, gs:[{kernel_sp}]
    xor eax, eax
    ret
2:  cmp rdi, -1                     # A process: a reply, or a call.
    jne 3f
    mov eax, esi
    ret
3:  push gs:[{scratch}]
    push r11
    push rcx
    mov rcx, gs:[{scratch}]
    call {from_process}
    bt eax, {leave}
    jc .Lleave
    pop rcx
    pop r11
    pop rsp
    .irp register, edx, esi, edi, r8d, r9d, r10d
    xor \register, \register
    .endr
    swapgs
    sysretq

.balign 16
.global mortise_stubs
mortise_stubs:
.set .Lvector, 0
.rept {vectors}
    .balign 16
    .if .Lvector >= 32 || ((0x60227d00 >> (.Lvector & 31)) & 1) == 0    # The processor pushes no error code.
    push 0
    .endif
    push offset .Lvector
    jmp .Ltrap
    .set .Lvector, .Lvector + 1
.endr

# On the entry stack, below the vector, the error code and what the processor has pushed. A program's
# registers go back where they came from, and its run ends with the error code and the vector.
.Ltrap:
    cld
    clac
    test byte ptr [rsp + 24], 3
    jz 3f
    swapgs
    mov gs:[{scratch}], rsp
    mov rsp, gs:[{kernel_sp}]
    mov rsp, [rsp + 8]
    test rsp, rsp
    jz 2f
    add rsp, {rip}
    mortise_push_registers
    mov rsi, gs:[{scratch}]
    mov rax, [rsi + 16]
    mov [rsp + {rip}], rax
    mov rax, [rsi + 32]
    mov [rsp + {rflags}], rax
    mov rax, [rsi + 40]
    mov [rsp + {rsp}], rax
    mov rax, [rsi + 8]
    shl rax, 32
    or rax, [rsi]
    bts rax, {leave}
    jmp .Lleave
2:  mov rsp, gs:[{scratch}]
    swapgs

# Anything else, perhaps with a domain's rights. Builds a `TrapFrame`, and moves it to the thread's
# stack so that the handler can sleep.
3:  mortise_push_registers
    xor ebx, ebx
    mov rax, cr4
    bt rax, 24
    jnc 2f
    mov ecx, {pkrs}
    rdmsr
    mov ebx, eax
    test eax, eax
    jz 2f
    xor eax, eax
    wrmsr
2:  push rbx
    push rbx
    test byte ptr [rsp + {frame_cs}], 3
    jz 3f
    swapgs
    jmp 4f
3:  test ebx, ebx
    jnz 4f
    cmp qword ptr [rsp + {frame_vector}], 32
    jb 6f                           # A fault in the kernel is fatal, and may be its stack's.
    mov rdi, [rsp + {frame_rsp}]
    jmp 5f
4:  mov rdi, gs:[{kernel_sp}]
5:  and rdi, -16
    call .Lmove_frame
    mov rsp, rdi
6:  mov rdi, rsp
    call {trap}
    bt eax, {leave}
    jc .Lleave
    cmp qword ptr [rsp], 0
    je 7f
    mov rdi, gs:[{entry_top}]       # Back to a domain, which can read only the entry stack.
    call .Lmove_frame
    mov rsp, rdi
    mov eax, [rsp]
    mov ecx, {pkrs}
    xor edx, edx
    wrmsr
7:  test byte ptr [rsp + {frame_cs}], 3
    jz 8f
    swapgs
8:  add rsp, 16
    mortise_pop_registers
    add rsp, 16
    iretq
.Lleave:
    mov rsp, gs:[{kernel_sp}]
    ret

# Copies the frame at the caller's RSP to just below RDI, and leaves its new address in RDI.
.Lmove_frame:
    sub rdi, {frame_bytes}
    lea rsi, [rsp + 8]
    mov ecx, {frame_bytes} / 8
    rep movsq
    sub rdi, {frame_bytes}
    ret
