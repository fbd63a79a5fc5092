//! Collecting into a `BTreeMap` or a `BTreeSet`.

/// `collect` compiles a sort and a bulk loader for each use, which together would add seconds to
/// the first `cargo xtask`. This inserts one by one.
pub trait Gather: Iterator + Sized {
    fn gather<C: Default + Extend<Self::Item>>(self) -> C {
        let mut gathered = C::default();
        gathered.extend(self);
        gathered
    }
}

impl<I: Iterator> Gather for I {}
