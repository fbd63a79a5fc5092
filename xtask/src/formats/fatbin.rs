//! Finding CUDA fatbins in any file, and reading the PTX in them.
//!
//! A *fatbin* is the container in which a CUDA program carries one module of GPU code. It has a
//! header and a row of *entries*. An entry is machine code for an NVIDIA GPU, which is of no use
//! here, or *PTX*: the portable assembly text that ZLUDA compiles, plain or packed with LZ4 or zstd.

use std::io::{self, Read, Seek, SeekFrom};

use anyhow::{Context, Result, bail, ensure};

use super::digest::{Fnv, Identity};
use super::ptx::{self, Outline};

/// The magic number, version 1 and a header size of 16. The magic number alone occurs by chance.
const SIGNATURE: [u8; 8] = [0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0];
const CONTAINER_HEADER: u64 = 16;
const ENTRY_HEADER: u64 = 64;
const KIND_PTX: u16 = 1;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;

const LARGEST_PTX: u64 = 128 << 20;
const MOST_ENTRIES: usize = 1024;
const MOST_FATBINS: usize = 200_000;
const MOST_DAMAGED: usize = 1000;
const CHUNK: usize = 1 << 16;

pub struct Fatbin {
    pub offset: u64,
    /// Header included.
    pub bytes: u64,
    /// In file order.
    pub ptx: Vec<PtxEntry>,
}

pub struct PtxEntry {
    offset: u64,
    stored_bytes: u64,
    compression: Option<Compression>,
    /// What the entry says that it holds once it is decompressed.
    pub bytes: u64,
}

#[derive(Clone, Copy)]
enum Compression {
    Lz4,
    Zstd,
}

#[derive(Debug, serde::Serialize)]
pub struct Damage {
    pub offset: u64,
    pub problem: String,
}

#[derive(Default)]
pub struct FatbinScan {
    pub fatbins: Vec<Fatbin>,
    pub damaged: Vec<Damage>,
}

pub trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

/// Finds every container. What lies inside a sound one is not searched.
pub fn find(file: &mut dyn Source) -> Result<FatbinScan> {
    let length = file.seek(SeekFrom::End(0))?;
    let finder = memchr::memmem::Finder::new(&SIGNATURE);
    let mut found = FatbinScan::default();
    let mut buffer = vec![0; CHUNK];
    let mut position = 0;
    let mut window_size = CHUNK;
    while length - position >= SIGNATURE.len() as u64 {
        let window = &mut buffer[..(length - position).min(window_size as u64) as usize];
        read_at(file, position, window)?;
        let Some(at) = finder.find(window) else {
            position += (window.len() - (SIGNATURE.len() - 1)) as u64;
            window_size = CHUNK;
            continue;
        };
        position += at as u64;
        // The next fatbin mostly follows closely, so a short read is enough to find it.
        window_size = 256;
        match read_container(file, position, length) {
            Ok(fatbin) => {
                position += fatbin.bytes;
                found.fatbins.push(fatbin);
            }
            Err(error) if error.is::<io::Error>() => return Err(error),
            Err(error) => {
                found.damaged.push(Damage { offset: position, problem: error.to_string() });
                position += SIGNATURE.len() as u64;
            }
        }
        ensure!(
            found.fatbins.len() <= MOST_FATBINS,
            "it holds more than the limit of {MOST_FATBINS} fatbins"
        );
        ensure!(
            found.damaged.len() <= MOST_DAMAGED,
            "it holds more than {MOST_DAMAGED} damaged fatbins"
        );
    }
    Ok(found)
}

fn read_at(file: &mut dyn Source, offset: u64, into: &mut [u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(into)
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn read_container(file: &mut dyn Source, offset: u64, file_length: u64) -> Result<Fatbin> {
    let cut_off = "it is cut off by the end of the file";
    ensure!(file_length - offset >= CONTAINER_HEADER, cut_off);
    let mut size = [0; 8];
    read_at(file, offset + 8, &mut size)?;
    let mut position = offset + CONTAINER_HEADER;
    let end = position
        .checked_add(u64::from_le_bytes(size))
        .filter(|end| *end <= file_length)
        .context(cut_off)?;
    ensure!(end > position, "it has no entries");

    let mut ptx = Vec::new();
    for index in 0..MOST_ENTRIES {
        ensure!(end - position >= ENTRY_HEADER, "entry {index} is cut off");
        let mut header = [0; ENTRY_HEADER as usize];
        read_at(file, position, &mut header)?;
        let field = |at: usize, width: usize| little_endian(&header[at..at + width]);
        let header_bytes = field(4, 4);
        let payload_bytes = field(8, 8);
        let flags = field(40, 8);
        ensure!(
            header_bytes >= ENTRY_HEADER && payload_bytes > 0,
            "entry {index} has a size of zero, or too small a header"
        );
        let payload = position + header_bytes;
        position = payload
            .checked_add(payload_bytes)
            .filter(|next| *next <= end)
            .with_context(|| format!("entry {index} is cut off"))?;
        if field(0, 2) == u64::from(KIND_PTX) {
            let compression = match (flags & FLAG_LZ4, flags & FLAG_ZSTD) {
                (0, 0) => None,
                (_, 0) => Some(Compression::Lz4),
                _ => Some(Compression::Zstd),
            };
            // The payload is padded, and decoders reject the padding.
            let (stored_bytes, bytes) = if compression.is_some() {
                (field(16, 4), field(56, 8))
            } else {
                (payload_bytes, payload_bytes)
            };
            ensure!(
                stored_bytes <= payload_bytes,
                "entry {index} has more compressed bytes than its payload"
            );
            ptx.push(PtxEntry { offset: payload, stored_bytes, compression, bytes });
        }
        if position == end {
            return Ok(Fatbin { offset, bytes: end - offset, ptx });
        }
    }
    bail!("it has more than the limit of {MOST_ENTRIES} entries")
}

fn section(
    file: &mut dyn Source,
    offset: u64,
    bytes: u64,
) -> io::Result<io::Take<&mut dyn Source>> {
    file.seek(SeekFrom::Start(offset))?;
    Ok(file.take(bytes))
}

/// Passes all of `source` to `each`, and fails unless that is `expected` bytes.
fn for_each_chunk(source: &mut dyn Read, expected: u64, each: &mut dyn FnMut(&[u8])) -> Result<()> {
    let mut buffer = vec![0; expected.min(CHUNK as u64) as usize + 1];
    let mut total = 0;
    while total <= expected
        && let count @ 1.. = source.read(&mut buffer)?
    {
        each(&buffer[..count]);
        total += count as u64;
    }
    ensure!(total == expected, "it does not hold the {expected} bytes that its header states");
    Ok(())
}

impl Fatbin {
    pub fn identity(&self, file: &mut dyn Source) -> Result<Identity> {
        let mut fnv = Fnv::EMPTY;
        for_each_chunk(&mut section(file, self.offset, self.bytes)?, self.bytes, &mut |chunk| {
            fnv.update(chunk)
        })?;
        Ok(Identity { fnv, bytes: self.bytes })
    }
}

pub struct Ptx {
    pub identity: Identity,
    /// The key of ZLUDA's cache.
    pub blake3: blake3::Hash,
    pub outline: Outline,
}

impl PtxEntry {
    /// Whether reading it may take memory in proportion to `bytes`.
    pub fn is_compressed(&self) -> bool {
        self.compression.is_some()
    }

    /// Like ZLUDA's, the digests leave out the NULs that pad the end of the text.
    pub fn examine(&self, file: &mut dyn Source) -> Result<Ptx> {
        let mut identity = Identity { fnv: Fnv::EMPTY, bytes: 0 };
        let mut blake3 = blake3::Hasher::new();
        let mut reader = ptx::Reader::default();
        let mut add = |text: &[u8]| {
            identity.fnv.update(text);
            identity.bytes += text.len() as u64;
            blake3.update(text);
        };
        // NULs count only once more text follows them.
        let mut held_back = 0;
        self.read(file, &mut |chunk| {
            let text = chunk.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
            if text > 0 {
                (0..std::mem::take(&mut held_back)).for_each(|_| add(&[0]));
                add(&chunk[..text]);
            }
            held_back += chunk.len() - text;
            reader.add(chunk);
        })?;
        Ok(Ptx { identity, blake3: blake3.finalize(), outline: reader.finish() })
    }

    fn read(&self, file: &mut dyn Source, each: &mut dyn FnMut(&[u8])) -> Result<()> {
        let mut stored = section(file, self.offset, self.stored_bytes)?;
        let Some(compression) = self.compression else {
            return for_each_chunk(&mut stored, self.bytes, each);
        };
        ensure!(
            self.bytes.max(self.stored_bytes) <= LARGEST_PTX,
            "it states {} bytes once decompressed, past the limit of 128 MiB",
            self.bytes
        );
        match compression {
            Compression::Zstd => {
                let stored = io::BufReader::new(stored);
                let mut text = ruzstd::decoding::StreamingDecoder::new_with_max_window_size(
                    stored,
                    LARGEST_PTX,
                )?;
                for_each_chunk(&mut text, self.bytes, each)
            }
            Compression::Lz4 => {
                ensure!(
                    self.bytes / 255 <= self.stored_bytes,
                    "it states {} bytes, more than its LZ4 data can hold",
                    self.bytes
                );
                let mut block = vec![0; self.stored_bytes as usize];
                stored.read_exact(&mut block)?;
                let mut text = vec![0; self.bytes as usize];
                let length = lz4_flex::block::decompress_into(&block, &mut text)
                    .map_err(|error| anyhow::anyhow!("bad LZ4 data: {error}"))?;
                for_each_chunk(&mut &text[..length], self.bytes, each)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sample_gives_its_expected_values() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/samples/fatbins");
        let table = std::fs::read_to_string(format!("{folder}/EXPECTED.tsv")).unwrap();
        let rows: Vec<Vec<&str>> =
            table.lines().skip(1).map(|row| row.split('\t').collect()).collect();
        let files: Vec<_> = rows.chunk_by(|a, b| a[0] == b[0]).collect();
        assert_eq!(files.len(), 32);
        for rows in files {
            // The padding makes the signature straddle two reads.
            let mut bytes = vec![0xba; CHUNK - 3];
            bytes.extend(std::fs::read(format!("{folder}/{}", rows[0][0])).unwrap());
            let mut file = io::Cursor::new(bytes);
            let found = find(&mut file).unwrap();
            assert_eq!((found.fatbins.len(), found.damaged.len()), (1, 0));
            assert_eq!(
                found.fatbins[0].identity(&mut file).unwrap().to_string(),
                format!("{} {}", rows[0][1], rows[0][2])
            );
            let digests =
                found.fatbins[0].ptx.iter().map(|entry| entry.examine(&mut file).unwrap());
            let actual: Vec<_> =
                digests.map(|ptx| format!("{} {}", ptx.identity, ptx.blake3)).collect();
            let expected: Vec<_> = rows
                .iter()
                .filter(|row| row[4] == "1")
                .map(|row| format!("{} {} {}", row[8], row[7], row[9]))
                .collect();
            assert_eq!(actual, expected, "{}", rows[0][0]);
        }
    }
}
