//! Checking a stage, and archiving it.

use std::time::{Duration, SystemTime};

use crate::support::capture::*;
use crate::support::packs::*;
use crate::support::*;

const DIST: &str = "dist stage out/mine.zip --capture build/capture-1";
const STAGED: &str =
    if cfg!(windows) { "stage/d4r/zluda/nvcuda.dll" } else { "stage/d4r/zluda/libcuda.so" };

/// A release's capture, and a stage that passes.
fn staged() -> Sandbox {
    let s = Sandbox::releasable();
    s.run("capture-runtime --release").ok();
    s.copy(format!("build/capture-1/runtime/{LIBRARY}"), STAGED);
    s.copy("zluda-patches/1.patch", "stage/d4r/source/1.patch");
    s.copy(sample("packs/default"), "stage/d4r/packs/gfx1101");
    s.copy(sample(&object("packs/default", BLUR)), "stage/d4r/own/blur.hsaco");
    // As in rocBLAS: no kernel set.
    s.copy(
        sample(&object("packs/default", BLUR)),
        "stage/d4r/packs/rocblas/gfx1101/Kernels.so-000.hsaco",
    );
    s.write("stage/read mé.txt", "");
    s
}

#[test]
fn the_same_stage_gives_the_same_bytes() {
    let s = staged();
    let before = s.tree(".");
    s.run(&format!("{DIST} --dry-run"))
        .ok()
        .says(&["packs/gfx1101: 10 modules, ok", "own: 1 module"]);
    assert_eq!(s.tree("."), before);
    let report = s.xtask(&format!("{DIST} --json")).env("TZ", "Asia/Tokyo").run().ok().json();
    let first = s.tree("out");
    assert_eq!(report["sha256"], first["mine.zip"]);
    assert_eq!(s.read("out/mine.zip.sha256"), format!("{}  mine.zip\n", first["mine.zip"]));
    s.set_mtime(STAGED, SystemTime::now() - Duration::from_secs(999_999));
    s.xtask(DIST).env("TZ", "America/Lima").run().ok();
    assert_eq!((s.tree("out"), first.len()), (first, 2));

    let bytes = s.bytes("out/mine.zip");
    let zip = rawzip::ZipArchive::from_slice(&bytes).unwrap();
    let mut unpacked = std::collections::BTreeMap::new();
    for entry in zip.entries().map(Result::unwrap) {
        let name = str::from_utf8(entry.file_path().as_bytes()).unwrap().trim_end_matches('/');
        let packed = zip.get_entry(entry.wayfinder()).unwrap();
        let content = match entry.is_dir() {
            true => "folder".into(),
            false => {
                let mut decoder = flate2::write::DeflateDecoder::new(Vec::new());
                std::io::Write::write_all(&mut decoder, packed.data()).unwrap();
                sha256(decoder.finish().unwrap())
            }
        };
        unpacked.insert(name.to_string(), content);
    }
    assert_eq!(unpacked, s.tree("stage"));
}

#[test]
fn names_every_fault_at_once_and_keeps_the_earlier_archive() {
    let s = staged();
    s.run(DIST).ok();
    s.write(&format!("stage/old/ZLUDA/{ARTIFACT}"), "an old one");
    s.append("stage/d4r/source/1.patch", "\n");
    s.remove(&object("stage/d4r/packs/gfx1101", MIX));
    s.write("stage/d4r/own/mix.hsaco", "text");
    s.write("stage/big.bin", "version https://git-lfs.github.com/spec/v1\n");
    s.write("build/capture-1/runtime/extra", "");
    let words = [
        &format!("old/ZLUDA/{ARTIFACT}` has a name of the library"),
        "1.patch` is not the patch",
        MIX,
        "mix.hsaco",
        "LFS pointers in place of files: big.bin",
        "no longer as it was built: extra",
        "6 faults",
    ];
    s.refuses(DIST, &words);
    s.remove(STAGED);
    s.refuses(DIST, &["does not hold the library"]);
}

#[test]
fn takes_only_a_release_that_passed_and_replaces_only_its_own_files() {
    let s = staged();
    s.refuses("dist stage stage/d4r/a.zip --capture build/capture-1", &["lies inside `stage`"]);
    s.refuses("dist stage new/ --capture build/capture-1", &["is a folder"]);
    for theirs in ["out/mine.zip", "out/mine.zip.sha256"] {
        s.write(theirs, "the only copy of something else");
        s.refuses(DIST, &[&format!("{theirs}` exists")]);
        s.remove(theirs);
    }
    s.run(DIST).ok();
    let made = s.bytes("out/mine.zip");
    // As when a program adds a file, and keeps the comment.
    s.write("out/mine.zip", [&b"more"[..], &made].concat());
    s.refuses(DIST, &["is not as `dist` has made it"]);
    s.write("out/mine.zip", made);
    s.run(DIST).ok();

    s.append("xtask.toml", "marker = ''\n");
    s.run("capture-runtime").ok();
    s.refuses("dist stage a.zip --capture build/capture-2", &["for diagnostics only", "1 fault"]);
    s.edit("build/capture-1/build.json", "\"passed\": true", "\"passed\": false");
    s.refuses(DIST, &["did not pass"]);
    s.run(&format!("{DIST} --glibc 35")).exits(2);
}

#[test]
fn packs_and_sets_are_verified_where_the_runtime_looks_and_with_the_flags() {
    let s = staged();
    s.copy(sample("fatbins/cuda12-none.fatbin"), "other.dll");
    s.refuses(
        &format!("{DIST} --dll other.dll"),
        &["no entry for fatbin", "no DLL that was given has"],
    );
    s.append(&manifest("stage/d4r/packs/gfx1101"), &format!("# lost {BLUR} sharpen\n"));
    s.refuses(DIST, &["sharpen"]);
    s.run(&format!("{DIST} --dry-run --accept-lost sharpen")).ok();
    s.remove(&manifest("stage/d4r/packs/gfx1101"));
    s.refuses(DIST, &["microcuda-pack.txt"]);
    s.remove("stage/d4r/packs");
    s.copy("stage/d4r/own", "stage/a/b/c/kernels/accuracy/gfx1201");
    s.copy("stage/d4r/own", "stage/a/b/c/kernels/gfx1201-swin-hip");
    let said = s.run(DIST).fails(&["its kernels are for gfx1101", "d4r-accuracy.txt"]).stdout;
    assert!(!said.contains("swin"), "{said}");
}

#[test]
fn a_dll_needs_the_companions_that_it_imports_beside_it() {
    let s = Sandbox::releasable();
    s.set("cargo", s.fake("tools/cargo"));
    s.copy(sample("libraries/helper.dll"), "extra/helper.dll");
    s.copy(sample("libraries/helper.dll"), "extra/unused.dll");
    s.append("xtask.toml", "companions = ['extra/helper.dll', 'extra/unused.dll']\n");
    let mut capture = s.xtask(&format!("capture-runtime --release --bare --target {WINDOWS}"));
    capture.env("FAKE_ARTIFACT", sample("libraries/needs-helper.dll")).run().ok();
    s.copy("build/capture-1/runtime/zluda/nvcuda.dll", "stage/zluda/nvcuda.dll");
    s.copy("extra/helper.dll", "stage/helper.dll");
    s.refuses(DIST, &["imports Helper.dll, which is not beside it", "1 fault"]);
    s.copy(sample("libraries/old-helper.dll"), "stage/zluda/HELPER.DLL");
    s.refuses(DIST, &["cannot stand in"]);
    s.copy("extra/helper.dll", "stage/zluda/HELPER.DLL");
    s.run(&format!("{DIST} --glibc 2.17")).ok();
}

#[cfg(unix)]
mod unix {
    use super::*;

    /// A library that needs this version of another.
    fn needing(s: &Sandbox, file: &str, version: &str) {
        s.write("supplier.c", "void f(void) {}\n");
        s.write("versions", format!("{version} {{ global: f; }};\n"));
        s.write("user.c", "void f(void); void g(void) { f(); }\n");
        let shared = "-shared -fPIC -nostdlib";
        s.command("cc", &format!("{shared} supplier.c -Wl,--version-script=versions -o libs.so"))
            .run()
            .ok();
        s.command("cc", &format!("{shared} user.c libs.so -o {file}")).run().ok();
    }

    #[test]
    fn knows_host_files_by_their_content_and_what_they_need() {
        let s = staged();
        s.append("xtask.toml", "glibc = '2.41'\n");
        s.run(DIST).ok().says(&["needs GLIBC_2.", "d4r/zluda/libcuda.so"]);
        s.refuses(
            &format!("{DIST} --glibc 2.3"),
            &["libcuda.so` needs GLIBC_2.", "glibc 2.3 lacks"],
        );
        for version in ["GLIBC_2.44", "GLIBCXX_3.4.34", "GLIBC_ABI_GNU2_TLS"] {
            needing(&s, "stage/nvcuda.dll", version);
            let newest = format!("needs {version}: nvcuda.dll");
            s.refuses(DIST, &[&newest, &format!("nvcuda.dll` needs {version}, which"), "1 fault"]);
        }
        // As sstrip leaves it.
        let mut bytes = s.bytes("stage/nvcuda.dll");
        bytes[0x28..0x30].fill(0);
        bytes[0x3c..0x40].fill(0);
        s.write("stage/nvcuda.dll", bytes);
        s.refuses(DIST, &["nothing shows which glibc"]);
    }

    #[test]
    fn a_link_must_work_wherever_it_is_unpacked() {
        let s = staged();
        s.link("stage/top", ".");
        let inside = s.path("stage/d4r");
        for target in
            ["absent", "link", "../xtask.toml", "../stage/d4r", "top/../stage", inside.as_str()]
        {
            s.link("stage/link", target);
            s.refuses(DIST, &["the link `stage/link`", "1 fault"]);
            s.remove("stage/link");
        }
        s.link("stage/kernels/gfx1201", "../d4r/own");
        s.refuses(DIST, &["its kernels are for gfx1101"]);
        s.remove("stage/kernels");
        s.copy(STAGED, "stage/flat/libnvcuda.so");
        s.write("stage/flat/libcuda.so", "old");
        s.refuses(DIST, &["flat/libcuda.so` has a name of the library"]);
        s.link("stage/d4r/zluda/libcuda.so.1", "../source/1.patch");
        s.write("stage/a\\b", "");
        s.refuses(DIST, &["libcuda.so.1` has a name of the library", "cannot hold the name"]);
    }

    #[test]
    #[ignore = "needs unzip"]
    fn unzip_restores_links_and_run_bits_and_the_library_loads() {
        let s = staged();
        s.link("stage/d4r/zluda/libcuda.so.1", "libcuda.so");
        s.script("stage/launch", "echo started");
        std::fs::create_dir(s.path("stage/empty")).unwrap();
        s.run(DIST).ok();
        s.command("sha256sum", "-c mine.zip.sha256").current_dir(s.path("out")).run().ok();
        s.command("unzip", "-q out/mine.zip -d unpacked").env("LC_ALL", "C.UTF-8").run().ok();
        assert_eq!(s.tree("unpacked"), s.tree("stage"));
        s.command(s.path("unpacked/launch"), "").run().ok().says(&["started"]);
        assert_eq!(s.load("unpacked/d4r/zluda/libcuda.so.1"), "-1 0");
    }

    #[test]
    fn a_change_after_the_checks_is_not_archived() {
        let s = staged();
        for changed in ["stage/d4r/source/1.patch", "stage/new"] {
            s.write("out/.mine.zip.xtask-lock", "");
            let lock = std::fs::File::open(s.path("out/.mine.zip.xtask-lock")).unwrap();
            lock.lock().unwrap();
            let mut dist = s.xtask(DIST).start();
            std::io::Read::read_exact(dist.stderr.as_mut().unwrap(), &mut [0; 7]).unwrap();
            s.write(changed, "other");
            drop(lock);
            Outcome::of(dist).fails(&["changed after it was checked"]);
            assert!(s.tree("out").is_empty());
            s.remove(changed);
        }
    }
}
