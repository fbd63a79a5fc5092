//! Judging whether a match arm in Rust source is *live*: whether the function really returns its
//! result for its strings.
//!
//! We do not compile anything here, so only the *plain shape* is judged: one function of that name,
//! whose body is one `match` on its parameter, with nothing but arms of string patterns before the
//! arm in question. Anything else is refused with the reason, since it might hide the arm.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

use super::text::excerpt;

/// Groups that are nested deeper than this in an arm's result are not compared.
const DEEPEST: usize = 32;

/// An arm such as `"a" | "b" => Some(8)`.
#[derive(Clone)]
pub struct Arm {
    strings: Vec<String>,
    /// In a form that is the same however the result is laid out.
    result: String,
    written: String,
}

impl FromStr for Arm {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = || -> Option<Self> {
            let tokens = lex(text).ok()?;
            let [(pattern, result)] = split_arms(&tokens)?[..] else { return None };
            let written = text.trim().trim_end_matches(',').into();
            Some(Self {
                strings: string_patterns(pattern)?,
                result: normal_result(result),
                written,
            })
        };
        read().with_context(|| {
            format!("`{text}` is not one match arm of the form \"NAME\" => RESULT")
        })
    }
}

impl fmt::Display for Arm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

pub enum Verdict {
    Live,
    /// The function has the plain shape, and no arm for the string.
    Missing,
    /// Says why the arm does not count, or cannot be judged.
    Refused(String),
}

pub fn judge(source: &str, function: &str, arm: &Arm) -> Verdict {
    match is_live(source, function, arm) {
        Ok(true) => Verdict::Live,
        Ok(false) => Verdict::Missing,
        Err(reason) => Verdict::Refused(reason.to_string()),
    }
}

fn is_live(source: &str, function: &str, wanted: &Arm) -> Result<bool> {
    let file = lex(source)?;
    let body = children(&match_block(&file, function)?);
    let arms = split_arms(&body).context("its `match` has an arm without `=>`")?;
    for string in &wanted.strings {
        let names_it = |token| string_value(token).as_ref() == Some(string);
        let Some(at) = arms.iter().position(|(pattern, _)| pattern.iter().any(names_it)) else {
            return Ok(false);
        };
        for (pattern, _) in &arms[..=at] {
            ensure!(
                string_patterns(pattern).is_some(),
                "the pattern `{}` is more than plain strings: a catch-all, a guard or a `cfg` may hide the arm",
                quoted(pattern)
            );
        }
        let (_, result) = arms[at];
        ensure!(
            normal_result(result) == wanted.result,
            "the first arm for \"{string}\" gives `{}`",
            quoted(result)
        );
    }
    Ok(true)
}

/// The braces of the `match` that is the whole body of `function`.
fn match_block(file: &[TokenTree], function: &str) -> Result<Group> {
    let is_start = |at: &usize| is_word(&file[*at], "fn") && is_word(&file[at + 1], function);
    let starts: Vec<usize> = (0..file.len().saturating_sub(1)).filter(is_start).collect();
    let start = match starts[..] {
        [] => bail!("it has no function `{function}` at its top level"),
        [start] => start,
        _ => bail!("it has several functions `{function}`, and a `cfg` decides which is built"),
    };
    // The function's attributes lie between the end of the item before it and `fn`.
    let ends_item = |token: &TokenTree| is_mark(token, ';') || braces(token).is_some();
    let own_attributes = file[..start].rsplit(ends_item).next().unwrap_or_default();
    let is_file_cfg = |pair: &[TokenTree]| is_mark(&pair[0], '!') && is_cfg(&pair[1]);
    ensure!(
        !own_attributes.iter().any(is_cfg) && !file.windows(2).any(is_file_cfg),
        "`{function}` is under a `cfg`, so it may not be built"
    );

    let parameter = match file.get(start + 2) {
        Some(TokenTree::Group(list)) => list.stream().into_iter().next(),
        _ => None,
    };
    let body = file[start..].iter().find_map(braces).map(children).unwrap_or_default();
    match (&body[..], parameter) {
        ([keyword, subject, TokenTree::Group(block)], Some(TokenTree::Ident(parameter)))
            if is_word(keyword, "match") && is_word(subject, &parameter.to_string()) =>
        {
            Ok(block.clone())
        }
        _ => bail!("the body of `{function}` is more than one `match` on its parameter"),
    }
}

/// Each arm's pattern, with its attributes and guard, and its result.
fn split_arms(mut rest: &[TokenTree]) -> Option<Vec<(&[TokenTree], &[TokenTree])>> {
    let mut arms = Vec::new();
    while !rest.is_empty() {
        let arrow =
            rest.windows(2).position(|pair| is_mark(&pair[0], '=') && is_mark(&pair[1], '>'))?;
        let pattern = &rest[..arrow];
        let after = &rest[arrow + 2..];
        // A result ends at a comma, or with a block that the next pattern follows.
        let ends_at = |at: &usize| {
            let starts_pattern = matches!(&after[*at], TokenTree::Literal(_))
                || matches!(&after[*at], TokenTree::Ident(word) if word != "else" && word != "as")
                || is_mark(&after[*at], '#');
            is_mark(&after[*at], ',')
                || *at > 0 && braces(&after[at - 1]).is_some() && starts_pattern
        };
        let end = (0..after.len()).find(ends_at).unwrap_or(after.len());
        arms.push((pattern, &after[..end]));
        rest = match &after[end..] {
            [comma, rest @ ..] if is_mark(comma, ',') => rest,
            rest => rest,
        };
    }
    Some(arms)
}

/// The strings of a pattern such as `"a" | "b"`, or `None` for any other pattern.
fn string_patterns(mut pattern: &[TokenTree]) -> Option<Vec<String>> {
    // Doc comments and lint attributes change nothing.
    while let [hash, attribute, rest @ ..] = pattern
        && is_mark(hash, '#')
        && !is_cfg(attribute)
    {
        pattern = rest;
    }
    let strings = pattern.iter().filter(|token| !is_mark(token, '|')).map(string_value);
    strings.collect::<Option<Vec<_>>>().filter(|strings| !strings.is_empty())
}

/// `None` also for a string with an escape, which might spell another string in disguise.
fn string_value(token: &TokenTree) -> Option<String> {
    let TokenTree::Literal(literal) = token else { return None };
    let literal = literal.to_string();
    let quoted = literal.strip_prefix('r').map_or(&*literal, |raw| raw.trim_matches('#'));
    let value = quoted.strip_prefix('"')?.strip_suffix('"')?;
    (!value.contains('\\')).then(|| value.into())
}

fn normal_result(result: &[TokenTree]) -> String {
    match result {
        // rustfmt wraps a long arm's result in braces.
        [TokenTree::Group(block)] if block.delimiter() == Delimiter::Brace => {
            normal_form(&children(block), 0)
        }
        _ => normal_form(result, 0),
    }
}

/// The tokens without final commas, and numbers without `_` and `usize`.
fn normal_form(tokens: &[TokenTree], depth: usize) -> String {
    let tokens = match tokens {
        [rest @ .., comma] if is_mark(comma, ',') => rest,
        all => all,
    };
    let words = tokens.iter().map(|token| match token {
        TokenTree::Group(_) if depth == DEEPEST => "...".into(),
        TokenTree::Group(group) => {
            let inside = normal_form(&children(group), depth + 1);
            match group.delimiter() {
                Delimiter::Brace => format!("{{{inside}}}"),
                Delimiter::Bracket => format!("[{inside}]"),
                Delimiter::Parenthesis | Delimiter::None => format!("({inside})"),
            }
        }
        TokenTree::Literal(number)
            if number.to_string().starts_with(|c: char| c.is_ascii_digit()) =>
        {
            number.to_string().trim_end_matches("usize").replace('_', "")
        }
        other => other.to_string(),
    });
    words.collect::<Vec<String>>().join(" ")
}

fn quoted(tokens: &[TokenTree]) -> String {
    excerpt(&normal_form(tokens, 0))
}

fn lex(text: &str) -> Result<Vec<TokenTree>> {
    let stream: TokenStream = text
        .parse()
        .map_err(|_| anyhow!("it is not valid Rust: a quote, comment or bracket is left open"))?;
    Ok(stream.into_iter().collect())
}

fn children(group: &Group) -> Vec<TokenTree> {
    group.stream().into_iter().collect()
}

fn braces(token: &TokenTree) -> Option<&Group> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group),
        _ => None,
    }
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

fn is_mark(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

/// Whether the token is the `[cfg(...)]` or `[cfg_attr(...)]` of an attribute.
fn is_cfg(token: &TokenTree) -> bool {
    let TokenTree::Group(group) = token else { return false };
    let first = group.stream().into_iter().next();
    group.delimiter() == Delimiter::Bracket
        && first.is_some_and(|word| is_word(&word, "cfg") || is_word(&word, "cfg_attr"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(source: &str) -> String {
        match judge(source, "size", &r#""k" => Some(328),"#.parse().unwrap()) {
            Verdict::Live => "live".into(),
            Verdict::Missing => "missing".into(),
            Verdict::Refused(reason) => reason,
        }
    }

    fn function(arms: &str) -> String {
        format!("pub(crate) fn size(name: &str) -> Option<usize> {{ match name {{ {arms} }} }}")
    }

    #[test]
    fn finds_the_arm_however_it_is_laid_out() {
        for arms in [
            r#""k" => Some(328), _ => None"#,
            "\"k\" => {\r\n Some(328)\r\n }\r\n _ => None",
            r#"| "a" | "k" | "b" /* why */ => Some(328_usize),"#,
            r#""a" => match x { _ => None } r"k" => Some(328)"#,
            r#""a" => if x { None } else { None }, #[allow(x)] "k" => Some(328,),"#,
            "\"http://a\" => None,\n/// why\n\"k\" => Some(328), x if x.is_empty() => None",
        ] {
            let before = "#[cfg(test)] fn other<'a>() -> char { '\"' } #[inline]";
            assert_eq!(verdict(&format!("{before} {}", function(arms))), "live", "{arms}");
        }
    }

    #[test]
    fn is_not_fooled_by_an_arm_that_never_runs() {
        for (arms, reason) in [
            ("// \"k\" => Some(328),\n _ => None", "missing"),
            (r#"/* /* */ "k" => Some(328), */ _ => None"#, "missing"),
            (r##"_ => f(r#""k" => Some(328),"#)"##, "missing"),
            (r#"_ => None } } fn unused() { match x { "k" => Some(328),"#, "missing"),
            (r#""k" => Some(3280),"#, "gives"),
            (r#""k" => Some(328).and(None),"#, "gives"),
            (r#""k" => { Some(328) }.and(None),"#, "gives"),
            (r#""k" => Some(1), "k" => Some(328),"#, "gives `Some (1)`"),
            (r#""k" if false => Some(328),"#, "guard"),
            (r#"_ => None, "k" => Some(328),"#, "catch-all"),
            (r#""a" => { None } other => None, "k" => Some(328),"#, "`other`"),
            (r#"n if n.starts_with("k") => None, "k" => Some(328),"#, "guard"),
            (r#""\x6b" => None, "k" => Some(328),"#, "plain strings"),
            (r#"#[cfg(test)] "k" => Some(328),"#, "cfg"),
        ] {
            assert!(
                verdict(&function(arms)).contains(reason),
                "{arms}: {}",
                verdict(&function(arms))
            );
        }
    }

    #[test]
    fn refuses_a_function_that_it_cannot_judge() {
        let plain = function(r#""k" => Some(328), _ => None"#);
        for (source, reason) in [
            (plain.replace("size(", "other("), "no function"),
            (format!("mod unused {{ {plain} }}"), "no function"),
            (format!("#[cfg(windows)] #[inline] {plain}"), "under a `cfg`"),
            (format!("#![cfg(windows)] use a; {plain}"), "under a `cfg`"),
            (format!("{plain} {plain}"), "several"),
            (plain.replace("match", "return None; match"), "more than one `match`"),
            (plain.replace("match name", "match other"), "more than one `match`"),
            (format!("{plain} \""), "not valid Rust"),
            (function(&format!("\"k\" => {}{}", "(".repeat(50_000), ")".repeat(50_000))), "gives"),
        ] {
            assert!(verdict(&source).contains(reason), "{}", verdict(&source));
        }
    }
}
