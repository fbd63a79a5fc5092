//! The numbers in a profile.

/// A number that is finite and not negative. Some locales write its point as a comma.
pub fn decimal(text: &[u8]) -> Option<f64> {
    let text = std::str::from_utf8(text).ok()?;
    let value: f64 = text.parse().or_else(|_| text.replacen(',', ".", 1).parse()).ok()?;
    if value.is_sign_positive() && value < 1e30 { Some(value) } else { None }
}

/// Digits and nothing else.
pub fn whole_number(text: &[u8]) -> Option<u64> {
    std::str::from_utf8(text).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}
