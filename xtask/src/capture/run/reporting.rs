//! The report of a capture, from as many of its steps as it has reached.

use anyhow::Result;

use super::{Capture, Prepared, delivered_changes, hash_delivered_library};
use crate::capture::build::{Built, cargo, llvm};
use crate::capture::checks::Checked;
use crate::capture::report::{
    ArtifactReport, BuildReport, CaptureResult, FORMAT_VERSION, FileRecord, SourceReport,
};
use crate::host::{files, paths, process};

impl Capture<'_> {
    pub(super) fn report(
        &self,
        prepared: Option<&Prepared>,
        built: Option<&Built>,
        outcome: CaptureResult,
    ) -> Result<BuildReport> {
        let settings = self.settings;
        let checked =
            prepared.and_then(|prepared| prepared.checked_again.as_ref()).unwrap_or(&self.checked);
        let llvm = built.map(|built| llvm::evidence(&built.build, settings.llvm.as_deref()));
        let mut tools = checked.versions.clone();
        tools.insert("xtask", env!("CARGO_PKG_VERSION").into());
        let mut llvm_config = checked.llvm_config.as_ref();
        if llvm.as_ref().is_some_and(|llvm| !llvm.consulted) {
            tools.remove("llvm");
            llvm_config = None;
        }
        let timings = [
            ("preflight", Some(self.check_time)),
            ("waiting", prepared.map(|prepared| prepared.waited)),
            ("cargo", built.map(|built| built.time)),
            ("total", Some(self.started.elapsed())),
        ];
        let has_changed = |prepared: &Prepared| {
            let is_rewritten = || {
                hash_delivered_library(&prepared.layout).ok() != Some(prepared.delivered_library)
            };
            !outcome.passed
                && (!delivered_changes(settings, &prepared.layout).is_empty() || is_rewritten())
        };
        Ok(BuildReport {
            lacks: checked
                .lacks
                .iter()
                .map(|lack| lack.lines().next().unwrap_or("").into())
                .collect(),
            llvm_rebuilt: llvm
                .as_ref()
                .zip(built)
                .map(|(llvm, built)| llvm.built_by_cargo || self.has_llvm_changed(built)),
            llvm_used: llvm.map(|llvm| llvm.linked),
            llvm_config_sha256: llvm_config.and_then(|program| files::sha256(program).ok()),
            delivered_runtime: settings.runtime.as_deref().map(paths::resolve).transpose()?,
            delivered_runtime_changed: prepared.map(has_changed),
            original_runtime_sha256: prepared.and_then(|prepared| prepared.delivered_library),
            source: SourceReport::new(settings, &checked.inputs, checked.patches.as_ref())?,
            cache_variable: checked
                .cache_variable
                .map(|name| format!("{name}={}", self.output.join("cache"))),
            target: settings.target.triple().into(),
            command: process::words(&cargo::build_command(settings, &checked.environment, None)?),
            artifacts: self.artifacts(checked, prepared, &outcome)?,
            environment: checked.environment.record(),
            tools,
            crates_compiled: built.map(|built| built.build.compiled.len()),
            timings: timings
                .into_iter()
                .filter_map(|(step, time)| Some((step, time?.as_secs_f64())))
                .collect(),
            outcome,
            format_version: FORMAT_VERSION,
            diagnostic_only: !settings.is_release,
            gpu_validation: false,
            published: false,
        })
    }

    fn artifacts(
        &self,
        checked: &Checked,
        prepared: Option<&Prepared>,
        outcome: &CaptureResult,
    ) -> Result<Vec<ArtifactReport>> {
        let mut reports = Vec::new();
        for artifact in &checked.workspace.artifacts {
            let place =
                prepared.and_then(|prepared| prepared.layout.artifact_places.get(&artifact.path));
            let path = place.map_or(artifact.path.clone(), |place| paths::with_slashes(place));
            let command =
                cargo::build_command(self.settings, &checked.environment, Some(artifact))?;
            reports.push(ArtifactReport {
                given: self.settings.artifacts[&artifact.path].clone(),
                command: process::words(&command),
                sha256: outcome.files.get(&path).and_then(FileRecord::sha256),
                path,
            });
        }
        Ok(reports)
    }
}
