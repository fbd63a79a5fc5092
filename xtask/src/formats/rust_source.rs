//! Finding a match arm in Rust source, by tokens: comments do not count, and layout does not matter.

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Word(&'a str),
    Text(&'a str),
    Mark(char),
}

use Token::{Mark, Text, Word};

/// Whether a `match` in `function` gives `Some(value)` for the string `pattern`.
/// A file without that function is searched whole.
pub fn maps_to_some(source: &str, function: &str, pattern: &str, value: u64) -> bool {
    let tokens = tokens(source);
    let body = match tokens.windows(2).position(|pair| pair == [Word("fn"), Word(function)]) {
        Some(at) => block_after(&tokens[at..]),
        None => &tokens,
    };
    // The first arm for the string is the one that counts.
    let is_pattern = |at: &usize| {
        body[*at] == Text(pattern)
            && matches!(body[at + 1..], [Mark('|'), ..] | [Mark('='), Mark('>'), ..])
    };
    let Some(at) = (0..body.len()).find(is_pattern) else { return false };
    let is_alternative = |token: &&Token<'_>| matches!(token, Text(_) | Mark('|'));
    let before = &body[..at - body[..at].iter().rev().take_while(is_alternative).count()];
    let after = &body[at + body[at..].iter().take_while(is_alternative).count()..];

    let [Mark('='), Mark('>'), result @ ..] = after else { return false };
    let result = result.strip_prefix(&[Mark('{')]).unwrap_or(result);
    let [Word("Some"), Mark('('), Word(number), rest @ ..] = result else { return false };
    let rest = rest.strip_prefix(&[Mark(',')]).unwrap_or(rest);
    number.trim_end_matches("usize").replace('_', "").parse() == Ok(value)
        && matches!(rest, [Mark(')'), Mark(',' | '}'), ..] | [Mark(')')])
        && !is_under_cfg(before)
        && !follows_catch_all(before)
}

fn nesting(token: &Token<'_>) -> i32 {
    i32::from(matches!(token, Mark('{'))) - i32::from(matches!(token, Mark('}')))
}

fn block_after<'a, 'b>(tokens: &'a [Token<'b>]) -> &'a [Token<'b>] {
    let mut depth = 0;
    let end = tokens.iter().position(|token| {
        depth += nesting(token);
        depth == 0 && *token == Mark('}')
    });
    end.map_or(tokens, |end| &tokens[..=end])
}

fn is_under_cfg(before: &[Token<'_>]) -> bool {
    let attribute = before.iter().rposition(|token| *token == Mark('#')).map(|at| &before[at..]);
    matches!(attribute, Some([_, Mark('['), Word("cfg"), .., Mark(']')]))
}

fn follows_catch_all(before: &[Token<'_>]) -> bool {
    let mut depth = 0;
    for at in (0..before.len()).rev() {
        depth += nesting(&before[at]);
        if depth > 0 {
            break;
        }
        if depth == 0 && before[at..].starts_with(&[Word("_"), Mark('='), Mark('>')]) {
            return true;
        }
    }
    false
}

fn tokens(mut rest: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let after_first = &rest[first.len_utf8()..];
        rest = if rest.starts_with("//") {
            rest.split_once('\n').map_or("", |(_, rest)| rest)
        } else if rest.starts_with("/*") {
            after_block_comment(rest)
        } else if first == '"' {
            let (text, rest) = split_quoted(after_first, '"');
            tokens.push(Text(text));
            rest
        } else if first == '\''
            && (after_first.starts_with('\\') || after_first.chars().nth(1) == Some('\''))
        {
            split_quoted(after_first, '\'').1
        } else if first.is_alphanumeric() || first == '_' {
            let (word, rest) = rest.split_at(
                rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len()),
            );
            let (token, rest) = raw_string(word, rest).unwrap_or((Word(word), rest));
            tokens.push(token);
            rest
        } else {
            tokens.extend((!first.is_whitespace()).then_some(Mark(first)));
            after_first
        };
    }
    tokens
}

fn raw_string<'a>(prefix: &str, rest: &'a str) -> Option<(Token<'a>, &'a str)> {
    if !matches!(prefix, "r" | "br" | "cr") {
        return None;
    }
    let quoted = rest.trim_start_matches('#');
    let end = format!("\"{}", &rest[..rest.len() - quoted.len()]);
    let (text, rest) = quoted.strip_prefix('"')?.split_once(&end).unwrap_or(("", ""));
    Some((Text(text), rest))
}

fn split_quoted(text: &str, quote: char) -> (&str, &str) {
    let mut escaped = false;
    let is_end = |c: char| {
        let is_end = c == quote && !escaped;
        escaped = c == '\\' && !escaped;
        is_end
    };
    text.split_once(is_end).unwrap_or((text, ""))
}

fn after_block_comment(text: &str) -> &str {
    let (mut depth, mut at) = (0, 0);
    while let Some(pair) = text.as_bytes().get(at..at + 2) {
        let change = i32::from(pair == b"/*") - i32::from(pair == b"*/");
        depth += change;
        at += if change == 0 { 1 } else { 2 };
        if depth == 0 {
            return &text[at..];
        }
    }
    ""
}

#[cfg(test)]
mod tests {
    fn has(arms: &str) -> bool {
        let source = format!(
            "fn other<'a>() -> char {{ '\"' }} fn size(name: &str) -> Option<usize> {{ match name {{ {arms} }} }}"
        );
        super::maps_to_some(&source, "size", "k", 328)
    }

    #[test]
    fn finds_the_arm_however_it_is_laid_out() {
        for arms in [
            r#""k" => Some(328), _ => None"#,
            "\"k\" => {\r\n Some(328)\r\n }\r\n _ => None",
            r#""a" | "k" | "b" /* why */ => Some(328_usize),"#,
            r#""a" => match x { _ => None }, r"k" => Some(328)"#,
            r#""http://a\"" => None, "k" => Some(328,),"#,
        ] {
            assert!(has(arms), "{arms}");
        }
    }

    #[test]
    fn is_not_fooled_by_an_arm_that_never_runs() {
        for arms in [
            "// \"k\" => Some(328),\n _ => None",
            r#"/* /* */ "k" => Some(328), */ _ => None"#,
            r##"_ => f(r#""k" => Some(328),"#)"##,
            r#""k" => Some(3280),"#,
            r#""k" => Some(328).and(None),"#,
            r#""k" => Some(1), "k" => Some(328),"#,
            r#""k" if false => Some(328),"#,
            r#"_ => None, "k" => Some(328),"#,
            r#"#[cfg(test)] "k" => Some(328),"#,
            r#"_ => None } } fn unused() { match x { "k" => Some(328),"#,
        ] {
            assert!(!has(arms), "{arms}");
        }
    }
}
