//! The image, as another parser of ELF files reads it.

use goblin::elf::Elf;
use mortise_vdso::IMAGE;

#[test]
fn the_image_is_a_shared_object_with_the_functions_that_linux_has() {
    let elf = Elf::parse(&IMAGE).unwrap();
    assert_eq!(
        (elf.header.e_type, elf.soname),
        (goblin::elf::header::ET_DYN, Some("linux-vdso.so.1"))
    );
    let expected = if cfg!(target_arch = "aarch64") {
        ["rt_sigreturn", "clock_gettime", "clock_getres", "gettimeofday"]
    } else {
        ["clock_gettime", "clock_getres", "gettimeofday", "time"]
    };
    assert_eq!(elf.dynsyms.len(), 1 + expected.len());
    for (symbol, expected) in elf.dynsyms.iter().skip(1).zip(expected) {
        let name = &elf.dynstrtab[symbol.st_name];
        assert_eq!(name.trim_start_matches("__vdso_").trim_start_matches("__kernel_"), expected);
        let code = &IMAGE[symbol.st_value as usize..][..symbol.st_size as usize];
        assert!(symbol.is_function() && code.iter().any(|&byte| byte != 0), "{name}");
    }
}
