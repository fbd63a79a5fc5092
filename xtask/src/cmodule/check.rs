//! The check that a result passes before it is cached or handed out.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use camino::Utf8Path;

use super::python::Python;
use super::request::Source;
use crate::formats::library::Library;
use crate::host::files;

/// What a result must be, and so how a new one is checked.
#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    /// Any shared library.
    Library,
    /// A module with its init function.
    Init,
    /// A module that imports in a child process, within this time.
    Import(Duration),
}

impl Check {
    pub fn apply(self, source: &Source, module: &Utf8Path, python: &Python) -> Result<()> {
        let name = &source.name;
        let file = files::open(module)
            .with_context(|| format!("the build of `{name}` succeeded, but made no module"))?;
        let library = Library::parse(&object::ReadCache::new(file))
            .with_context(|| format!("what was built for `{name}` is no module"))?;
        let exports = library.export_names();
        let defined: Vec<&str> = exports
            .iter()
            .filter_map(|export| {
                export.strip_prefix("PyInit_").or(export.strip_prefix("PyModExport_"))
            })
            .collect();
        match defined[..] {
            _ if self == Self::Library || defined.contains(&name.as_str()) => {}
            [] => bail!(
                "`{}` exports no PyInit_{name}\ndefine it with PyMODINIT_FUNC, or pass --library if this is no Python module",
                source.label()
            ),
            [other, ..] => bail!(
                "`{}` exports no PyInit_{name}, but has PyInit_{other}\npass --name {other}, or rename the function",
                source.label()
            ),
        }
        if let Self::Import(limit) = self {
            python.check_import(name, module, limit)?;
        }
        Ok(())
    }
}
