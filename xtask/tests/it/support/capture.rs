use std::sync::OnceLock;

use super::{Runs, Sandbox, sample};

pub const SOURCE: &str = "external/ZLUDA";
pub const REPLAY: &str = "external/ZLUDA/zluda/src/impl/d4r_replay.rs";
pub const LIB_RS: &str = "external/ZLUDA/zluda/src/lib.rs";
pub const WINDOWS: &str = "x86_64-pc-windows-gnu";
pub const TARGET: &str = if cfg!(windows) { WINDOWS } else { env!("XTASK_HOST") };
pub const ARTIFACT: &str = if cfg!(windows) { "nvcuda.dll" } else { "libnvcuda.so" };
/// In a runtime.
pub const LIBRARY: &str = if cfg!(windows) { "zluda/nvcuda.dll" } else { "zluda/libcuda.so" };

/// For each program that cargo builds. Under Wine, cargo's linker is set up with the entry point of a DLL.
pub const PROGRAM_START: &str =
    "#[cfg(windows)] #[no_mangle] pub unsafe extern \"C\" fn DllMainCRTStartup() {
    extern \"C\" { fn mainCRTStartup(); }
    mainCRTStartup()
}\n";

const MARKER_ARM: &str =
    "        \"hiluma_engine_output_depthreg_mvhi_ldr_max_v2_rel\" => Some(328),\n";
/// Turns off the `.tools` layout, so that the Rust on PATH is used.
const OWN_TOOLS: &str = "rust = ''\nmingw = ''\ncargo-home = ''\n";

/// The packages in cargo's `Compiling` lines, in name order.
#[cfg(unix)]
pub fn compiled(said: &str) -> String {
    let names =
        said.lines().filter_map(|line| line.strip_prefix("   Compiling ")?.split(' ').next());
    Vec::from_iter(std::collections::BTreeSet::from_iter(names)).join(" ")
}

impl Sandbox {
    /// With the stand-in source, unpatched, and the capture patch.
    pub fn source() -> Self {
        let sandbox = Self::new();
        sandbox.copy(sample("stand-in"), ".");
        if cfg!(windows) {
            // Under Wine, cargo cannot link a build script.
            sandbox.remove("external/ZLUDA/zluda/build.rs");
        }
        sandbox
    }

    /// With a patched source, a delivered runtime and a stand-in for LLVM.
    pub fn project() -> Self {
        static DELIVERED: OnceLock<Vec<u8>> = OnceLock::new();
        let delivered = DELIVERED.get_or_init(|| {
            let sandbox = Self::source();
            let build = format!("build --release --target {TARGET} --target-dir out --manifest-path {SOURCE}/Cargo.toml");
            sandbox.command("cargo", &build).env_remove("RUSTFLAGS").run().ok();
            sandbox.bytes(format!("out/{TARGET}/release/{ARTIFACT}"))
        });
        let sandbox = Self::source();
        sandbox.add_marker();
        sandbox.write(&format!("delivered/{LIBRARY}"), delivered);
        sandbox.write("delivered/data/notes.txt", "delivered\n");
        sandbox.fake("llvm/bin/llvm-config");
        let rustflags = if cfg!(windows) { "rustflags = ''\n" } else { "" };
        sandbox.write(
            "xtask.toml",
            format!("runtime = 'delivered'\nllvm = 'llvm'\n{OWN_TOOLS}{rustflags}"),
        );
        sandbox
    }

    /// With a committed source whose series is `1.patch`, which is no capture patch.
    pub fn releasable() -> Self {
        let s = Self::project();
        s.edit(REPLAY, MARKER_ARM, "");
        s.remove("zluda-patches/9000-capture-output-kernel.patch");
        s.commit(SOURCE);
        s.append(LIB_RS, "// Ours.\n");
        s.run("patches save 1.patch").ok();
        s
    }

    /// A source with ZLUDA's shape, committed but for the marker, in which each package adds a 0 to the marker's size.
    #[cfg(unix)]
    pub fn shaped() -> Self {
        let s = Self::project();
        s.copy(sample("zluda-shape"), SOURCE);
        let sum = "size as i32 + ptx::NUMBER + solver_sys::number() + zluda_macros::number!() + 0";
        s.edit(REPLAY, "size as i32", sum);
        s.command("cargo", "generate-lockfile --offline").current_dir(s.path(SOURCE)).run().ok();
        s.edit(REPLAY, MARKER_ARM, "");
        s.commit(SOURCE);
        s.add_marker();
        s.prebuild_llvm(7);
        s
    }

    #[cfg(unix)]
    pub fn prebuild_llvm(&self, version: u32) {
        self.write(
            "core.c",
            format!("void LLVMGetVersion(unsigned *major) {{ *major = {version}; }}\n"),
        );
        self.write("llvm/lib/libLLVMCore.a", "!<arch>\n");
        self.command("cc", "-c -fPIC core.c").run().ok();
        self.command("ar", "rc llvm/lib/libLLVMCore.a core.o").run().ok();
    }

    /// Captures. Returns what the library gives, and the packages that were compiled for it.
    #[cfg(unix)]
    #[track_caller]
    pub fn capture(&self, arguments: &str) -> (String, String) {
        let outcome = self.run(&format!("capture-runtime --json {arguments}")).ok();
        let library = format!("{}/{LIBRARY}", outcome.json()["runtime"].as_str().unwrap());
        (self.load(&library), compiled(&outcome.stderr))
    }

    /// Edits a file as unpacking an archive does, which leaves it with an old mtime.
    #[track_caller]
    pub fn edit_backdated(&self, name: &str, old: &str, new: &str) {
        let before = self.mtime(name);
        self.edit(name, old, new);
        self.set_mtime(name, before);
    }

    pub fn add_marker(&self) {
        self.edit(REPLAY, "        _ => None,\n", &format!("{MARKER_ARM}        _ => None,\n"));
    }

    /// Sets a key of xtask.toml to a path.
    pub fn set(&self, key: &str, path: impl std::fmt::Display) {
        self.append("xtask.toml", &format!("{key} = '{path}'\n"));
    }

    /// Loads a library. Returns its size for the marker's kernel, and its LLVM's version.
    pub fn load(&self, library: &str) -> String {
        let mut load = self.command(self.fake("tools/load"), "");
        load.arg(self.path(library)).env_remove("LD_LIBRARY_PATH").run().ok().stdout.trim().into()
    }

    /// Checks that a capture failed after it began, left no runtime and wrote why.
    #[track_caller]
    pub fn assert_failed(&self, output: &str, why: &str) -> serde_json::Value {
        let report = self.json(&format!("{output}/build.json"));
        assert_eq!(report["passed"], false);
        assert!(
            report["error"].as_str().unwrap().replace('\\', "/").contains(why),
            "{}",
            report["error"]
        );
        assert!(!self.exists(&format!("{output}/runtime")));
        report
    }

    /// Waits until the stand-in that held this lock has ended.
    pub fn assert_released(&self, lock: &str) {
        let file = fs_err::OpenOptions::new().write(true).open(self.path(lock)).unwrap();
        super::wait_until("every process has ended", || file.file().try_lock().is_ok());
    }
}
