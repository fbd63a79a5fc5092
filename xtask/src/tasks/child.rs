//! The hidden tasks, which other tasks start as child processes.

use std::io::{Read, Seek, SeekFrom};

use anyhow::{Context, Result};
use camino::Utf8PathBuf;
use serde::Serialize;

use crate::demo;
use crate::formats::code_object::GpuArch;
use crate::host::{files, loads, os};
#[cfg(sqlite)]
use crate::pack::compile::driver::Driver;
use crate::ui::Report;

#[derive(clap::Subcommand)]
pub enum Child {
    /// For capture-runtime: loads each library
    #[command(hide = true)]
    LoadLibraries { files: Vec<Utf8PathBuf> },
    /// For compile-pack: has ZLUDA load the fatbin at a place in a file
    #[cfg(sqlite)]
    #[command(hide = true)]
    LoadModule {
        library: Utf8PathBuf,
        file: Utf8PathBuf,
        offset: u64,
        bytes: u64,
        /// The folder in which to list the loaded libraries, once ZLUDA has found a GPU
        trace: Utf8PathBuf,
        stand_in: Vec<Utf8PathBuf>,
    },
    /// The demo's benchmark and check: prints simulated timings for D4R_MICROCUDA_PACK
    #[command(hide = true)]
    DemoBenchmark,
    /// For the stand-in library: caches the sample object of a fatbin
    #[cfg(sqlite)]
    #[command(hide = true)]
    DemoCompile { library: Utf8PathBuf, fatbin: Utf8PathBuf, target: GpuArch, clock: u32 },
}

#[derive(Default, Serialize)]
pub struct Said {
    text: String,
}

impl Child {
    pub fn run(self) -> Result<Said> {
        match self {
            Self::LoadLibraries { files } => {
                for file in &files {
                    os::load_library(file)
                        .with_context(|| file.file_name().unwrap_or("").to_string())?;
                }
            }
            #[cfg(sqlite)]
            Self::LoadModule { library, file, offset, bytes, trace, stand_in } => {
                let mut file = files::open(&file)?;
                let mut fatbin = Vec::new();
                file.seek(SeekFrom::Start(offset))?;
                file.take(bytes).read_to_end(&mut fatbin)?;
                for file in &stand_in {
                    os::load_library(file).context("the stand-in for ROCm does not load")?;
                }
                let driver = Driver::open(&library)?;
                loads::list(&trace)?;
                let loaded = driver.load_module(&fatbin);
                loads::list(&trace).and(loaded)?;
            }
            Self::DemoBenchmark => return Ok(Said { text: demo::benchmark()? }),
            #[cfg(sqlite)]
            Self::DemoCompile { library, fatbin, target, clock } => {
                demo::compile(&library, &fatbin, target, clock)?
            }
        }
        Ok(Said::default())
    }
}

impl Report for Said {
    fn text(&self) -> String {
        self.text.clone()
    }
}
