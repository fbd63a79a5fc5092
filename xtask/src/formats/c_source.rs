//! Scanning a C file for the headers that it may look for.
//!
//! Conditions such as `#ifdef` are not evaluated, so the result may name more headers than the
//! compiler looks for. A *computed* name is one that a macro supplies, as in `#include CONFIG`.

use memchr::memmem;

const LONGEST_DIRECTIVE: usize = 1 << 14;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Include {
    pub name: String,
    /// `"name"`, which is looked for beside the file first.
    pub quoted: bool,
    /// `#include_next`, which goes on past the first match.
    pub next: bool,
}

#[derive(Default)]
pub struct Scan {
    pub includes: Vec<Include>,
    /// Whether the file has a computed name.
    pub has_computed_name: bool,
    /// Whatever looks like a header's name in a `#define` or an `#if`.
    pub possible_names: Vec<String>,
    /// Whether `.incbin` or `.include` has the assembler read a file, which no compiler reports.
    pub has_assembler_input: bool,
}

pub fn scan(text: &[u8]) -> Scan {
    let mut scan = Scan { has_assembler_input: has_assembler_input(text), ..Scan::default() };
    let mut done = 0;
    for at in memchr::memchr_iter(b'#', text) {
        if at < done || !starts_line(&text[..at]) {
            continue;
        }
        let line = directive(&text[at + 1..]);
        let (word, rest) = split_word(skip_blanks(line));
        match word {
            b"include" | b"import" | b"embed" | b"include_next" => {
                scan.add_operand(rest, word.ends_with(b"next"))
            }
            b"define" | b"if" | b"elif" => scan.possible_names.extend(possible_names(rest)),
            _ => continue,
        }
        done = at + line.len();
    }
    for operator in [&b"__has_include"[..], b"__has_embed"] {
        for at in memmem::find_iter(text, operator) {
            let (word, rest) = split_word(&text[at..text.len().min(at + 4096)]);
            if let Some(operand) = skip_blanks(rest).strip_prefix(b"(") {
                scan.add_operand(operand, word.ends_with(b"next"));
            }
        }
    }
    scan
}

pub fn has_assembler_input(text: &[u8]) -> bool {
    let mut starts =
        [b".inc", b".INC", b".Inc"].into_iter().flat_map(|start| memmem::find_iter(text, start));
    starts.any(|at| {
        let (word, rest) = split_word(&text[at + 1..]);
        // In `config.include = 1`, it is a member.
        let names_a_file = matches!(rest.trim_ascii_start(), [b'"' | b'\\', ..]);
        word.eq_ignore_ascii_case(b"incbin")
            || word.eq_ignore_ascii_case(b"include") && names_a_file
    })
}

impl Scan {
    fn add_operand(&mut self, operand: &[u8], next: bool) {
        let operand = skip_blanks(operand);
        match delimited(operand) {
            Some(name) => self.includes.push(Include {
                name: String::from_utf8_lossy(name).into_owned(),
                quoted: operand[0] == b'"',
                next,
            }),
            // A macro's name stands alone or takes arguments. Anything else is prose in a comment.
            None => {
                let (word, rest) = split_word(operand);
                self.has_computed_name |=
                    !word.is_empty() && matches!(skip_blanks(rest), [] | [b'(' | b')' | b'/', ..]);
            }
        }
    }
}

/// Whether only blanks, or the end of a comment, come between the last line end and here.
fn starts_line(before: &[u8]) -> bool {
    let last = before.iter().rposition(|byte| !matches!(byte, b' ' | b'\t' | 0x0b | 0x0c));
    // 0xbf ends a byte-order mark.
    last.is_none_or(|last| matches!(before[last], b'\n' | b'\r' | b'/' | 0xbf))
}

/// Up to the first line end that no backslash continues.
fn directive(text: &[u8]) -> &[u8] {
    let text = &text[..text.len().min(LONGEST_DIRECTIVE)];
    let is_continued =
        |end: &usize| text[..*end].ends_with(b"\\") || text[..*end].ends_with(b"\\\r");
    memchr::memchr_iter(b'\n', text).find(|end| !is_continued(end)).map_or(text, |end| &text[..end])
}

fn skip_blanks(mut text: &[u8]) -> &[u8] {
    loop {
        text = match text.trim_ascii_start() {
            [b'\\', rest @ ..] => rest,
            [b'/', b'*', rest @ ..] => {
                memmem::find(rest, b"*/").map_or(&[], |end| &rest[end + 2..])
            }
            rest => return rest,
        };
    }
}

fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(
        text.iter()
            .position(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')
            .unwrap_or(text.len()),
    )
}

/// The name in `<name>` or `"name"` at the start of `text`.
fn delimited(text: &[u8]) -> Option<&[u8]> {
    let (close, rest) = match text {
        [b'<', rest @ ..] => (b'>', rest),
        [b'"', rest @ ..] => (b'"', rest),
        _ => return None,
    };
    Some(&rest[..memchr::memchr(close, rest)?])
        .filter(|name| !name.is_empty() && !name.contains(&b'\n'))
}

/// `<name>`, `"name"`, and a bare `name.h` that a macro may put in quotes.
pub fn possible_names(text: &[u8]) -> Vec<String> {
    if memchr::memchr3(b'<', b'"', b'.', text).is_none() {
        return Vec::new();
    }
    let is_path =
        |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+./".contains(byte) || *byte >= 0x80;
    let enclosed = memchr::memchr2_iter(b'<', b'"', text)
        .filter_map(|at| delimited(&text[at..text.len().min(at + 256)]));
    let enclosed = enclosed.filter(|name| name.iter().all(|byte| is_path(byte) || *byte == b' '));
    let bare = text.split(|byte| !is_path(byte)).filter(|word| {
        [&b".h"[..], b".hh", b".hpp", b".inc"].iter().any(|end| word.ends_with(end))
    });
    enclosed.chain(bare).map(|name| String::from_utf8_lossy(name).into_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_way_of_naming_a_header() {
        let plain = scan(b"#include <a.h>\n # /* x */ include_next \\\n\"b c.h\"\n#if defined(__has_include) && __has_include ( <d> )\n");
        let found: Vec<_> = plain
            .includes
            .iter()
            .map(|include| (&*include.name, include.quoted, include.next))
            .collect();
        assert_eq!(found, [("a.h", false, false), ("b c.h", true, true), ("d", false, false)]);
        assert!(!plain.has_computed_name);
        assert!(!scan(b"/*\n #include this file first\n */ x #include Y\n").has_computed_name);
        assert!(scan(b"#include NAME // why\n").has_computed_name);

        let computed =
            scan(b"#define HAVE(x) __has_include(x)\n#define E <e>\n#if HAVE(STR(sub/f.h))\n");
        assert!(computed.has_computed_name);
        assert_eq!(computed.possible_names, ["e", "sub/f.h"]);
    }
}
