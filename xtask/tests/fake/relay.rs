//! Under Wine there is no git.exe or gcc.exe, and a Windows program cannot start a Linux one.
//! So the call is written to a folder, where `.ci/relay.py` runs it with Linux's git or mingw.

use std::io::{Read, Write};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, fs, io, process, thread};

use serde_json::{Map, Value, json};

pub fn forward(program: &str, arguments: &[&str]) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos();
    let call =
        Path::new(&env::var("XTASK_TEST_RELAY").unwrap()).join(format!("{}-{now}", process::id()));
    let variables: Map<String, Value> =
        env::vars().map(|(name, value)| (name, value.into())).collect();
    // Only git is given any input.
    let mut input = Vec::new();
    if program == "git" {
        let _ = io::stdin().read_to_end(&mut input);
    }
    let request = json!({"program": program, "arguments": arguments, "input": input, "folder": env::current_dir().unwrap(), "variables": variables});
    fs::write(call.with_extension("new"), request.to_string()).unwrap();
    // Wine reports an error if the relay takes the file before the call has returned.
    let _ = fs::rename(call.with_extension("new"), call.with_extension("request"));
    for _ in 0..24_000 {
        if let Ok(reply) = fs::read(call.with_extension("reply")) {
            fs::remove_file(call.with_extension("reply")).unwrap();
            let reply: Value = serde_json::from_slice(&reply).unwrap();
            let stdout: Vec<u8> = serde_json::from_value(reply["stdout"].clone()).unwrap();
            io::stdout().write_all(&stdout).unwrap();
            io::stdout().flush().unwrap();
            eprint!("{}", reply["stderr"].as_str().unwrap());
            process::exit(reply["status"].as_i64().unwrap() as i32);
        }
        thread::sleep(Duration::from_millis(5));
    }
    panic!("the relay does not answer");
}
