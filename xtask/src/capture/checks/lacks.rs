//! A *lack* is something that the source says and the library would not have. Each has its remedy on
//! a further line. It fails a capture, unless the user asks for the source as it is.

use anyhow::Result;
use camino::Utf8Path;

use super::source;
use crate::capture::environment::Environment;
use crate::capture::inputs::bitcode::Bitcode;
use crate::capture::inputs::{Inputs, llvm, unread};
use crate::capture::settings::Settings;
use crate::patches::{State, Status};
use crate::ui;

/// `prebuilt` is the LLVM that the build will use, if it is not cargo's own.
pub fn find(
    settings: &Settings,
    environment: &Environment,
    inputs: &Inputs,
    patches: &Result<Status>,
    prebuilt: Option<&Utf8Path>,
) -> Result<Vec<String>> {
    let status = patches.as_ref().ok();
    let mut lacks = match patches {
        Ok(status) => of_patches(status),
        Err(error) => vec![format!("the state of the patches is unknown: {error:#}")],
    };
    let is_any_pending = status.is_some_and(|status| {
        status
            .patches
            .iter()
            .any(|patch| matches!(patch.as_captured().state, State::Pending | State::Revised))
    });
    lacks.extend(
        source::check_marker(settings, is_any_pending).err().map(|error| format!("{error:#}")),
    );

    if settings.bitcode.is_none() {
        let reason = Bitcode::read(settings, environment, inputs, status).why_outdated();
        lacks.extend(reason.map(|reason| {
            format!("the bitcode is older than its source: {reason}\nrebuild it, or set `bitcode` in xtask.toml to the program that does; if that file does not depend on the other, name one under `unread`")
        }));
    }
    if let Some(prebuilt) = prebuilt
        && let Some(tree) = llvm::source_of(prebuilt, inputs)
    {
        let by_patches =
            status.iter().flat_map(|status| &status.patched).map(|name| settings.source.join(name));
        let mut changed = by_patches.chain(inputs.changes.keys().rev().cloned());
        let patched = changed.find(|file| file.starts_with(tree) && !unread::is_of_an_editor(file));
        lacks.extend(llvm::what_it_lacks(prebuilt, tree, inputs, patched.as_deref())?);
    }
    Ok(lacks)
}

fn of_patches(status: &Status) -> Vec<String> {
    let mut lacks = Vec::new();
    if let Some(goal) = status.unfinished {
        let action = goal.action();
        lacks.push(format!(
            "a run of `patches` has not finished\nrun `cargo xtask patches {action}`"
        ));
    }
    for (state, words) in [
        (State::Pending, "pending"),
        (State::Revised, "revised since it was applied"),
        (State::Removed, "applied, but no longer in the series"),
    ] {
        let names = Vec::from_iter(
            status
                .patches
                .iter()
                .filter(|patch| patch.as_captured().state == state)
                .map(|patch| &patch.name),
        );
        if !names.is_empty() {
            lacks.push(format!("{words}: {}\nrun `cargo xtask patches apply`", ui::some_of(names)));
        }
    }
    lacks.extend(status.off_base.clone());
    lacks.extend(status.left_behind.iter().map(|name| {
        format!("a patch moves the submodule {name}, which is not at that commit\nrun `cargo xtask patches apply`, and `git submodule update {name}` in the source")
    }));
    for patch in &status.patches {
        lacks.extend(
            patch.conflict.as_ref().map(|why| format!("{} is in conflict: {why}", patch.name)),
        );
    }
    lacks
}
