//! Trying each tool of the build before it is needed.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::cmd;

use super::environment::Environment;
use super::metadata::{self, Package};
use super::settings::Settings;
use crate::formats::digest::Sha256;
use crate::host::problems::Problems;
use crate::host::stamp::Stamp;
use crate::host::{files, os, parallel, process, stage};
use crate::ui;

const PROBE_MANIFEST: &str = r#"
package = { name = "probe", version = "0.0.0", edition = "2021" }
lib = { path = "probe.rs", crate-type = ["cdylib"] }
workspace = {}
"#;

#[derive(Default)]
pub struct Toolchain {
    pub versions: BTreeMap<&'static str, String>,
    pub packages: Vec<Package>,
    pub llvm_config: Option<Utf8PathBuf>,
}

pub fn check(settings: &Settings, environment: &Environment, problems: &mut Problems) -> Toolchain {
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
        settings.llvm.as_ref().and_then(|llvm| problems.check(find_llvm_config(llvm)));
    // An LLVM for Windows has a llvm-config that cannot run here.
    let runs_here = |program: &&Utf8PathBuf| os::IS_WINDOWS || program.extension() != Some("exe");
    tools.extend(
        toolchain.llvm_config.iter().filter(runs_here).map(|program| ("llvm", program.clone())),
    );

    let version = |(key, program): &(&str, Utf8PathBuf)| {
        let ask = || {
            let (sh, program) = (environment.shell()?, environment.program(program)?);
            process::read(environment.for_check(cmd!(sh, "{program} --version")))
        };
        ask().map_err(|error| {
            anyhow!("{key} cannot run: {error:#}\ninstall it, or set `{key}` in xtask.toml")
        })
    };
    let has_source = settings.source.join("Cargo.toml").is_file();
    let (link, (versions, tree)) = parallel::join(
        || try_linking(settings, environment),
        || {
            (
                parallel::map(&tools, |tool| Ok(version(tool))).unwrap_or_default(),
                has_source.then(|| metadata::packages(settings, environment)),
            )
        },
    );
    for ((key, _), answer) in tools.iter().zip(versions) {
        toolchain.versions.extend(
            problems.check(answer).map(|answer| (*key, answer.lines().next().unwrap_or("").into())),
        );
    }
    // Without cargo or rustc these would only say the same again.
    if let Some(rustc) = toolchain
        .versions
        .get("rustc")
        .cloned()
        .filter(|_| toolchain.versions.contains_key("cargo"))
    {
        problems.check(link);
        toolchain.packages = tree.and_then(|packages| problems.check(packages)).unwrap_or_default();
        problems.check(check_rust_version(&toolchain.packages, &rustc));
    }
    for names in [&["cmake"][..], &["ninja"], &["python3", "python"]] {
        if !names.iter().any(|name| environment.find(name.as_ref()).is_some()) {
            ui::warn(format!(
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
    let (sh, cargo, folder) =
        (environment.shell()?, environment.program(&settings.cargo)?, &scratch.path);
    let command = cmd!(
        sh,
        "{cargo} rustc --quiet --offline --color=never --release --target {triple}
            --manifest-path {manifest} --target-dir {folder}"
    );
    let output = process::output(environment.for_check(command), process::SHORT)?;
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

/// Cargo would make this check too, but only after the output folder has been made.
fn check_rust_version(packages: &[Package], rustc: &str) -> Result<()> {
    let numbers = |version: &str| -> Vec<u32> {
        version.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
    };
    let installed = numbers(rustc.split(' ').nth(1).unwrap_or(""));
    let needs =
        packages.iter().filter_map(|package| Some((package, package.rust_version.as_ref()?)));
    if let Some((package, needed)) = needs.max_by_key(|(_, needed)| numbers(needed)) {
        ensure!(
            installed.is_empty() || installed >= numbers(needed),
            "{} {} needs Rust {needed}, and this is {rustc}\nupdate Rust, or set `rust` in xtask.toml to a newer toolchain",
            package.name,
            package.version
        );
    }
    Ok(())
}
