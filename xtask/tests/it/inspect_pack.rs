//! `inspect-pack` and `diff-pack`.

use serde_json::Value;

use crate::support::packs::*;
use crate::support::*;

fn kernels(report: &Value) -> Vec<&Value> {
    report["modules"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|module| module["kernels"].as_array().unwrap())
        .collect()
}

/// Compares with the table of what clang reported. Returns how many kernels there were.
fn compare_with_clang(report: &Value, arch: &str, variant: &str) -> usize {
    let table = std::fs::read_to_string(sample(&format!("kernels/RESULTS-{arch}.tsv"))).unwrap();
    let rows: Vec<Vec<&str>> = table.lines().map(|row| row.split('\t').collect()).collect();
    let keys = [
        "vgprs",
        "sgprs",
        "vgprSpills",
        "sgprSpills",
        "scratchBytes",
        "ldsBytes",
        "waveSize",
        "occupancy",
    ];
    for kernel in kernels(report) {
        let row = rows.iter().find(|row| kernel["name"] == row[1] && row[2] == variant).unwrap();
        assert_eq!(
            keys.map(|key| kernel[key].to_string()),
            [3, 4, 5, 6, 7, 8, 9, 11].map(|at| row[at]),
            "{row:?}"
        );
    }
    kernels(report).len()
}

#[test]
fn figures_are_those_that_clang_reported() {
    let s = Sandbox::packs();
    let compare = |variant| {
        compare_with_clang(
            &s.run(&format!("inspect-pack {variant} --json")).ok().json(),
            "gfx1101",
            variant,
        )
    };
    assert_eq!(VARIANTS.map(compare), [11, 11, 11, 10]);
}

#[test]
fn shows_each_modules_own_variant_and_no_occupancy_without_figures() {
    let s = Sandbox::packs();
    s.run("merge-pack default out --all wave64").ok();
    s.run("inspect-pack out").ok().says(&["blur         wave64", "tile_mul     default"]);
    s.edit(&manifest("out"), "gfx1101", "gfx1031");
    for line in s.lines("out", "module") {
        s.replace_object("out", &line[7..23], |bytes| bytes[0x30] = 0x37);
    }
    let report = s.run("inspect-pack out --json").ok().json();
    assert!(
        kernels(&report)
            .iter()
            .all(|kernel| kernel["occupancy"].is_null() && kernel["vgprs"].is_u64())
    );
}

#[test]
fn diff_marks_new_spills_and_lost_occupancy() {
    let s = Sandbox::packs();
    let words = [
        "! NEW SPILLS, ! LOST OCCUPANCY, vgpr 104 -> 256",
        "vspill 0 -> 26",
        "occ 12 -> 5",
        "1 identical, 9 changed",
    ];
    s.run("diff-pack default max-ilp").ok().says(&words);
    let outcome = s.run("diff-pack default wave64").ok().says(&["ff9e33d0c08826da  missing in B"]);
    // Of all that have fewer waves, only `spill` has fewer lanes in flight.
    assert_eq!(outcome.stdout.matches("LOST OCCUPANCY").count(), 1);
}

#[test]
fn diff_pairs_kernels_by_name_across_dlls_and_can_fail_on_any_difference() {
    let s = Sandbox::packs();
    s.copy("default", "copy");
    s.run("diff-pack default copy --exit-code").ok();
    s.edit(&manifest("copy"), "fp8native 0", "fp8native 1");
    s.run("diff-pack default copy --exit-code").fails(&["they also differ in: fp8native"]);

    s.edit(&manifest("max-ilp"), &format!("module {BLUR}"), "module 00000000000000aa");
    s.run("diff-pack default max-ilp").ok().says(&["0 missing in A", "vgpr 104 -> 256"]);
    let report = s.run("diff-pack default max-ilp --exit-code --json").exits(1).json();
    let blur = report["modules"].as_array().unwrap().iter().find(|own| own["id"] == BLUR).unwrap();
    assert_eq!(
        (&blur["status"], &blur["idsInB"][0]),
        (&"changed".into(), &"00000000000000aa".into())
    );
}

#[test]
fn takes_sets_and_single_objects() {
    let s = Sandbox::sets();
    assert_eq!(
        compare_with_clang(
            &s.run("inspect-pack sets/wave64 --json").ok().json(),
            "gfx1101",
            "wave64"
        ),
        3
    );
    s.run("inspect-pack sets/default/mix.hsaco").ok().says(&["mix", "1 module for gfx1101"]);
    s.copy("sets/default/blur.hsaco", "old.hsaco");
    s.run("diff-pack old.hsaco sets/default/blur.hsaco --exit-code").ok();
    s.run("diff-pack old.hsaco sets/max-ilp/blur.hsaco --exit-code").fails(&["NEW SPILLS"]);
    s.copy("sets/default", "copy");
    s.append("copy/d4r-kernels.txt", "# A comment changes nothing.\n");
    s.run("diff-pack sets/default copy --exit-code").ok();
    s.append("copy/d4r-kernels.txt", "blur 1234\n");
    s.run("diff-pack sets/default copy --exit-code").fails(&["d4r-kernels.txt"]);
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn tables_fit_a_terminal_and_keep_long_names_whole() {
    let s = Sandbox::new();
    let names = ["hiluma_engine_output_depthreg_mvhi_ldr_max_v2_rel".to_string(), "k".repeat(230)];
    for (pack, flag) in [("a", "-mno-wavefrontsize64"), ("b", "-mwavefrontsize64")] {
        let kernel = |name| format!("kernel void {name}(global int *to) {{ *to = 1; }}\n");
        s.write("k.cl", names.iter().map(kernel).collect::<String>());
        let line =
            format!("-target amdgcn-amd-amdhsa -mcpu=gfx1101 -nogpulib {flag} k.cl -o {pack}.co");
        s.command("clang-22", &line).run().ok();
        write_pack(&s, pack, "gfx1101", &[format!("{pack}.co")]);
    }
    for command in ["inspect-pack a", "inspect-pack a.co", "diff-pack a b", "diff-pack a.co b.co"] {
        let text = s.run(command).ok().says(&[&names[0]]).stdout;
        assert!(text.lines().all(|line| line.len() <= 100), "{text}");
        assert!(text.replace([' ', '\n'], "").contains(&names[1]), "{text}");
    }
}

/// A pack around objects that the test has compiled.
fn write_pack(s: &Sandbox, pack: &str, arch: &str, objects: &[String]) {
    let mut text = format!("# dll sha256 00\narch {arch}\nswitches \nfp8native 0\n");
    for (id, file) in objects.iter().enumerate() {
        s.copy(file, &object(pack, &id.to_string()));
        text += &format!("module {id} 1 1 1 {} {id}.co\n", sha256(s.bytes(file)));
    }
    s.write(&manifest(pack), text);
}

#[test]
#[ignore = "needs clang-22, lld-22 and llvm-22"]
fn agrees_with_llvm_on_freshly_compiled_objects() {
    let s = Sandbox::new();
    s.command("sh", "").arg(sample("kernels/build.sh")).args(["built", "gfx1201"]).run().ok();
    for variant in VARIANTS {
        let names =
            s.tree(&format!("built/{variant}")).into_keys().filter(|name| name.ends_with(".co"));
        let objects: Vec<_> = names.map(|name| format!("built/{variant}/{name}")).collect();
        write_pack(&s, variant, "gfx1201", &objects);
        let report = s.run(&format!("inspect-pack {variant} --json")).ok().json();
        assert_eq!(compare_with_clang(&report, "gfx1201", variant), 11);
        let symbols = s.command("llvm-readelf-22", "--dyn-syms").args(&objects).run().ok().stdout;
        let symbols: Vec<Vec<&str>> =
            symbols.lines().map(|line| line.split_whitespace().collect()).collect();
        for kernel in kernels(&report) {
            let symbol = symbols
                .iter()
                .find(|symbol| symbol.len() == 8 && kernel["name"] == symbol[7])
                .unwrap();
            assert_eq!(kernel["codeBytes"].to_string(), symbol[2]);
        }
    }
}

#[test]
#[ignore = "needs clang-22, lld-22 and llvm-22"]
fn knows_cpp_kernels_by_the_names_that_llvm_demangles_and_other_targets() {
    let s = Sandbox::new();
    s.write(
        "k.hip",
        "#define K __attribute__((global)) void\n\
         namespace n { template <class T, unsigned N, bool B> K tile(T *, const T *, long) {} }\n\
         template K n::tile<float, 3, true>(float *, const float *, long);\n\
         template K n::tile<double, 16, false>(double *, const double *, long);\n\
         K add(float *, unsigned char) {}\nK add(int *) {}\n",
    );
    let compile = "-x hip --offload-arch=gfx90a --cuda-device-only --no-gpu-bundle-output -nogpulib -nogpuinc -O2 k.hip -o k.co";
    s.command("clang-22", compile).run().ok();
    write_pack(&s, "p", "gfx90a", &["k.co".into()]);
    let report = s.run("inspect-pack p --json").ok().json();
    assert_eq!(kernels(&report).len(), 4);
    for kernel in kernels(&report) {
        assert!(kernel["occupancy"].is_null());
        let demangled =
            s.command("llvm-cxxfilt-22", kernel["name"].as_str().unwrap()).run().ok().stdout;
        for name in [
            format!("{} [clone .kd]", demangled.trim()),
            format!("{}.kd", kernel["name"].as_str().unwrap()),
        ] {
            s.choose(&[(&name, "p")]);
            s.run("merge-pack p out --choose choices.json").ok().says(&["1 from variant"]);
        }
    }
    s.edit(&manifest("p"), "gfx90a", "gfx942");
    s.run("verify-pack p").fails(&["for gfx90a"]);
}
