//! Reading our own environment variables.

use camino::Utf8PathBuf;

/// The value of a variable. One that is empty counts as not set.
pub fn var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The folders in a variable such as PATH.
pub fn folders(name: &str) -> Vec<Utf8PathBuf> {
    let Some(list) = std::env::var_os(name) else { return Vec::new() };
    std::env::split_paths(&list).filter_map(|folder| folder.try_into().ok()).collect()
}

/// All variables that are set, with their values.
pub fn all() -> impl Iterator<Item = (String, String)> {
    names().filter_map(|name| Some((name.clone(), var(&name)?)))
}

/// The names of all variables that are set.
pub fn names() -> impl Iterator<Item = String> {
    std::env::vars_os().filter_map(|(name, _)| name.into_string().ok())
}
