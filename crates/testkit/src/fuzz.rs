//! Fuzz targets that are ordinary tests too.
//!
//! Under `cargo test` a target gets its samples, and seeded changes to them. `tests/fuzz.sh` builds
//! it with `--cfg fuzzing`, and then libFuzzer drives it.

/// Gives `target` inputs that grow from `samples`. The machines of a test are never freed, so one
/// process of libFuzzer's ends after `runs` inputs.
pub fn fuzz(samples: &[Vec<u8>], runs: usize, mut target: impl FnMut(&[u8])) {
    #[cfg(fuzzing)]
    guided::run(samples, runs, &mut target);
    samples.iter().for_each(|sample| target(sample));
    let mut random = fastrand::Rng::with_seed(1);
    for sample in samples.iter().cycle().take(runs / 500) {
        let mut input = sample.clone();
        for _ in 0..random.usize(1..8) {
            let at = random.usize(..input.len());
            input[at] = random.u8(..);
        }
        target(&input);
    }
}

#[cfg(fuzzing)]
mod guided {
    use libfuzzer_sys as _;
    use std::ffi::{CString, c_char, c_int};
    use std::{env, fs, process, ptr, slice};

    unsafe extern "C" {
        fn LLVMFuzzerRunDriver(
            count: *mut c_int,
            arguments: *mut *mut *const c_char,
            callback: extern "C" fn(*const u8, usize) -> c_int,
        ) -> c_int;
    }

    type Target<'a> = &'a mut dyn FnMut(&[u8]);

    /// Points at the [`Target`].
    static mut TARGET: *mut () = ptr::null_mut();

    /// A panic cannot leave it, so it aborts, and libFuzzer keeps the input.
    extern "C" fn one(bytes: *const u8, length: usize) -> c_int {
        // SAFETY: `run` has set the pointer, and libFuzzer calls this on its thread, with an input.
        unsafe { (*TARGET.cast::<Target<'_>>())(slice::from_raw_parts(bytes, length)) };
        0
    }

    /// The library's own `main` names it.
    #[unsafe(no_mangle)]
    extern "C" fn rust_fuzzer_test_input(bytes: *const u8, length: usize) -> c_int {
        one(bytes, length)
    }

    pub fn run(samples: &[Vec<u8>], runs: usize, mut target: Target<'_>) {
        let corpus = env::var("MORTISE_CORPUS").expect("tests/fuzz.sh names the corpus");
        for (index, sample) in samples.iter().enumerate() {
            fs::write(format!("{corpus}/sample-{index}"), sample).unwrap();
        }
        let options =
            format!("fuzz -runs={runs} -max_total_time=60 -timeout=60 -rss_limit_mb=6000");
        let words = options.split(' ').map(String::from);
        let words = words.chain([format!("-artifact_prefix={corpus}-"), corpus.clone()]);
        let words: Vec<_> = words.map(|word| CString::new(word).unwrap()).collect();
        let mut pointers: Vec<_> =
            words.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect();
        // SAFETY: only one test runs, and all of these last until the process ends.
        process::exit(unsafe {
            TARGET = (&raw mut target).cast();
            LLVMFuzzerRunDriver(&mut (words.len() as c_int), &mut pointers.as_mut_ptr(), one)
        })
    }
}
