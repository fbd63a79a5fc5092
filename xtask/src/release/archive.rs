//! The zip and its checksum. Their bytes depend only on names, contents, links and run bits.

use std::io::{self, BufWriter, Read, Write};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use flate2::Compression;
use flate2::write::DeflateEncoder;
use rawzip::time::UtcDateTime;
use rawzip::{CompressionMethod, ZipArchiveWriter};

use super::contents::{Contents, Member};
use crate::formats::digest::Sha256;
use crate::host::stage::Stage;
use crate::host::{files, interrupt, paths};
use crate::ui::{self, Progress};

/// Each of our archives ends in this and its *seal*: the digest of all before that. So none is replaced that
/// the user has made, or has added to; `zip` would keep the comment.
const COMMENT: &str = "Made by xtask dist, format 1, ";
const SEAL_LENGTH: usize = 64;

const FOLDER_MODE: u32 = 0o040_755;
const FILE_MODE: u32 = 0o100_644;
const PROGRAM_MODE: u32 = 0o100_755;
const LINK_MODE: u32 = 0o120_777;

fn checksum_file(archive: &Utf8Path) -> Utf8PathBuf {
    format!("{archive}.sha256").into()
}

/// The seal that a file should have. It is then at the place of that.
fn seal_for(file: &mut fs_err::File) -> Result<String> {
    let sealed = file.metadata()?.len().saturating_sub(SEAL_LENGTH as u64);
    Ok(files::copy_hashing(&mut file.take(sealed), &mut io::sink())?.to_string())
}

fn is_sealed(archive: &Utf8Path) -> Result<bool> {
    let mut file = files::open(archive)?;
    let seal = seal_for(&mut file)?;
    Ok(io::read_to_string(file)? == seal)
}

pub fn check_replaceable(archive: &Utf8Path) -> Result<()> {
    let advice = "move it away, or name another archive";
    ensure!(
        !files::is_present(archive) || is_sealed(archive).unwrap_or(false),
        "`{archive}` exists, and is not as `dist` has made it\n{advice}"
    );
    let checksum = checksum_file(archive);
    let is_one_checksum = |text: String| {
        let line = text.strip_suffix(&format!("  {}\n", archive.file_name().unwrap_or("")));
        line.is_some_and(|digest| digest.parse::<Sha256>().is_ok())
    };
    ensure!(
        !files::is_present(&checksum)
            || checksum.is_file()
                && files::read_text(&checksum, files::MIB).is_ok_and(is_one_checksum),
        "`{checksum}` exists, and is not as `dist` writes it\n{advice}"
    );
    Ok(())
}

/// `archive` is resolved. Returns its digest.
pub fn write(contents: &Contents, library: Sha256, archive: &Utf8Path) -> Result<Sha256> {
    let stage = Stage::begin(archive)?;
    let name = archive.file_name().unwrap_or("");
    let staged = stage.folder().join(name);
    ui::note(format_args!("archiving {}", ui::size(contents.bytes())));
    write_zip(contents, time_of(library), &staged)
        .with_context(|| format!("cannot write `{archive}`"))?;
    contents.ensure_unchanged()?;
    let digest = files::sha256(&staged)?;
    fs_err::write(checksum_file(&staged), format!("{digest}  {name}\n"))?;
    interrupt::check()?;
    check_replaceable(archive)?;
    stage.publish_file(&staged)?;
    stage.publish_file(&checksum_file(&staged))?;
    Ok(digest)
}

/// d4r's ZLUDA keys its cache of kernels by its library's size and mtime, so one fixed time for every release could
/// serve stale ones. This one lies between 2000 and 2009, and follows from the library. A zip counts in steps of two seconds.
fn time_of(library: Sha256) -> UtcDateTime {
    const YEAR_2000: i64 = 946_684_800;
    let [a, b, c, d, ..] = library.0;
    UtcDateTime::from_unix(YEAR_2000 + 2 * i64::from(u32::from_be_bytes([a, b, c, d]) >> 5))
}

fn write_zip(contents: &Contents, time: UtcDateTime, to: &Utf8Path) -> Result<()> {
    let mut zip = ZipArchiveWriter::new(BufWriter::new(fs_err::File::create_new(to)?));
    zip.set_comment(format!("{COMMENT}{:SEAL_LENGTH$}", ""));
    let mut meter =
        Meter { progress: Progress::start("Archiving", 0), done: 0, all: contents.bytes() };
    for (name, member) in &contents.members {
        match member {
            Member::Folder => {
                zip.new_dir(&*format!("{name}/"))
                    .last_modified(time)
                    .unix_permissions(FOLDER_MODE)
                    .create()?;
            }
            Member::Link { target } => {
                let (mut entry, config) = zip
                    .new_file(&**name)
                    .last_modified(time)
                    .unix_permissions(LINK_MODE)
                    .start()?;
                let mut data = config.wrap(&mut entry);
                data.write_all(paths::with_slashes(target).as_bytes())?;
                let (_, descriptor) = data.finish()?;
                entry.finish(descriptor)?;
            }
            Member::File { is_program, .. } => {
                let mode = if *is_program { PROGRAM_MODE } else { FILE_MODE };
                let file = zip.new_file(&**name).last_modified(time).unix_permissions(mode);
                let (mut entry, config) =
                    file.compression_method(CompressionMethod::DEFLATE).start()?;
                let mut data = config.wrap(DeflateEncoder::new(&mut entry, Compression::default()));
                let mut source =
                    Metered { file: files::open(&contents.path(name))?, meter: &mut meter };
                let digest = files::copy_hashing(&mut source, &mut data)?;
                ensure!(digest == contents.digests[name], contents.complaint_of_change(name));
                let (encoder, descriptor) = data.finish()?;
                encoder.finish()?;
                entry.finish(descriptor)?;
            }
            Member::Special => {}
        }
    }
    zip.finish()?.flush()?;
    let mut file = fs_err::OpenOptions::new().read(true).write(true).open(to)?;
    let seal = seal_for(&mut file)?;
    Ok(file.write_all(seal.as_bytes())?)
}

/// Counts bytes, and shows them as MiB.
struct Meter {
    progress: Progress,
    done: u64,
    all: u64,
}

/// A file whose reading shows progress, and stops at an interrupt.
struct Metered<'a> {
    file: fs_err::File,
    meter: &'a mut Meter,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        interrupt::check().map_err(io::Error::other)?;
        let count = self.file.read(buffer)?;
        let Meter { progress, done, all } = self.meter;
        *done += count as u64;
        progress.reach(*done / files::MIB, *all / files::MIB);
        Ok(count)
    }
}
