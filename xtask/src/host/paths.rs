//! Where a path really leads, and how two paths relate.
//!
//! A path is *absolute* once it no longer depends on the working folder, and *resolved* once it
//! holds no link and no `..` either. Only resolved paths can be compared.

use std::io;

use anyhow::{Context, Result};
use camino::{Utf8Component, Utf8Path, Utf8PathBuf};

use super::{files, os};

/// Makes a path absolute. Links in it are left as they are.
pub fn absolute(path: &Utf8Path) -> Result<Utf8PathBuf> {
    let absolute = std::path::absolute(path).with_context(|| format!("`{path}` is not a path"))?;
    Ok(tidy(&Utf8PathBuf::try_from(dunce::simplified(&absolute).to_path_buf())?))
}

/// Drops `.` and doubled or final separators, as Python's `Path` does when it is printed.
pub fn tidy(path: &Utf8Path) -> Utf8PathBuf {
    let tidy: Utf8PathBuf =
        path.components().filter(|part| *part != Utf8Component::CurDir).collect();
    if tidy.as_str().is_empty() { ".".into() } else { tidy }
}

/// Resolves the path of something that exists. On Windows the result starts with `\\?\` only where
/// no plainer spelling works.
pub fn canonical(path: &Utf8Path) -> io::Result<Utf8PathBuf> {
    Utf8PathBuf::try_from(dunce::canonicalize(path)?).map_err(|error| error.into_io_error())
}

/// Resolves a path whose last parts need not exist yet.
pub fn resolve(path: &Utf8Path) -> Result<Utf8PathBuf> {
    let mut real = Utf8PathBuf::new();
    for part in absolute(path)?.components() {
        match part {
            Utf8Component::ParentDir => drop(real.pop()),
            Utf8Component::Normal(name) => {
                real.push(name);
                if files::is_present(&real) {
                    real = match canonical(&real) {
                        // No link: another run has moved it aside just now, to publish there.
                        Err(error)
                            if error.kind() == io::ErrorKind::NotFound && !real.is_symlink() =>
                        {
                            real
                        }
                        found => {
                            found.with_context(|| format!("cannot follow the link `{real}`"))?
                        }
                    };
                }
            }
            _ => real.push(part),
        }
    }
    Ok(real)
}

/// Whether `inner` is `outer` or lies inside it. Both must be resolved.
pub fn is_within(inner: &Utf8Path, outer: &Utf8Path) -> bool {
    inner.ancestors().any(|ancestor| os::is_same_place(ancestor, outer))
}

/// Spells a relative path with `/`, so that a report reads the same on every system.
pub fn with_slashes(path: &Utf8Path) -> String {
    path.iter().collect::<Vec<_>>().join("/")
}

/// The way from the folder `from` to `to`. Both start at the same place and hold no `..`.
pub fn relative(to: &Utf8Path, from: &Utf8Path) -> Utf8PathBuf {
    let shared = to.iter().zip(from).take_while(|(a, b)| a == b).count();
    tidy(
        &from
            .iter()
            .skip(shared)
            .map(|_| "..")
            .chain(to.iter().skip(shared))
            .collect::<Utf8PathBuf>(),
    )
}
