//! The ways in which one kernel's name is spelt.
//!
//! A code object has the kernel's *symbol*, which for C++ is mangled. Profilers print it demangled,
//! each in its own style, perhaps without its parameters, or *decorated* with a mark such as `.kd`.
//! Two spellings are compared by their *normal form*, in which those styles agree.

use cpp_demangle::{DemangleOptions, Symbol};

const LONGEST_SYMBOL: usize = 4096;
const LONGEST_DEMANGLED: usize = 1 << 16;

/// Without the marks that profilers add for the kernel descriptor, and without `void`.
pub fn undecorated(name: &str) -> &str {
    let name = name.trim();
    let name = ["[clone .kd]", "(.kd)", ".kd"]
        .iter()
        .find_map(|mark| name.strip_suffix(mark))
        .unwrap_or(name);
    name.strip_prefix("void ").unwrap_or(name).trim()
}

pub fn without_parameters(name: &str) -> &str {
    without_last_group(name, '(', ')')
}

/// Drops the bracketed group that ends `name`. The search starts at the end, because a name may
/// also begin with brackets, as in `(anonymous namespace)::f`.
fn without_last_group(name: &str, open: char, close: char) -> &str {
    let mut depth = 0;
    for (at, c) in name.char_indices().rev() {
        depth += i32::from(c == close) - i32::from(c == open);
        if depth <= 0 {
            return if c == open { name[..at].trim_end() } else { name };
        }
    }
    name
}

/// The spelling in which all demanglers agree: no blanks, and `3` for both `3u` and `(unsigned int)3`.
pub fn normal_form(name: &str) -> String {
    let mut normal = String::with_capacity(name.len());
    let (mut in_word, mut in_number) = (false, false);
    for c in name.chars().filter(|c| !c.is_whitespace()) {
        if in_number && matches!(c, 'u' | 'l') {
            continue;
        }
        if !in_word && (c.is_ascii_digit() || c == '-') {
            normal.truncate(without_parameters(&normal).len());
        }
        in_number = c.is_ascii_digit() && (in_number || !in_word);
        in_word = c.is_alphanumeric() || c == '_';
        normal.push(c);
    }
    normal
}

/// Stops a symbol whose back-references expand without bound.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0 += text;
        if self.0.len() > LONGEST_DEMANGLED { Err(std::fmt::Error) } else { Ok(()) }
    }
}

fn demangled(symbol: &str) -> Option<String> {
    if !symbol.starts_with("_Z") || symbol.len() > LONGEST_SYMBOL {
        return None;
    }
    let mut text = Bounded(String::new());
    Symbol::new(symbol).ok()?.structured_demangle(&mut text, &DemangleOptions::new()).ok()?;
    Some(undecorated(&text.0).to_string())
}

/// For a table: demangled, without parameters.
pub fn readable(symbol: &str) -> String {
    demangled(symbol).map_or(symbol.into(), |name| without_parameters(&name).into())
}

/// The normal forms of a C++ symbol: whole, without parameters, without template arguments, and bare.
pub fn spellings(symbol: &str) -> Vec<String> {
    let Some(whole) = demangled(symbol).map(|name| normal_form(&name)) else { return Vec::new() };
    let instance = without_parameters(&whole);
    let qualified = without_last_group(instance, '<', '>');
    let bare = qualified.rsplit("::").next().unwrap_or(qualified);
    let mut spellings = [&whole, instance, qualified, bare].map(String::from).to_vec();
    spellings.dedup();
    spellings
}
