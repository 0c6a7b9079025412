# `memcpy`, `memset` and `memcmp` for x86_64. The compiler's own align their ends first, or compare
# by bytes, which is most of their cost for a name or a small structure.
#
# Each does the bulk in words, and the rest with one more word that ends where the range does.

.section .text.memcpy, "ax"
.global memcpy
.type memcpy, @function
memcpy:
    mov rax, rdi
    mov rcx, rdx
    cmp rdx, 8
    jb 2f
    mov r8, [rsi + rdx - 8]
    shr rcx, 3
    rep movsq
    mov [rax + rdx - 8], r8
    ret
2:  rep movsb
    ret
.size memcpy, . - memcpy

.section .text.memset, "ax"
.global memset
.type memset, @function
memset:
    mov r8, rdi
    movzx eax, sil
    mov rcx, rdx
    cmp rdx, 8
    jb 2f
    movabs rsi, 0x0101010101010101
    imul rax, rsi
    shr rcx, 3
    rep stosq
    mov [r8 + rdx - 8], rax
    mov rax, r8
    ret
2:  rep stosb
    mov rax, r8
    ret
.size memset, . - memset

.section .text.memcmp, "ax"
.global memcmp
.type memcmp, @function
memcmp:
    xor ecx, ecx
    sub rdx, 8
    jb 4f
2:  mov rax, [rdi + rcx]
    cmp rax, [rsi + rcx]
    jne 3f
    add rcx, 8
    cmp rcx, rdx
    jb 2b
    mov rcx, rdx
    mov rax, [rdi + rdx]
    sub rax, [rsi + rdx]
    jne 3f
    ret
3:  lea rdx, [rcx + 8]              # The word at RCX has the first byte that differs.
    jmp 5f
4:  xor eax, eax
    add rdx, 8
    jz 6f
5:  movzx eax, byte ptr [rdi + rcx]
    movzx r8d, byte ptr [rsi + rcx]
    sub eax, r8d
    jnz 6f
    inc rcx
    cmp rcx, rdx
    jb 5b
6:  ret
.size memcmp, . - memcmp

.text
