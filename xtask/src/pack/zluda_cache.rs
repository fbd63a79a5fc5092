//! ZLUDA's compile cache: an SQLite database with a row for each module that it has compiled.
//!
//! A row names the *build* of ZLUDA that wrote it. d4r's patches add a *fingerprint* to that name,
//! the size and mtime of the library, so that a rebuilt ZLUDA does not use an older one's objects.
//! The rows of one build that share a GPU, switches and attributes make up one variant.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail, ensure};
use camino::Utf8Path;
use rusqlite::{Connection, OpenFlags, OptionalExtension};

use super::LARGEST_OBJECT;
use super::dll::HashedFatbin;
use crate::formats::code_object::{self, GpuArch};
use crate::formats::digest::Identity;
use crate::formats::switches::{Switches, split_zluda_version};
use crate::host::files;
use crate::ui;

type RowId = i64;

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
    pub build: String,
}

#[derive(Clone)]
pub struct Variant {
    pub compilation: Compilation,
    pub zluda_version: String,
    /// The row for each PTX, by its BLAKE3.
    pub rows: HashMap<String, RowId>,
}

impl Variant {
    /// ZLUDA tries a fatbin's entries from last to first.
    pub fn row_for(&self, fatbin: &HashedFatbin) -> Option<(Identity, RowId)> {
        fatbin
            .ptx
            .iter()
            .rev()
            .find_map(|ptx| Some((ptx.identity, *self.rows.get(&*ptx.blake3.to_hex())?)))
    }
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
    database: Connection,
    pub variants: Vec<Variant>,
    /// The number of rows of every build.
    builds: BTreeMap<String, usize>,
}

impl Cache {
    /// With only the variants that `library` compiled, of which there is at least one.
    pub fn of_library(path: &Utf8Path, library: &Utf8Path) -> Result<Self> {
        let wanted = fingerprint(library)?;
        let mut cache = Self::open(path, Some(&wanted))?;
        if cache.variants.iter().any(|variant| variant.compilation.build.contains('+')) {
            cache.variants.retain(|variant| variant.compilation.build.contains('+'));
            return Ok(cache);
        }
        // Unpatched ZLUDA names only its commit, which is in its library too.
        if !cache.variants.is_empty() {
            let bytes = files::read_regular(library, 2048 * files::MIB)?;
            let has_fingerprints = |commit: &str| {
                cache.builds.keys().any(|build| build.starts_with(&format!("{commit}+")))
            };
            let is_its = |commit: &str| {
                memchr::memmem::find(&bytes, commit.as_bytes()).is_some()
                    && !has_fingerprints(commit)
            };
            cache.variants.retain(|variant| is_its(&variant.compilation.build));
        }
        if let Some(variant) = cache.variants.first() {
            ui::warn(format!(
                "the cache has no fingerprints, so its objects may be from any build of commit {}",
                variant.compilation.build
            ));
            return Ok(cache);
        }
        let listed: String = cache
            .builds
            .iter()
            .map(|(build, rows)| format!("\n  {build}: {}", ui::count(*rows, "module")))
            .collect();
        let remedy = match cache.builds.keys().any(|build| build.contains('+')) {
            true => "copying the library changes its mtime: name the very file that ZLUDA ran from",
            false if listed.is_empty() => {
                "fill it by running the program, or use `cargo xtask compile-pack`"
            }
            false => {
                "these have no fingerprint, as from unpatched ZLUDA, and the library is of none of those commits: name one that is, or use `cargo xtask compile-pack`"
            }
        };
        bail!(
            "`{path}` has nothing from the ZLUDA build `{library}`, whose fingerprint (size.mtime) is {wanted}\nit holds {}{listed}\n{remedy}",
            if listed.is_empty() { "no modules at all" } else { "these builds:" }
        )
    }

    /// With `fingerprint`, the rows that state another one are left out.
    pub fn open(path: &Utf8Path, fingerprint: Option<&str>) -> Result<Self> {
        let not_a_cache = |why: &str| {
            format!(
                "`{path}` is not a ZLUDA cache: {why}\nZLUDA keeps it as zluda/ComputeCache/zluda2.db in your cache folder, and d4r's portable install below ~/.cache/d4r"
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
        let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
            .with_context(unreadable)?;
        // One transaction gives one view of the cache, although ZLUDA may go on writing to it.
        database.execute_batch("BEGIN").with_context(unreadable)?;
        let schema = "SELECT count(*) FROM pragma_table_info('modules') \
                      WHERE name IN ('id', 'hash', 'zluda_version', 'device', 'backend_key', 'binary') \
                      AND EXISTS (SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = 'modules')";
        let columns: u32 =
            database.query_one(schema, [], |row| row.get(0)).with_context(unreadable)?;
        ensure!(columns == 6, not_a_cache("it has no `modules` table with ZLUDA's columns"));

        let (variants, builds) =
            read_index(&database, fingerprint).with_context(|| format!("`{path}`"))?;
        Ok(Self { database, variants, builds })
    }

    /// The checked object for a fatbin, and the PTX that it was compiled from.
    pub fn module(
        &self,
        variant: &Variant,
        fatbin: &HashedFatbin,
    ) -> Result<Option<(Identity, Vec<u8>)>> {
        let Some((ptx, row)) = variant.row_for(fatbin) else { return Ok(None) };
        let read = || -> Result<Vec<u8>> {
            let object = self.object(row)?;
            code_object::check_target(&*object, &variant.compilation.arch)?;
            code_object::kernels(&*object)?;
            Ok(object)
        };
        let object = read().map_err(|error| {
            anyhow::anyhow!("row {row} of the cache, for fatbin {}: {error:#}\ndelete the cache and let ZLUDA fill it again", fatbin.identity.fnv)
        })?;
        Ok(Some((ptx, object)))
    }

    fn object(&self, row: RowId) -> Result<Vec<u8>> {
        let sql = "SELECT CAST(binary AS BLOB) FROM modules WHERE id = ?1 AND length(binary) <= ?2";
        let object = self
            .database
            .query_one(sql, (row, LARGEST_OBJECT as i64), |row| row.get(0))
            .optional()?;
        object.context("its object is missing, or larger than the limit of 1 GiB")
    }
}

/// The variants, and the number of rows of every build.
fn read_index(
    database: &Connection,
    fingerprint: Option<&str>,
) -> Result<(Vec<Variant>, BTreeMap<String, usize>)> {
    let mut variants = BTreeMap::<Compilation, Variant>::new();
    let mut builds = BTreeMap::<String, usize>::new();
    let mut query = database
        .prepare("SELECT id, hash, zluda_version, device, backend_key FROM modules ORDER BY id")?;
    let rows =
        query.query_map([], |row| <(RowId, String, String, String, String)>::try_from(row))?;
    for (count, row) in rows.enumerate() {
        ensure!(count < MOST_ROWS, "it holds more than the limit of {MOST_ROWS} modules");
        let (id, hash, version, device, attributes) = row?;
        let (build, switches) = split_zluda_version(&version);
        *builds.entry(build.into()).or_default() += 1;
        if build
            .split_once('+')
            .zip(fingerprint)
            .is_some_and(|((_, stated), wanted)| stated != wanted)
        {
            continue;
        }
        let compilation = Compilation {
            arch: GpuArch::of_device(&device).with_context(|| format!("row {id}"))?,
            switches: switches.parse::<Switches>().with_context(|| format!("row {id}"))?.compared(),
            attributes,
            build: build.into(),
        };
        let variant = variants.entry(compilation.clone()).or_insert_with(|| Variant {
            compilation,
            zluda_version: version,
            rows: HashMap::new(),
        });
        variant.rows.insert(hash, id);
    }
    Ok((variants.into_values().collect(), builds))
}

/// The version of the SQLite that is built in, as a query gives it.
pub fn sqlite_version() -> Result<String> {
    Ok(Connection::open_in_memory()?.query_one("SELECT sqlite_version()", [], |row| row.get(0))?)
}
