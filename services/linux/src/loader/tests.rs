//! Scripts, ELF files and the first stack.
