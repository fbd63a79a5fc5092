//! The digests that name things, and how they are written as text.
//!
//! Files are known by their SHA-256. The pack runtime knows a fatbin or a PTX text by its
//! *identity*: its length and its FNV-1a, a quick 64-bit hash.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sha256(pub [u8; 32]);

impl Sha256 {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(bytes.as_ref());
        hasher.finish()
    }

    /// The digest of a value's JSON, which keeps its fields apart.
    pub fn of_value(value: &impl Serialize) -> Result<Self> {
        Ok(Self::of(serde_json::to_vec(value)?))
    }

    /// The first hex digits, for a file name.
    pub fn prefix(self, digits: usize) -> String {
        let mut text = self.to_string();
        text.truncate(digits);
        text
    }
}

#[derive(Default)]
pub struct Hasher(sha2::Sha256);

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Sha256 {
        Sha256(self.0.finalize().into())
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (halves, _) = self.0.as_chunks::<16>();
        halves.iter().try_for_each(|half| write!(f, "{:032x}", u128::from_be_bytes(*half)))
    }
}

impl FromStr for Sha256 {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(text.len() == 64 && is_hex(text), "`{text}` is not a SHA-256 of 64 hex digits");
        let mut bytes = [0; 32];
        bytes[..16].copy_from_slice(&u128::from_str_radix(&text[..32], 16)?.to_be_bytes());
        bytes[16..].copy_from_slice(&u128::from_str_radix(&text[32..], 16)?.to_be_bytes());
        Ok(Self(bytes))
    }
}

impl Serialize for Sha256 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Sha256 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// An FNV-1a 64 hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fnv(pub u64);

/// A module is known by the FNV of the fatbin it was compiled from.
pub type FatbinId = Fnv;

impl Fnv {
    pub const EMPTY: Self = Self(0xcbf2_9ce4_8422_2325);

    pub fn update(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
}

impl fmt::Display for Fnv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for Fnv {
    type Err = anyhow::Error;

    /// Takes what the runtime takes: `0x`, upper case and unpadded digits.
    fn from_str(text: &str) -> Result<Self> {
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
        match u64::from_str_radix(digits, 16) {
            Ok(value) if is_hex(digits) => Ok(Self(value)),
            _ => bail!("`{text}` is not a hash of up to 16 hex digits"),
        }
    }
}

impl Serialize for Fnv {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The FNV and length of a fatbin or of a PTX text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub fnv: Fnv,
    pub bytes: u64,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.fnv, self.bytes)
    }
}

pub fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
