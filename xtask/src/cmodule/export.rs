//! *Exporting* a cached module: copying it into a folder of the user's, or into Triton's own cache.
//!
//! Triton files a module in a folder that is named by a *key*: a hash of the source and the platform.

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde_json::json;
use xshell::{Cmd, Shell, cmd};

use super::python::Python;
use super::request::{Language, Options, Source};
use crate::host::files::{self, Scratch};
use crate::host::stage::StagedFile;
use crate::host::{paths, process};

/// Replaces an earlier module by renaming, since a running Python may have it mapped.
pub fn copy_into(folder: &Utf8Path, module: &Utf8Path) -> Result<Utf8PathBuf> {
    let copy = paths::absolute(folder)?.join(module.file_name().unwrap_or(""));
    let bytes = fs_err::read(module)?;
    if files::is_present(&copy) {
        let old = files::read_start(&copy, bytes.len() as u64 + 1)?;
        if old == bytes {
            return Ok(copy);
        }
        // An earlier module starts as this one does or, if it is damaged, is empty or zeroed.
        let start = &old[..old.len().min(2)];
        ensure!(
            bytes.starts_with(start) || start == [0, 0],
            "`{copy}` exists and is not a compiled module, so it will not be replaced\nmove it away"
        );
    }
    StagedFile::new(&copy, &bytes, Some(fs_err::metadata(module)?.permissions()))?.publish()?;
    Ok(copy)
}

/// For each source, the names of the folders in which the interpreter's Triton may look.
pub fn triton_keys(
    python: &Python,
    sources: &[Source],
    options: &Options,
) -> Result<Vec<Vec<String>>> {
    let sh = Shell::new()?;
    let scratch = Scratch::new()?;
    let mut requests = Vec::new();
    for (number, source) in sources.iter().enumerate() {
        let extension = if source.language == Language::Cxx { "cpp" } else { "c" };
        let file = scratch.path.join(format!("{number}.{extension}"));
        fs_err::write(&file, &source.text)?;
        requests.push(json!({ "file": file, "name": source.name }));
    }
    let Options { library_dirs, include_dirs, libraries, cflags, .. } = options;
    let lists = json!({ "library_dirs": library_dirs, "include_dirs": include_dirs, "libraries": libraries, "ccflags": cflags });
    let question = json!({ "requests": requests, "lists": lists }).to_string();

    let executable = &python.executable;
    let script = include_str!("scripts/triton_keys.py");
    // It must answer as it would without our hook, and leave the user's own cache alone.
    let hooks =
        ["XTASK_TRITON", "XTASK_TRITON_RECORD", "XTASK_TRITON_REPLAY", "TRITON_CACHE_MANAGER"];
    let ask = cmd!(sh, "{executable} -c {script}").env("TRITON_CACHE_DIR", &scratch.path);
    let answer =
        process::ask(hooks.iter().fold(ask, Cmd::env_remove), question.as_bytes(), process::SHORT)?;
    let said = String::from_utf8_lossy(&answer.stdout);
    let keys = said.lines().last().and_then(|line| serde_json::from_str(line).ok());
    keys.with_context(|| {
        format!(
            "--triton-cache cannot ask the Triton of `{executable}` for its keys: {}\ninstall Triton 3.4 or later there, or pass --python with the interpreter that has it",
            answer.stderr.trim().lines().last().unwrap_or("it gave no answer")
        )
    })
}
