# From a Multiboot loader, or a start-up IPI, to Rust in the upper half.
#
# Until paging is on, the code runs at its load address, which is `label - _start + LOAD`. The
# boot tables map the first 4 GiB three times: at zero, at the direct map and at the kernel window.

.set LOAD, {load}
.set TABLES, __boot_tables - {window}

.section .boot, "ax"
.global _start
_start:
    .long 0x1badb002, 0x10002, -(0x1badb002 + 0x10002)  # Wants a memory map; is a flat file.
    .long LOAD, LOAD, 0, 0, .Lfirst_core - _start + LOAD

.code32
.Lfirst_core:
    movl %ebx, %edi                                     # The loader's information.
    movl (.Ltables - _start + LOAD), %ebx               # Top table, two below it, four of blocks.
    leal 0x1003(%ebx), %eax
    movl %eax, (%ebx)
    movl %eax, 256 * 8(%ebx)
    leal 0x2003(%ebx), %eax
    movl %eax, 511 * 8(%ebx)
    leal 0x3003(%ebx), %eax
    movl %eax, 0x2000 + 508 * 8(%ebx)
    xorl %ecx, %ecx
1:  movl %eax, 0x1000(%ebx, %ecx, 8)
    addl $0x1000, %eax
    incl %ecx
    cmpl $4, %ecx
    jb 1b
    movl $0x83, %eax
    xorl %ecx, %ecx
1:  movl %eax, 0x3000(%ebx, %ecx, 8)
    addl $0x200000, %eax
    incl %ecx
    cmpl $2048, %ecx
    jb 1b

.Lany_core:                                             # EDI is zero on a later core.
    movl $0x20, %eax                                    # PAE.
    movl %eax, %cr4
    movl (.Ltables - _start + LOAD), %eax
    movl %eax, %cr3
    movl $0xc0000080, %ecx
    rdmsr
    orl $0x901, %eax                                    # No-execute, long mode, syscall.
    wrmsr
    movl $0x80010033, %eax                              # Paging, write protection, native FP.
    movl %eax, %cr0
    lgdt (.Lgdt_pointer - _start + LOAD)
    ljmp $0x10, $(.Llong_mode - _start + LOAD)

.code64
.Llong_mode:
    movabsq $.Lupper_half, %rax
    jmp *%rax
.Lupper_half:
    leaq __boot_stack_top(%rip), %rsp
    xorl %ebp, %ebp
    movl %edi, %edi
    call {main}

# Copied below 1 MiB, where a later core starts in real mode.
.code16
.global mortise_trampoline, mortise_trampoline_end
mortise_trampoline:
    cli
    lgdtl %cs:(.Lgdt_pointer - mortise_trampoline)
    movl $0x11, %eax
    movl %eax, %cr0
    ljmpl $0x08, $(.Lprotected_mode - _start + LOAD)
.Lgdt_pointer:
    .word 4 * 8 - 1
    .long .Lgdt - _start + LOAD
mortise_trampoline_end:

.code32
.Lprotected_mode:
    movl $0x18, %eax
    movl %eax, %ds
    movl %eax, %ss
    xorl %edi, %edi
    jmp .Lany_core
.code64

.balign 8
.Lgdt:
    .quad 0, 0x00cf9b000000ffff, 0x00af9b000000ffff, 0x00cf93000000ffff
.Ltables:
    .quad TABLES

.section .bss.boot, "aw", @nobits
.balign 4096
__boot_tables:
    .skip 7 * 4096
    .skip 8 * 4096
__boot_stack_top:

.text
