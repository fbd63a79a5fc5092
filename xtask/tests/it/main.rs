//! The tasks as users run them. A test that needs more than Rust, git, a C compiler and Python
//! is ignored with its reason; `.ci/run` runs those too.

mod artifacts;
#[cfg(unix)]
mod bitcode;
#[cfg(unix)]
mod build_llvm;
mod capture_audit;
#[cfg(unix)]
mod capture_freshness;
#[cfg(unix)]
mod capture_oracle;
mod capture_release;
mod capture_runtime;
mod code_objects;
mod compile_module;
#[cfg(sqlite)]
mod compile_pack;
#[cfg(sqlite)]
mod compile_pack_oracle;
#[cfg(sqlite)]
mod compile_pack_targets;
mod dist;
mod faults;
mod inspect_pack;
mod kernel_sets;
mod layers;
mod make_pack;
mod merge_pack;
mod module_cache;
mod module_staleness;
mod patch_formats;
mod patches;
mod patches_export;
#[cfg(unix)]
mod patches_kills;
mod patches_oracle;
mod patches_plain;
mod patches_rebase;
mod patches_save;
mod patches_submodules;
mod patches_upgrade;
mod preflight;
mod project;
mod released;
mod speaking;
#[cfg(unix)]
mod stopping;
mod support;
mod triton;
mod triton_hook;
mod tune_loop;
mod tune_oracle;
mod tune_pack;
mod verify_pack;
#[cfg(windows)]
mod windows;
#[cfg(unix)]
mod wine_reruns;
