//! An AMDGPU *code object*: the ELF file that holds a module's compiled kernels.
//!
//! Its *target* is the GPU that it runs on, such as `gfx1101`. Its *metadata* lists each kernel with its
//! arguments and the registers and memory that it uses. That is a MessagePack note for each file that was linked.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian, ReadRef};
use serde::{Deserialize, Serialize};

type Elf = FileHeader64<LittleEndian>;

const OS_ABI_HSA: u8 = 64;
const METADATA_NOTE: u32 = 32;
const LARGEST_METADATA: u64 = 64 << 20;

/// The low byte of `e_flags` for each target.
#[rustfmt::skip]
const TARGETS: [(u8, &str); 27] = [
    (0x33, "gfx1010"), (0x34, "gfx1011"), (0x35, "gfx1012"), (0x42, "gfx1013"),
    (0x36, "gfx1030"), (0x37, "gfx1031"), (0x38, "gfx1032"), (0x39, "gfx1033"),
    (0x3e, "gfx1034"), (0x3d, "gfx1035"), (0x45, "gfx1036"),
    (0x41, "gfx1100"), (0x46, "gfx1101"), (0x47, "gfx1102"), (0x44, "gfx1103"),
    (0x43, "gfx1150"), (0x4a, "gfx1151"), (0x55, "gfx1152"), (0x58, "gfx1153"),
    (0x48, "gfx1200"), (0x4e, "gfx1201"), (0x49, "gfx1250"), (0x5a, "gfx1251"),
    (0x52, "gfx10-1-generic"), (0x53, "gfx10-3-generic"), (0x54, "gfx11-generic"),
    (0x59, "gfx12-generic"),
];

/// A GPU's name without features, such as `gfx1101`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct GpuArch(String);

impl GpuArch {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_generic(&self) -> bool {
        self.0.ends_with("-generic")
    }

    /// The low byte of an object's `e_flags`, if the target is one that we know.
    pub fn machine(&self) -> Option<u8> {
        TARGETS.iter().find(|(_, name)| *name == self.0).map(|(machine, _)| *machine)
    }

    /// Whether code for this target runs on a GPU. Generic code runs on a whole family.
    pub fn runs_on(&self, gpu: &Self) -> bool {
        let families: &[&str] = match &*self.0 {
            "gfx10-1-generic" => &["gfx101"],
            "gfx10-3-generic" => &["gfx103"],
            "gfx11-generic" => &["gfx110", "gfx115"],
            "gfx12-generic" => &["gfx120"],
            _ => &[],
        };
        self == gpu || families.iter().any(|family| gpu.0.starts_with(family))
    }

    /// From HIP's name for a device, which may end in features: `gfx90a:xnack-`.
    pub fn of_device(name: &str) -> Result<Self> {
        name.split(':').next().unwrap_or(name).to_ascii_lowercase().parse()
    }
}

impl FromStr for GpuArch {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        ensure!(
            name.len() > 3 && name.starts_with("gfx") && name.chars().all(plain),
            "`{name}` is no GPU's name: write it like gfx1101, in lower case and without features"
        );
        Ok(Self(name.into()))
    }
}

impl fmt::Display for GpuArch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.target", default)]
    target: String,
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<Kernel>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Kernel {
    #[serde(rename = ".name")]
    pub name: String,
    #[serde(rename = ".args")]
    pub arguments: Vec<Argument>,
    #[serde(rename = ".wavefront_size")]
    pub wave_size: u32,
    #[serde(rename = ".vgpr_count")]
    pub vgprs: u32,
    #[serde(rename = ".sgpr_count")]
    pub sgprs: u32,
    #[serde(rename = ".vgpr_spill_count")]
    pub vgpr_spills: u32,
    #[serde(rename = ".sgpr_spill_count")]
    pub sgpr_spills: u32,
    #[serde(rename = ".private_segment_fixed_size")]
    pub scratch_bytes: u32,
    #[serde(rename = ".group_segment_fixed_size")]
    pub lds_bytes: u32,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub largest_workgroup: u32,
    #[serde(rename = ".reqd_workgroup_size")]
    pub required_workgroup: Vec<u32>,
    #[serde(rename = ".workgroup_processor_mode")]
    pub wgp_mode: Flag,
}

/// LLVM has written flags both as numbers and as booleans.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(untagged)]
pub enum Flag {
    Number(u8),
    Boolean(bool),
}

impl Flag {
    pub fn is_set(self) -> bool {
        !matches!(self, Self::Number(0) | Self::Boolean(false))
    }
}

impl Default for Flag {
    fn default() -> Self {
        Self::Boolean(false)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Argument {
    #[serde(rename = ".offset")]
    offset: u32,
    #[serde(rename = ".size")]
    size: u32,
    #[serde(rename = ".value_kind")]
    kind: String,
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} bytes at {}", self.kind, self.size, self.offset)
    }
}

impl Kernel {
    /// The arguments that a launch passes. The hidden ones, which the GPU runtime fills in, are left
    /// out: they depend on which helper code is linked, and so may differ between variants.
    pub fn explicit_arguments(&self) -> Vec<&Argument> {
        self.arguments.iter().filter(|argument| !argument.kind.starts_with("hidden_")).collect()
    }
}

fn header<'a>(data: impl ReadRef<'a>) -> Result<&'a Elf> {
    ensure!(
        !matches!(data.read_bytes_at(0, 4), Ok(b"__CL" | b"CCOB")),
        "it is an offload bundle, as hipcc writes, and not the code object inside\nunwrap it with `clang-offload-bundler --unbundle`, or compile with --no-gpu-bundle-output"
    );
    let header = Elf::parse(data).ok().context("it is not a code object: no 64-bit ELF header")?;
    ensure!(
        header.e_machine(LittleEndian) == elf::EM_AMDGPU
            && header.e_type(LittleEndian) == elf::ET_DYN
            && header.e_ident.os_abi.0 == OS_ABI_HSA,
        "it is an ELF file, but not a linked AMDGPU code object"
    );
    let sections = u64::from(header.e_shnum(LittleEndian)) * 64;
    let end = header.e_shoff(LittleEndian).saturating_add(sections);
    ensure!(data.len().is_ok_and(|len| end <= len), "the code object is cut short");
    Ok(header)
}

fn metadata<'a>(data: impl ReadRef<'a>) -> Result<Vec<Metadata>> {
    let mut parts = Vec::new();
    let mut note_bytes = 0_u64;
    for section in header(data)?.section_headers(LittleEndian, data)? {
        if section.sh_type(LittleEndian) == elf::SHT_NOTE {
            note_bytes = note_bytes.saturating_add(section.sh_size(LittleEndian));
            ensure!(note_bytes <= LARGEST_METADATA, "its metadata is larger than 64 MiB");
        }
        let Some(mut notes) = section.notes(LittleEndian, data)? else { continue };
        while let Some(note) = notes.next()? {
            if note.name() == b"AMDGPU" && note.n_type(LittleEndian).0 == METADATA_NOTE {
                let mut decoder = rmp_serde::Deserializer::from_read_ref(note.desc());
                decoder.set_max_depth(32);
                parts.push(Metadata::deserialize(&mut decoder).context("its metadata is damaged")?);
            }
        }
    }
    ensure!(
        !parts.is_empty(),
        "the code object has no AMDGPU metadata in its sections\nif it was stripped, build it again"
    );
    Ok(parts)
}

pub fn target<'a>(data: impl ReadRef<'a>) -> Result<GpuArch> {
    let mach = header(data)?.e_flags(LittleEndian).0 as u8;
    if let Some((_, name)) = TARGETS.iter().find(|(known, _)| *known == mach) {
        return Ok(GpuArch(name.to_string()));
    }
    let parts = metadata(data)?;
    let (_, device) = parts.iter().find_map(|part| part.target.split_once("--")).with_context(|| {
        format!("it is for a GPU that we do not know by its number, {mach:#x}, and its metadata does not name it\nadd `amdhsa.target` there")
    })?;
    GpuArch::of_device(device)
}

/// The settings of XNACK and SRAM ECC that an object needs of its GPU. `None` where any will do.
#[derive(Clone, Copy, Default)]
pub struct Modes([Option<bool>; 2]);

pub fn modes<'a>(data: impl ReadRef<'a>) -> Result<Modes> {
    let header = header(data)?;
    // Before code object version 4, these bits meant something else.
    let flags = if header.e_ident.abi_version < 2 { 0 } else { header.e_flags(LittleEndian).0 };
    Ok(Modes(
        [8, 10].map(|shift| [None, None, Some(false), Some(true)][(flags >> shift & 3) as usize]),
    ))
}

/// Fails if no GPU could load all of these objects.
pub fn check_modes_agree(objects: &[(impl fmt::Display, Modes)]) -> Result<()> {
    for (at, mode) in ["XNACK", "SRAM ECC"].into_iter().enumerate() {
        let needing = |setting| objects.iter().find(|(_, modes)| modes.0[at] == Some(setting));
        if let Some(((on, _), (off, _))) = needing(true).zip(needing(false)) {
            bail!(
                "{on} needs {mode} on and {off} needs it off, so HIP will not load both\ncompile them for the same target, features included"
            );
        }
    }
    Ok(())
}

/// Fails for what HIP refuses to load, whatever the GPU.
pub fn check_loads<'a>(data: impl ReadRef<'a>) -> Result<()> {
    let sections = header(data)?.sections(LittleEndian, data)?;
    ensure!(
        sections.section_by_name(LittleEndian, b".strtab").is_some(),
        "it is stripped, and HIP loads no object without the section .strtab\nbuild it again, and do not strip it"
    );
    if let Some(symbol) = symbols(data)?.iter().find(|symbol| !symbol.is_defined) {
        bail!(
            "its symbol `{}` is undefined, so HIP will not load it\nlink in what defines it",
            symbol.name
        );
    }
    Ok(())
}

/// The GPU on which the most of these run.
pub fn commonest_target(targets: &[GpuArch]) -> Option<GpuArch> {
    let running_on = |gpu: &&GpuArch| targets.iter().filter(|target| target.runs_on(gpu)).count();
    BTreeSet::from_iter(targets).into_iter().max_by_key(running_on).cloned()
}

/// Fails unless `data` is a whole code object for `arch`.
pub fn check_target<'a>(data: impl ReadRef<'a>, arch: &GpuArch) -> Result<()> {
    let target = target(data)?;
    ensure!(target.runs_on(arch), "it is a code object for {target}, among those for {arch}");
    Ok(())
}

pub fn kernels<'a>(data: impl ReadRef<'a>) -> Result<Vec<Kernel>> {
    Ok(metadata(data)?.into_iter().flat_map(|part| part.kernels).collect())
}

/// The metadata has no code size and `.text` is padded, so only a function's symbol gives that.
pub struct Symbol {
    pub name: String,
    pub size: u64,
    pub is_function: bool,
    is_defined: bool,
}

/// Those that the loader sees.
pub fn symbols<'a>(data: impl ReadRef<'a>) -> Result<Vec<Symbol>> {
    let sections = header(data)?.sections(LittleEndian, data)?;
    let table = sections.symbols(LittleEndian, data, elf::SHT_DYNSYM)?;
    // The first entry is no symbol.
    let symbols = table.iter().skip(1).map(|symbol| {
        Ok(Symbol {
            name: String::from_utf8_lossy(table.symbol_name(LittleEndian, symbol)?).into(),
            size: symbol.st_size(LittleEndian),
            is_function: symbol.st_type() == elf::STT_FUNC,
            is_defined: !symbol.is_undefined(LittleEndian),
        })
    });
    symbols.collect()
}
