//! Commits the fault that its argument names, for scripts/sanitize.sh to catch.

use std::hint::black_box;

fn main() {
    if std::env::args().any(|argument| argument == "leak") {
        (0..100).for_each(|_| std::mem::forget(black_box(vec![0_u8; 100])));
    } else {
        // SAFETY: none; the read is one past the end.
        black_box(unsafe { black_box(vec![0_u8; 8]).as_ptr().add(8).read() });
    }
}
