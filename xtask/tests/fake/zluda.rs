//! Writes the row of ZLUDA's cache for `samples/on-hip/zluda.c`.
//!
//! The object is the sample that the PTX names, followed by all that a real one depends on. For `scale`,
//! the smallest module, most of that is left out, so that the probe's object does not give it away.

use std::path::Path;
use std::{env, fs};

use serde_json::json;

pub fn compile(target: &str, clock: &str, versions: &str) {
    let folder = env::var("ZLUDA_CACHE_DIR").unwrap();
    let ptx = fs::read_to_string(Path::new(&folder).join("ptx")).unwrap();
    let mut object = fs::read(&ptx.lines().next().unwrap()[3..]).unwrap();
    let variable = |name: &str| env::var(name).unwrap_or_default();
    let name = ptx.split(".entry ").nth(1).unwrap().split('(').next().unwrap();
    super::log(name);
    assert_ne!(variable("FAKE_REFUSE"), name);
    assert_eq!(variable("D4R_ZLUDA_NATIVE_DIR"), "");
    if let Ok(file) = env::var("FAKE_EDIT").as_ref().map(Path::new)
        && name == "gather"
    {
        fs::write(file, "edited").unwrap();
    }

    let is_switch = |name: &str| name.starts_with("D4R_ZLUDA_") && !name.ends_with("FP8_NATIVE");
    let switches = env::vars().filter(|(name, _)| is_switch(name));
    let mut switches = Vec::from_iter(switches.map(|(name, value)| format!("{name}={value}")));
    switches.sort();
    let is_native =
        variable("D4R_ZLUDA_WMMA_FP8_NATIVE") == "1" && variable("FAKE_NO_FP8").is_empty();
    object[0x30] = [("gfx1030", 0x36), ("gfx1101", 0x46), ("gfx1201", 0x4e)]
        .into_iter()
        .find(|(own, _)| *own == target)
        .expect("no such processor")
        .1;
    object.extend(variable("FAKE_LLVM_OPTIONS").bytes());
    if name != "scale" {
        let extra = fs::read(variable("D4R_ZLUDA_EXTRA_BC")).ok();
        object.extend(format!("{versions} {switches:?} {extra:?} {is_native}").bytes());
    }
    if ptx.contains("nanosleep") {
        object.extend(clock.bytes());
    }

    // Like upstream, it knows its build by the commit alone.
    let version =
        [vec!["c0ffee".into()], Vec::from_iter((!switches.is_empty()).then(|| switches.join(",")))]
            .concat();
    let clock = clock.parse::<u32>().unwrap() + u32::from(variable("FAKE_OTHER_CLOCK") == name);
    let attributes = json!({"clock_rate": clock, "wmma_fp8_native": is_native}).to_string();
    let cache = rusqlite::Connection::open(Path::new(&folder).join("zluda2.db")).unwrap();
    let schema = "PRAGMA synchronous = OFF;
        CREATE TABLE modules (id INTEGER PRIMARY KEY, hash, zluda_version, device, backend_key, binary)";
    cache.execute_batch(schema).unwrap();
    let row =
        (blake3::hash(ptx.as_bytes()).to_string(), version.join("+"), target, attributes, object);
    cache.execute("INSERT INTO modules VALUES (NULL, ?, ?, ?, ?, ?)", row).unwrap();
}
