//! Trying each tool of the build before it is needed.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::environment::Environment;
use super::settings::Settings;
use crate::formats::digest::Sha256;
use crate::host::findings::Findings;
use crate::host::process::{self, Output};
use crate::host::stamp::Stamp;
use crate::host::{files, os, parallel, stage};

const PROBE_MANIFEST: &str = r#"
package = { name = "probe", version = "0.0.0", edition = "2021" }
lib = { path = "probe.rs", crate-type = ["cdylib"] }
workspace = {}
"#;

/// A package of the build that lies on disk, not in a registry.
pub struct LocalPackage {
    pub name: String,
    pub folder: Utf8PathBuf,
}

#[derive(Default)]
pub struct Toolchain {
    pub versions: BTreeMap<&'static str, String>,
    pub packages: Vec<LocalPackage>,
    /// The names of the rest of the build.
    pub other_crates: Vec<String>,
    pub llvm_config: Option<Utf8PathBuf>,
}

pub fn check(settings: &Settings, environment: &Environment, findings: &mut Findings) -> Toolchain {
    let mut toolchain = Toolchain::default();
    let mut tools = vec![("cargo", settings.cargo.clone()), ("rustc", environment.rustc(settings))];
    let optional = [
        ("cc", &settings.cc),
        ("cxx", &settings.cxx),
        ("ar", &settings.ar),
        ("wrapper", &settings.wrapper),
    ];
    tools.extend(optional.into_iter().filter_map(|(key, program)| Some((key, program.clone()?))));
    toolchain.llvm_config =
        settings.llvm.as_ref().and_then(|llvm| findings.check(find_llvm_config(llvm)));
    // An LLVM for Windows has a llvm-config that cannot run here.
    let runs_here = |program: &&Utf8PathBuf| os::IS_WINDOWS || program.extension() != Some("exe");
    tools.extend(
        toolchain.llvm_config.iter().filter(runs_here).map(|program| ("llvm", program.clone())),
    );

    let version = |(key, program): &(&str, Utf8PathBuf)| {
        let answer = environment.command(program, &["--version"]).and_then(process::read);
        answer.map_err(|error| {
            anyhow!("{key} cannot run: {error:#}\ninstall it, or set `{key}` in xtask.toml")
        })
    };
    let has_source = settings.source.join("Cargo.toml").is_file();
    let (link, (versions, tree)) = parallel::join(
        || try_linking(settings, environment),
        || {
            (
                parallel::map(&tools, version),
                has_source.then(|| package_tree(settings, environment)),
            )
        },
    );
    for ((key, _), answer) in tools.iter().zip(versions) {
        toolchain.versions.extend(
            findings.check(answer).map(|answer| (*key, answer.lines().next().unwrap_or("").into())),
        );
    }
    // Without cargo or rustc these would only say the same again.
    if let Some(rustc) = toolchain
        .versions
        .get("rustc")
        .cloned()
        .filter(|_| toolchain.versions.contains_key("cargo"))
    {
        findings.check(link);
        let tree = tree.and_then(|tree| findings.check(tree)).unwrap_or_default();
        toolchain.read_tree(&tree);
        if has_source {
            findings.check(check_rust_version(&settings.source, &toolchain.packages, &rustc));
        }
    }
    for names in [&["cmake"][..], &["ninja"], &["python3", "python"]] {
        if !names.iter().any(|name| environment.find(name.as_ref()).is_some()) {
            findings.warn(format!(
                "{} is not on the build's PATH; install it if a build script asks for it",
                names[0]
            ));
        }
    }
    toolchain
}

fn find_llvm_config(llvm: &Utf8Path) -> Result<Utf8PathBuf> {
    let mut candidates =
        ["llvm-config", "llvm-config.exe"].into_iter().map(|name| llvm.join("bin").join(name));
    candidates.find(|path| path.is_file()).with_context(|| {
        format!("there is no prebuilt LLVM in `{llvm}`: it lacks bin/llvm-config\nthis task never builds LLVM; pass --llvm DIR, or set `llvm` in xtask.toml")
    })
}

/// Runs cargo without the wrapper: a check should start no compile server.
fn ask_cargo(settings: &Settings, environment: &Environment, arguments: &[&str]) -> Result<Output> {
    let mut command = environment.command(&settings.cargo, arguments)?;
    command
        .args(["--offline", "--color=never", "--target", settings.target.triple()])
        .env("RUSTC_WRAPPER", "");
    process::output(command, process::SHORT)
}

/// Notes that a build has just succeeded, which spares the next run the trial link.
pub fn note_that_linking_works(settings: &Settings, environment: &Environment) -> Result<()> {
    stage::write_file(&proof_path(settings), linker_digest(settings, environment)?.as_bytes())
}

fn proof_path(settings: &Settings) -> Utf8PathBuf {
    settings.target_dir.join("xtask-linker")
}

fn linker_digest(settings: &Settings, environment: &Environment) -> Result<String> {
    let usual = ["cc", "ld", "x86_64-w64-mingw32-gcc"].map(Utf8Path::new);
    let programs = settings.linker.as_deref().into_iter().chain(usual);
    let stamps: Vec<_> = programs.map(|program| Stamp::read(&environment.find(program)?)).collect();
    Ok(Sha256::of_value(&(settings.target.triple(), environment.digest()?, stamps))?.to_string())
}

/// Links an empty library, which takes the target's standard library and a working linker.
/// Cargo does it, so that the linker and flags of the user's cargo configuration apply.
fn try_linking(settings: &Settings, environment: &Environment) -> Result<()> {
    if fs_err::read_to_string(proof_path(settings)).ok()
        == Some(linker_digest(settings, environment)?)
    {
        return Ok(());
    }
    let scratch = files::Scratch::new()?;
    let manifest = scratch.path.join("Cargo.toml");
    fs_err::write(scratch.path.join("probe.rs"), "")?;
    fs_err::write(&manifest, PROBE_MANIFEST)?;
    let triple = settings.target.triple();
    let arguments = [
        "rustc",
        "--quiet",
        "--release",
        "--manifest-path",
        manifest.as_str(),
        "--target-dir",
        scratch.path.as_str(),
    ];
    let output = ask_cargo(settings, environment, &arguments)?;
    if output.ending.succeeded() {
        return Ok(());
    }
    ensure!(
        !output.stderr.contains("E0463") && !output.stderr.contains("target specification"),
        "rustc lacks the target {triple}\nrun `rustup target add {triple}`, or pass another --target"
    );
    let said: Vec<&str> = output
        .stderr
        .lines()
        .map(str::trim)
        .filter(|line| (1..300).contains(&line.len()))
        .take(8)
        .collect();
    bail!(
        "the linker for {triple} does not work\n{}\ninstall it, or set `linker` in xtask.toml",
        said.join("\n")
    )
}

/// Resolves the build as cargo will, so a stale lockfile or an unfetched crate shows now.
fn package_tree(settings: &Settings, environment: &Environment) -> Result<String> {
    let arguments = ["tree", "--locked", "-p", "zluda", "--edges=normal,build", "--prefix=none"];
    let output = ask_cargo(settings, environment, &arguments)?;
    if !output.ending.succeeded() {
        let said = output
            .stderr
            .lines()
            .skip_while(|line| !line.starts_with("error"))
            .filter(|line| !line.trim().is_empty());
        let said = said.take(8).collect::<Vec<_>>().join("\n");
        let home = settings
            .cargo_home
            .as_ref()
            .map_or(String::new(), |home| format!(" with CARGO_HOME={home}"));
        let (problem, remedy) = if said.contains("--locked was passed") {
            ("Cargo.lock is stale or missing", "run `cargo fetch`, which updates it,")
        } else if said.contains("offline") {
            ("the source's crates have not all been fetched", "run `cargo fetch --locked`")
        } else {
            (
                "cargo cannot read the source's packages",
                "mend that, or for an empty submodule run `git submodule update --init`,",
            )
        };
        bail!("{problem}\n{said}\n{remedy} in `{}`{home}", settings.source);
    }
    Ok(output.stdout)
}

impl Toolchain {
    /// Lines read `NAME VERSION [(proc-macro)] [(FOLDER)] [(*)]`.
    fn read_tree(&mut self, tree: &str) {
        for line in tree.lines().filter(|line| !line.ends_with(" (*)")) {
            let line = line.replacen(" (proc-macro)", "", 1);
            let name = line.split(' ').next().unwrap_or("").to_string();
            let folder = line
                .strip_suffix(')')
                .and_then(|line| line.split_once(" ("))
                .map(|(_, folder)| Utf8Path::new(folder));
            match folder.filter(|folder| folder.is_absolute()) {
                Some(folder) if self.packages.iter().any(|known| known.folder == folder) => {}
                Some(folder) => self.packages.push(LocalPackage { name, folder: folder.into() }),
                None => self.other_crates.push(name),
            }
        }
    }
}

pub fn read_manifest(folder: &Utf8Path) -> Option<serde_json::Value> {
    toml::from_str(&files::read_text(&folder.join("Cargo.toml"), files::MIB).ok()?).ok()
}

fn check_rust_version(source: &Utf8Path, packages: &[LocalPackage], rustc: &str) -> Result<()> {
    let numbers = |version: &str| -> Vec<u32> {
        version.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
    };
    let installed = numbers(rustc.split(' ').nth(1).unwrap_or(""));
    for folder in packages.iter().map(|package| &*package.folder).chain([source]) {
        let manifest = folder.join("Cargo.toml");
        let Some(table) = read_manifest(folder) else {
            continue;
        };
        for needed in [&table["package"], &table["workspace"]["package"]]
            .iter()
            .filter_map(|package| package["rust-version"].as_str())
        {
            ensure!(
                installed.is_empty() || installed >= numbers(needed),
                "`{manifest}` needs Rust {needed}, and this is {rustc}\nupdate Rust, or set `rust` in xtask.toml to a newer toolchain"
            );
        }
    }
    Ok(())
}
