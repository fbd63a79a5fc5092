use crate::support::packs::*;
use crate::support::*;

#[test]
fn writes_the_old_scripts_bytes() {
    let s = Sandbox::packs();
    s.choose(&[(BLUR, "max-ilp")]);
    let outcome = s.run("merge-pack default ./new//out/ --all wave64 --choose choices.json").ok();
    assert_eq!(outcome.stdout.replace('\\', "/"), "11 entries, 9 from variant packs -> new/out\n");
    outcome.says(&["kept 1 module from the base", TILE_MUL]);

    // The base's header, a note for each module taken, then the entries in the order of their ids.
    let mut expected: Vec<String> =
        s.read(&manifest("default")).lines().take(7).map(String::from).collect();
    let mut entries = s.lines("default", "empty");
    for line in s.lines("default", "module") {
        let id = line.split(' ').nth(1).unwrap();
        let from = [(BLUR, "max-ilp"), (TILE_MUL, "default")]
            .iter()
            .find(|(known, _)| *known == id)
            .map_or("wave64", |(_, pack)| pack);
        expected.extend(
            (from != "default").then(|| {
                s.lines(from, "switches")[0].replace("switches", &format!("# variant {id}"))
            }),
        );
        entries.extend(s.lines(from, &format!("module {id}")));
        assert_eq!(s.bytes(object("new/out", id)), s.bytes(object(from, id)));
    }
    entries.sort_by_key(|line| line.split(' ').nth(1).unwrap().to_string());
    assert_eq!(s.read(&manifest("new/out")), [expected, entries].concat().join("\n") + "\n");
    assert_eq!(s.tree("new").len(), 13, "nothing but the pack is left");
}

#[test]
fn refuses_a_variant_that_differs_and_names_how() {
    for (old, new, words) in [
        ("sha256 3565", "sha256 4565", &["DLL", "4565"][..]),
        ("arch gfx1101", "arch gfx1100", &["target", "gfx1100"]),
        ("+5f3a10.", "+5f3a11.", &["ZLUDA build", "5f3a11"]),
        ("fp8native 0", "fp8native 1", &["fp8"]),
        (
            "switches ",
            "switches D4R_ZLUDA_FAST_MATH=1,",
            &["D4R_ZLUDA_FAST_MATH=1", "--allow D4R_ZLUDA_FAST_MATH"],
        ),
        ("debug\":false", "debug\":true", &["is_debug=true", "--allow is_debug"]),
        (" 432 ", " 440 ", &[BLUR, "440"]),
        (" 855 ", " 856 ", &[BLUR, "PTX"]),
        ("module 94812e50fbc626d4 432", "empty 94812e50fbc626d4 432", &[BLUR, "`empty`"]),
    ] {
        let s = Sandbox::packs();
        s.edit(&manifest("max-ilp"), old, new);
        s.refuses("merge-pack default deep/out --all max-ilp", words);
    }
}

#[test]
fn an_allowed_switch_is_still_seen_when_the_result_is_a_variant() {
    let s = Sandbox::packs();
    s.edit(&manifest("max-ilp"), "switches ", "switches D4R_ZLUDA_FAST_MATH=1,");
    s.run("merge-pack default fast --all max-ilp --allow D4R_ZLUDA_FAST_MATH").ok();
    s.refuses("merge-pack default out --all fast", &["D4R_ZLUDA_FAST_MATH=1"]);
}

#[test]
fn kernels_and_their_arguments_must_agree() {
    let s = Sandbox::packs();
    s.replace_object("max-ilp", BLUR, |bytes| *bytes = s.bytes(object("default", MIX)));
    s.refuses("merge-pack default out --all max-ilp", &[BLUR, "lacks the kernel `blur`", "`mix`"]);
    s.replace_object("wave64", BLUR, |bytes| {
        let at = memchr::memmem::find(bytes, b"\xa5.size\x04").unwrap();
        bytes[at + 6] = 2;
    });
    s.refuses("merge-pack default out --all wave64", &["arguments of `blur`", "of 2 bytes"]);
}

#[test]
fn every_object_is_checked_even_when_linked_or_unchanged() {
    type Damage = fn(&Sandbox);
    let damages: [(Damage, &str); 5] = [
        (|s| s.write(&object("default", MIX), "other"), "SHA-256"),
        (|s| s.remove(&object("default", MIX)), "cannot read"),
        (|s| s.replace_object("default", MIX, |bytes| bytes[0x30] = 0x4e), "for gfx1201"),
        (|s| s.replace_object("default", MIX, |bytes| bytes.truncate(900)), "cut short"),
        (|s| s.replace_object("default", MIX, |bytes| bytes[0] = 0), "not a code object"),
    ];
    for (damage, words) in damages {
        let s = Sandbox::packs();
        s.run("merge-pack default out").ok();
        damage(&s);
        for flag in ["", "--link", "--dry-run"] {
            s.refuses(&format!("merge-pack default out {flag}"), &[MIX, words]);
        }
    }
}

#[test]
fn a_changed_file_of_the_old_output_is_set_aside_and_not_reused() {
    let s = Sandbox::packs();
    s.run("merge-pack default out").ok();
    let sound = s.tree("out");
    s.write(&object("out", MIX), vec![0; s.bytes(object("out", MIX)).len()]);
    let changed = s.tree("out");
    s.run("merge-pack default out").ok();
    assert_eq!([s.tree("out"), s.tree(".out.old-1")], [sound, changed]);
}

#[test]
#[cfg(unix)]
fn links_only_when_asked() {
    use std::os::unix::fs::MetadataExt;
    let s = Sandbox::packs();
    let inode = |pack| s.path(&object(pack, MIX)).metadata().unwrap().ino();
    s.run("merge-pack default out --link").ok();
    assert_eq!(inode("out"), inode("default"));
    s.run("merge-pack default out").ok();
    assert_ne!(inode("out"), inode("default"));
}

#[test]
fn a_damaged_input_fails_a_merge_and_its_dry_run_whatever_the_output_holds() {
    let s = Sandbox::packs();
    s.copy("default", "damaged");
    let mut bytes = s.bytes(object("damaged", MIX));
    bytes[2000] ^= 1;
    s.write(&object("damaged", MIX), bytes);
    std::thread::sleep(std::time::Duration::from_millis(20));
    s.run("merge-pack default out").ok();
    for flags in ["", "--dry-run", "--link"] {
        s.refuses(&format!("merge-pack damaged out {flags}"), &[MIX, "is damaged"]);
    }
}

#[test]
fn no_choice_is_ignored() {
    let s = Sandbox::packs();
    for (choices, words) in [
        (&[("0123456789abcdef", "max-ilp")][..], &["choices.json", "0123456789abcdef"][..]),
        (&[(TILE_MUL, "wave64")], &[TILE_MUL, "lacks"]),
        (&[(EMPTY, "max-ilp")], &[EMPTY, "`empty`"]),
        (&[(BLUR, "max-ilp"), (BLUR, "wave64")], &[BLUR, "conflicting"]),
        (&[("pair_encode", "max-ilp"), ("pair_decode", "wave64")], &["conflicting"]),
        (&[(BLUR, "nowhere")], &["`nowhere` is not a pack"]),
    ] {
        s.choose(choices);
        s.refuses("merge-pack default out --choose choices.json", words);
    }
    s.write("choices.json", "{\n\"blur\": \"packs\\fast\"\n}");
    s.refuses("merge-pack default out --choose choices.json", &["line 3", "in paths"]);
}

#[test]
fn a_kernels_name_stands_for_its_module_unless_it_is_ambiguous() {
    let s = Sandbox::packs();
    s.choose(&[("blur", "max-ilp"), (BLUR, "./max-ilp/")]);
    let report = s.run("merge-pack default out --choose choices.json --json").ok().json();
    assert_eq!((&report["fromVariants"], report["modules"][BLUR].is_string()), (&1.into(), true));
    s.replace_object("default", MIX, |bytes| *bytes = s.bytes(object("default", BLUR)));
    s.refuses("merge-pack default out --choose choices.json", &["ambiguous", BLUR, MIX]);
}

#[test]
fn a_malformed_line_is_an_error_with_its_number() {
    let entry = |file: &str| format!("module 01 8 02 9 {} {file}", "0".repeat(64));
    let mut lines = [
        "module 01 8",
        "  empty 01 8",
        "modul 01",
        "switchesX",
        "arch gfx1100",
        "empty xyz 8",
        "empty 01 -8",
    ]
    .map(String::from)
    .to_vec();
    lines.extend([
        format!("empty {BLUR} 432"),
        format!("# {}", "x".repeat(1021)),
        entry("a.co").replace(" a.co", "0 a.co"),
    ]);
    lines.extend(
        ["../a.co", r"..\a.co", "/a.co", "C:a.co", "a.co:stream", "NUL", "com1.co", "..", "a."]
            .map(entry),
    );
    let s = Sandbox::packs();
    let sound = s.read(&manifest("default"));
    for line in lines {
        s.write(&manifest("default"), format!("{sound}{line}\n"));
        s.refuses("merge-pack default out", &["default/microcuda-pack.txt:19:"]);
    }
}

#[test]
fn reads_files_as_windows_tools_save_them() {
    let s = Sandbox::packs();
    s.choose(&[(BLUR, "max-ilp")]);
    s.run("merge-pack default clean --choose choices.json").ok();
    let shout = |name: &str| s.read(name).replacen(BLUR, &format!("0x{}", BLUR.to_uppercase()), 1);
    let names = ["choices.json".into(), manifest("default"), manifest("max-ilp")];
    let forms = names.each_ref().map(|name| windows_forms(&shout(name)));
    for form in 0..4 {
        names.iter().zip(&forms).for_each(|(name, forms)| s.write(name, &forms[form]));
        s.run("merge-pack default out --choose choices.json").ok();
        assert_eq!(s.tree("out"), s.tree("clean"));
    }
}

#[test]
fn never_writes_a_note_that_the_runtime_would_split() {
    let s = Sandbox::packs();
    let room = 1022 - s.lines("max-ilp", "switches")[0].len();
    s.edit(
        &manifest("max-ilp"),
        "=max-ilp,D4R_ZLUDA_WMMA=1,D4R_ZLUDA_WMMA_FP8=1\nfp8",
        &format!("=max-ilp{},D4R_ZLUDA_WMMA=1,D4R_ZLUDA_WMMA_FP8=1\nfp8", "x".repeat(room)),
    );
    s.refuses("merge-pack default out --all max-ilp", &["cannot write `# variant", "1022"]);
}

#[test]
fn two_objects_with_one_name_both_arrive() {
    let s = Sandbox::packs();
    s.rename(&object("max-ilp", MIX), &object("max-ilp", BLUR));
    s.edit(&manifest("max-ilp"), &format!("{MIX}.co"), &format!("{BLUR}.co"));
    s.choose(&[(MIX, "max-ilp")]);
    s.run("merge-pack default out --choose choices.json").ok();
    s.run("verify-pack out").ok().says(&["10 modules, ok"]);
}

#[test]
fn random_merges_of_merges_verify_and_keep_true_notes() {
    let s = Sandbox::packs();
    let ids = [BLUR, GATHER, MIX, SCALE];
    // Each pack, with the sample variant that each of its modules really comes from.
    let mut packs: Vec<(String, [&str; 4])> =
        VARIANTS.iter().map(|variant| (variant.to_string(), [*variant; 4])).collect();
    let mut random = Random(2);
    for round in 0..25 {
        let (base, mut origins) = packs[random.below(packs.len())].clone();
        let mut choices = Vec::new();
        for at in 0..ids.len() {
            if let Some((variant, theirs)) = packs.get(random.below(2 * packs.len())) {
                origins[at] = theirs[at];
                choices.push((ids[at], variant.as_str()));
            }
        }
        s.choose(&choices);
        let out = format!("out-{round}");
        s.run(&format!("merge-pack {base} {out} --choose choices.json")).ok();
        s.run(&format!("verify-pack {out}")).ok();
        for (id, origin) in ids.iter().zip(origins) {
            let notes = s.lines(&out, &format!("# variant {id}"));
            assert!(notes.len() <= 1);
            let stated = notes.into_iter().chain(s.lines(&out, "switches")).next().unwrap();
            assert_eq!(
                stated.rsplit(' ').next(),
                s.lines(origin, "switches")[0].rsplit(' ').next()
            );
            assert_eq!(s.bytes(object(&out, id)), s.bytes(object(origin, id)));
        }
        packs.push((out, origins));
    }
}

#[test]
fn refuses_an_output_that_would_lose_something() {
    let s = Sandbox::packs();
    s.write("notes/todo.txt", "mine");
    s.copy("default", "annotated");
    s.write("annotated/modules/why.txt", "mine");
    for (out, words) in [
        ("default", "is the input"),
        ("new/../default/.", "is the input"),
        ("max-ilp/", "is the input"),
        (".", "holds the input"),
        ("default/modules/x", "lies inside the input"),
        ("notes", "todo.txt"),
        ("annotated", "modules/why.txt"),
        ("standin.dll", "is a file"),
    ] {
        s.refuses(&format!("merge-pack default {out} --all max-ilp"), &[words]);
    }
}

#[test]
#[cfg_attr(windows, ignore = "Wine makes no symbolic links")]
fn sees_through_links_to_an_input() {
    let s = Sandbox::packs();
    s.link("alias", "default");
    s.refuses("merge-pack default alias", &["is the input"]);
    s.copy(manifest("default"), &manifest("borrowed"));
    s.link("borrowed/modules", "../default/modules");
    s.refuses("merge-pack borrowed default", &["holds the input"]);
    s.run("merge-pack max-ilp alias").ok();
    assert!(s.path("alias").is_symlink() && s.read(&manifest("default")).contains("max-ilp"));
}

#[test]
fn a_dry_run_writes_nothing() {
    let s = Sandbox::packs();
    let before = s.tree(".");
    s.run("merge-pack default new/out --all max-ilp --dry-run")
        .ok()
        .says(&["94812e50fbc626d4 from max-ilp", "10 from variant packs"]);
    assert_eq!(s.tree("."), before);
}

#[test]
fn a_dry_run_reads_the_earlier_output_under_its_lock() {
    let s = Sandbox::packs();
    s.write("out/half-written", "");
    let lock = std::fs::File::create(s.path(".out.xtask-lock")).unwrap();
    lock.lock().unwrap();
    let mut dry_run = s.xtask("merge-pack default out --dry-run").start();
    let mut said = [0; 7];
    std::io::Read::read_exact(dry_run.stderr.as_mut().unwrap(), &mut said).unwrap();
    assert_eq!(&said, b"waiting");
    s.remove("out/half-written");
    drop(lock);
    Outcome::of(dry_run).ok();
}

#[test]
fn the_next_run_recovers_from_an_interruption_at_each_step() {
    // While staging; between the two renames of a swap in two steps; before the old pack is deleted.
    for left in [
        &["out", ".out.xtask-new"][..],
        &[".out.xtask-old", ".out.xtask-new"],
        &["out", ".out.xtask-old"],
    ] {
        let s = Sandbox::packs();
        left.iter().for_each(|folder| s.copy("wave64", &format!("build/{folder}")));
        s.write("build/.out.xtask-lock", "");
        // Even a run that fails brings the old pack back.
        s.write(&object("max-ilp", MIX), "damaged");
        s.run("merge-pack max-ilp build/out").fails(&["SHA-256"]);
        assert_eq!(s.tree("build/out"), s.tree("wave64"));
        assert!(s.tree("build").keys().all(|name| name.starts_with("out")));
    }
}

#[test]
fn names_with_blanks_and_accents_give_the_same_bytes_on_every_system() {
    let s = Sandbox::packs();
    s.copy("max-ilp", "mes données/ilp é");
    s.write("c.json", serde_json::json!({ BLUR: s.path("mes données/ilp é") }).to_string());
    s.xtask("merge-pack --choose c.json")
        .arg(s.path("default"))
        .arg(s.path("出 力/out"))
        .run()
        .ok();
    assert_eq!(
        sha256(s.read(&manifest("出 力/out"))),
        "7eab0bfd25d4edb2235a4d694666e33a474293773cd06f3e36eafe1062bfb978"
    );
}

#[test]
fn a_variant_named_as_the_output_is_set_aside_and_a_stray_object_is_refused() {
    let s = Sandbox::packs();
    let variant = s.tree("max-ilp");
    s.run("merge-pack default max-ilp").ok().says(&["is kept as", ".max-ilp.old-1"]);
    assert_eq!(s.tree(".max-ilp.old-1"), variant);
    let keeps = |arguments: &str| {
        s.run(&format!("merge-pack default max-ilp {arguments}")).ok().stderr.contains("is kept as")
    };
    assert!(!keeps("--all wave64"));
    s.choose(&[(BLUR, "wave64")]);
    assert!(!keeps("--choose choices.json"));
    // Its one object from wave64 is in no input now. An equal pack is kept only once.
    for _ in 0..2 {
        assert!(keeps("") && !keeps("--choose choices.json"));
    }
    assert!(s.exists(".max-ilp.old-2") && !s.exists(".max-ilp.old-3"));
    // An input has it only if its copy is sound.
    s.write(&object("wave64", BLUR), "damaged");
    s.choose(&[(MIX, "wave64")]);
    assert!(keeps("--choose choices.json"));
    for folder in ["max-ilp", "dump"] {
        s.write(&object(folder, "0123456789abcdef"), "mine");
        s.refuses(&format!("merge-pack default {folder}"), &["0123456789abcdef.co"]);
    }
}

#[test]
#[cfg(unix)]
fn a_file_system_without_locks_is_named() {
    let s = Sandbox::packs();
    s.write(
        "shim.c",
        "#include <errno.h>\nint flock(int f, int o) { errno = ENOSYS; return -1; }\n",
    );
    s.command("cc", "-shared -fPIC shim.c -o shim.so").run().ok();
    s.copy(sample("modules/answer.c"), "answer.c");
    for task in ["merge-pack default out", "compile-module answer.c --cache-dir cache"] {
        let outcome = s.xtask(task).env("LD_PRELOAD", s.path("shim.so")).run();
        let said = outcome.fails(&["does not support locks", "os error 38"]).stderr;
        assert!(!said.contains("cannot be written"), "{said}");
    }
}
