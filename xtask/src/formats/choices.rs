//! A choices file: a JSON object from a module's id, or a kernel's name, to a variant's folder.

use std::fmt;

use anyhow::{Result, anyhow};
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::json;

/// The pairs in file order. A map would hide a key that is given twice.
pub fn parse(text: &str) -> Result<Vec<(String, String)>> {
    let mut json = serde_json::Deserializer::from_str(text);
    json.deserialize_map(Pairs).and_then(|pairs| json.end().map(|()| pairs)).map_err(|error| {
        anyhow!(
            "{error}\nwrite plain JSON, such as {{\"94812e50fbc626d4\": \"packs/max-ilp\"}}, \
             with `/` or `\\\\` in paths"
        )
    })
}

pub fn render(pairs: &[(String, String)]) -> String {
    let line = |(key, folder): &(String, String)| format!("\n  {}: {}", json!(key), json!(folder));
    let lines: Vec<String> = pairs.iter().map(line).collect();
    if lines.is_empty() { "{}\n".into() } else { format!("{{{}\n}}\n", lines.join(",")) }
}

struct Pairs;

impl<'de> Visitor<'de> for Pairs {
    type Value = Vec<(String, String)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object that maps modules to variant folders")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut pairs = Vec::new();
        while let Some((key, folder)) = map.next_entry::<String, String>()? {
            // `packs\fast` is valid JSON, but holds a form feed.
            if folder.trim().is_empty() || folder.contains(char::is_control) {
                return Err(A::Error::custom(format!(
                    "{folder:?} for `{key}` is not a folder's name"
                )));
            }
            pairs.push((key.trim().to_string(), folder));
        }
        Ok(pairs)
    }
}
