//! The calls into ZLUDA that make it compile a fatbin. They run in a child process of their own.

use std::ffi::c_void;

use anyhow::{Context, Result, ensure};
use camino::Utf8Path;
use libloading::{Library, Symbol};

use crate::host::os;

/// CUDA's `CUresult`, in which 0 is success.
type Status = i32;
type Handle = *mut c_void;

pub struct Driver {
    library: &'static Library,
}

impl Driver {
    /// Loads the library, and makes a context on its first GPU.
    pub fn open(path: &Utf8Path) -> Result<Self> {
        let driver = Self { library: os::load_library(path).context("it does not load")? };
        let (mut device, mut context): (i32, Handle) = (0, std::ptr::null_mut());
        // SAFETY: these are the signatures of CUDA's driver API, and the pointers outlive the calls.
        unsafe {
            driver.function::<extern "C" fn()>("cuModuleLoadData")?;
            let init = driver.function::<unsafe extern "C" fn(u32) -> Status>("cuInit")?;
            let get =
                driver.function::<unsafe extern "C" fn(*mut i32, i32) -> Status>("cuDeviceGet")?;
            let create = driver.function::<unsafe extern "C" fn(*mut Handle, u32, i32) -> Status>(
                "cuCtxCreate_v2",
            )?;
            check("cuInit", init(0))
                .and_then(|()| check("cuDeviceGet", get(&mut device, 0)))
                .and_then(|()| check("cuCtxCreate_v2", create(&mut context, 0, device)))
                .context("it finds no GPU")?;
        }
        Ok(driver)
    }

    pub fn load_module(&self, fatbin: &[u8]) -> Result<()> {
        // ZLUDA reads the headers in place, so they must be aligned.
        let mut aligned = vec![0_u64; fatbin.len() / 8 + 2];
        let mut module: Handle = std::ptr::null_mut();
        // SAFETY: as in `open`, and `aligned` has room for the copy.
        unsafe {
            aligned.as_mut_ptr().cast::<u8>().copy_from(fatbin.as_ptr(), fatbin.len());
            let load = self.function::<unsafe extern "C" fn(*mut Handle, *const u64) -> Status>(
                "cuModuleLoadData",
            )?;
            check("cuModuleLoadData", load(&mut module, aligned.as_ptr()))
        }
    }

    /// # Safety
    /// `T` must be the function's type.
    unsafe fn function<T>(&self, name: &str) -> Result<Symbol<'static, T>> {
        unsafe { self.library.get(name) }
            .ok()
            .with_context(|| format!("it is no CUDA driver: it lacks {name}"))
    }
}

fn check(function: &str, status: Status) -> Result<()> {
    ensure!(status == 0, "{function} returned {status}");
    Ok(())
}
