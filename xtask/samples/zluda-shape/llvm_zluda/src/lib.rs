//! It only links LLVM.
