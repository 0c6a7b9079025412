// The shared object around the code: what a dynamic linker needs to find a versioned symbol.
// It is linked at zero, so an address is an offset.
//
// `vdso_code` expands to the functions, each between the labels .LNAME and .LNAME_end.
// `vdso_functions m` applies the macro m to the names of all four.

.macro vdso_symbol name
    .long .L\name\()_text - .Lvdso_strings
    .byte 0x12, 0                           // a global function
    .short 1                                // in some section: neither undefined nor absolute
    .quad .L\name - .Lvdso, .L\name\()_end - .L\name
.endm

.macro vdso_string name
.L\name\()_text:
    .asciz "\name"
.endm

.pushsection .rodata.mortise_vdso, "a"
.balign 16
.globl mortise_vdso_image
mortise_vdso_image:
.Lvdso:
    .byte 0x7f, 'E', 'L', 'F', 2, 1, 1, 0   // 64 bits, little-endian
    .quad 0
    .short 3, {machine}                     // ET_DYN
    .long 1
    .quad 0, .Lvdso_segments - .Lvdso, 0    // no entry and no sections
    .long 0
    .short 64, 56, 2, 64, 0, 0              // two program headers

.Lvdso_segments:
    .long 1, 5                              // PT_LOAD, readable and executable
    .quad 0, 0, 0, {image_bytes}, {image_bytes}, {image_bytes}
    .long 2, 4                              // PT_DYNAMIC, read-only
    .rept 3
    .quad .Lvdso_dynamic - .Lvdso
    .endr
    .quad .Lvdso_symbols - .Lvdso_dynamic, .Lvdso_symbols - .Lvdso_dynamic, 8

.Lvdso_dynamic:
    .quad 4, .Lvdso_hash - .Lvdso                       // DT_HASH
    .quad 5, .Lvdso_strings - .Lvdso                    // DT_STRTAB
    .quad 6, .Lvdso_symbols - .Lvdso                    // DT_SYMTAB
    .quad 10, .Lvdso_strings_end - .Lvdso_strings       // DT_STRSZ
    .quad 11, 24                                        // DT_SYMENT
    .quad 14, .Lvdso_name - .Lvdso_strings              // DT_SONAME
    .quad 0x6ffffff0, .Lvdso_symbol_versions - .Lvdso   // DT_VERSYM
    .quad 0x6ffffffc, .Lvdso_versions - .Lvdso          // DT_VERDEF
    .quad 0x6ffffffd, 2                                 // DT_VERDEFNUM
    .quad 0, 0

.Lvdso_symbols:
    .zero 24
    vdso_functions vdso_symbol

.Lvdso_hash:
    .long 1, 5                              // one bucket, and five symbols with the null one
    .long 1
    .long 0, 2, 3, 4, 0                     // the chain leads through them all

.Lvdso_versions:
    .short 1, 1, 1, 1                       // number 1 stands for the file
    .long {name_hash}, 20, 28
    .long .Lvdso_name - .Lvdso_strings, 0
    .short 1, 0, 2, 1                       // number 2 is that of every function
    .long {version_hash}, 20, 0
    .long .Lvdso_version - .Lvdso_strings, 0

.Lvdso_symbol_versions:
    .short 0, 2, 2, 2, 2

.Lvdso_strings:
    .byte 0
.Lvdso_name:
    .asciz "linux-vdso.so.1"
.Lvdso_version:
    vdso_version
    vdso_functions vdso_string
.Lvdso_strings_end:

.org .Lvdso + {code_offset}
    vdso_code
.org .Lvdso + {image_bytes}
.popsection
