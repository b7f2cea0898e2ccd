//! Hands a target to libFuzzer, which `cargo xtask fuzz` links in.

use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::sync::OnceLock;

use super::{Target, findings};

static TARGET: OnceLock<Target> = OnceLock::new();

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        count: *mut c_int,
        arguments: *mut *mut *mut c_char,
        try_input: extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

extern "C" fn try_input(input: *const u8, len: usize) -> c_int {
    // SAFETY: libFuzzer passes a buffer of that length.
    TARGET.wait()(unsafe { std::slice::from_raw_parts(input, len) });
    0
}

pub fn run(name: &str, seeds: &[&[u8]], target: Target) {
    let (corpus, findings) = (std::env::var("INFLIGHT_CORPUS").unwrap(), findings(name));
    let corpus = Path::new(&corpus).join(name);
    [&corpus, &findings].into_iter().for_each(|it| std::fs::create_dir_all(it).unwrap());
    for (index, seed) in seeds.iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{index}")), seed).unwrap();
    }
    let words = [
        name.to_owned(),
        corpus.display().to_string(),
        format!("-artifact_prefix={}/", findings.display()),
        format!("-max_total_time={}", std::env::var("INFLIGHT_FUZZ_SECONDS").unwrap()),
    ];
    let limits = ["-timeout=3", "-rss_limit_mb=1024", "-verbosity=0", "-print_final_stats=1"];
    let words = words.into_iter().chain(limits.map(str::to_owned));
    let mut words: Vec<_> = words.map(|it| CString::new(it).unwrap().into_raw()).collect();
    TARGET.get_or_init(|| target);
    let mut status = 0;
    // SAFETY: the only other thread is waiting for this test, and the pointers outlive the calls.
    unsafe {
        // Its timer needs the target to be on the main thread.
        match libc::fork() {
            0 => libc::_exit(LLVMFuzzerRunDriver(
                &mut (words.len() as c_int),
                &mut words.as_mut_ptr(),
                try_input,
            )),
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    let _ = std::fs::remove_dir(&findings);
    assert_eq!(status, 0, "the input is in {}", findings.display());
}
