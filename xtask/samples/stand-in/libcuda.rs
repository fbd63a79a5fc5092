//! A stand-in for ZLUDA's library, for `compile-pack` alone. It "compiles" a fatbin by having the
//! xtask that loaded it put a sample object into the cache, and aborts where there is none. Its GPU is
//! a gfx1101, unless the process has loaded a HIP that reports another.
//!
//! For tests, STANDIN_ABORT and STANDIN_HANG name a fatbin, STANDIN_WORK is millions of steps of
//! work for each, STANDIN_STATUS is what a load returns, and STANDIN_LOG a file that lists the loads.
#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_void};
use std::io::Write;
use std::process::{Command, abort};
use std::{env, fs};

const NO_DEVICE: i32 = 100;

#[unsafe(no_mangle)]
pub extern "C" fn cuInit(_flags: u32) -> i32 {
    if env::var_os("STANDIN_NO_GPU").is_some() { NO_DEVICE } else { 0 }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGet(_device: *mut i32, _ordinal: i32) -> i32 {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxCreate_v2(_context: *mut *mut c_void, _flags: u32, _device: i32) -> i32 {
    0
}

/// # Safety
/// `image` is a whole fatbin.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuModuleLoadData(_module: *mut *mut c_void, image: *const u64) -> i32 {
    // SAFETY: the second word of its header is the size of what follows.
    let fatbin = unsafe { std::slice::from_raw_parts(image.cast(), 16 + *image.add(1) as usize) };
    if let Err(error) = compile(fatbin) {
        eprintln!("LLVM ERROR: {error}");
        abort();
    }
    number("STANDIN_STATUS") as i32
}

fn compile(fatbin: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
    let step = |hash: u64, byte: u64| (hash ^ byte).wrapping_mul(0x100000001b3);
    let id = format!(
        "{:016x}",
        fatbin.iter().map(|byte| u64::from(*byte)).fold(0xcbf29ce484222325, step)
    );
    if let Ok(log) = env::var("STANDIN_LOG") {
        fs::File::options()
            .create(true)
            .append(true)
            .open(log)?
            .write_all(format!("{id}\n").as_bytes())?;
    }
    std::hint::black_box((0..number("STANDIN_WORK") * 1_000_000).fold(1, step));
    if env::var("STANDIN_HANG").as_ref() == Ok(&id) {
        std::thread::sleep(std::time::Duration::from_secs(120));
    }
    let file = std::path::Path::new(&env::var("ZLUDA_CACHE_DIR")?).join("fatbin");
    fs::write(&file, fatbin)?;
    // This process is `xtask load-module LIBRARY ...`.
    let mut helper = Command::new(env::current_exe()?);
    helper.arg("demo-compile").args(env::args().nth(2)).arg(file).args(gpu());
    if env::var("STANDIN_ABORT").as_ref() == Ok(&id) || !helper.output()?.status.success() {
        return Err("cannot select a matrix instruction (simulated)".into());
    }
    Ok(())
}

type GetProperties = unsafe extern "C" fn(*mut i32, i32) -> i32;

/// The target and the clock.
fn gpu() -> [String; 2] {
    let Some(get) = loaded_hip(c"hipGetDevicePropertiesR0600") else {
        return ["gfx1101".into(), "2171000".into()];
    };
    let mut properties = [0_i32; 368];
    // SAFETY: that is the size of HIP's structure, in which the name is a C string.
    let name = unsafe {
        get(properties.as_mut_ptr(), 0);
        CStr::from_ptr(properties.as_ptr().byte_add(1160).cast())
    };
    [name.to_string_lossy().into(), properties[348 / 4].to_string()]
}

#[cfg(unix)]
fn loaded_hip(function: &CStr) -> Option<GetProperties> {
    unsafe extern "C" {
        fn dlsym(library: *mut c_void, name: *const c_char) -> Option<GetProperties>;
    }
    // SAFETY: the name is a C string, and no library stands for all that are loaded.
    unsafe { dlsym(std::ptr::null_mut(), function.as_ptr()) }
}

#[cfg(windows)]
fn loaded_hip(function: &CStr) -> Option<GetProperties> {
    unsafe extern "system" {
        fn GetModuleHandleA(name: *const c_char) -> *mut c_void;
        fn GetProcAddress(library: *mut c_void, name: *const c_char) -> Option<GetProperties>;
    }
    // SAFETY: the names are C strings, and without that library the program itself is searched.
    unsafe { GetProcAddress(GetModuleHandleA(c"amdhip64_7.dll".as_ptr()), function.as_ptr()) }
}

fn number(variable: &str) -> u64 {
    env::var(variable).ok().and_then(|text| text.parse().ok()).unwrap_or(0)
}
