//! A benchmark and a check on a GPU whose true times are known: those of the file `gpu.json`.
//!
//! It has `objects`, each by its digest with its `kernel`, its `ms` and the share of checks that it
//! makes fail, `wrong`. The start with the number `coldAt` is slower. Each start logs its role, and
//! a check that fails logs `failed`. `log` says how it speaks of a kernel set.

use std::path::Path;
use std::process::exit;
use std::{env, fs};

use serde_json::Value;
use sha2::Digest;

#[allow(dead_code)]
#[path = "../../src/random.rs"]
mod random;

pub fn run(role: &str) {
    let gpu: Value = serde_json::from_slice(&fs::read("gpu.json").unwrap()).unwrap();
    let set = env::var("D4R_ZLUDA_NATIVE_DIR").ok();
    assert_eq!(set.is_some(), env::var("D4R_CUDA_BACKEND").is_err());
    let folder =
        set.clone().unwrap_or_else(|| env::var("D4R_MICROCUDA_PACK").unwrap() + "/modules");
    let files = fs::read_dir(&folder).unwrap();
    let mut digests: Vec<String> = files.map(|file| sha256(&file.unwrap().path())).collect();
    digests.sort();
    let loaded = digests.iter().filter_map(|digest| gpu["objects"].get(digest));

    super::log(role);
    let start = super::starts() as u64;
    let mut random = random::Random(gpu["seed"].as_u64().unwrap() << 32 | start);
    let drift = if gpu["coldAt"] == start { 1.3 } else { 0.99 + 0.02 * random.uniform() };
    let (mut text, mut is_wrong) = (String::new(), false);
    let style = set.map_or("pack", |_| gpu["log"].as_str().unwrap_or("listed"));
    let (style, fails_to_load) =
        (style.trim_end_matches(", not loaded"), style.ends_with("loaded"));
    match style {
        "listed" => eprintln!("[d4r] native kernels: 3 in {folder}, each served from /cache once"),
        "developer" | "windows, announced" => {
            eprintln!("[d4r] native kernels: accuracy developer set in {folder}")
        }
        "another set" => eprintln!("[d4r] native kernels: developer set in /games/kernels"),
        _ => {}
    }
    for object in loaded {
        let (name, ms) = (object["kernel"].as_str().unwrap(), object["ms"].as_f64().unwrap());
        is_wrong |= random.uniform() < object["wrong"].as_f64().unwrap();
        match style {
            "listed" => text += &format!("[d4r] native kernel {name}: verified\n"),
            "not served" => text += &format!("[d4r] native kernel {name} not used: it differs\n"),
            _ => {}
        }
        if fails_to_load || object["notLoaded"] == true {
            text += &format!("[d4r-native] failed to load /cache/{name}.hsaco\n");
        }
        for launch in 0..60 {
            let time = random.launch_time(ms * drift);
            let windows = |rest| format!("D4R_KERNEL_PROFILE kernel=\"{name}\" backend={rest}\n");
            text += &match style {
                // All that the objects differ in is their preparation.
                "windows" => {
                    windows(format!("native phase=prep gpu_ms={time}"))
                        + &windows(format!("native phase=main gpu_ms={}", random.launch_time(0.1)))
                }
                "windows, translated" | "windows, announced" => {
                    windows(format!("translated phase=main gpu_ms={time}"))
                }
                _ => format!("KERNEL_PROFILE launch={launch} gpu_ms={time} name={name}\n"),
            };
        }
    }
    eprint!("{text}");
    if role == "check" && is_wrong {
        super::log("failed");
        exit(1);
    }
}

fn sha256(path: &Path) -> String {
    let digest = sha2::Sha256::digest(fs::read(path).unwrap());
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}
