//! What a PTX text says of its module: the kernels that it defines, and whether it needs the clock.
//!
//! The text is read in pieces, since it may have a hundred megabytes.

use std::collections::BTreeSet;

use memchr::{memchr, memchr2, memmem};

/// Code without any punctuation is no PTX, and is not held for longer than this.
const LONGEST_STATEMENT: usize = 1 << 20;

#[derive(Debug, Default, PartialEq)]
pub struct Outline {
    /// The name of each `.entry`.
    pub kernels: BTreeSet<String>,
    /// Whether it has `nanosleep`, the one instruction that ZLUDA compiles from the GPU's clock rate.
    pub needs_clock: bool,
}

#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    Code,
    AfterSlash,
    /// In a `//` comment or a string, which this byte or the line's end closes.
    Before(u8),
    BlockComment,
    AfterStarInComment,
}

#[derive(Default)]
pub struct Reader {
    place: Place,
    /// The code that has not been searched yet, with a blank for each comment and string.
    code: Vec<u8>,
    outline: Outline,
}

impl Reader {
    pub fn add(&mut self, mut text: &[u8]) {
        while !text.is_empty() {
            text = &text[self.step(text)..];
        }
        // Nothing that is searched for reaches across one of these.
        let whole = match self.code.iter().rposition(|byte| b";(){}".contains(byte)) {
            _ if self.code.len() > LONGEST_STATEMENT => self.code.len(),
            Some(last) => last + 1,
            None => 0,
        };
        self.outline.search(&self.code[..whole]);
        self.code.drain(..whole);
    }

    pub fn finish(mut self) -> Outline {
        self.outline.search(&self.code);
        self.outline
    }

    /// Goes on to the next change of place, and returns the number of bytes that this took.
    fn step(&mut self, text: &[u8]) -> usize {
        let (place, taken) = match (self.place, text[0]) {
            (Place::Code, b'/') => (Place::AfterSlash, 1),
            (Place::Code, b'"') => (Place::Before(b'"'), 1),
            (Place::Code, _) => {
                let end = memchr2(b'/', b'"', text).unwrap_or(text.len());
                self.code.extend(&text[..end]);
                return end;
            }
            (Place::AfterSlash, b'/') => (Place::Before(b'\n'), 1),
            (Place::AfterSlash, b'*') => (Place::BlockComment, 1),
            (Place::AfterSlash, _) => (Place::Code, 0),
            (Place::Before(end), _) => match memchr2(end, b'\n', text) {
                Some(at) => (Place::Code, at + 1),
                None => return text.len(),
            },
            (Place::BlockComment, _) => match memchr(b'*', text) {
                Some(at) => (Place::AfterStarInComment, at + 1),
                None => return text.len(),
            },
            (Place::AfterStarInComment, b'/') => (Place::Code, 1),
            (Place::AfterStarInComment, _) => (Place::BlockComment, 0),
        };
        if matches!(place, Place::Code) {
            self.code.push(b' ');
        }
        self.place = place;
        taken
    }
}

impl Outline {
    fn search(&mut self, code: &[u8]) {
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_$%".contains(byte);
        for at in memmem::find_iter(code, ".entry") {
            let before = &code[..at];
            let after = &code[at + ".entry".len()..];
            // Another module defines an `.extern` one.
            if before.trim_ascii_end().ends_with(b".extern")
                || !after.first().is_some_and(u8::is_ascii_whitespace)
            {
                continue;
            }
            let name = after.trim_ascii_start().iter().take_while(|byte| is_in_name(byte));
            let name = String::from_iter(name.map(|byte| char::from(*byte)));
            if !name.is_empty() {
                self.kernels.insert(name);
            }
        }
        self.needs_clock |= memmem::find_iter(code, "nanosleep.")
            .any(|at| !code[..at].last().is_some_and(is_in_name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_definitions_and_instructions_count_wherever_the_text_is_cut() {
        let text = "// .entry in_a_comment()\r\n.file 1 \"a//b/* .entry in_a_string\"\n\
            /* * .entry in_a_block( nanosleep.u32 **/ .extern .entry elsewhere(.param .u64 p);\n\
            .visible .entry first(.param .u64 a) { mov.u32 %r1, 6/2; call my_nanosleep.x; }\n\
            .weak\t.entry /* its name: */\r\n  _Z6second$1\n{ ret; } .func helper.entry_point() {}\n\
            .entry last";
        for (text, needs_clock) in [(text.into(), false), (format!("{text}{{nanosleep.u32"), true)]
        {
            for size in 1..=text.len() {
                let mut reader = Reader::default();
                text.as_bytes().chunks(size).for_each(|piece| reader.add(piece));
                let kernels = ["first", "_Z6second$1", "last"].map(String::from).into();
                assert_eq!(reader.finish(), Outline { kernels, needs_clock }, "{size}");
            }
        }
    }
}
