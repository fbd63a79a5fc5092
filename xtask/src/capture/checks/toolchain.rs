//! Trying each tool of the build before it is needed.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use camino::Utf8Path;
use xshell::cmd;

use crate::capture::build::metadata::{self, Package, Workspace};
use crate::capture::environment::Environment;
use crate::capture::settings::Settings;
use crate::host::problems::Problems;
use crate::host::{files, parallel, process};
use crate::ui;

const PROBE_MANIFEST: &str = r#"
package = { name = "probe", version = "0.0.0", edition = "2021" }
lib = { path = "probe.rs", crate-type = ["cdylib"] }
workspace = {}
"#;

/// The first line of each tool's `--version`, by the key of its setting.
pub type Versions = BTreeMap<&'static str, String>;

pub fn check(
    settings: &Settings,
    environment: &Environment,
    problems: &mut Problems,
) -> (Versions, Workspace) {
    let mut tools = vec![("cargo", settings.cargo.clone()), ("rustc", environment.rustc(settings))];
    let optional = [
        ("cc", &settings.cc),
        ("cxx", &settings.cxx),
        ("ar", &settings.ar),
        ("wrapper", &settings.wrapper),
    ];
    tools.extend(optional.into_iter().filter_map(|(key, program)| Some((key, program.clone()?))));
    let mut versions = Versions::new();
    for (key, program) in tools {
        versions
            .extend(problems.check(version(environment, key, &program)).map(|line| (key, line)));
    }
    for names in [&["cmake"][..], &["ninja"], &["python3", "python"]] {
        if !names.iter().any(|name| environment.find(name.as_ref()).is_some()) {
            ui::warn(format!(
                "{} is not on the build's PATH; install it if a build script asks for it",
                names[0]
            ));
        }
    }

    // Without cargo or rustc the rest would only say the same again.
    let mut workspace = Workspace::default();
    if let Some(rustc) = versions.get("rustc")
        && versions.contains_key("cargo")
    {
        let (linked, read) = parallel::join(
            || try_linking(settings, environment),
            || metadata::read(settings, environment, problems),
        );
        problems.check(linked);
        if settings.source.join("Cargo.toml").is_file() {
            workspace = problems.check(read).unwrap_or_default();
            problems.check(check_rust_version(&workspace.packages, rustc));
        }
    }
    (versions, workspace)
}

pub fn version(environment: &Environment, key: &str, program: &Utf8Path) -> Result<String> {
    let ask = || {
        let sh = environment.shell()?;
        let program = environment.program(program)?;
        process::read(environment.for_check(cmd!(sh, "{program} --version")))
    };
    let answer = ask().map_err(|error| {
        let error = environment.secrets.hide(&format!("{error:#}"));
        anyhow!("{key} cannot run: {error}\ninstall it, or set `{key}` in xtask.toml")
    })?;
    Ok(environment.secrets.hide(answer.lines().next().unwrap_or("")))
}

/// Links an empty library, which takes the target's standard library and a working linker.
/// Cargo does it, so that the linker and flags of the user's cargo configuration apply.
fn try_linking(settings: &Settings, environment: &Environment) -> Result<()> {
    let scratch = files::Scratch::new()?;
    let manifest = scratch.path.join("Cargo.toml");
    fs_err::write(scratch.path.join("probe.rs"), "")?;
    fs_err::write(&manifest, PROBE_MANIFEST)?;
    let triple = settings.target.triple();
    let sh = environment.shell()?;
    let cargo = environment.program(&settings.cargo)?;
    let folder = &scratch.path;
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
        environment.secrets.hide(&said.join("\n"))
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
