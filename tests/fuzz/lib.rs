//! What every target has around its harness: seeds, a mutator, and a bound on allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::RefCell;
use std::path::PathBuf;
use std::{env, fs, panic};

pub use midge::fuzz;
use midge::fuzz::Target;

/// libFuzzer's `-malloc_limit_mb` hears of allocations only from a sanitizer, and there is none.
const ALLOCATION_MAX: usize = 256 << 20;

#[macro_export]
macro_rules! target {
    ($name:ident) => {
        static TARGET: &$crate::fuzz::Target = &$crate::fuzz::$name;

        libfuzzer_sys::fuzz_target!(init: $crate::prepare(TARGET), |input: &[u8]| {
            $crate::run(TARGET, input)
        });
        libfuzzer_sys::fuzz_mutator!(|room: &mut [u8], size: usize, size_max: usize, seed: u32| {
            $crate::mutate(TARGET, room, size, size_max, seed)
        });
    };
}

thread_local! {
    /// Where a survey keeps its findings, and the file that the last panic is to have there.
    static SURVEY: RefCell<Option<(PathBuf, String)>> = const { RefCell::new(None) };
}

/// Writes the seeds and the dictionary, which libFuzzer is about to read.
pub fn prepare(target: &Target) {
    let Some(home) = env::var_os("MIDGE_FUZZ_HOME").map(PathBuf::from) else { return };
    for (number, seed) in target.seeds().iter().enumerate() {
        fs::write(home.join(format!("seeds/{number}")), seed).expect("the folder is there");
    }
    fs::write(home.join("dictionary"), target.dictionary()).expect("the folder is there");
    if env::var_os("MIDGE_FUZZ_SURVEY").is_some() {
        survey(home.join("findings"));
    }
}

/// From here on a panic does not end the run. The first input for each place is kept.
fn survey(findings: PathBuf) {
    SURVEY.set(Some((findings.clone(), String::new())));
    panic::set_hook(Box::new(move |panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        let name = format!("panic-{}", place.replace(['/', ':'], "-"));
        if !findings.join(&name).exists() {
            eprintln!("{panic}");
        }
        SURVEY.set(Some((findings.clone(), name)));
    }));
}

pub fn run(target: &Target, input: &[u8]) {
    if panic::catch_unwind(|| target.run(input)).is_err() {
        let (findings, name) = SURVEY.with_borrow(Clone::clone).expect("libFuzzer's hook aborts");
        if !findings.join(&name).exists() {
            fs::write(findings.join(name), input).expect("the folder is there");
        }
    }
}

/// Takes turns with libFuzzer's own mutator, which knows no step, word or number.
pub fn mutate(target: &Target, room: &mut [u8], size: usize, size_max: usize, seed: u32) -> usize {
    if seed.is_multiple_of(3) {
        return libfuzzer_sys::fuzzer_mutate(room, size, size_max);
    }
    let mutant = target.mutate(&room[..size], seed.into());
    let size = mutant.len().min(size_max);
    room[..size].copy_from_slice(&mutant[..size]);
    size
}

struct Bounded;

#[global_allocator]
static ALLOCATOR: Bounded = Bounded;

/// A refusal aborts, with the size that was asked for.
fn within_bound(size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    if size <= ALLOCATION_MAX { allocate() } else { std::ptr::null_mut() }
}

// SAFETY: Each call is refused, or goes to the system's allocator as it came.
unsafe impl GlobalAlloc for Bounded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: As above.
        within_bound(layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: As above.
        within_bound(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: As above.
        within_bound(size, || unsafe { System.realloc(old, layout, size) })
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        // SAFETY: As above.
        unsafe { System.dealloc(old, layout) }
    }
}
