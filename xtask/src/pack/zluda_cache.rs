//! ZLUDA's compile cache: which builds and variants it holds, and their objects.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail, ensure};
use camino::Utf8Path;

use super::LARGEST_OBJECT;
use crate::formats::code_object::GpuArch;
use crate::formats::switches::{Switches, split_zluda_version};
use crate::host::files;
use crate::host::sqlite::{self, Database};
use crate::ui;

const MOST_ROWS: usize = 1_000_000;

/// How ZLUDA tells its own builds apart: its library's size and mtime.
pub fn fingerprint(library: &Utf8Path) -> Result<String> {
    let metadata = files::open(library)?.metadata()?;
    let time = metadata
        .modified()?
        .duration_since(UNIX_EPOCH)
        .with_context(|| format!("`{library}` is dated before 1970"))?;
    Ok(format!("{:x}.{:x}.{:x}", metadata.len(), time.as_secs(), time.subsec_nanos()))
}

/// What the objects of one pack have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Compilation {
    pub arch: GpuArch,
    pub switches: Switches,
    /// JSON, as ZLUDA wrote it.
    pub attributes: String,
    build: String,
}

pub struct Variant {
    pub compilation: Compilation,
    pub zluda_version: String,
    /// The row for each PTX, by its BLAKE3.
    pub rows: HashMap<String, String>,
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Compilation { arch, switches, .. } = &self.compilation;
        write!(
            f,
            "{}: --arch {arch} --switches \"{switches}\"",
            ui::count(self.rows.len(), "module")
        )
    }
}

pub struct Cache {
    database: Database,
    /// Those of the build that was asked for. Never empty.
    pub variants: Vec<Variant>,
}

impl Cache {
    pub fn open(path: &Utf8Path, library: &Utf8Path) -> Result<Self> {
        ensure!(
            sqlite::AVAILABLE,
            "make-pack needs SQLite, which a Windows build leaves out so as to need no C compiler\n\
             with a C compiler installed, run: cargo run --package xtask --features make-pack -- make-pack ..."
        );
        let wanted = fingerprint(library)?;
        let not_a_cache = |why: &str| {
            format!(
                "`{path}` is not a ZLUDA cache: {why}\nZLUDA keeps it as zluda/ComputeCache/zluda2.db in the user's cache folder"
            )
        };
        ensure!(
            files::read_start(path, 16)? == b"SQLite format 3\0",
            not_a_cache("it is no SQLite database")
        );
        let unreadable = || {
            format!(
                "cannot read `{path}`; if its folder is read-only, copy it with its -wal file to one that is not"
            )
        };
        let database = Database::open_read_only(path).with_context(unreadable)?;
        let mut columns = 0;
        let schema = "SELECT name FROM pragma_table_info('modules') \
                      WHERE name IN ('id', 'hash', 'zluda_version', 'device', 'backend_key', 'binary') \
                      AND EXISTS (SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = 'modules')";
        database
            .run(schema, &[], &mut |_| {
                columns += 1;
                Ok(())
            })
            .with_context(unreadable)?;
        ensure!(columns == 6, not_a_cache("it has no `modules` table with ZLUDA's columns"));

        let (variants, builds) =
            read_index(&database, &wanted).with_context(|| format!("`{path}`"))?;
        if variants.is_empty() {
            let builds: Vec<_> = builds
                .iter()
                .map(|(build, rows)| format!("\n  {build}: {}", ui::count(*rows, "module")))
                .collect();
            bail!(
                "`{path}` has nothing from the ZLUDA build `{library}`, whose fingerprint (size.mtime) is {wanted}\n\
                 it holds{}\n\
                 copying the library changes its mtime: name the very file that ZLUDA ran from",
                if builds.is_empty() {
                    " no modules at all".into()
                } else {
                    format!(" these builds:{}", builds.concat())
                }
            );
        }
        Ok(Self { database, variants })
    }

    pub fn object(&self, row: &str) -> Result<Vec<u8>> {
        let mut object = None;
        let sql = format!(
            "SELECT binary FROM modules WHERE id = CAST(?1 AS INTEGER) AND length(binary) <= {LARGEST_OBJECT}"
        );
        self.database.run(&sql, &[row], &mut |columns| {
            object = Some(columns[0].to_vec());
            Ok(())
        })?;
        object.context("its object is missing, or larger than the limit of 1 GiB")
    }
}

/// The variants of one build, and the number of rows of every build.
fn read_index(
    database: &Database,
    fingerprint: &str,
) -> Result<(Vec<Variant>, BTreeMap<String, usize>)> {
    let mut variants = BTreeMap::<Compilation, Variant>::new();
    let mut builds = BTreeMap::<String, usize>::new();
    let mut rows = 0;
    database.run(
        "SELECT id, hash, zluda_version, device, backend_key FROM modules ORDER BY id",
        &[],
        &mut |columns| {
            rows += 1;
            ensure!(rows <= MOST_ROWS, "it holds more than the limit of {MOST_ROWS} modules");
            let [row, hash, version, device, attributes] =
                [0, 1, 2, 3, 4].map(|at| String::from_utf8_lossy(columns[at]).into_owned());
            let (build, switches) = split_zluda_version(&version);
            *builds.entry(build.into()).or_default() += 1;
            if build.split_once('+').is_some_and(|(_, stated)| stated == fingerprint) {
                let read = || {
                    anyhow::Ok((
                        GpuArch::of_device(&device)?,
                        switches.parse::<Switches>()?.compared(),
                    ))
                };
                let (arch, switches) = read().with_context(|| format!("row {row}"))?;
                let compilation = Compilation { arch, switches, attributes, build: build.into() };
                let new = || Variant {
                    compilation: compilation.clone(),
                    zluda_version: version.clone(),
                    rows: HashMap::new(),
                };
                variants.entry(compilation.clone()).or_insert_with(new).rows.insert(hash, row);
            }
            Ok(())
        },
    )?;
    Ok((variants.into_values().collect(), builds))
}
