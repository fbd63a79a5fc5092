//! Telling Unix line ends (LF) from those of Windows (CRLF).

pub fn has_crlf(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, b"\r\n").is_some()
}

/// Whether this is text in which every line ends in CRLF, so that `to_lf` can be undone exactly.
pub fn is_all_crlf(bytes: &[u8]) -> bool {
    let is_text = bytes.contains(&b'\n') && !bytes.contains(&0);
    is_text && memchr::memchr_iter(b'\n', bytes).all(|at| bytes[..at].ends_with(b"\r"))
}

pub fn to_lf(bytes: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(bytes.len());
    let mut start = 0;
    for at in memchr::memmem::find_iter(bytes, b"\r\n") {
        replaced.extend_from_slice(&bytes[start..at]);
        start = at + 1;
    }
    replaced.extend_from_slice(&bytes[start..]);
    replaced
}
