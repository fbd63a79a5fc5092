//! A project around `samples/on-hip`: a ZLUDA that links ROCm, and a DLL of plain PTX.

use std::process::Command;

use super::packs::*;
use super::{Runs, Sandbox, sample};

pub const ZLUDA: &str = if cfg!(windows) { "lib/nvcuda.dll" } else { "lib/libcuda.so" };
pub const HIP: &str = if cfg!(windows) { "lib/amdhip64_7.dll" } else { "lib/libamdhip64.so.7" };
pub const BLAS: &str = if cfg!(windows) { "lib/rocblas.dll" } else { "lib/librocblas.so.5" };
pub const COMPILER: &str = if cfg!(windows) { "lib/compiler.dll" } else { "lib/libcompiler.so" };
/// From the smallest to the largest.
pub const KERNELS: [&str; 4] = ["scale", "mix", "gather", "blur"];

/// A fatbin with one kernel, and `more` after that. `blur` sleeps.
pub fn fatbin(kernel: &str, more: &str) -> Vec<u8> {
    let at = KERNELS.iter().position(|own| *own == kernel).unwrap();
    let object = sample(&object("packs/default", [SCALE, MIX, GATHER, BLUR][at]));
    let body = if kernel == "blur" { "nanosleep.u32 9;" } else { "" };
    let padding = " ".repeat(200 * at);
    let mut ptx =
        format!("// {object}\n.visible .entry {kernel}() {{ {body} }}{padding}{more}").into_bytes();
    ptx.resize((ptx.len() + 1).next_multiple_of(8), 0);
    let mut header = vec![0; 80];
    header[..8].copy_from_slice(&[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0]);
    header[8..16].copy_from_slice(&(64 + ptx.len() as u64).to_le_bytes());
    (header[16], header[20]) = (1, 64);
    header[24..32].copy_from_slice(&(ptx.len() as u64).to_le_bytes());
    [header, ptx].concat()
}

impl Sandbox {
    pub fn on_hip() -> Self {
        let s = Self::new();
        s.copy(sample("on-hip"), "lib");
        s.write("app.dll", KERNELS.map(|kernel| fatbin(kernel, "")).concat());
        s.write(
            "lib/versions",
            "hip_4.2 { global: *; }; hip_6.0 { global: hipGetDevicePropertiesR0600; };",
        );
        s.link_library(
            HIP,
            if cfg!(unix) { "lib/hip.c -Wl,--version-script=lib/versions" } else { "lib/hip.c" },
        );
        s.write("lib/blas.c", "int rocblas_initialize(void) { return 0; }");
        s.link_library(BLAS, "lib/blas.c");
        s.build_compiler(COMPILER, 1);
        s.build_zluda(1);
        s
    }

    fn link_library(&self, file: &str, inputs: &str) {
        let mut gcc = self.command("gcc", &format!("-shared -o {file} {inputs}"));
        if cfg!(unix) {
            let name = file.rsplit('/').next().unwrap();
            // An RPATH wins over LD_LIBRARY_PATH.
            gcc.args(["-fPIC", &format!("-Wl,-soname,{name},--disable-new-dtags,-rpath,$ORIGIN")]);
        }
        gcc.run().ok();
    }

    pub fn build_compiler(&self, file: &str, version: usize) {
        self.write("lib/compiler.c", format!("int compiler_version(void) {{ return {version}; }}"));
        self.link_library(file, "lib/compiler.c");
    }

    pub fn build_zluda(&self, version: usize) {
        let dlopen = if cfg!(unix) { "-ldl" } else { "" };
        self.link_library(
            ZLUDA,
            &format!("-DVERSION={version} lib/zluda.c {HIP} {BLAS} {COMPILER} {dlopen}"),
        );
    }

    pub fn compile_with(&self, library: &str, more: &str) -> Command {
        let mut command = self.xtask(&format!("compile-pack app.dll {library} {more}"));
        command.env("FAKE_ZLUDA", self.fake("tools/zluda")).env("RUST_BACKTRACE", "0");
        command
    }

    pub fn compile_pack(&self, more: &str) -> Command {
        self.compile_with(ZLUDA, more)
    }

    /// The kernels that have been compiled since the last call, in name order.
    pub fn compiled(&self) -> String {
        let mut kernels = self.logged();
        kernels.sort();
        self.write("fake.log", "");
        kernels.join(" ")
    }
}
