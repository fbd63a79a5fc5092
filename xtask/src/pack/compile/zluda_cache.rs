//! ZLUDA's compile cache: an SQLite database with a row for each module that it has compiled.
//!
//! A row names the *build* of ZLUDA that wrote it. d4r's patches add a *fingerprint* to that name,
//! the size and mtime of the library, so that a rebuilt ZLUDA does not use an older one's objects.
//! The rows of one build that share a GPU, switches and attributes make up one variant.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use serde_json::{Map, Value};

use crate::formats::code_object::{self, GpuArch};
use crate::formats::digest::Sha256;
use crate::formats::fatbin::Ptx;
use crate::formats::manifest;
use crate::formats::switches::{Switches, split_zluda_version};
use crate::host::files;
use crate::pack::LARGEST_OBJECT;
use crate::pack::dll::HashedFatbin;
use crate::pack::output::OldObject;
use crate::ui;

type RowId = i64;

const MOST_ROWS: usize = 1_000_000;
const CLOCK: &str = "clock_rate";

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

impl Compilation {
    pub fn attribute_values(&self) -> Map<String, Value> {
        serde_json::from_str(&self.attributes).unwrap_or_default()
    }

    /// A GPU may report another clock from one process to the next.
    pub fn attributes_but_clock(&self) -> Map<String, Value> {
        let mut attributes = self.attribute_values();
        attributes.remove(CLOCK);
        attributes
    }

    pub fn clock(&self) -> Option<u64> {
        self.attribute_values().get(CLOCK)?.as_u64()
    }

    pub fn is_fp8native(&self) -> bool {
        self.attribute_values().get("wmma_fp8_native") == Some(&true.into())
            && manifest::supports_fp8native(&self.arch, &self.switches)
    }
}

/// A code object for the right target, with the PTX that it was compiled from.
pub struct Object<'a> {
    pub ptx: &'a Ptx,
    pub bytes: Vec<u8>,
    pub kernels: Vec<String>,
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
    pub fn row_for<'a>(&self, fatbin: &'a HashedFatbin) -> Option<(&'a Ptx, RowId)> {
        fatbin.ptx.iter().rev().find_map(|ptx| Some((ptx, *self.rows.get(&*ptx.blake3.to_hex())?)))
    }

    /// With the fingerprint and the clock of `other`.
    pub fn signed_like(mut self, other: &Compilation) -> Self {
        let compilation = &mut self.compilation;
        self.zluda_version.replace_range(..compilation.build.len(), &other.build);
        compilation.build = other.build.clone();
        // As text, so that the attributes stay in ZLUDA's order.
        if let (Some(old), Some(new), Some(at)) =
            (compilation.clock(), other.clock(), compilation.attributes.find(CLOCK))
        {
            let rest = compilation.attributes.split_off(at);
            compilation.attributes += &rest.replacen(&old.to_string(), &new.to_string(), 1);
        }
        self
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
    rows_by_size: OnceCell<HashMap<u64, Vec<RowId>>>,
}

impl Cache {
    /// The database of a ZLUDA that was given `folder` for its cache.
    pub fn file_in(folder: &Utf8Path) -> Option<Utf8PathBuf> {
        let places = ["zluda/ComputeCache/zluda2.db", "zluda2.db", "zluda/ComputeCache/zluda.db"];
        places.into_iter().map(|place| folder.join(place)).find(|path| path.is_file())
    }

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
        Ok(Self { database, variants, builds, rows_by_size: OnceCell::new() })
    }

    pub fn object_for<'a>(
        &self,
        variant: &Variant,
        fatbin: &'a HashedFatbin,
    ) -> Result<Option<Object<'a>>> {
        let Some((ptx, row)) = variant.row_for(fatbin) else { return Ok(None) };
        let read = || -> Result<Object<'a>> {
            let bytes = self.object(row)?;
            code_object::check_target(&*bytes, &variant.compilation.arch)?;
            let kernels = code_object::kernels(&*bytes)?.into_iter().map(|kernel| kernel.name);
            Ok(Object { ptx, kernels: kernels.collect(), bytes })
        };
        let id = fatbin.identity.fnv;
        read().map(Some).with_context(|| format!("row {row} of ZLUDA's cache, for fatbin {id}"))
    }

    /// Whether any build has cached this very object.
    pub fn holds(&self, object: &OldObject) -> bool {
        let rows = self.rows_by_size.get_or_init(|| self.read_sizes().unwrap_or_default());
        let is_it =
            |row: &RowId| self.object(*row).is_ok_and(|bytes| Sha256::of(bytes) == object.sha256);
        rows.get(&object.bytes).is_some_and(|rows| rows.iter().any(is_it))
    }

    fn read_sizes(&self) -> Result<HashMap<u64, Vec<RowId>>> {
        let mut query =
            self.database.prepare("SELECT id, coalesce(length(binary), 0) FROM modules")?;
        let mut rows = HashMap::<u64, Vec<RowId>>::new();
        for row in query.query_map([], |row| <(RowId, i64)>::try_from(row))? {
            let (id, size) = row?;
            rows.entry(size as u64).or_default().push(id);
        }
        Ok(rows)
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
