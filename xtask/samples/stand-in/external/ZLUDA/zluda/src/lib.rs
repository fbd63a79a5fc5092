//! A stand-in for ZLUDA's library: a few `cu*` exports, and no GPU code.
#![allow(non_snake_case)]

use std::ffi::{c_char, CStr};

#[path = "impl/d4r_replay.rs"]
mod d4r_replay;

#[no_mangle]
pub extern "C" fn cuInit(_flags: u32) -> i32 {
    0
}

#[no_mangle]
pub extern "C" fn cuDriverGetVersion(version: &mut i32) -> i32 {
    *version = 12080;
    0
}

/// The size of a kernel's parameters, or -1 if the library cannot replay it.
///
/// # Safety
/// `kernel` is a C string.
#[no_mangle]
pub unsafe extern "C" fn cuStandInParameterSize(kernel: *const c_char) -> i32 {
    d4r_replay::size_or_minus_one(&CStr::from_ptr(kernel).to_string_lossy())
}

/// The major version of the LLVM that is linked, or 0 without one.
#[no_mangle]
pub extern "C" fn cuStandInLlvmVersion() -> u32 {
    llvm_version()[0]
}

#[cfg(llvm)]
fn llvm_version() -> [u32; 3] {
    extern "C" {
        fn LLVMGetVersion(major: &mut u32, minor: &mut u32, patch: &mut u32);
    }
    let [mut major, mut minor, mut patch] = [0; 3];
    // SAFETY: it only writes the three numbers.
    unsafe { LLVMGetVersion(&mut major, &mut minor, &mut patch) };
    [major, minor, patch]
}

#[cfg(not(llvm))]
fn llvm_version() -> [u32; 3] {
    [0; 3]
}
