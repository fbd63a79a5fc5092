//! The rows that ZLUDA would have put into its cache, made from the objects of the sample packs.

use std::io::Cursor;

use anyhow::{Context, Result, ensure};
use camino::Utf8Path;
use rusqlite::Connection;

use super::{LIBRARY, VARIANTS, sample};
use crate::formats::code_object::GpuArch;
use crate::formats::switches::{self, FP8_NATIVE, Switches, split_zluda_version};
use crate::formats::{fatbin, manifest, text};
use crate::host::{env, files};
use crate::pack::MANIFEST;
use crate::pack::compile::zluda_cache;

const E_FLAGS: usize = 0x30;

/// Writes `zluda2.db` with every variant of every fatbin, for `make-pack`.
pub fn write(folder: &Utf8Path) -> Result<()> {
    let database = open(&folder.join("zluda2.db"))?;
    for variant in VARIANTS {
        add_rows(&database, &folder.join(LIBRARY), sample("packs/standin.dll")?, variant, None)?;
    }
    Ok(database.execute_batch("COMMIT")?)
}

/// What a compile has that the samples were not made with.
struct Asked {
    switches: Switches,
    target: GpuArch,
    clock: u32,
}

/// Caches one fatbin as ZLUDA does, with the switches and the cache folder of the environment.
pub fn compile(library: &Utf8Path, fatbin: &Utf8Path, target: GpuArch, clock: u32) -> Result<()> {
    let names = env::names().filter(|name| name.starts_with(switches::PREFIX));
    let switches =
        Switches(names.filter_map(|name| Some((name.clone(), env::var(&name)?))).collect());
    let folder = env::var("ZLUDA_CACHE_DIR").context("ZLUDA_CACHE_DIR is not set")?;
    let database = open(&Utf8Path::new(&folder).join("zluda2.db"))?;
    let fatbin = files::read(fatbin, files::MIB)?;
    let variant = switches.variant_name(&switches);
    ensure!(
        add_rows(&database, library, &fatbin, &variant, Some(&Asked { switches, target, clock }))?
            > 0,
        "no sample has that module"
    );
    Ok(database.execute_batch("COMMIT")?)
}

fn open(path: &Utf8Path) -> Result<Connection> {
    let database = Connection::open(path)?;
    database.execute_batch(
        "PRAGMA synchronous = OFF; BEGIN; CREATE TABLE IF NOT EXISTS modules
        (id INTEGER PRIMARY KEY, hash TEXT, zluda_version TEXT, device TEXT, backend_key TEXT, binary BLOB)",
    )?;
    Ok(database)
}

/// Adds a row for each fatbin in `file` that the sample variant has. Returns their number.
fn add_rows(
    database: &Connection,
    library: &Utf8Path,
    file: &[u8],
    variant: &str,
    asked: Option<&Asked>,
) -> Result<usize> {
    let pack = manifest::parse(&text::decode(sample(&format!("packs/{variant}/{MANIFEST}"))?)?)
        .manifest
        .context("a sample is damaged")?;
    let (_, own_switches) = split_zluda_version(pack.header.zluda.as_deref().unwrap_or(""));
    let mut switches = own_switches.to_string();
    let mut attributes = pack.header.attributes.clone();
    let mut target = &pack.header.arch;
    if let Some(asked) = asked {
        (switches, target) = (asked.switches.clone().compared().to_string(), &asked.target);
        attributes.insert("clock_rate".into(), asked.clock.into());
        attributes.insert("wmma_fp8_native".into(), asked.switches.is_on(FP8_NATIVE).into());
    }
    let version = format!("standin+{}+{switches}", zluda_cache::fingerprint(library)?);
    let attributes = serde_json::to_string(&attributes)?;
    let mut file = Cursor::new(file);
    let mut added = 0;
    for fatbin in fatbin::find(&mut file)?.fatbins {
        let module = pack.module(fatbin.identity(&mut file)?.fnv);
        let (Some(module), Some(ptx)) = (module, fatbin.ptx.last()) else { continue };
        let hash = ptx.examine(&mut file)?.blake3.to_string();
        let mut object =
            sample(&format!("packs/{variant}/modules/{}", module.file.as_str()))?.to_vec();
        // For another target it is only labelled anew.
        object[E_FLAGS] = target.machine().context("no such target is known")?;
        added += database.execute(
            "INSERT INTO modules VALUES (NULL, ?, ?, ?, ?, ?)",
            (hash, &version, target.as_str(), &attributes, object),
        )?;
    }
    Ok(added)
}
