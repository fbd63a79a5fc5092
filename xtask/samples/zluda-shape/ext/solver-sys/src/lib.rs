extern "C" {
    fn solve() -> i32;
}

pub fn number() -> i32 {
    // SAFETY: it only returns a constant.
    unsafe { solve() }
}
