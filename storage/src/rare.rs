//! Names for the paths that only a fault leads to, so that the simulator can tell which it has taken.
//!
//! Marks count only in a build with debug assertions, and compile to nothing in any other.

use std::cell::RefCell;
use std::collections::BTreeMap;

/// How often each path has been taken.
pub type Counts = BTreeMap<&'static str, u64>;

thread_local! {
    static COUNTS: RefCell<Counts> = const { RefCell::new(Counts::new()) };
}

/// Marks a rare path, or one that is rare `if` a condition holds. The simulator finds the marks in
/// the source, and a long run of it fails unless it has reached them all.
#[macro_export]
macro_rules! rare {
    ($name:literal $(if $condition:expr)?) => {
        if cfg!(debug_assertions) $(&& $condition)? {
            $crate::rare::reach($name);
        }
    };
}

#[doc(hidden)]
pub fn reach(name: &'static str) {
    COUNTS.with_borrow_mut(|counts| *counts.entry(name).or_default() += 1);
}

/// Those of this thread, since it last asked.
pub fn take_counts() -> Counts {
    COUNTS.take()
}
