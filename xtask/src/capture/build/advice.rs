//! The likely cause of a failed build, from the words of its errors.

/// A line that holds one of `says` and, if any are given, one of `about`.
struct Sign {
    says: &'static [&'static str],
    about: &'static [&'static str],
    advice: &'static str,
}

const NO_LIBRARY: &[&str] = &[
    "cannot find -l",
    "unable to find library",
    "could not find native",
    "cannot open input file",
];

const SIGNS: [Sign; 9] = [
    Sign {
        says: &["Unknown build profile"],
        about: &[],
        advice: "this cargo's layout of its build folder is too new for ZLUDA's build script: set `rust` in xtask.toml to an older toolchain, or patch try_get_build_profile_name in llvm_zluda/build.rs",
    },
    Sign {
        says: &["E0658", "requires rustc", "is not stabilized"],
        about: &[],
        advice: "Rust is probably too old for this source: update Rust, or set `rust` in xtask.toml to a newer toolchain",
    },
    Sign {
        says: NO_LIBRARY,
        about: &["amdhip", "amd_comgr", "hipblas", "MIOpen", "rocblas", "rocm_smi", "rocsparse"],
        advice: "a ROCm library is absent: install ROCm's development packages, or name their folder as LIBRARY_PATH under [env] in xtask.toml",
    },
    Sign {
        says: NO_LIBRARY,
        about: &["LLVM", "lldCommon", "lldELF", "Polly"],
        advice: "the prebuilt LLVM lacks a library that llvm-config or the source names: run `cargo xtask build-llvm`, or pass --llvm DIR with a complete one",
    },
    Sign {
        says: &["couldn't read", "No such file", "cannot find the", "lfs stub"],
        about: &[".bc"],
        advice: "a bitcode file is missing: run `git lfs pull` in the source or, if a patch needs a new one, set `bitcode` in xtask.toml",
    },
    Sign {
        says: &["does not exist", "does not appear to contain CMakeLists.txt"],
        about: &["source directory"],
        advice: "a submodule is probably empty: run `git submodule update --init` in the source",
    },
    Sign {
        says: &["is `cmake` not installed"],
        about: &[],
        advice: "install cmake, or add its folder to `path` in xtask.toml",
    },
    Sign {
        says: &["SIGKILL", "signal 9", "Killed signal", "out of memory"],
        about: &[],
        advice: "a tool was killed, probably for lack of memory: pass --jobs 1",
    },
    Sign {
        says: &["No space left", "not enough space"],
        about: &[],
        advice: "the disk is full: free some space",
    },
];

const SHOWN_LINES: usize = 60;
/// A failed link prints its whole command, which would bury the error.
const SHOWN_WIDTH: usize = 400;

/// How many lines belong to an error.
const LINES_OF_AN_ERROR: usize = 15;
const ERROR_MARKS: [&str; 7] = [
    "error:",
    "error[",
    ": error ",
    "CMake Error",
    "FAILED: ",
    "undefined reference",
    "panicked at",
];

/// The errors of a build. A failed script's comes with all that it printed, such as cmake's checks.
#[derive(Default)]
pub struct Errors {
    lines: Vec<String>,
    advice: Vec<&'static str>,
    /// How many more lines belong to the last one.
    room: usize,
}

impl Errors {
    /// `shown` is the line without its secrets.
    pub fn read(&mut self, line: &str, shown: &str) {
        let starts = ["error", "FAILED: ", "CMake Error", "ninja: error"];
        if self.lines.is_empty() && !starts.iter().any(|start| line.starts_with(start)) {
            return;
        }
        let has = |words: &[&str]| words.is_empty() || words.iter().any(|word| line.contains(word));
        for sign in SIGNS.iter().filter(|sign| has(sign.says) && has(sign.about)) {
            if !self.advice.contains(&sign.advice) {
                self.advice.push(sign.advice);
            }
        }
        let is_progress =
            ["-- ", "[", "cargo:"].iter().any(|start| line.trim_start().starts_with(start));
        if is_progress {
            return;
        }
        if self.lines.is_empty() || has(&ERROR_MARKS) {
            self.room = LINES_OF_AN_ERROR;
        }
        if self.room > 0 && self.lines.len() < SHOWN_LINES {
            self.room -= 1;
            self.lines.push(shown.chars().take(SHOWN_WIDTH).collect());
        }
    }

    /// The errors and then the advice, each line ended.
    pub fn explain(&self) -> String {
        let lines = self.lines.iter().map(String::as_str).chain(self.advice.iter().copied());
        lines.flat_map(|line| [line, "\n"]).collect()
    }
}
