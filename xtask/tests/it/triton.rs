//! Real Triton, with its own `driver.c` files, against stub GPU libraries.

use std::collections::BTreeSet;

use crate::support::modules::*;
use crate::support::*;

const LOAD_BOTH: &str = "
from triton.backends.nvidia.driver import CudaUtils
from triton.backends.amd.driver import HIPUtils
print(CudaUtils().load_binary.__name__, HIPUtils().load_binary.__name__)
";

struct Setup {
    s: Sandbox,
    site: String,
}

impl Setup {
    fn new(version: &str) -> Self {
        let s = Sandbox::new();
        let site = std::fs::canonicalize(format!("{}/{version}", installed("XTASK_TEST_TRITON")))
            .unwrap()
            .to_str()
            .unwrap()
            .to_string();
        let backends = format!("{site}/triton/backends");
        let amd = s.read(&format!("{backends}/amd/driver.c"));
        s.write(
            "hip_utils.c",
            amd.replacen("/*py_libhip_search_path*/", s.path("stubs/libamdhip64.so").as_str(), 1),
        );

        // Every function that the NVIDIA module needs, as an unlinked build of it shows.
        let unlinked = s.compile(&format!("{backends}/nvidia/driver.c --name cuda_utils -I {backends}/nvidia/include --no-load-check --cflag -O0")).built();
        let undefined =
            s.command("nm", "-Du --format=just-symbols").arg(unlinked.path).run().ok().stdout;
        let names: BTreeSet<&str> =
            undefined.lines().filter(|name| name.starts_with("cu")).collect();
        s.write(
            "stubs/cuda.c",
            names
                .iter()
                .map(|name| format!("int {name}(void) {{ return 0; }}\n"))
                .collect::<String>(),
        );
        s.command(
            "gcc",
            "-shared -fPIC stubs/cuda.c -Wl,-soname,libcuda.so.1 -o stubs/libcuda.so.1",
        )
        .run()
        .ok();
        s.link("stubs/libcuda.so", "libcuda.so.1");
        // The AMD module looks its functions up by name.
        let words: BTreeSet<&str> = amd
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| word.starts_with("hip"))
            .collect();
        let mut hip = "int stub(void) { return 0; }\n\
            int hipDriverGetVersion(int *v) { *v = 70200000; return 0; }\n\
            int hipRuntimeGetVersion(int *v) { *v = 70200000; return 0; }\n\
            int hipGetProcAddress(const char *n, void **f, int v, long g, int *r) { *f = stub; if (r) *r = 0; return 0; }\n"
            .to_string();
        let missing: Vec<_> =
            words.iter().filter(|name| !hip.contains(&format!(" {name}("))).collect();
        hip.extend(missing.iter().map(|name| format!("int {name}(void) {{ return 0; }}\n")));
        s.write("stubs/hip.c", hip);
        s.command("gcc", "-shared -fPIC stubs/hip.c -o stubs/libamdhip64.so").run().ok();
        Self { s, site }
    }

    fn with_triton(&self, mut command: std::process::Command, cc: &str) -> std::process::Command {
        let stubs = self.s.path("stubs");
        command
            .env("PYTHONPATH", format!("{}:{}", self.site, sample("../python")))
            .env("CC", cc)
            .env("XTASK_BIN", binary());
        command.env("TRITON_CACHE_DIR", self.s.path("triton-cache")).env("LD_LIBRARY_PATH", &stubs);
        command
            .env("TRITON_LIBCUDA_PATH", &stubs)
            .env("TRITON_LIBHIP_PATH", stubs.join("libamdhip64.so"));
        command
    }

    fn python(&self, script: &str, cc: &str) -> std::process::Command {
        let mut command = self.with_triton(self.s.command(python(), "-B -c"), cc);
        command.arg(script);
        command
    }

    /// The Python of an environment in which pip has installed our package, with no other help.
    fn installed(&self, environment: &str, script: &str, cc: &str) -> std::process::Command {
        let python = format!("{}/{environment}/bin/python", installed("XTASK_TEST_PACKAGE"));
        let mut command = self.with_triton(self.s.command(python, "-B -c"), cc);
        command.arg(script).env("PYTHONPATH", &self.site).env_remove("XTASK_BIN");
        command
    }
}

#[test]
#[ignore = "needs Triton 3.4.0 and the newest, in XTASK_TEST_TRITON, and clang-22"]
fn triton_loads_its_drivers_from_a_filled_cache_without_a_compiler() {
    for (version, cuda) in [("oldest", "cuda"), ("newest", "libcuda.so.1")] {
        let setup = Setup::new(version);
        let (s, backends) = (&setup.s, format!("{}/triton/backends", setup.site));
        for cc in ["gcc", "clang-22"] {
            setup.python(LOAD_BOTH, "/bin/false").run().fails(&["/bin/false"]);
            s.remove("triton-cache");
            let nvidia = format!(
                "{backends}/nvidia/driver.c --name cuda_utils -I {backends}/nvidia/include -L {backends}/nvidia/lib -L {} -l {cuda}",
                s.path("stubs")
            );
            for arguments in [nvidia, format!("hip_utils.c -I {backends}/amd/include")] {
                setup
                    .with_triton(s.compile(&format!("{arguments} --triton-cache triton-cache")), cc)
                    .run()
                    .ok();
            }
            assert_eq!(s.tree("triton-cache").values().filter(|kind| *kind == "folder").count(), 4);
            // Without file(1), Python reports another platform, and so Triton has another key.
            s.write("script", "#!/bin/sh\necho ELF 64-bit LSB executable\n");
            s.command("install", "-D script with-file/file").run().ok();
            for path in ["with-file", "without-file"] {
                setup
                    .python(LOAD_BOTH, "/bin/false")
                    .env("PATH", s.path(path))
                    .run()
                    .ok()
                    .says(&["load_binary load_binary"]);
            }
            s.remove("triton-cache");
        }
    }
}

#[test]
#[ignore = "needs Triton 3.4.0 and the newest, in XTASK_TEST_TRITON"]
fn triton_builds_through_the_hook() {
    for version in ["oldest", "newest"] {
        let setup = Setup::new(version);
        let script = format!(
            "import triton, xtask_modules\ntriton.knobs.build.impl = xtask_modules.triton_build_impl\n{LOAD_BOTH}"
        );
        for _ in 0..2 {
            setup
                .python(&script, &setup.s.counting_cc())
                .run()
                .ok()
                .says(&["load_binary load_binary"]);
            setup.s.remove("triton-cache");
        }
        assert_eq!(setup.s.logged().len(), 2, "the second process compiles nothing");
    }
}

/// Builds `answer` through Triton in a child process, with a header, and with flags where it can.
const ANSWER: &str = r##"
import subprocess, sys
subprocess.run([sys.executable, "-B", "-c", """
import inspect, os
from triton.runtime.build import compile_module_from_src as build
flags = {"ccflags": ["-DMORE=100"]} if "ccflags" in inspect.signature(build).parameters else {}
start = "#include <value.h>\\n#ifndef MORE\\n#define MORE 0\\n#endif\\n#define ANSWER (VALUE + MORE)\\n"
print(build(start + open("answer.c").read(), "answer", include_dirs=[os.path.abspath("include")], **flags).value())
"""], check=True)
"##;

#[test]
#[ignore = "needs the Tritons in XTASK_TEST_TRITON, and our package in XTASK_TEST_PACKAGE"]
fn one_variable_sends_every_module_through_our_cache() {
    for (version, environment, more) in
        [("oldest", "wheel", 0), ("3.6", "git", 100), ("newest", "wheel", 100)]
    {
        let setup = Setup::new(version);
        let s = &setup.s;
        // Triton takes `CC` for one program.
        let cc = s.script("cc", &format!("exec {} \"$@\"", s.counting_cc())).into_string();
        s.copy(sample("modules/answer.c"), "answer.c");
        let value = |hook: &str| {
            setup.installed(environment, ANSWER, &cc).env("XTASK_TRITON", hook).run().ok().number()
        };
        s.write("include/value.h", "#define VALUE 1\n");
        assert_eq!(value(""), 1 + more);
        s.write("include/value.h", "#define VALUE 2\n");
        assert_eq!([value("0"), value("1"), value("1")], [1, 2, 2].map(|value| value + more));
        assert_eq!(s.logged().len(), 2, "one compile by Triton, and one by us");
        let ours = "import sys, triton; print([name for name in sys.modules if 'xtask' in name])";
        assert_eq!(setup.installed(environment, ours, &cc).run().ok().stdout, "[]\n");
    }
}

#[test]
#[ignore = "needs the Tritons in XTASK_TEST_TRITON, and our package in XTASK_TEST_PACKAGE"]
fn a_recording_replays_with_no_compiler_and_refuses_what_it_does_not_hold() {
    for (version, environment) in [("oldest", "git"), ("3.6", "wheel"), ("newest", "git")] {
        let setup = Setup::new(version);
        let s = &setup.s;
        let recorders = [(); 3].map(|()| {
            setup
                .installed(environment, LOAD_BOTH, "gcc")
                .env("XTASK_TRITON_RECORD", "recorded")
                .start()
        });
        recorders.into_iter().for_each(|run| _ = Outcome::of(run).ok());
        s.rename("recorded", "moved");
        s.remove("user-cache");
        let replay = |script: &str| {
            let mut command = setup.installed(environment, script, "/bin/false");
            command.env("XTASK_TRITON_REPLAY", "moved").env("XTASK_BIN", "/bin/false").run()
        };
        let recording = s.tree("moved");
        replay(LOAD_BOTH).ok().says(&["load_binary load_binary"]);
        assert!(s.tree("moved") == recording && recording.len() == 6);

        s.copy(sample("modules/answer.c"), "answer.c");
        replay(ANSWER).fails(&["was not recorded", "XTASK_TRITON_RECORD=DIR"]);
        replay(&format!("import triton; triton.__version__ = '9.9'{LOAD_BOTH}"))
            .fails(&["this is Triton 9.9"]);
        let file = |end: &str| {
            s.tree("moved")
                .into_keys()
                .find(|name| name.starts_with("cuda") && name.ends_with(end))
                .map(|name| format!("moved/{name}"))
                .unwrap()
        };
        s.write(&file(".so"), &s.bytes(file(".so"))[..4096]);
        replay(LOAD_BOTH).fails(&["recorded digest"]);
        s.edit(&file(".json"), "\"version\": 2", "\"version\": 3");
        replay(LOAD_BOTH).fails(&["update xtask"]);
    }
}

#[test]
#[ignore = "needs the Tritons in XTASK_TEST_TRITON, and our package in XTASK_TEST_PACKAGE"]
fn a_prebuilt_recording_needs_no_gpu_library_and_replays_on_the_real_one() {
    let setup = Setup::new("newest");
    let s = &setup.s;
    let prebuild = |site: &str, arguments: &str| {
        let python = format!("{}/wheel/bin/python", installed("XTASK_TEST_PACKAGE"));
        let line = format!("-B -m xtask_triton prebuild {arguments}");
        s.command(python, &line).env("PYTHONPATH", site).run()
    };
    // HIP is not there yet.
    s.rename("stubs", "later");
    let hip = s.path("stubs/libamdhip64.so");
    prebuild(&setup.site, &format!("recorded --backend amd --hip {hip}")).ok();
    let module = prebuild(&setup.site, "recorded --json").ok().json()["module"].clone();
    let recording = s.tree("recorded");
    prebuild(&setup.site, "recorded").ok();
    assert_eq!(s.tree("recorded"), recording);
    let dynamic = s.command("readelf", "-d").arg(module.as_str().unwrap()).run().ok().stdout;
    assert!(dynamic.contains("[libcuda.so.1]") && !dynamic.contains("PATH"), "{dynamic}");

    s.rename("later", "stubs");
    let mut replay = setup.installed("wheel", LOAD_BOTH, "/bin/false");
    replay.env("XTASK_TRITON_REPLAY", "recorded").env("XTASK_BIN", "/bin/false");
    replay.run().ok().says(&["load_binary load_binary"]);

    prebuild(&setup.site, "other --backend amd").exits(2);
    prebuild(&format!("{}/3.6", installed("XTASK_TEST_TRITON")), "other").fails(&["launchers"]);
    assert!(!s.exists("other"));
}

/// As PyTorch's precompile does, it copies the loaded driver under its folder's name.
const EXPORT: &str = "
import os, shutil
from triton.backends.nvidia.driver import CudaUtils
file = CudaUtils().load_binary.__self__.__file__
shutil.copytree(os.path.dirname(file), 'exported/' + os.path.basename(os.path.dirname(file)))
";

#[test]
#[ignore = "needs the Tritons in XTASK_TEST_TRITON, and our package in XTASK_TEST_PACKAGE"]
fn an_exported_driver_is_a_hit_for_plain_triton() {
    for version in ["oldest", "newest"] {
        let setup = Setup::new(version);
        setup.installed("wheel", EXPORT, "gcc").env("XTASK_TRITON", "1").run().ok();
        let load = "from triton.backends.nvidia.driver import CudaUtils; CudaUtils()";
        let mut plain = setup.installed("wheel", load, "/bin/false");
        plain.env("TRITON_CACHE_DIR", setup.s.path("exported")).run().ok();
    }
}

/// A back end with a cache lookup of its own, and a library that is no module.
const BUILD_STEP: &str = "
import ctypes, tempfile
from triton.runtime.build import _build
from triton.runtime.cache import get_cache_manager
cache = get_cache_manager('00')
if (path := cache.get_file('launcher.so')) is None:
    with tempfile.TemporaryDirectory() as folder:
        with open(folder + '/main.c', 'w') as file:
            file.write('int value(void) { return VALUE; }')
        built = _build('my-launcher', file.name, folder, [], [], [], ['-DVALUE=7'])
        path = cache.put(open(built, 'rb').read(), 'launcher.so')
print(ctypes.CDLL(path).value())
";

#[test]
#[ignore = "needs the Tritons in XTASK_TEST_TRITON, and our package in XTASK_TEST_PACKAGE"]
fn a_back_end_that_calls_the_build_step_is_recorded_behind_a_warm_cache() {
    let setup = Setup::new("3.6");
    let run = |variable: &str, cc: &str| {
        setup.installed("git", BUILD_STEP, cc).env(variable, "recorded").run().ok()
    };
    assert_eq!(run("PLAIN", "gcc").number(), 7);
    run("XTASK_TRITON_RECORD", "gcc").says(&["Other shapes"]);
    setup.s.remove("triton-cache");
    assert_eq!(run("XTASK_TRITON_REPLAY", "/bin/false").number(), 7);
}

#[test]
#[ignore = "needs the Tritons in XTASK_TEST_TRITON, and our package in XTASK_TEST_PACKAGE"]
fn what_a_distribution_has_added_to_the_builders_command_is_used() {
    for version in ["oldest", "newest"] {
        let mut setup = Setup::new(version);
        let (s, builder) = (&setup.s, "triton/runtime/build.py");
        s.command("cp", "-rs").args([&setup.site, "patched"]).run().ok();
        let text = s.read(&format!("patched/{builder}"));
        s.remove(&format!("patched/{builder}"));
        let run = "    subprocess.check_call(cc_cmd";
        assert!(text.contains(run));
        let added = format!("    cc_cmd += ['-I{}', '-DSCALE=3']\n{run}", s.path("sdk"));
        s.write(&format!("patched/{builder}"), text.replace(run, &added));
        s.write("sdk/value.h", "#define VALUE (7 * SCALE)\n");
        s.write("my-cuda/value.h", "#define VALUE (8 * SCALE)\n");
        s.copy(sample("modules/answer.c"), "answer.c");
        setup.site = s.path("patched").into();
        let values = |hook: &str| {
            ["absent", "my-cuda"].map(|cuda| {
                let mut python = setup.installed("wheel", ANSWER, "gcc");
                python
                    .env("TRITON_CUDART_PATH", s.path(cuda))
                    .env("TRITON_CACHE_DIR", s.path(&format!("cache-{cuda}")));
                python.env("XTASK_TRITON", hook).run().ok().number()
            })
        };
        let plain = values("0");
        assert_eq!((values("1"), plain[1] - plain[0]), (plain, 3));
    }
}

#[test]
#[ignore = "needs the Tritons in XTASK_TEST_TRITON, and our package in XTASK_TEST_PACKAGE"]
fn replay_needs_no_ldconfig() {
    let setup = Setup::new("newest");
    setup.installed("wheel", LOAD_BOTH, "gcc").env("XTASK_TRITON_RECORD", "recorded").run().ok();
    let script = format!(
        "import sys
def absent(event, arguments):
    if event == 'subprocess.Popen' and str(arguments[0]).endswith('ldconfig'):
        raise FileNotFoundError(2, 'No such file or directory', arguments[0])
sys.addaudithook(absent){LOAD_BOTH}"
    );
    let mut replay = setup.installed("wheel", &script, "/bin/false");
    replay.env("XTASK_TRITON_REPLAY", "recorded").env_remove("TRITON_LIBCUDA_PATH").run().ok();
}
