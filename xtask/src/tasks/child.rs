//! The hidden tasks, which other tasks start as child processes.

use std::io::{Read, Seek, SeekFrom};

use anyhow::{Context, Result};
use camino::Utf8PathBuf;
use serde::Serialize;

use crate::demo;
use crate::host::{files, os};
use crate::pack::driver::Driver;
use crate::ui::Report;

#[derive(clap::Subcommand)]
pub enum Child {
    /// For capture-runtime: loads each library
    #[command(hide = true)]
    LoadLibraries { files: Vec<Utf8PathBuf> },
    /// For compile-pack: has ZLUDA load the fatbin at a place in a file, or only name its GPU
    #[command(hide = true)]
    LoadModule {
        library: Utf8PathBuf,
        file: Option<Utf8PathBuf>,
        offset: Option<u64>,
        bytes: Option<u64>,
    },
    /// The demo's benchmark and check: prints simulated timings for D4R_MICROCUDA_PACK
    #[command(hide = true)]
    DemoBenchmark,
    /// For the stand-in library: caches the sample object of a fatbin
    #[cfg(sqlite)]
    #[command(hide = true)]
    DemoCompile { library: Utf8PathBuf, fatbin: Utf8PathBuf },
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
            Self::LoadModule { library, file: None, .. } => {
                return Ok(Said {
                    text: format!("device: {}", Driver::open(&library)?.device_name()),
                });
            }
            Self::LoadModule { library, file: Some(file), offset, bytes } => {
                let (mut file, mut fatbin) = (files::open(&file)?, Vec::new());
                file.seek(SeekFrom::Start(offset.unwrap_or(0)))?;
                file.take(bytes.unwrap_or(u64::MAX)).read_to_end(&mut fatbin)?;
                Driver::open(&library)?.load_module(&fatbin)?;
            }
            Self::DemoBenchmark => return Ok(Said { text: demo::benchmark()? }),
            #[cfg(sqlite)]
            Self::DemoCompile { library, fatbin } => demo::compile(&library, &fatbin)?,
        }
        Ok(Said::default())
    }
}

impl Report for Said {
    fn text(&self) -> String {
        self.text.clone()
    }
}
