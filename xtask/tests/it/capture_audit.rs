//! Libraries that build without an error, yet cannot replace the delivered one.

use crate::support::capture::*;
use crate::support::*;

#[test]
fn a_lost_export_is_named() {
    let s = Sandbox::project();
    s.edit(LIB_RS, "fn cuInit", "fn cuInitialise");
    s.run("capture-runtime").fails(&["lost 1 export", "cuInit"]);
    s.assert_failed("build/capture-1", "cuInit");
    s.run("capture-runtime").fails(&["cuInit"]);
    assert!(!s.exists(&format!("build/capture-2/previous-cargo-{ARTIFACT}")));
}

#[test]
fn checks_real_pe_files() {
    let s = Sandbox::project();
    s.set("cargo", s.fake("tools/cargo"));
    s.copy(sample("libraries/delivered.dll"), "windows/zluda/nvcuda.dll");
    let capture = |built: &str| {
        let mut command = s.xtask(&format!("capture-runtime --runtime windows --target {WINDOWS}"));
        command.env("FAKE_ARTIFACT", sample(built)).run()
    };
    capture("libraries/system-and-delayed.dll").ok();
    let method = if cfg!(windows) { "loader" } else { "files" };
    assert_eq!(s.json("build/capture-1/build.json")["loadCheck"]["method"], method);
    capture("libraries/arm64.dll").fails(&["PE for aarch64", "PE for x86_64"]);
    capture("packs/default/modules/4ea9f0169d5addfa.co").fails(&["is ELF"]);
    capture("modules/answer.c").fails(&["not an ELF or PE library"]);
    capture("libraries/lost-export.dll").fails(&["cuLaunchKernel"]);
    capture("libraries/needs-helper.dll").fails(&["needs Helper.dll"]);
    s.copy(sample("libraries/old-helper.dll"), "windows/zluda/HELPER.DLL");
    capture("libraries/needs-helper.dll").fails(&["nothing supplies: help"]);
    s.copy(sample("libraries/helper.dll"), "extra/helper.dll");
    s.append("xtask.toml", "companions = ['extra/helper.dll']\n");
    capture("libraries/needs-helper.dll").ok();
    s.copy(sample("libraries/helper.dll"), "windows/hip/bin/amdhip64_7.dll");
    capture("libraries/system-and-delayed.dll")
        .fails(&["needs amdhip64_6.dll", "bundles amdhip64_7.dll"]);
}

#[cfg(unix)]
mod elf {
    use super::*;

    /// Makes the library call `function`, from `library` if one is named.
    fn call(s: &Sandbox, function: &str, library: Option<&str>) {
        let link = library.map_or(String::new(), |name| format!("#[link(name = \"{name}\")]"));
        s.append(LIB_RS, &format!("{link} extern \"C\" {{ fn {function}(); }}\n#[no_mangle] pub unsafe extern \"C\" fn cu_{function}() {{ {function}() }}\n"));
        if let Some(name) = library {
            s.write("sdk/a.c", format!("void {function}(void) {{}}\n"));
            s.command("cc", &format!("-shared -fPIC sdk/a.c -o sdk/lib{name}.so")).run().ok();
            s.set("rustflags", format!("-L {}", s.path("sdk")));
        }
    }

    #[test]
    fn an_undefined_symbol_is_named() {
        let s = Sandbox::project();
        call(&s, "LLVMNotLinked", None);
        s.run("capture-runtime").fails(&["nothing supplies: LLVMNotLinked"]);
        s.assert_failed("build/capture-1", "LLVMNotLinked");
    }

    #[test]
    fn a_new_library_must_come_with_the_copy() {
        let s = Sandbox::project();
        call(&s, "help", Some("helper"));
        s.run("capture-runtime").fails(&["needs libhelper.so"]);
        s.copy("sdk/libhelper.so", "delivered/rocm/lib/libhelper.so");
        s.run("capture-runtime").ok();
    }

    #[test]
    fn a_name_that_only_starts_like_rocms_is_no_excuse() {
        let s = Sandbox::project();
        call(&s, "rocksdb_open", Some("rocksdb_of_mine"));
        s.run("capture-runtime").fails(&["needs librocksdb_of_mine.so", "rocksdb_open"]);
    }

    #[test]
    fn neither_the_shells_paths_nor_cargos_folder_supply_a_library() {
        let s = Sandbox::project();
        call(&s, "help", Some("helper"));
        let mut capture = s.xtask("capture-runtime");
        capture.env("LD_LIBRARY_PATH", s.path("sdk")).env("LD_PRELOAD", s.path("sdk/libhelper.so"));
        capture.run().fails(&["needs libhelper.so"]);
        s.copy("sdk/libhelper.so", "build/zluda-rust/libhelper.so");
        let search = format!("rustflags = '-Clink-arg=-Wl,-rpath,{} ", s.path("build/zluda-rust"));
        s.edit("xtask.toml", "rustflags = '", &search);
        s.run("capture-runtime").fails(&["libhelper.so` from cargo's folder"]);
        s.edit("xtask.toml", "build/zluda-rust ", "sdk ");
        s.run("capture-runtime").fails(&["sdk/libhelper.so`, and would not work without it"]);
    }

    #[test]
    fn a_companion_must_load_too() {
        let s = Sandbox::project();
        s.append("xtask.toml", "companions = ['libextra.so']\n");
        let capture = |code: &str| {
            s.write("extra.c", code);
            s.command("cc", "-shared -fPIC extra.c -o libextra.so").run().ok();
            s.run("capture-runtime")
        };
        capture("int cuInit(int); int f(void) { return cuInit(0); }").ok();
        capture("int gone(void); int f(void) { return gone(); }")
            .fails(&["nothing supplies: gone"]);
        capture("__attribute__((constructor)) void f(void) { __builtin_trap(); }")
            .fails(&["does not load", "signal"]);
    }

    #[test]
    fn hip_excuses_no_symbol_of_another_library_of_rocm() {
        let s = Sandbox::project();
        call(&s, "hipInit", Some("amdhip64"));
        call(&s, "hipblasLtMatmul", None);
        s.run("capture-runtime").fails(&["1 symbol that nothing supplies: hipblasLtMatmul"]);
    }

    #[test]
    fn a_rocm_in_the_settings_lets_the_copy_load_and_supplies_nothing_else() {
        let s = Sandbox::project();
        call(&s, "hipInit", Some("amdhip64"));
        s.append("xtask.toml", &format!("[env]\nLD_LIBRARY_PATH = '{}'\n", s.path("sdk")));
        s.run("capture-runtime").ok().says(&["it loads on this system"]);
        call(&s, "hipUnknown", None);
        s.run("capture-runtime").fails(&["nothing supplies: hipUnknown"]);
        s.write("sdk/a.c", "void hipUnknown(void) {}\n");
        s.command("cc", "-shared -fPIC sdk/a.c -o sdk/libhelper.so").run().ok();
        s.append(LIB_RS, "#[link(name = \"helper\")] extern \"C\" {}\n");
        s.run("capture-runtime").fails(&["needs libhelper.so"]);
    }

    #[test]
    fn an_absent_gpu_runtime_is_no_failure_and_excuses_nothing_else() {
        let s = Sandbox::project();
        call(&s, "hipInit", Some("amdhip64"));
        let check = serde_json::json!({"method": "loader", "loaded": false, "excused": ["libamdhip64.so"], "unchecked": ["hipInit"]});
        assert_eq!(s.run("capture-runtime --json").ok().json()["loadCheck"], check);
        s.copy("sdk/libamdhip64.so", "delivered/rocm/lib/libamdhip64.so.7");
        s.run("capture-runtime")
            .fails(&["needs libamdhip64.so, but the runtime bundles libamdhip64.so.7"]);
        call(&s, "LLVMNotLinked", None);
        s.run("capture-runtime --runtime build/capture-1/runtime")
            .fails(&["1 symbol that nothing supplies: LLVMNotLinked"]);
    }
}
