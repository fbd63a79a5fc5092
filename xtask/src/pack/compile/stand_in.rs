//! A *stand-in* for ROCm, with which ZLUDA compiles for a GPU that is not there.
//!
//! It has a library for each one of ROCm that ZLUDA links, with the symbols that ZLUDA imports. They do
//! nothing, but that HIP reports one GPU with its target and clock. A process loads them before ZLUDA,
//! so they win over an installed ROCm wherever that lies.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Shell, cmd};

use crate::formats::code_object::GpuArch;
use crate::formats::library::{Import, Symbol};
use crate::formats::rocm;
use crate::host::{files, os, process, programs};

const HIP: &str = if os::IS_WINDOWS { "amdhip64_7.dll" } else { "libamdhip64.so.7" };

/// The offsets are those of `clockRate` and `gcnArchName` in `hipDeviceProp_tR0600`.
const ANSWERS: [(&str, &str); 4] = [
    ("hipGetDeviceCount", "(int *count) { *count = 1; return 0; }"),
    ("hipGetDevice", "(int *device) { *device = 0; return 0; }"),
    ("hipDeviceGet", "(int *device, int ordinal) { *device = 0; return 0; }"),
    (
        "hipGetDevicePropertiesR0600",
        "(char *facts, int device) { *(int *)(facts + 348) = CLOCK; strcpy(facts + 1160, TARGET); return 0; }",
    ),
];
/// Any other question about the GPU gets `hipErrorNotSupported`, so that nothing is compiled from a guess.
const NO_ANSWER: &str =
    r#"(void) { fprintf(stderr, "--arch has no answer for %s\n", __func__); return 801; }"#;

/// What a ZLUDA imports from each of ROCm's libraries, by the file's name.
pub struct Needs(BTreeMap<String, BTreeSet<Symbol>>);

impl Needs {
    pub fn of(path: &Utf8Path) -> Result<Self> {
        let library = files::read_library(path)?;
        let linked = library.needed.iter().chain(&library.delayed);
        let linked = linked.filter(|file| rocm::library(file).is_some());
        let mut needs = BTreeMap::from_iter(linked.map(|file| (file.clone(), BTreeSet::new())));
        // A ZLUDA that does not link HIP may still open it.
        if !needs.keys().any(|file| is_hip(file)) {
            needs.insert(HIP.into(), BTreeSet::new());
        }
        for (file, symbols) in &mut needs {
            let imports = library.imports.iter().chain(&library.optional_imports);
            let from_file = imports.filter(|import| is_from(import, file));
            symbols.extend(from_file.map(|import| import.symbol.clone()));
            // These become C source and a file's name.
            let versions = symbols.iter().flat_map(|symbol| &symbol.version);
            for name in symbols.iter().map(|symbol| &symbol.name).chain(versions).chain([file]) {
                ensure!(
                    name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)),
                    "`{path}` needs `{name}` of ROCm, for which no stand-in can be made\nleave out --arch, and compile on the GPU itself"
                );
            }
        }
        Ok(Self(needs))
    }

    /// Builds the libraries in `folder`.
    pub fn build(
        &self,
        target: &GpuArch,
        clock: u32,
        folder: &Utf8Path,
    ) -> Result<Vec<Utf8PathBuf>> {
        let (compiler, arguments) = c_compiler()?;
        let sh = Shell::new()?;
        let arguments = &arguments;
        sh.change_dir(folder);
        let mut built = Vec::new();
        for (file, symbols) in &self.0 {
            let mut text = format!(
                "#include <stdio.h>\n#include <string.h>\n#define TARGET \"{target}\"\n#define CLOCK {clock}\n"
            );
            for (name, function) in functions(file, symbols) {
                let export = if os::IS_WINDOWS { "__declspec(dllexport) " } else { "" };
                writeln!(text, "{export}int {name}{function}")?;
            }
            sh.write_file("stand-in.c", text)?;
            let mut command = cmd!(sh, "{compiler} {arguments...} -shared stand-in.c -o {file}");
            if !os::IS_WINDOWS {
                sh.write_file("versions", version_script(symbols))?;
                command = command
                    .args(["-fPIC", &format!("-Wl,-soname,{file},--version-script=versions")]);
            }
            process::read(command).map_err(|error| {
                anyhow::anyhow!(
                    "the stand-in for {file} does not compile: {error:#}\nset CC to gcc or clang"
                )
            })?;
            built.push(folder.join(file));
        }
        Ok(built)
    }
}

fn is_hip(file: &str) -> bool {
    rocm::library(file) == rocm::library(HIP)
}

/// An ELF symbol without a version shows only by its name where it is from.
fn is_from(import: &Import, file: &str) -> bool {
    match import.library.as_ref().or(import.version_of.as_ref()) {
        Some(named) => named == file,
        None => {
            rocm::symbol_start(&import.symbol.name) == rocm::library(file).map(|(_, start)| start)
        }
    }
}

/// Each function's name, with the rest of its definition.
fn functions<'a>(file: &str, symbols: &'a BTreeSet<Symbol>) -> BTreeMap<&'a str, &'static str> {
    let mut functions = BTreeMap::new();
    for Symbol { name, .. } in symbols {
        let is_question = is_hip(file) && asks_of_the_gpu(name);
        functions.insert(&**name, if is_question { NO_ANSWER } else { "(void) { return 0; }" });
    }
    if is_hip(file) {
        functions.extend(ANSWERS);
    }
    functions
}

fn asks_of_the_gpu(function: &str) -> bool {
    let is_order =
        ["Set", "Synchronize", "Reset", "Ctx"].iter().any(|word| function.contains(word));
    function.contains("Device") && !is_order || function == "hipMemGetInfo"
}

fn version_script(symbols: &BTreeSet<Symbol>) -> String {
    let mut names = BTreeMap::<&str, String>::new();
    for Symbol { name, version } in symbols {
        if let Some(version) = version {
            names.entry(version).or_default().extend([name, "; "]);
        }
    }
    if names.is_empty() {
        return "{ global: *; };\n".into();
    }
    names.iter().map(|(version, names)| format!("{version} {{ global: {names}}};\n")).collect()
}

/// The program that `CC` names, or else the first usual one, with its arguments.
pub fn c_compiler() -> Result<(Utf8PathBuf, Vec<String>)> {
    let mut words = programs::words_in("CC")?.unwrap_or_default().into_iter();
    let program = match words.next() {
        Some(name) => programs::find(&name),
        None => ["cc", "gcc", "clang"].into_iter().find_map(programs::find),
    };
    let program = program.context(
        "--arch needs a C compiler for its stand-in for HIP, and there is none\ninstall gcc or clang, or correct CC",
    )?;
    Ok((program, words.collect()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_delay_loaded_hip_of_any_version_gets_a_stand_in() {
        let dll = concat!(env!("CARGO_MANIFEST_DIR"), "/samples/libraries/system-and-delayed.dll");
        let needs = super::Needs::of(dll.into()).unwrap().0;
        assert_eq!(Vec::from_iter(needs.keys()), ["amdhip64_6.dll"]);
        assert_eq!(
            Vec::from_iter(needs["amdhip64_6.dll"].iter().map(|symbol| &symbol.name)),
            ["hipInit"]
        );
    }
}
