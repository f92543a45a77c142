//! Hands a target to libFuzzer: the arguments are its name, then libFuzzer's own.

use std::ffi::{CString, OsString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;

use super::{TARGETS, Target};

static TARGET: OnceLock<Target> = OnceLock::new();

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET.wait()(input);
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    match rng
        .bool()
        .then(|| super::mutate::lines(&data[..size], &mut rng))
        .flatten()
        .filter(|new| new.len() <= most)
    {
        Some(new) => {
            data[..new.len()].copy_from_slice(new.as_bytes());
            new.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, most),
    }
});

unsafe extern "C" {
    fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> c_int;
    fn LLVMFuzzerRunDriver(
        count: *mut c_int,
        arguments: *mut *const *const c_char,
        test: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

pub fn main(args: impl Iterator<Item = OsString>) -> ! {
    // The target's name takes the place of the program's.
    let args: Vec<_> = args
        .filter_map(|arg| CString::new(arg.into_vec()).ok())
        .collect();
    let named = |name: &str| {
        args.first()
            .is_some_and(|first| first.as_bytes() == name.as_bytes())
    };
    let Some((_, target)) = TARGETS.iter().find(|(name, _)| named(name)) else {
        eprintln!(
            "name a target: {}",
            crate::text::some_of(TARGETS.iter().map(|(name, _)| name), TARGETS.len())
        );
        std::process::exit(2)
    };
    TARGET.get_or_init(|| *target);
    let pointers: Vec<_> = args
        .iter()
        .map(|arg| arg.as_ptr())
        .chain([std::ptr::null()])
        .collect();
    let (mut count, mut pointers) = (args.len() as c_int, pointers.as_ptr());
    // SAFETY: the arguments have the form of C's `main`, and outlive the call.
    std::process::exit(unsafe {
        LLVMFuzzerRunDriver(&mut count, &mut pointers, LLVMFuzzerTestOneInput)
    })
}
