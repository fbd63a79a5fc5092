//! `compile-pack` with a ZLUDA that links ROCm: targets, reuse, switches, and packs that are whole.

use std::time::{Duration, SystemTime};

use crate::support::on_hip::*;
use crate::support::packs::*;
use crate::support::*;

const ALL: &str = "blur gather mix scale";

#[test]
fn compiles_for_any_target_with_rocm_installed_or_not() {
    let s = Sandbox::on_hip();
    s.compile_pack("out").run().fails(&["finds no GPU", "--arch"]);
    let command = "--arch gfx1030,GFX1201 --variant wave64 --json";
    // The HIP beside the library would report this one.
    let report =
        s.compile_pack(&format!("with {command}")).env("FAKE_GPU", "gfx1101").run().ok().json();
    assert_eq!(report["compiled"], 16);
    assert_eq!(s.lines("with/wave64/gfx1201", "arch"), ["arch gfx1201"]);
    [HIP, BLAS].iter().for_each(|file| s.remove(file));
    s.compile_pack("out").run().fails(&["does not load", "--arch"]);
    s.compile_pack(&format!("without {command}")).run().ok();
    assert_eq!(s.tree("without"), s.tree("with"));
    s.run("verify-pack without").ok().says(&["default/gfx1030: 4 modules", "wave64/gfx1201: 4"]);

    s.compiled();
    let sleeper = report["needClock"][0].as_str().unwrap();
    let words = ["1 compiled, 3 reused", "as if the clock were 900000 kHz", sleeper];
    s.compile_pack("without --arch gfx1030 --clock-rate 900000").run().ok().says(&words);
    assert_eq!(s.compiled(), "blur scale");
    s.run("merge-pack without/default/gfx1030 merged --all with/wave64/gfx1030").ok();

    let before = s.tree("without");
    s.compile_pack("without --arch gfx1030 gfx9")
        .run()
        .fails(&["no module compiled for gfx9", "no such processor"]);
    s.compile_pack("without --arch gfx1030")
        .env("FAKE_ASKS_MORE", "1")
        .run()
        .fails(&["no answer for hipDeviceGetAttribute"]);
    s.compile_pack("without --arch gfx1030")
        .env("CC", "no-such-cc")
        .run()
        .fails(&["needs a C compiler"]);
    s.compile_pack("without").run().fails(&["holds more than a pack"]);
    assert_eq!(s.tree("without"), before);
    s.copy("merged", "flat/default");
    s.compile_pack("flat --arch gfx1030").run().fails(&["`flat/default` is a pack"]);
    for usage in ["--arch gfx11-generic", "--arch ../x", "--clock-rate 900000"] {
        s.compile_pack(&format!("out {usage}")).run().exits(2);
    }
}

#[test]
fn a_build_is_known_by_its_content_and_the_cache_is_bounded() {
    let s = Sandbox::on_hip();
    s.compile_pack("one --arch gfx1101").run().ok();
    s.copy("lib", "elsewhere");
    let copy = ZLUDA.replace("lib/", "elsewhere/");
    s.set_mtime(&copy, SystemTime::now() - Duration::from_secs(999));
    s.compiled();
    s.compile_with(&copy, "two --arch gfx1101 --cache-dir one.cache")
        .run()
        .ok()
        .says(&["0 compiled, 4 reused"]);
    assert_eq!(s.compiled(), "scale");
    s.run("merge-pack one/default/gfx1101 merged --all two/default/gfx1101").ok();

    for version in 2..7 {
        s.build_zluda(version);
        let said = s.compile_pack("two --arch gfx1101 --cache-dir one.cache").run().ok().stderr;
        assert!(!said.contains("is kept"), "{said}");
    }
    assert_eq!(s.tree("one.cache").keys().filter(|name| name.ends_with(".db")).count(), 3 * 4);
    let merge = "merge-pack one/default/gfx1101 merged --all two/default/gfx1101";
    s.refuses(merge, &["ZLUDA build (`# library sha256`)"]);
    // A commit is no evidence that a pack without the line is from this library.
    let file = manifest("two/default/gfx1101");
    s.edit(&file, "# library", "#");
    s.refuses(merge, &["not stated"]);

    // The first build has left the cache, so only the pack has its objects.
    let first = s.tree("one/default/gfx1101");
    s.compile_pack("one --arch gfx1101").run().ok().says(&["is kept as", ".gfx1101.old-1"]);
    assert_eq!(s.tree("one/default/.gfx1101.old-1"), first);
}

#[test]
fn a_clock_that_wavers_voids_nothing_and_an_input_that_changes_voids_the_run() {
    let s = Sandbox::on_hip();
    s.compile_pack("steady").env("FAKE_GPU", "gfx1101").run().ok();
    s.compile_pack("out").env("FAKE_GPU", "gfx1101").env("FAKE_OTHER_CLOCK", "mix").run().ok();
    assert_eq!(s.tree("out"), s.tree("steady"));

    s.write("extra.bc", "first");
    let command = "new --arch gfx1101 --jobs 1 --switches D4R_ZLUDA_EXTRA_BC=extra.bc";
    s.compile_pack(command)
        .env("FAKE_EDIT", "extra.bc")
        .run()
        .fails(&["`extra.bc` has changed while"]);
    s.write("extra.bc", "first");
    s.compile_pack(command).run().ok().says(&["2 compiled, 2 reused"]);

    s.copy("new/default/gfx1101", "earlier");
    s.write("extra.bc", "second");
    s.compile_pack(command).run().ok();
    let merge = "merge-pack earlier merged --all new/default/gfx1101";
    s.refuses(merge, &["what D4R_ZLUDA_EXTRA_BC names had other content"]);
    s.run(&format!("{merge} --allow D4R_ZLUDA_EXTRA_BC")).ok();
}

#[test]
fn profiles_choose_the_modules_of_the_variants() {
    let s = Sandbox::on_hip();
    let launch = |name| format!("KERNEL_PROFILE launch=1 eligible=1 gpu_ms=1 name={name}\n");
    s.write("k.log", launch("mix") + &launch("blur") + "native kernel blur: verified\n");
    s.write(
        "m.csv",
        &windows_forms("Name,Calls,TotalDurationNs,AverageNs\n\"gather(float*)\",2,8,4\n")[0],
    );
    s.write("other.log", launch("unknown"));
    let command =
        "out --arch gfx1101 --variant wave64,mine=D4R_ZLUDA_A=1,D4R_ZLUDA_B=x,y --profile";
    s.compile_pack(&format!("{command} k.log other.log")).run().fails(&["other.log", "unknown"]);
    s.compile_pack(&format!("{command} k.log m.csv")).run().ok();
    assert_eq!(s.compiled(), "blur gather gather gather mix mix mix scale");
    assert_eq!(s.lines("out/mine/gfx1101", "switches"), ["switches D4R_ZLUDA_A=1,D4R_ZLUDA_B=x,y"]);
    s.run("verify-pack out").ok().says(&["default/gfx1101: 4 modules", "mine/gfx1101: 2 modules"]);
    s.run("verify-pack out/mine").fails(&["cannot load 2 fatbins"]);
    s.write("slow.log", launch("mix").replace("ms=1", "ms=2").repeat(9));
    let measured = "--measured out/default/gfx1101 slow.log --measured out/wave64/gfx1101 k.log";
    s.run(&format!("tune-pack out/default/gfx1101 {measured}")).ok();

    // What an earlier run has left there does not pass as part of this one.
    s.build_zluda(2);
    s.compile_pack("out --arch gfx1101").run().ok();
    s.run("verify-pack out").fails(&["another ZLUDA library than `out/default/gfx1101`"]);
    s.write("app.dll", fatbin("mix", ""));
    s.compile_pack("out --arch gfx1201").run().ok();
    s.run("verify-pack out").fails(&["another DLL than `out/default/gfx1101`"]);
    s.remove("out/default/gfx1101");
    s.run("verify-pack out").fails(&["no pack `out/default/gfx1101`"]);

    for own in [
        "default=D4R_ZLUDA_A=1",
        "../x=D4R_ZLUDA_A=1",
        "gfx1=D4R_ZLUDA_A=1",
        "x=A=1",
        "x=",
        "x=D4R_ZLUDA_SCHED_STRATEGY=max-lip",
        "D4R_ZLUDA_A=1",
    ] {
        s.compile_pack(&format!("out --variant {own}")).run().exits(2);
    }
    s.compile_pack("out --variant x=D4R_ZLUDA_A=1 X=D4R_ZLUDA_A=2").run().fails(&["two variants"]);
}

#[test]
fn a_pack_has_the_switches_that_it_will_run_with() {
    let s = Sandbox::on_hip();
    let in_shell = |more: &str| {
        let mut command = s.compile_pack(&format!("out --arch gfx1101 gfx1201 {more}"));
        command
            .env("D4R_ZLUDA_WMMA", "1")
            .env("D4R_ZLUDA_WAVE64", "0")
            .env("D4R_ZLUDA_NATIVE_DIR", "kernels");
        command
    };
    let flag = "--switches D4R_ZLUDA_WAVE64=0,D4R_ZLUDA_WMMA=1";
    in_shell("").run().fails(&[&format!("pass {flag}\n")]);
    assert_eq!(s.compiled(), "");
    let fp8 = || {
        ["gfx1101", "gfx1201"].map(|arch| s.lines(&format!("out/default/{arch}"), "fp8").concat())
    };
    in_shell(flag).run().ok();
    assert_eq!(fp8(), ["fp8native 0", "fp8native 1"]);
    in_shell(flag).env("D4R_ZLUDA_WMMA_FP8_NATIVE", "0").run().ok();
    assert_eq!(fp8(), ["fp8native 0", "fp8native 0"]);
    in_shell(flag).env("FAKE_NO_FP8", "1").run().fails(&["add D4R_ZLUDA_WMMA_FP8_NATIVE=0"]);

    s.write("xtask.toml", "switches = 'D4R_ZLUDA_WMMA=1, D4R_ZLUDA_NATIVE_DIR=kernels'\n");
    in_shell("").run().ok();
    assert_eq!(s.lines("out/default/gfx1101", "switches"), ["switches D4R_ZLUDA_WMMA=1"]);
    in_shell("--switches=").run().ok();
    assert_eq!(s.lines("out/default/gfx1101", "switches"), ["switches "]);
    s.write("xtask.toml", "switches = 'wmma=1'\n");
    in_shell("").run().fails(&["the setting `switches`", "capitals"]);
}

#[test]
fn a_lost_kernel_or_a_damaged_fatbin_fails_until_it_is_accepted() {
    let s = Sandbox::on_hip();
    let long = "k".repeat(3000);
    let more = format!(".entry _Z5spareIiEvv() {{}} .entry {long}() {{}} // .entry none()");
    s.write("app.dll", [fatbin("scale", ""), fatbin("mix", &more)].concat());
    let command = "out --arch gfx1101 --variant wave64";
    let report = s
        .compile_pack(&format!("{command} --json"))
        .run()
        .fails(&["_Z5spareIiEvv in ", "--accept-lost"])
        .json();
    assert_eq!(report["packs"][0]["lost"].as_array().unwrap().len(), 2);
    s.run("verify-pack out").fails(&["_Z5spareIiEvv"]);
    // A base from before lost kernels were recorded learns of them from its variant.
    s.copy("out/default/gfx1101", "older");
    s.edit(&manifest("older"), "# lost", "#");
    for base in ["out/default/gfx1101", "older"] {
        s.run(&format!("merge-pack {base} merged --all out/wave64/gfx1101"))
            .ok()
            .says(&["_Z5spareIiEvv"]);
        assert_eq!(s.lines("merged", "# lost").len(), 2);
        s.run("verify-pack merged --accept-lost spare").fails(&["kkk"]);
        s.run(&format!("verify-pack merged --accept-lost spare {long}")).ok();
    }
    s.compile_pack(&format!("{command} --accept-lost spare")).run().fails(&["kkk"]);
    s.compile_pack(&format!("{command} --accept-lost spare {long}"))
        .run()
        .ok()
        .says(&["2 kernels lost"]);
    s.run("verify-pack out").ok().says(&["ok without 2 accepted kernels"]);

    s.write("app.dll", [fatbin("scale", ""), fatbin("mix", "")[..99].to_vec()].concat());
    let label = format!("damaged:byte-{}", fatbin("scale", "").len());
    s.compile_pack(command).run().fails(&["lacks 1 module", &format!("--accept-lost {label}")]);
    s.run("verify-pack out").fails(&[&label]);
    s.run(&format!("verify-pack out --accept-lost {label}")).ok();
    s.compile_pack(&format!("{command} --accept-lost {label}")).run().ok();
    s.run("verify-pack out").ok();
}

#[test]
#[cfg(unix)]
fn a_library_that_only_some_modules_load_counts_where_it_would_be_found() {
    let s = Sandbox::on_hip();
    s.write("other/app.dll", s.bytes("app.dll"));
    s.build_compiler("plugin.so", 1);
    s.build_compiler("other/plugin.so", 2);
    s.compile_pack("out --arch gfx1101").run().ok();
    s.compile_pack("out --arch gfx1101").run().ok().says(&["0 compiled"]);
    let mut elsewhere = s.compile_with(&format!("../{ZLUDA}"), "../out --arch gfx1101");
    elsewhere.current_dir(s.path("other")).run().ok().says(&["1 compiled"]);
}

#[test]
fn the_modules_of_earlier_dlls_leave_the_cache() {
    let s = Sandbox::on_hip();
    s.compile_pack("out --arch gfx1101").run().ok();
    let modules = || {
        Vec::from_iter(s.tree("out.cache").into_keys().filter(|name| name.ends_with("/zluda2.db")))
    };
    let set = modules()[0].rsplitn(3, '/').last().unwrap().to_string();
    (0..1100).for_each(|id| s.write(&format!("out.cache/{set}/{id:016x}/zluda2.db"), ""));
    s.compile_pack("out --arch gfx1101").run().ok();
    assert_eq!(modules().len(), 1000);
    s.compile_pack("out --arch gfx1101").run().ok().says(&["0 compiled"]);
}

#[test]
fn a_probe_that_fails_is_one_failed_module() {
    let s = Sandbox::on_hip();
    s.compile_pack("out --arch gfx1101")
        .env("FAKE_REFUSE", "scale")
        .run()
        .fails(&["3 compiled, 0 reused, 1 failed"]);
    assert_eq!(s.compiled(), ALL);
}

#[test]
#[cfg(unix)]
fn a_job_that_was_killed_is_tried_again_after_all_others() {
    let s = Sandbox::on_hip();
    s.write("kill-once", "");
    s.compile_pack("out --arch gfx1101 --jobs 4")
        .run()
        .ok()
        .says(&["trying it again alone", "4 compiled"]);
    assert_eq!(s.logged().last().unwrap(), "gather");
    assert_eq!(s.compiled(), ALL);
}
