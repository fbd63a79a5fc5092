//! A stand-in for the file that the capture patch changes.
//!
//! The real one comes with the d4r project's ZLUDA series. This one has
//! the same function and the same last arm, which is all that the patch
//! needs. The kernels and their sizes are invented.

pub fn size_or_minus_one(kernel: &str) -> i32 {
    parameter_size(kernel).map_or(-1, |size| size as i32)
}

/// The bytes of a kernel's parameters, if its launches can be replayed.
fn parameter_size(name: &str) -> Option<usize> {
    match name {
        "blur" => Some(28),
        "gather" => Some(24),
        "scale" => Some(12),
        "tile_mul" => Some(28),
        _ => None,
    }
}
