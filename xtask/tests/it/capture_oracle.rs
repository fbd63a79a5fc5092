//! Random changes to every kind of input, with each capture held to a build from nothing.

use crate::support::capture::*;
use crate::support::*;

/// Each file has a number of three digits, which ends up in what the library gives.
const INPUTS: [(&str, &str); 10] = [
    ("external/ZLUDA/zluda/src/number.rs", "100"),
    ("external/ZLUDA/zluda_macros/number", "100"),
    ("external/ZLUDA/ext/solver-sys/offset.h", "#define OFFSET 100\n"),
    ("external/ZLUDA/ext/Solver/solver.h", "int solve(void);\n#define DECLARED 100\n"),
    ("external/ZLUDA/ext/Solver/config.h", "#define IGNORED 100\n"),
    ("external/ZLUDA/tables/small.txt", "100"),
    ("external/ZLUDA/ptx/lib/wmma/tile.h", "100"),
    (
        "external/ZLUDA/ext/llvm-project/llvm/core.c",
        "void LLVMGetVersion(unsigned *major) { *major = 100; }\n",
    ),
    ("compiler", "#!/bin/sh\nexec cc -DCOMPILER=100 \"$@\"\n"),
    (
        "zluda-patches/0001.patch",
        "--- /dev/null\n+++ b/zluda/src/patched.rs\n@@ -0,0 +1 @@\n+100\n",
    ),
];
const BITCODE: &str = "cd \"$ZLUDA_SOURCE_ROOT/ptx/lib\" && cat wmma/tile.h > zluda_ptx_impl.bc";

#[test]
#[ignore = "needs cmake and ninja"]
fn a_capture_that_passes_equals_a_build_from_nothing() {
    for seed in seeds(2) {
        let (s, mut random) = (project(seed % 2 == 1), Random(seed));
        let mut numbers = [100; INPUTS.len()];
        capture(&s);
        for round in 0..6 {
            for _ in 0..=random.below(4) {
                if random.below(4) == 0 {
                    eprintln!("seed {seed}, round {round}: plain cargo");
                    cargo(&s, "build/zluda-rust");
                    continue;
                }
                // Few numbers, so that a file often gets back an earlier content.
                let (at, number) = (random.below(INPUTS.len()), 100 + random.below(3));
                let (file, before) = (INPUTS[at].0, s.mtime(INPUTS[at].0));
                s.edit(file, &numbers[at].to_string(), &number.to_string());
                numbers[at] = number;
                let is_backdated = random.below(2) == 0;
                if is_backdated {
                    s.set_mtime(file, before);
                }
                eprintln!(
                    "seed {seed}, round {round}: {number} in {file}, backdated: {is_backdated}"
                );
            }
            assert_eq!(capture(&s), from_nothing(&s));
        }
    }
}

fn project(has_bitcode_program: bool) -> Sandbox {
    let s = Sandbox::shaped();
    let file = |name: &str| format!("{SOURCE}/{name}");
    s.script("compiler", "");
    INPUTS.iter().for_each(|(name, text)| s.write(name, text));
    s.write("bitcode.sh", BITCODE);
    s.write(&file("ptx/lib/zluda_ptx_impl.bc"), "100");
    s.append(&file(".gitignore"), "config.h\n");
    s.edit(&file("ext/Solver/solver.c"), "int solve", "#include \"config.h\"\nint solve");
    s.edit(
        &file("ext/Solver/solver.c"),
        "+ 0",
        "+ 3 * DECLARED + 9 * IGNORED + 27 * COMPILER + 81 * TABLE",
    );
    let table = r#"std::fs::read_to_string(["../..", "tables", &"SMALL.TXT".to_lowercase()].join("/")).unwrap()"#;
    let compile = format!(
        r#"Command::new(std::env::var("CC").unwrap()).arg(format!("-DTABLE={{}}", {table}))"#
    );
    s.edit(&file("ext/solver-sys/build.rs"), r#"Command::new("cc")"#, &compile);
    let read = r#"std::fs::read_to_string("zluda_macros/number").unwrap().parse().unwrap()"#;
    s.edit(&file("zluda_macros/src/lib.rs"), "(0)", &format!("({read})"));
    let sum = r#"243 * ptx::NUMBER + 729 * include!("../number.rs") + 2187 * include!("../patched.rs") + 6560 * zluda_macros::number!()"#;
    s.edit(REPLAY, "ptx::NUMBER", sum);
    for folder in [&file("ext/llvm-project"), SOURCE] {
        s.commit(folder);
    }
    let bitcode = if has_bitcode_program { "bitcode = ['sh', 'bitcode.sh']\n" } else { "" };
    s.write("xtask.toml", format!("cc = './compiler'\n{bitcode}"));
    s.run("patches apply").ok();
    s
}

/// Does what each refusal says, until a capture passes. Returns what its library gives.
fn capture(s: &Sandbox) -> String {
    for _ in 0..3 {
        let outcome = s.run("capture-runtime --bare --json");
        eprintln!("{}", outcome.stderr);
        if outcome.code == Some(0) {
            return s.load(&format!("{}/{LIBRARY}", outcome.json()["runtime"].as_str().unwrap()));
        }
        if outcome.stderr.contains("patches apply") {
            s.run("patches apply").ok();
        }
        if outcome.stderr.contains("bitcode") {
            build_bitcode(s);
        }
        if outcome.stderr.contains("build-llvm") && s.run("build-llvm").stderr.contains("touch it")
        {
            s.set_mtime(INPUTS[7].0, std::time::SystemTime::now());
            s.run("build-llvm").ok();
        }
    }
    panic!("the refusals lead nowhere");
}

fn from_nothing(s: &Sandbox) -> String {
    let copy = Sandbox::new();
    s.command("cp", &format!("-r external compiler zluda-patches bitcode.sh {}", copy.root))
        .run()
        .ok();
    let _ = std::fs::remove_file(copy.path(&format!("{SOURCE}/zluda/src/patched.rs")));
    copy.git(&format!("-C {SOURCE} apply ../../zluda-patches/0001.patch"));
    build_bitcode(&copy);
    copy.write("build/zluda-llvm/lib/libLLVMCore.a", "!<arch>\n");
    copy.command("cc", &format!("-c -fPIC {}", INPUTS[7].0)).run().ok();
    copy.command("ar", "rc build/zluda-llvm/lib/libLLVMCore.a core.o").run().ok();
    cargo(&copy, "target").ok();
    s.load(copy.path(&format!("target/{TARGET}/release/{ARTIFACT}")).as_str())
}

fn build_bitcode(s: &Sandbox) {
    s.command("sh", "bitcode.sh").env("ZLUDA_SOURCE_ROOT", s.path(SOURCE)).run().ok();
}

fn cargo(s: &Sandbox, folder: &str) -> Outcome {
    let mut cargo =
        s.command("cargo", &format!("build --release --target {TARGET} -p zluda --target-dir"));
    cargo.arg(s.path(folder)).current_dir(s.path(SOURCE)).env_remove("RUSTFLAGS");
    cargo
        .env("CC", s.path("compiler"))
        .env("ZLUDA_LLVM_BUILD_DIR", s.path("build/zluda-llvm"))
        .run()
}
