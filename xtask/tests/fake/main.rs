//! Stands in for other programs in the tests. Its file's name says which.

mod relay;
mod simulated;
#[cfg(sqlite)]
mod zluda;

use std::ffi::{CString, c_char, c_void};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Command, exit};
use std::time::Duration;
use std::{env, thread};

use serde_json::json;

fn main() {
    let name = env::current_exe().unwrap().file_stem().unwrap().to_str().unwrap().to_string();
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match (&*name, &arguments[..]) {
        ("git" | "gcc" | "g++", _) => relay::forward(&name, &arguments),
        (_, ["--version"]) => println!("{name} 99.0.0 (stand-in)"),
        (_, ["--linger", lock]) => linger(lock),
        ("llvm-config", _) => {}
        ("cargo", _) => cargo(&arguments),
        ("wrapper", [program, rest @ ..]) => wrapper(program, rest),
        ("load", [library]) => load(library),
        ("builder", [name, source, folder, ..]) => builder(name, source, folder),
        ("benchmark", kernels) => benchmark(kernels),
        #[cfg(sqlite)]
        ("zluda", [target, clock, versions]) => zluda::compile(target, clock, versions),
        ("check", kernels) => check(kernels),
        ("simulated", [role]) => simulated::run(role),
        ("always-passes", _) => {}
        _ => panic!("{name} was called with {arguments:?}"),
    }
}

fn log(line: &str) {
    if let Ok(path) = env::var("FAKE_LOG") {
        let mut file = File::options().create(true).append(true).open(path).unwrap();
        file.write_all(format!("{line}\n").as_bytes()).unwrap();
    }
}

/// Holds a lock for as long as it lives, which shows whether it was left behind.
fn linger(path: &str) {
    let file = File::create(path).unwrap();
    file.lock().unwrap();
    fs::write(format!("{path}.held"), "").unwrap();
    thread::sleep(Duration::from_secs(120));
}

/// Records a build, and "builds" the file that FAKE_ARTIFACT names.
fn cargo(arguments: &[&str]) {
    if arguments[0] == "metadata" {
        let manifest = env::current_dir().unwrap().join("zluda").join("Cargo.toml");
        let package =
            json!({"id": "zluda", "name": "zluda", "version": "0.0.0", "manifest_path": manifest});
        let folder = env::var("CARGO_TARGET_DIR").unwrap();
        let nodes = json!([{"id": "zluda", "deps": []}]);
        println!(
            "{}",
            json!({"packages": [package], "resolve": {"nodes": nodes}, "target_directory": folder})
        );
    }
    if arguments[0] != "build" {
        return;
    }
    let variables: serde_json::Map<_, _> =
        env::vars().map(|(name, value)| (name.to_uppercase(), value.into())).collect();
    log(&json!({"arguments": arguments, "folder": env::current_dir().unwrap(), "variables": variables}).to_string());
    // Not where cargo usually puts it: only the message says where it is.
    let folder = Path::new(&env::var("CARGO_TARGET_DIR").unwrap()).join("elsewhere");
    fs::create_dir_all(&folder).unwrap();
    let artifact = folder.join(if arguments.contains(&"x86_64-pc-windows-gnu") {
        "nvcuda.dll"
    } else {
        "libnvcuda.so"
    });
    fs::write(&artifact, fs::read(env::var("FAKE_ARTIFACT").unwrap()).unwrap()).unwrap();
    println!("{}", json!({"reason": "compiler-artifact", "fresh": false, "filenames": [artifact]}));
}

/// Runs a real compiler, and does something more when that is the real work.
fn wrapper(program: &str, arguments: &[&str]) {
    let status = Command::new(program).args(arguments).status().unwrap();
    if arguments.contains(&"nvcuda") || arguments.contains(&"-shared") {
        log("compiled");
        if let Ok(path) = env::var("FAKE_LINGER") {
            Command::new(env::current_exe().unwrap()).args(["--linger", &path]).status().unwrap();
        }
        if let Ok(path) = env::var("FAKE_EDIT") {
            let mut text = fs::read(&path).unwrap_or_default();
            text.extend(b"\n// edited\n");
            fs::write(path, text).unwrap();
        }
        if let Ok(path) = env::var("FAKE_WAIT_FOR") {
            (0..6000)
                .take_while(|_| !Path::new(&path).exists())
                .for_each(|_| thread::sleep(Duration::from_millis(10)));
        }
    }
    exit(status.code().unwrap_or(1));
}

fn builder(name: &str, source: &str, folder: &str) {
    log(&format!("{name} {source}"));
    let module = Path::new(folder).join("built");
    fs::write(&module, fs::read(env::var("FAKE_ARTIFACT").unwrap()).unwrap()).unwrap();
    println!("some chatter\n{}", module.display());
}

unsafe extern "C" {
    #[cfg_attr(unix, link_name = "dlopen")]
    #[cfg_attr(windows, link_name = "LoadLibraryA")]
    fn open_library(path: *const c_char, flags: i32) -> *mut c_void;
    #[cfg_attr(unix, link_name = "dlsym")]
    #[cfg_attr(windows, link_name = "GetProcAddress")]
    fn find_symbol(
        library: *mut c_void,
        name: *const c_char,
    ) -> Option<unsafe extern "C" fn(*const c_char) -> i32>;
}

/// Prints the size that a stand-in library gives for the marker's kernel, and its LLVM's version.
fn load(path: &str) {
    const RTLD_NOW: i32 = 2;
    // SAFETY: the strings are C strings, and on x86-64 and AArch64 a surplus argument is ignored.
    unsafe {
        let library = open_library(CString::new(path).unwrap().as_ptr(), RTLD_NOW);
        assert!(!library.is_null(), "cannot load {path}");
        let kernel = c"hiluma_engine_output_depthreg_mvhi_ldr_max_v2_rel".as_ptr();
        let [size, llvm] = [c"cuStandInParameterSize", c"cuStandInLlvmVersion"]
            .map(|name| find_symbol(library, name.as_ptr()).unwrap()(kernel));
        println!("{size} {llvm}");
    }
}

fn manifest() -> String {
    fs::read_to_string(
        Path::new(&env::var("D4R_MICROCUDA_PACK").unwrap()).join("microcuda-pack.txt"),
    )
    .unwrap()
}

/// Whether the staged pack has the module and variant that a variable names as `ID WORD`.
fn pack_has(variable: &str) -> bool {
    env::var(variable).is_ok_and(|wanted| has_note(&manifest(), &wanted))
}

fn has_note(manifest: &str, wanted: &str) -> bool {
    let (id, word) = wanted.split_once(' ').unwrap();
    manifest.lines().any(|line| line.starts_with(&format!("# variant {id}")) && line.contains(word))
}

fn starts() -> usize {
    fs::read_to_string(env::var("FAKE_LOG").unwrap()).unwrap().lines().count()
}

/// Whether this is the start, counted from 1 over the whole log, that a variable names.
fn is_start(variable: &str) -> bool {
    let starts = starts();
    env::var(variable)
        .is_ok_and(|numbers| numbers.split(',').any(|number| number == starts.to_string()))
}

/// Loads the pack as the runtime does, which wants exactly its switches. Logs its notes.
fn load_pack(role: &str) -> String {
    assert_eq!(env::var("D4R_CUDA_BACKEND").unwrap(), "microcuda");
    assert_eq!(env::var("D4R_ZLUDA_WMMA_FP8_NATIVE").unwrap(), "0");
    let manifest = manifest();
    let is_switch = |name: &str| {
        name.starts_with("D4R_ZLUDA_")
            && !name.ends_with("FP8_NATIVE")
            && !(cfg!(windows) && name == "D4R_ZLUDA_PROFILE")
    };
    let switches = env::vars().filter(|(name, _)| is_switch(name));
    let mut switches: Vec<_> = switches.map(|(name, value)| format!("{name}={value}")).collect();
    switches.sort();
    assert!(
        manifest.contains(&format!("\nswitches {}\n", switches.join(","))),
        "the pack is refused"
    );
    let notes: Vec<_> = manifest.lines().filter(|line| line.starts_with("# variant")).collect();
    log(&format!("{role} {}", notes.join(" ")));
    assert!(!is_start("FAKE_FAIL_AT"), "the stand-in fails this time");
    if is_start("FAKE_HANG_AT") {
        thread::sleep(Duration::from_secs(120));
    }
    manifest
}

/// It never says that it uses the pack, but cannot pass without one. It logs a launch of each kernel named.
fn check(kernels: &[&str]) {
    load_pack("check");
    kernels.iter().for_each(|name| eprintln!("KERNEL_PROFILE launch=1 gpu_ms=1 name={name}"));
    if env::var("FAKE_REFUSE").is_ok() {
        eprintln!("[d4r nvcuda] MicroCUDA backend selected\n[microcuda] refusing the pack");
    }
    exit(i32::from(pack_has("FAKE_WRONG")));
}

/// Prints simulated timings of the kernels named, or of all. Three modules gain 20% with max-ilp,
/// and mix 10% with wave64. With FAKE_REVERSED they lose as much.
fn benchmark(kernels: &[&str]) {
    let manifest = load_pack("run");
    assert_eq!(env::var("D4R_CUDA_KERNEL_PROFILE").unwrap(), "1");
    assert!(env::var("D4R_CUDA_KERNEL_PROFILE_LIMIT").unwrap().parse::<u32>().unwrap() > 1_000_000);
    assert!(!pack_has("FAKE_CRASH"), "the stand-in crashes");
    let mut text = String::from("[d4r nvcuda] MicroCUDA backend selected: libcuda.so\n");
    let all = [
        ("blur", "94812e50"),
        ("gather", "1c595114"),
        ("mix", "4d385166"),
        ("scale", "-"),
        ("edge", "-"),
    ];
    for (name, id) in
        all.into_iter().filter(|(name, _)| kernels.is_empty() || kernels.contains(name))
    {
        let has = |word: &str| has_note(&manifest, &format!("{id} {word}"));
        let time = if has("max-ilp") {
            0.8
        } else if name == "mix" && has("WAVE64") {
            0.9
        } else {
            1.0
        };
        let time = if is_start("FAKE_SLOW_AT") { time * 1.5 } else { time };
        let time = if env::var("FAKE_REVERSED").is_ok() { 1.0 / time } else { time };
        for launch in 0..40 {
            let time = time * (1.0 + f64::from(launch % 7) / 200.0);
            text += &format!(
                "KERNEL_PROFILE launch={launch} eligible={launch} gpu_ms={time} name={name}\n"
            );
        }
    }
    eprint!("{text}");
}
