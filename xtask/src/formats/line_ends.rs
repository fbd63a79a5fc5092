//! Telling Unix line ends (LF) from those of Windows (CRLF), and converting between them.

pub fn has_crlf(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, b"\r\n").is_some()
}

/// Whether this is text in which every line ends in CRLF, so that `to_lf` can be undone exactly.
pub fn is_all_crlf(bytes: &[u8]) -> bool {
    is_text(bytes) && memchr::memchr_iter(b'\n', bytes).all(|at| bytes[..at].ends_with(b"\r"))
}

/// Whether this looks like text: it has a line end and no NUL.
pub fn is_text(bytes: &[u8]) -> bool {
    bytes.contains(&b'\n') && !bytes.contains(&0)
}

pub fn to_lf(bytes: &[u8]) -> Vec<u8> {
    replace_ends(bytes, b"\r\n", b"\n")
}

pub fn to_crlf(bytes: &[u8]) -> Vec<u8> {
    replace_ends(bytes, b"\n", b"\r\n")
}

fn replace_ends(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(bytes.len());
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        match line.strip_suffix(old) {
            Some(content) => replaced.extend(content.iter().chain(new)),
            None => replaced.extend(line),
        }
    }
    replaced
}
