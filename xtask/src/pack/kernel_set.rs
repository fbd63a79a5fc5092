//! A *kernel set*: a folder of hand-written `NAME.hsaco`, each of which replaces the DLL's kernel NAME.
//!
//! Its optional *list* gives, for each kernel, the hashes of the PTX that it was written for. With a
//! list, d4r *serves* a kernel only if the DLL's PTX has one of those.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use crate::formats::code_object::{GpuArch, Kernel, Symbol};
use crate::formats::digest::Fnv;
use crate::formats::kernel_list::{self, KernelList};
use crate::formats::text;
use crate::host::files;

pub const LIST: &str = "d4r-kernels.txt";
/// Marks a set with conservative arithmetic.
pub const ACCURACY: &str = "d4r-accuracy.txt";
/// Lists the objects that can store RGBA8, each with the hash of its own bytes.
pub const RGBA8: &str = "d4r-rgba8.txt";
/// Where a release keeps the sets that are so marked.
pub const ACCURACY_FOLDER: &str = "accuracy";
pub const EXTENSION: &str = ".hsaco";
/// Where a release for Windows keeps layers for d4r's own engine, which are never served: `gfx1201-swin-hip`.
pub const ENGINE_SUFFIX: &str = "-swin-hip";

const PREP: &str = "_prep";
/// Says how many blocks `NAME_prep` is launched with.
const PREP_BLOCKS: &str = "d4r_prep_blocks";
/// What follows NAME in its other *phases*: the kernels of its object that are launched before and after it.
const PHASES: [&str; 9] =
    [PREP, "_post1", "_post2", "_post3", "_post4", "_post5", "_post6", "_post7", "_post8"];

/// The kernel of which this is another phase.
pub fn main_phase(name: &str) -> Option<&str> {
    PHASES.iter().find_map(|phase| name.strip_suffix(phase))
}

/// Fails if ZLUDA would drop the object for the kernel `name`, which has these kernels and symbols.
pub fn check_prep(name: &str, kernels: &[Kernel], symbols: &[Symbol]) -> Result<()> {
    let prep = format!("{name}{PREP}");
    let is_blocks = |symbol: &Symbol| symbol.name == PREP_BLOCKS && symbol.size == 4;
    ensure!(
        kernels.iter().all(|kernel| kernel.name != prep) || symbols.iter().any(is_blocks),
        "it has `{prep}` and no global `{PREP_BLOCKS}` of 4 bytes, so ZLUDA drops it\ndefine that"
    );
    Ok(())
}

pub const LARGEST_LIST: u64 = 16 * files::MIB;

/// What a set has besides its objects.
#[derive(Default)]
pub struct KernelSet {
    pub list: Option<KernelList>,
    /// The first line of the accuracy marker.
    pub accuracy: Option<String>,
    /// The rows of `d4r-rgba8.txt` that are true of their objects, and its text.
    pub stores_rgba8: BTreeMap<String, Fnv>,
    pub rgba8_text: String,
    /// All other files, these three included, relative to the folder.
    pub other_files: Vec<Utf8PathBuf>,
}

impl KernelSet {
    pub fn read(folder: &Utf8Path) -> Result<Self> {
        let rgba8_text = read_text(folder, RGBA8)?.unwrap_or_default();
        let listed = kernel_list::parse(&rgba8_text).hashes;
        let mut stores_rgba8 = BTreeMap::new();
        for (name, path) in objects(folder)? {
            let Some(hashes) = listed.get(&name) else { continue };
            let mut hash = Fnv::EMPTY;
            hash.update(&files::read_regular(&path, super::LARGEST_OBJECT)?);
            stores_rgba8.extend(hashes.contains(&hash).then_some((name, hash)));
        }
        let mut other_files = files::list_below(folder)?;
        other_files.retain(|file| {
            kernel_of(file.as_str()).is_none() && !file.iter().any(|part| part.starts_with('.'))
        });
        Ok(Self {
            list: read_text(folder, LIST)?.map(|text| kernel_list::parse(&text)),
            accuracy: read_text(folder, ACCURACY)?
                .map(|text| text.lines().next().unwrap_or_default().trim().into()),
            stores_rgba8,
            rgba8_text,
            other_files,
        })
    }
}

pub fn read_text(folder: &Utf8Path, name: &str) -> Result<Option<String>> {
    let path = folder.join(name);
    let read = || Ok(text::decode(&files::read_regular(&path, LARGEST_LIST)?)?);
    files::is_present(&path).then(read).transpose()
}

/// The kernel of an object that lies directly in a set. `._NAME.hsaco` is what macOS leaves in archives.
pub fn kernel_of(file: &str) -> Option<&str> {
    let is_plain = !file.starts_with('.') && !file.contains(['/', '\\']);
    if is_plain { file.strip_suffix(EXTENSION) } else { None }
}

/// Each kernel's name, with its file.
pub fn objects(folder: &Utf8Path) -> Result<BTreeMap<String, Utf8PathBuf>> {
    let entries = files::list(folder)?.into_iter();
    Ok(entries.filter_map(|entry| Some((kernel_of(&entry.name)?.into(), entry.path))).collect())
}

pub fn is_set(folder: &Utf8Path) -> bool {
    files::is_present(&folder.join(LIST)) || objects(folder).is_ok_and(|found| !found.is_empty())
}

/// The name of a set's folder in a release: `gfx1201`, or `gfx1201-fp8` for native FP8.
pub struct ReleaseName {
    pub arch: GpuArch,
    pub is_fp8: bool,
}

impl ReleaseName {
    pub fn of(folder: &Utf8Path) -> Option<Self> {
        let name = folder.file_name()?;
        let plain = name.strip_suffix("-fp8");
        let arch: GpuArch = plain.unwrap_or(name).parse().ok()?;
        // A name such as `gfx1101-tuned` is the user's own.
        let is_target = arch.is_generic() || !arch.as_str().contains('-');
        is_target.then_some(Self { arch, is_fp8: plain.is_some() })
    }
}
