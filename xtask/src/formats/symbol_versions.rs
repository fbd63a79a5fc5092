//! The *symbol versions* that an ELF file needs of its libraries, such as `GLIBC_2.35`.
//!
//! They are read from its table of needs, as the loader does. Its symbols would not show one such as
//! `GLIBC_ABI_GNU2_TLS`, which no symbol has.

use anyhow::{Result, ensure};
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, FileKind, ReadRef};

const GPU_MACHINES: [elf::Machine; 2] = [elf::EM_AMDGPU, elf::EM_CUDA];

/// There are none for a file that is no ELF, or is for a GPU.
pub fn needed<'a>(data: impl ReadRef<'a>) -> Result<Vec<String>> {
    match FileKind::parse(data) {
        Ok(FileKind::Elf32) => of_elf::<FileHeader32<Endianness>>(data),
        Ok(FileKind::Elf64) => of_elf::<FileHeader64<Endianness>>(data),
        _ => Ok(Vec::new()),
    }
}

fn of_elf<'a, Elf: FileHeader>(data: impl ReadRef<'a>) -> Result<Vec<String>> {
    let header = Elf::parse(data)?;
    let endian = header.endian()?;
    let mut versions = Vec::new();
    if GPU_MACHINES.contains(&header.e_machine(endian)) {
        return Ok(versions);
    }
    let sections = header.sections(endian, data)?;
    let segments = header.program_headers(endian, data)?;
    let is_dynamic = segments.iter().any(|segment| segment.p_type(endian) == elf::PT_DYNAMIC);
    ensure!(!is_dynamic || !sections.is_empty(), "its section headers have been stripped");
    if let Some((mut libraries, link)) = sections.gnu_verneed(endian, data)? {
        let names = sections.strings(endian, data, link)?;
        while let Some((_, mut needs)) = libraries.next()? {
            while let Some(need) = needs.next()? {
                ensure!(versions.len() < 10_000, "its table of versions is damaged");
                versions.push(String::from_utf8_lossy(need.name(endian, names)?).into());
            }
        }
    }
    Ok(versions)
}
