use std::time::Duration;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use crate::cmodule::cache::Cache;
use crate::cmodule::prune::{self, CachedModule};
use crate::ui::{self, Report};

/// List or prune the cache of compiled modules
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask module-cache prune --max-size 500M --max-age 30d")]
pub struct ModuleCache {
    #[command(subcommand)]
    action: Action,
    /// The module cache [default: as for compile-module]
    #[arg(long, value_name = "DIR", global = true)]
    cache_dir: Option<Utf8PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the cached modules, the most recently used first
    List,
    /// Remove the least recently used modules, but none that is being built; nothing else removes a sound one
    #[command(group = clap::ArgGroup::new("limit").required(true).multiple(true))]
    Prune {
        /// Keep at most this much: bytes, or a number with K, M or G
        #[arg(long, value_name = "SIZE", group = "limit", value_parser = size)]
        max_size: Option<u64>,
        /// Keep only what was used this recently: a number with s, m, h or d
        #[arg(long, value_name = "AGE", group = "limit", value_parser = age)]
        max_age: Option<Duration>,
    },
}

fn amount(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let (_, factor) =
        units.iter().find(|(unit, _)| unit.eq_ignore_ascii_case(&text[number.len()..]))?;
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0)?;
    Some((number * *factor as f64) as u64)
}

fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim_end_matches(['B', 'b']).trim_end_matches('i');
    amount(text, &[("", 1), ("k", 1 << 10), ("m", 1 << 20), ("g", 1 << 30)])
        .ok_or("write it like 500M or 2G")
}

fn age(text: &str) -> Result<Duration, &'static str> {
    let seconds = if text == "0" {
        Some(0)
    } else {
        amount(text, &[("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)])
    };
    seconds.map(Duration::from_secs).ok_or("write it with a unit, like 30d, 12h, 5m or 90s")
}

#[derive(Serialize)]
pub struct Contents {
    cache: Utf8PathBuf,
    bytes: u64,
    modules: Vec<CachedModule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    removed: Option<Vec<CachedModule>>,
}

impl ModuleCache {
    pub fn run(self, root: Option<&Utf8Path>) -> Result<Contents> {
        let cache = Cache::locate(self.cache_dir.as_deref(), root)?;
        let (removed, modules) = match self.action {
            Action::List => (None, prune::list(&cache)?),
            Action::Prune { max_size, max_age } => prune::prune(&cache, max_size, max_age)
                .map(|(removed, kept)| (Some(removed), kept))?,
        };
        Ok(Contents {
            cache: cache.folder,
            bytes: modules.iter().map(|module| module.bytes).sum(),
            modules,
            removed,
        })
    }
}

impl Report for Contents {
    fn text(&self) -> String {
        let total = |modules: &[CachedModule]| {
            format!(
                "{}, {}",
                ui::count(modules.len(), "module"),
                ui::size(modules.iter().map(|module| module.bytes).sum())
            )
        };
        if let Some(removed) = &self.removed {
            return format!(
                "removed {}; kept {} in {}",
                total(removed),
                total(&self.modules),
                self.cache
            );
        }
        let ago = |seconds: u64| match seconds {
            0..120 => format!("{seconds} s ago"),
            120..7200 => format!("{} min ago", seconds / 60),
            7200..172_800 => format!("{} h ago", seconds / 3600),
            _ => format!("{} days ago", seconds / 86_400),
        };
        let row = |module: &CachedModule| {
            vec![
                module.name.clone(),
                ui::size(module.bytes),
                ago(module.unused_seconds),
                module.path.to_string(),
            ]
        };
        let rows: Vec<_> = self.modules.iter().map(row).collect();
        let table = if rows.is_empty() {
            String::new()
        } else {
            ui::table(&["module", "size", "last used", "path"], &rows)
        };
        format!("{table}{} in {}", total(&self.modules), self.cache)
    }
}
