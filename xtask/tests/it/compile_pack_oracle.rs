//! After any change, `compile-pack` gives what it gives with an empty cache.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use crate::support::on_hip::*;
use crate::support::*;

struct Round {
    s: Sandbox,
    random: Random,
    library: &'static str,
    flags: BTreeMap<&'static str, &'static str>,
    variables: BTreeMap<&'static str, &'static str>,
}

impl Round {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.below(choices.len())]
    }

    fn set_flag(&mut self, name: &'static str, choices: &[&'static str]) {
        let value = self.pick(choices);
        self.flags.insert(name, value);
    }

    fn set_variable(&mut self, name: &'static str, choices: &[&'static str]) {
        let value = self.pick(choices);
        self.variables.insert(name, value);
    }

    fn change(&mut self, kind: usize) {
        // An earlier version may come back, and so may its old mtime.
        let version = self.pick(&[1, 2, 3, 4, 5]);
        let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
        match kind {
            0 => {
                self.s.build_zluda(version);
                self.s.set_mtime(ZLUDA, long_ago);
            }
            1 => self.s.build_compiler(COMPILER, version),
            2 => self.s.build_compiler("plugin.so", version),
            3 => {
                self.s.write("extra.bc", version.to_string());
                self.s.set_mtime("extra.bc", long_ago);
            }
            4 => {
                self.s.copy(ZLUDA, "lib/copy.dll");
                self.library = self.pick(&[ZLUDA, "lib/copy.dll"]);
            }
            5 => {
                let left_out = self.pick(&KERNELS);
                let more = self.pick(&["", "// another release"]);
                let kernels = KERNELS.into_iter().filter(|kernel| *kernel != left_out);
                self.s.write(
                    "app.dll",
                    Vec::from_iter(kernels.flat_map(|kernel| fatbin(kernel, more))),
                );
            }
            6 => self.damage_the_cache(),
            7 => self.set_flag(
                "target",
                &["", "--arch gfx1201", "--arch gfx1201 gfx1030 --clock-rate 999000"],
            ),
            8 => self.set_flag(
                "switches",
                &[EXTRA, "--switches D4R_ZLUDA_WMMA=1,D4R_ZLUDA_EXTRA_BC=extra.bc"],
            ),
            9 => self.set_flag(
                "variant",
                &["", "--variant own=D4R_ZLUDA_A=1", "--variant own=D4R_ZLUDA_A=2 wave64"],
            ),
            10 => self.set_flag("profile", &["", "--profile run.log"]),
            11 => self.set_variable("FAKE_GPU", &["gfx1101", "gfx1201"]),
            12 => self.set_variable("FAKE_CLOCK", &["1000000", "3000000"]),
            13 => self.set_variable("D4R_ZLUDA_WMMA_FP8_NATIVE", &["0", "1"]),
            _ => self.set_variable("FAKE_LLVM_OPTIONS", &["-O1", "-O2"]),
        }
    }

    /// One bit of every file with an object or a receipt.
    fn damage_the_cache(&mut self) {
        let files = self
            .s
            .tree("cache")
            .into_keys()
            .filter(|name| name.ends_with(".db") || name.ends_with(".json"));
        for name in files.map(|name| format!("cache/{name}")) {
            let mut bytes = self.s.bytes(&name);
            let at = self.random.below(bytes.len());
            bytes[at] ^= 1;
            self.s.write(&name, bytes);
        }
    }

    /// The packs, and the number of modules that were reused.
    fn compile(&self, cache: &str) -> (BTreeMap<String, String>, u64) {
        let flags = Vec::from_iter(self.flags.values().copied()).join(" ");
        let mut command =
            self.s.compile_with(self.library, &format!("out --json --cache-dir {cache} {flags}"));
        let report = command.envs(&self.variables).run().ok().json();
        let packs = self.s.tree("out");
        self.s.remove("out");
        (packs, report["reused"].as_u64().unwrap())
    }
}

const EXTRA: &str = "--switches D4R_ZLUDA_EXTRA_BC=extra.bc";
const KINDS: usize = 15;

#[test]
#[cfg_attr(windows, ignore = "it starts a thousand processes, and Wine breaks one now and then")]
fn a_rerun_after_any_change_equals_a_run_with_an_empty_cache() {
    for seed in seeds(3) {
        let s = Sandbox::on_hip();
        let launch = |name| format!("KERNEL_PROFILE launch=1 eligible=1 gpu_ms=1 name={name}\n");
        s.write("run.log", launch("mix") + &launch("blur"));
        s.build_compiler("plugin.so", 1);
        let (flags, variables) = ([("switches", EXTRA)].into(), [("FAKE_GPU", "gfx1201")].into());
        let mut round = Round { s, random: Random(seed), library: ZLUDA, flags, variables };
        round.compile("cache");
        // Every kind of change once, in any order.
        let (mut kinds, mut reused) = (Vec::from_iter(0..KINDS), 0);
        while !kinds.is_empty() {
            let kind = kinds.swap_remove(round.random.below(kinds.len()));
            round.change(kind);
            let (packs, count) = round.compile("cache");
            assert_eq!(packs, round.compile("empty").0, "seed {seed}, after change {kind}");
            round.s.remove("empty");
            reused += count;
        }
        assert!(reused > 0);
    }
}
