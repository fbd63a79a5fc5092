//! A *depfile*: the Makefile rule in which gcc, clang or cargo lists the files that a build read.

/// The prerequisites of the first rule. A backslash escapes only a blank, a `#` or a line end,
/// so Windows paths come through whole.
pub fn prerequisites(text: &str) -> Vec<String> {
    let Some((_, list)) = text.split_once(": ") else { return Vec::new() };
    let mut files = vec![String::new()];
    let mut chars = list.chars().filter(|c| *c != '\r').peekable();
    while let Some(c) = chars.next() {
        let literal = match c {
            '\\' if chars.next_if_eq(&'\n').is_some() => None,
            '\\' => chars.next_if(|next| matches!(next, ' ' | '\t' | '#')).or(Some(c)),
            '$' => chars.next_if_eq(&'$').or(Some(c)),
            '\n' => break,
            ' ' | '\t' => None,
            _ => Some(c),
        };
        match (literal, files.last_mut()) {
            (Some(c), Some(file)) => file.push(c),
            _ => files.push(String::new()),
        }
    }
    files.retain(|file| !file.is_empty());
    files
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_escapes_and_windows_paths() {
        let text = "m: a\\ b.c \\\r\n C:\\Program\\ Files\\x.h /p/\\#$$.h\r\nother: y.h\n";
        assert_eq!(super::prerequisites(text), ["a b.c", r"C:\Program Files\x.h", "/p/#$.h"]);
    }
}
