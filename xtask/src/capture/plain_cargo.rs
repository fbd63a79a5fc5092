//! Running a command of the user's own with the capture's cargo, such as `test` or `clippy`.

use std::time::Duration;

use anyhow::{Result, ensure};
use xshell::cmd;

use super::build;
use super::environment::Environment;
use super::settings::Settings;
use crate::host::lock::Lock;
use crate::host::process::{self, Ending, Stream};
use crate::host::secrets::{Secrets, looks_secret};

/// Returns the command, and how it ended. `on_line` gets what it prints.
pub fn run(
    settings: &Settings,
    arguments: &[String],
    on_line: &dyn Fn(Stream, &[u8]),
) -> Result<(Vec<String>, Ending)> {
    let source = &settings.source;
    ensure!(
        source.join("Cargo.toml").is_file(),
        "there is no ZLUDA source at `{source}`: it has no Cargo.toml\nput your patched ZLUDA there, or set `source` in xtask.toml"
    );
    let environment = Environment::for_cargo(settings)?;
    let sh = environment.shell()?;
    let cargo = environment.program(&settings.cargo)?;
    let mut command = environment.for_build(cmd!(sh, "{cargo} {arguments...}"));
    command.env("CARGO_BUILD_TARGET", settings.target.triple());
    let words = process::words(&command);

    let _lock = Lock::acquire(&build::lock_file(settings)?, &format!("`{}`", settings.target_dir))?;
    build::note_source(settings)?;
    environment.start_wrapper_server(settings)?;
    // Programs read this output, so other values of `[env]` stay as they are.
    let mut variables = settings.env.clone();
    variables.retain(|name, value| looks_secret(name, value));
    let secrets = Secrets::new(&variables);
    let ending = process::stream(command, Duration::MAX, &mut |stream, line| {
        let text = String::from_utf8_lossy(line);
        let hidden = secrets.hide(&text);
        // A line with no secret keeps its bytes, even if they are no text.
        on_line(stream, if hidden == text { line } else { hidden.as_bytes() });
        Ok(())
    })?;
    Ok((words, ending))
}
