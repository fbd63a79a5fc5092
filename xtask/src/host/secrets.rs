//! Keeping the values of variables out of logs, reports and messages.

use std::collections::BTreeMap;

/// Shorter text stands everywhere in a log, and is no secret.
const SHORTEST: usize = 4;
/// The same goes for the values of a switch or a log level.
const COMMON: [&str; 9] =
    ["debug", "error", "false", "info", "none", "release", "trace", "true", "warn"];

/// In a whole environment, a shorter value counts only if its name has one of these words.
const SHORTEST_UNNAMED: usize = 8;
const SECRET_WORDS: [&str; 7] = ["AUTH", "CRED", "KEY", "PASS", "PWD", "SECRET", "TOKEN"];

/// Each text to hide, with the name of its variable. The longest come first.
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    /// For a whole environment, in which most values are common words. Those hide only as a whole.
    pub fn among(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut texts = Vec::new();
        for (name, value) in variables {
            if looks_secret(&name, &value) {
                texts.extend(Self::new(&[(name, value)].into()).0);
            } else if value.len() >= SHORTEST_UNNAMED && !is_path(&value) {
                texts.push((value, name));
            }
        }
        texts.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));
        Self(texts)
    }

    /// Hides every value, and each part of it that a tool may print.
    pub fn new(variables: &BTreeMap<String, String>) -> Self {
        let mut texts = Vec::new();
        for (name, value) in variables {
            if is_path(value) {
                continue;
            }
            // A tool may spell a URL its own way, and cargo's messages are JSON.
            let login = value
                .rsplit_once('@')
                .map(|(start, _)| start.rsplit("://").next().unwrap_or(start));
            let password =
                login.map(|login| login.split_once(':').map_or(login, |(_, password)| password));
            let in_json = serde_json::Value::from(value.as_str()).to_string();
            // A shell breaks a value at its quotes, and a tool may print the token of `Bearer TOKEN`.
            let words = value.split([' ', '\'', '"']).filter(|word| !word.starts_with('-'));
            let pieces =
                value.lines().chain(words).chain(password).chain([&in_json[1..in_json.len() - 1]]);
            texts.extend(
                pieces
                    .map(str::trim)
                    .filter(|text| text.len() >= SHORTEST && !COMMON.contains(text))
                    .map(|text| (text.to_string(), name.clone())),
            );
        }
        texts.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));
        Self(texts)
    }

    pub fn hide(&self, text: &str) -> String {
        self.0
            .iter()
            .fold(text.into(), |text, (secret, name)| text.replace(secret, &format!("${name}")))
    }
}

/// Of each `scheme://user:password@host` and `scheme://host?password=...`. A login without a password is a
/// token, and counts whole.
pub fn passwords_in_urls(text: &str) -> impl Iterator<Item = &str> {
    text.split("://").skip(1).filter_map(|rest| rest.split(' ').next()).flat_map(|url| {
        let login =
            url.split('/').next().and_then(|host| host.rsplit_once('@')).or(url.rsplit_once('@'));
        let password = login.and_then(|(login, _)| match login.split_once(':') {
            Some((_, password)) => Some(password),
            None => (!login.contains('/')).then_some(login),
        });
        let parameters = url.split(['?', '&', ';']).skip(1).filter_map(|pair| pair.split_once('='));
        parameters
            .filter(|(name, _)| looks_secret(name, ""))
            .map(|(_, value)| value)
            .chain(password)
    })
}

/// By its name, or as a URL with a login.
pub fn looks_secret(name: &str, value: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.to_uppercase().contains(word)) || value.contains('@')
}

/// Errors are of no use without their paths.
fn is_path(value: &str) -> bool {
    std::env::split_paths(value).all(|path| path.is_absolute() && path.exists())
}
