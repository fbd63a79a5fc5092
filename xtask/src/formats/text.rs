//! Turning the bytes of a file into text, however an editor or PowerShell has saved it.

use std::io::{self, Read};

/// Drops a byte-order mark and turns UTF-16 into UTF-8. Other bytes pass unchanged.
pub fn reader(bytes: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub fn utf8_bytes(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut decoded = Vec::with_capacity(bytes.len());
    reader(bytes).read_to_end(&mut decoded)?;
    Ok(decoded)
}

pub fn decode(bytes: &[u8]) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&utf8_bytes(bytes)?).into_owned())
}

/// The start of a line that is to be quoted in a message.
pub fn excerpt(line: &str) -> String {
    let start: String =
        line.chars().take(60).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if line.chars().nth(60).is_some() { start + "..." } else { start }
}
