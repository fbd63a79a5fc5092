extern crate llvm_zluda;

/// The digit in the bitcode.
pub const NUMBER: i32 = (include_bytes!("../lib/zluda_ptx_impl.bc")[2] - b'0') as i32;
