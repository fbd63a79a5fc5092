//! What `cargo metadata` says of the packages that go into ZLUDA's library and the artifacts.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;
use xshell::cmd;

use crate::capture::environment::Environment;
use crate::capture::settings::Settings;
use crate::host::problems::Problems;
use crate::host::{paths, process};
use crate::settings_file::Artifact;
use crate::ui;

/// The package whose library is captured.
pub const TOP_PACKAGE: &str = "zluda";

#[derive(Default)]
pub struct Workspace {
    /// The top package, those of the artifacts, and all that they need.
    pub packages: Vec<Package>,
    pub artifacts: Vec<ArtifactCrate>,
    pub root: Utf8PathBuf,
    /// Where cargo puts final artifacts, and where it puts all else. Mostly they are one folder.
    pub target_folder: Utf8PathBuf,
    pub build_folder: Utf8PathBuf,
}

impl Workspace {
    pub fn packages_on_disk(&self) -> impl Iterator<Item = &Package> {
        self.packages.iter().filter(|package| package.is_on_disk())
    }

    /// Whether a resolved path lies in one of cargo's folders.
    pub fn is_cargos(&self, path: &Utf8Path) -> bool {
        path.starts_with(&self.target_folder) || path.starts_with(&self.build_folder)
    }
}

#[derive(Deserialize)]
pub struct Package {
    pub id: String,
    pub name: String,
    pub version: String,
    /// The oldest Rust that it builds with, if it says so.
    pub rust_version: Option<String>,
    /// The registry or git repository that it comes from. `None` for a *local* package, which is
    /// named by its path.
    pub source: Option<String>,
    pub manifest_path: Utf8PathBuf,
    #[serde(default)]
    targets: Vec<Crate>,
}

/// What cargo calls a target of a package.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Crate {
    pub name: String,
    /// Its top file.
    pub src_path: Utf8PathBuf,
    kind: Vec<String>,
    crate_types: Vec<String>,
}

impl Crate {
    /// `kind` is cargo's word, such as `cdylib`, `bin` or `example`.
    pub fn is(&self, kind: &str) -> bool {
        self.kind.iter().any(|has| has == kind)
    }

    /// Whether it is a shared library or a program that can be shipped, and so no build script.
    pub fn is_linked(&self) -> bool {
        !self.is("custom-build")
            && self.crate_types.iter().any(|kind| kind == "cdylib" || kind == "bin")
    }
}

/// The crate that an entry of `[artifacts]` means.
pub struct ArtifactCrate {
    /// The entry's key.
    pub path: String,
    pub package_id: String,
    pub target: Crate,
    /// What makes cargo build it.
    pub arguments: Vec<String>,
}

impl ArtifactCrate {
    fn find(packages: &[Package], path: &str, artifact: &Artifact) -> Result<Self> {
        let name = &artifact.package;
        let package = find_local(packages, name).with_context(|| {
            let local = packages.iter().filter(|package| package.source.is_none());
            let names = ui::some_of(local.map(|package| &package.name));
            format!("the source has no package `{name}`; it has {names}")
        })?;
        let of_kind = |kind: &str| {
            Vec::from_iter(package.targets.iter().filter(|it| it.is(kind) && it.is_linked()))
        };
        let (target, flag) = match (&artifact.example, &of_kind("cdylib")[..], &of_kind("bin")[..])
        {
            (Some(example), ..) => {
                let found = of_kind("example").into_iter().find(|it| it.name == *example);
                let found =
                    found.with_context(|| format!("`{name}` has no example `{example}`"))?;
                (found, format!("--example={example}"))
            }
            (None, [library], _) => (*library, "--lib".into()),
            (None, _, [program]) => (*program, format!("--bin={}", program.name)),
            (None, _, programs) => {
                bail!(
                    "`{name}` has no shared library, and {}",
                    ui::count(programs.len(), "program")
                )
            }
        };
        Ok(Self {
            path: path.into(),
            package_id: package.id.clone(),
            target: target.clone(),
            arguments: vec!["-p".into(), name.clone(), flag],
        })
    }
}

fn find_local<'a>(packages: &'a [Package], name: &str) -> Option<&'a Package> {
    packages.iter().find(|package| package.name == name && package.source.is_none())
}

impl Package {
    /// Whether it is local or vendored. Those in cargo's own registry cannot change.
    pub fn is_on_disk(&self) -> bool {
        self.source.is_none() || self.folder().join(".cargo-checksum.json").exists()
    }

    pub fn folder(&self) -> &Utf8Path {
        self.manifest_path.parent().unwrap_or(&self.manifest_path)
    }
}

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    resolve: Graph,
    workspace_root: Option<Utf8PathBuf>,
    build_directory: Option<Utf8PathBuf>,
}

#[derive(Deserialize)]
struct Graph {
    nodes: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    id: String,
    deps: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    pkg: String,
    dep_kinds: Vec<DependencyKind>,
}

#[derive(Deserialize)]
struct DependencyKind {
    kind: Option<String>,
}

/// Cargo resolves the packages as it will for the build, so a stale lockfile or a crate that has
/// not been fetched shows here.
pub fn read(
    settings: &Settings,
    environment: &Environment,
    problems: &mut Problems,
) -> Result<Workspace> {
    let sh = environment.shell()?;
    let cargo = environment.program(&settings.cargo)?;
    let triple = settings.target.triple();
    let command = cmd!(
        sh,
        "{cargo} metadata --offline --locked --color=never --format-version=1 --filter-platform {triple}"
    );
    let output = process::output(environment.for_check(command), process::SHORT)?;
    if !output.ending.succeeded() {
        bail!(explain_failure(settings, &environment.secrets.hide(&output.stderr)));
    }
    let Metadata { mut packages, resolve, workspace_root, build_directory } =
        serde_json::from_str(&output.stdout)
            .context("cannot read the answer of `cargo metadata`")?;
    let top = find_local(&packages, TOP_PACKAGE).with_context(|| {
        format!(
            "`{}` has no package `{TOP_PACKAGE}`\npass --source DIR with a ZLUDA source",
            settings.source
        )
    })?;
    let mut needed = resolve.needed_by(&top.id, false);
    let mut artifacts = Vec::new();
    for (path, artifact) in &settings.artifacts {
        match ArtifactCrate::find(&packages, path, artifact) {
            Ok(found) => {
                needed.extend(resolve.needed_by(&found.package_id, artifact.example.is_some()));
                artifacts.push(found);
            }
            Err(error) => problems.add(format!(
                "the artifact `{path}` cannot be built: {error}\nmend it under [artifacts] in xtask.toml"
            )),
        }
    }
    problems.check(check_names_differ(top, &artifacts));
    packages.retain(|package| needed.contains(&package.id));
    Ok(Workspace {
        packages,
        artifacts,
        root: workspace_root.unwrap_or(settings.source.clone()),
        target_folder: paths::resolve(&settings.target_dir)?,
        build_folder: paths::resolve(build_directory.as_ref().unwrap_or(&settings.target_dir))?,
    })
}

/// Cargo writes shared libraries of one name to one file, even in its `deps`.
fn check_names_differ(top: &Package, artifacts: &[ArtifactCrate]) -> Result<()> {
    let all = top.targets.iter().chain(artifacts.iter().map(|artifact| &artifact.target));
    let libraries = Vec::from_iter(all.filter(|target| target.is("cdylib")));
    for artifact in artifacts.iter().filter(|artifact| artifact.target.is("cdylib")) {
        let ArtifactCrate { path, target, .. } = artifact;
        ensure!(
            libraries.iter().all(|other| other.name != target.name || *other == target),
            "the artifact `{path}` and another shared library are both named {}, and cargo can keep only one\ngive it another `name` under [lib]; its path in the copy may stay",
            target.name
        );
    }
    Ok(())
}

impl Graph {
    /// The ids of `top` and of what it needs to build. Only its example needs its dev-dependencies.
    fn needed_by(&self, top: &str, is_for_example: bool) -> HashSet<String> {
        let nodes: HashMap<&String, &Node> =
            self.nodes.iter().map(|node| (&node.id, node)).collect();
        let mut needed = HashSet::new();
        let mut pending = vec![top.to_string()];
        while let Some(id) = pending.pop() {
            let Some(node) = nodes.get(&id) else { continue };
            let counts_all = is_for_example && id == top;
            if needed.insert(id) {
                let is_built = |dependency: &&Dependency| {
                    counts_all
                        || dependency
                            .dep_kinds
                            .iter()
                            .any(|kind| kind.kind.as_deref() != Some("dev"))
                };
                pending.extend(
                    node.deps.iter().filter(is_built).map(|dependency| dependency.pkg.clone()),
                );
            }
        }
        needed
    }
}

fn explain_failure(settings: &Settings, stderr: &str) -> String {
    let said = stderr.lines().skip_while(|line| !line.starts_with("error"));
    let said: Vec<&str> = said.filter(|line| !line.trim().is_empty()).take(8).collect();
    let said = said.join("\n");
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
    let home = settings.cargo_home.as_ref().map(|home| format!(" with CARGO_HOME={home}"));
    format!("{problem}\n{said}\n{remedy} in `{}`{}", settings.source, home.unwrap_or_default())
}
