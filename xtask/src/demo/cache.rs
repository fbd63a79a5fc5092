//! The cache that ZLUDA would have filled, made from the objects of the sample packs.

use anyhow::{Context, Result};
use camino::Utf8Path;
use rusqlite::Connection;

use super::{LIBRARY, VARIANTS};
use crate::formats::fatbin;
use crate::formats::switches::split_zluda_version;
use crate::host::files;
use crate::pack::{Pack, zluda_cache};

/// Writes `zluda2.db`, and the library that is to have filled it.
pub fn write(folder: &Utf8Path) -> Result<()> {
    fs_err::write(
        folder.join(LIBRARY),
        "A stand-in for the ZLUDA library that filled zluda2.db.\n",
    )?;
    let fingerprint = zluda_cache::fingerprint(&folder.join(LIBRARY))?;
    let database = Connection::open(folder.join("zluda2.db"))?;
    database.execute_batch(
        "BEGIN; CREATE TABLE modules (id INTEGER PRIMARY KEY, hash TEXT, zluda_version TEXT, device TEXT, backend_key TEXT, binary BLOB)",
    )?;
    let mut dll = files::open(&folder.join("packs/standin.dll"))?;
    let fatbins = fatbin::find(&mut dll)?.fatbins;
    for variant in VARIANTS {
        let pack = Pack::open(&folder.join("packs").join(variant))?;
        let header = &pack.manifest.header;
        let (_, switches) =
            split_zluda_version(header.zluda.as_deref().context("a sample has no `# zluda` line")?);
        let version = format!("standin+{fingerprint}+{switches}");
        let attributes = serde_json::to_string(&header.attributes)?;
        for fatbin in &fatbins {
            let module = pack.manifest.module(fatbin.identity(&mut dll)?.fnv);
            let (Some(module), Some(ptx)) = (module, fatbin.ptx.last()) else { continue };
            let hash = ptx.digests(&mut dll)?.blake3.to_string();
            let object = fs_err::read(pack.object_path(module))?;
            database.execute(
                "INSERT INTO modules VALUES (NULL, ?, ?, ?, ?, ?)",
                (hash, &version, header.arch.as_str(), &attributes, object),
            )?;
        }
    }
    Ok(database.execute_batch("COMMIT")?)
}
