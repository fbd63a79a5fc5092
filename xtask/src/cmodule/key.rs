//! A module's *key*: everything that decides the result and is known before the compiler runs.
//!
//! It is a map from plain labels to values, so that `--explain` can say which part has changed.

use anyhow::Result;
use camino::Utf8PathBuf;

use super::cache::KeyParts;
use super::compiler;
use super::python::Python;
use super::request::{Options, Source, all_absolute};
use super::tool::Tool;
use crate::formats::digest::Sha256;
use crate::host::{env, files, paths, programs};

/// Variables that name folders to search.
pub const SEARCH_VARIABLES: [&str; 6] = [
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
];
const OTHER_VARIABLES: [&str; 9] = [
    "CCC_OVERRIDE_OPTIONS",
    "CCACHE_COMPILER",
    "CCACHE_PATH",
    "GNUTARGET",
    "LDEMULATION",
    "LD_RUN_PATH",
    "NIX_CFLAGS_COMPILE",
    "NIX_LDFLAGS",
    "SOURCE_DATE_EPOCH",
];

pub fn parts(tool: &Tool, options: &Options, source: &Source, python: &Python) -> Result<KeyParts> {
    let mut key = KeyParts::new();
    let mut put = |label: &str, value: String| _ = key.insert(label.into(), value);
    put("source", Sha256::of(&source.text).to_string());
    put("source's path", format!("{} ({})", source.label(), source.language.name()));
    put("Python ABI", format!("{} {}", python.version, python.suffix));
    if python.needs_gil_define() {
        put("free threading", "defined".into());
    }
    put("include path", json(&compiler::include_folders(options, source, python)?)?);
    put("library path", json(&all_absolute(&options.library_dirs)?)?);
    put("libraries", json(&options.libraries)?);
    put("flags", json(&options.cflags)?);
    for name in SEARCH_VARIABLES.iter().chain(&OTHER_VARIABLES) {
        if let Some(value) = std::env::var_os(name) {
            put(&format!("variable {name}"), value.to_string_lossy().into_owned());
        }
    }
    let compiler = match tool {
        Tool::Compiler(compiler) => compiler,
        Tool::Builder(builder) => {
            put("builder", builder.to_string());
            return Ok(key);
        }
    };
    put("compiler", json(&compiler.words())?);
    let mut programs = compiler.programs.clone();
    if programs.iter().any(|program| programs::is_script(program)) {
        // A wrapper script finds its compiler on PATH.
        programs.extend(
            ["cc", "gcc", "clang", "c++", "g++", "clang++"].into_iter().filter_map(programs::find),
        );
    }
    put("tools on PATH", json(&programs)?);
    let is_relative =
        |name: &&str| env::folders(name).iter().any(|folder: &Utf8PathBuf| folder.is_relative());
    if !compiler.free_flags(options).all(names_no_path) || SEARCH_VARIABLES.iter().any(is_relative)
    {
        put("working folder", paths::absolute(".".into())?.into());
    }
    if compiler.free_flags(options).any(|flag| flag.ends_with("=native")) {
        put("processor", Sha256::of(processor()).to_string());
    }
    Ok(key)
}

fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}

/// Whether a flag is known to mean the same in every working folder. Any other may hold a relative
/// path or, like `-g`, put the working folder into the module.
fn names_no_path(flag: &str) -> bool {
    let is_plain = !flag.contains([',', '=']);
    ["-D", "-U", "-O", "-m", "-std=", "-l"].iter().any(|start| flag.starts_with(start))
        || is_plain && ["-W", "-f", "-w", "-pthread"].iter().any(|start| flag.starts_with(start))
}

/// What `-march=native` means here. A cache may be shared between machines.
fn processor() -> String {
    let info = files::read_start("/proc/cpuinfo".into(), 1 << 14).unwrap_or_default();
    let info = String::from_utf8_lossy(&info);
    let features =
        info.lines().find(|line| line.starts_with("flags") || line.starts_with("Features"));
    features.map(String::from).or(env::var("PROCESSOR_IDENTIFIER")).unwrap_or_default()
}
