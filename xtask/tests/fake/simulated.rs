//! A benchmark and a check on a GPU whose true times are known: those of the file `gpu.json`.
//!
//! It has `objects`, each by its digest with its `kernel`, its `ms` and the share of checks that it
//! makes fail, `wrong`. The start with the number `coldAt` is slower. Each start logs its role, and
//! a check that fails logs `failed`.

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
    let pack = env::var("D4R_MICROCUDA_PACK").unwrap();
    let files = fs::read_dir(Path::new(&pack).join("modules")).unwrap();
    let mut digests: Vec<String> = files.map(|file| sha256(&file.unwrap().path())).collect();
    digests.sort();
    let loaded = digests.iter().filter_map(|digest| gpu["objects"].get(digest));

    super::log(role);
    let start = super::starts() as u64;
    let mut random = random::Random(gpu["seed"].as_u64().unwrap() << 32 | start);
    let drift = if gpu["coldAt"] == start { 1.3 } else { 0.99 + 0.02 * random.uniform() };
    let (mut text, mut is_wrong) = (String::new(), false);
    for object in loaded {
        let (name, ms) = (object["kernel"].as_str().unwrap(), object["ms"].as_f64().unwrap());
        is_wrong |= random.uniform() < object["wrong"].as_f64().unwrap();
        for launch in 0..60 {
            let time = random.launch_time(ms * drift);
            text += &format!("KERNEL_PROFILE launch={launch} gpu_ms={time} name={name}\n");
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
