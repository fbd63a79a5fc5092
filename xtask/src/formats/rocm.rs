//! How ROCm's libraries and their symbols are named.

/// ROCm's libraries, each with how the names of its symbols start.
const LIBRARIES: [(&str, &str); 22] = [
    ("amd_comgr", "amd_comgr_"),
    ("amd_smi", "amdsmi_"),
    ("amdhip64", "hip"),
    ("hipblas", "hipblas"),
    ("hipblaslt", "hipblasLt"),
    ("hipfft", "hipfft"),
    ("hiprand", "hiprand"),
    ("hiprtc", "hiprtc"),
    ("hipsolver", "hipsolver"),
    ("hipsparse", "hipsparse"),
    ("hsa-runtime64", "hsa_"),
    ("hsakmt", "hsaKmt"),
    ("miopen", "miopen"),
    ("rccl", "nccl"),
    ("rocblas", "rocblas_"),
    ("rocfft", "rocfft_"),
    ("rocm_smi64", "rsmi_"),
    ("rocprofiler-register", "rocprofiler_register_"),
    ("rocrand", "rocrand_"),
    ("rocsolver", "rocsolver_"),
    ("rocsparse", "rocsparse_"),
    ("roctx64", "roctx"),
];

/// The longest start that fits, since `hipblasLtMatmul` is not HIP's.
pub fn symbol_start(symbol: &str) -> Option<&'static str> {
    let starts = LIBRARIES.into_iter().map(|(_, start)| start);
    starts
        .filter(|start| symbol.trim_start_matches('_').starts_with(start))
        .max_by_key(|start| start.len())
}

/// The entry for a file such as `libamdhip64.so.7` or `amdhip64_7.dll`.
pub fn library(file: &str) -> Option<(&'static str, &'static str)> {
    let file = file.to_lowercase();
    let (stem, _) = file
        .trim_start_matches("lib")
        .split_once(".so")
        .or(file.trim_start_matches("lib").split_once(".dll"))?;
    let is_version = |rest: &str| rest.chars().all(|c| c.is_ascii_digit() || c == '_');
    LIBRARIES.into_iter().find(|(name, _)| stem.strip_prefix(name).is_some_and(is_version))
}
