#[test]
#[cfg(not(sqlite))]
fn says_how_to_turn_it_on() {
    crate::support::Sandbox::new().refuses("make-pack a b c d", &["--features make-pack"]);
}

#[cfg(sqlite)]
pub mod with_sqlite {
    use std::time::{Duration, UNIX_EPOCH};

    use rusqlite::Connection;

    use crate::support::packs::*;
    use crate::support::*;

    pub const MAKE: &str = "make-pack standin.dll zluda2.db libcuda.so";

    /// The sample packs' objects in a cache. While the connection is open, all rows are in the WAL.
    pub fn cache(s: &Sandbox, variants: &[&str]) -> Connection {
        // The fingerprint in the samples' headers.
        s.write("libcuda.so", vec![0; 0x5f3a10]);
        s.set_mtime("libcuda.so", UNIX_EPOCH + Duration::new(0x68e0_0000, 0x1dcd_6500));
        let cache = Connection::open(s.path("zluda2.db")).unwrap();
        let schema = "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0; PRAGMA synchronous = OFF;
            CREATE TABLE modules (id INTEGER PRIMARY KEY, hash TEXT, compiler_version TEXT, zluda_version TEXT,
                device TEXT, backend_key TEXT, binary BLOB, last_access BIGINT)";
        cache.execute_batch(schema).unwrap();
        let table = s.read(sample("fatbins/EXPECTED.tsv").as_str());
        for variant in variants {
            let value = |start: &str| s.lines(variant, start)[0][start.len()..].to_string();
            for line in s.lines(variant, "module") {
                let id = &line[7..23];
                let hash = table
                    .lines()
                    .find(|row| row.contains(id))
                    .unwrap()
                    .rsplit('\t')
                    .next()
                    .unwrap();
                let row =
                    (hash, value("# zluda "), value("# attributes "), s.bytes(object(variant, id)));
                cache.execute("INSERT INTO modules VALUES (NULL, ?, 'builtin', ?, 'gfx1101:xnack-', ?, ?, 0)", row).unwrap();
            }
        }
        cache
    }

    fn fatbin(name: &str) -> Vec<u8> {
        std::fs::read(sample(&format!("fatbins/{name}.fatbin"))).unwrap()
    }

    #[test]
    fn reproduces_all_four_sample_packs_from_rows_in_the_wal() {
        let s = Sandbox::packs();
        let _writer = cache(&s, &VARIANTS);
        let database = s.bytes("zluda2.db");
        s.run(&format!("{MAKE} out --all-variants"))
            .ok()
            .says(&["9 modules, 1 empty, 1 fatbin had no object -> out/wave64"]);
        for variant in VARIANTS {
            let made = format!("out/{variant}");
            let library = format!("# library sha256 {}\n", sha256(s.bytes("libcuda.so")));
            assert!(s.read(&manifest(&made)).contains(&library));
            let without_title =
                |pack| s.read(&manifest(pack)).split_once('\n').unwrap().1.replace(&library, "");
            assert_eq!(without_title(&made), without_title(variant));
            assert_eq!(s.tree(&format!("{made}/modules")), s.tree(&format!("{variant}/modules")));
        }
        let (dll, lacking) = (s.bytes("standin.dll"), fatbin("module-tile_mul"));
        let before = &dll[..memchr::memmem::find(&dll, &lacking).unwrap()];
        let index = memchr::memmem::find_iter(before, &lacking[..8]).count();
        assert_eq!(s.read("out/wave64/missing.txt"), format!("{index}:{TILE_MUL}\n"));
        assert_eq!(s.bytes("zluda2.db"), database);
        s.run(&format!("{MAKE} out --all-variants")).ok();
    }

    #[test]
    fn lists_what_the_cache_holds_when_the_choice_is_open() {
        let s = Sandbox::packs();
        let cache = cache(&s, &["default", "wave64"]);
        s.run(&format!("{MAKE} out")).fails(&[
            "several switch sets",
            "10 modules",
            "9 modules",
            "D4R_ZLUDA_WAVE64=1",
        ]);
        let switches: Vec<_> =
            s.lines("wave64", "switches")[0][9..].split(',').rev().map(String::from).collect();
        let make = format!("{MAKE} out --switches {}", switches.join(","));
        s.run(&make).ok().says(&["9 modules"]);
        s.run(&format!("{MAKE} out --switches D4R_ZLUDA_X=1"))
            .fails(&["nothing for these options", "10 modules"]);

        cache.execute_batch("UPDATE modules SET device = 'gfx1201' WHERE id = 20 - 1").unwrap();
        s.run(&make).fails(&["several targets", "1 module: --arch gfx1201"]);
        s.run(&format!("{make} --arch gfx1201")).fails(&["row 19", "for gfx1101"]);
        cache
            .execute_batch("UPDATE modules SET backend_key = '{\"clock_rate\":1}' WHERE id = 18")
            .unwrap();
        s.run(&format!("{make} --arch gfx1101")).fails(&["--attribute"]);
        s.run(&format!("{make} --arch gfx1101 --attribute clock_rate=2171000"))
            .ok()
            .says(&["7 modules"]);
    }

    #[test]
    fn matches_the_whole_fingerprint_and_lists_other_builds() {
        let s = Sandbox::packs();
        cache(&s, &["default"])
            .execute_batch(
                "UPDATE modules SET zluda_version = replace(zluda_version, '6500+', '65001+')",
            )
            .unwrap();
        s.run(&format!("{MAKE} out")).fails(&[
            "5f3a10.68e00000.1dcd65001: 10 modules",
            "copying the library changes its mtime",
        ]);
        assert!(!s.exists("out"));
    }

    #[test]
    fn an_experiment_in_the_cache_renames_no_pack() {
        let s = Sandbox::packs();
        let experiment = "INSERT INTO modules SELECT NULL, hash, compiler_version, replace(zluda_version, 'D4R_ZLUDA_IGNORE_DENORMAL=1,', ''),
            device, backend_key, binary, 0 FROM modules LIMIT 1";
        cache(&s, &["default", "wave64"]).execute_batch(experiment).unwrap();
        let words = [
            "10 modules, 1 empty, 0 fatbins had no object -> out/default",
            "-> out/wave64",
            "-> out/no-ignore-denormal",
        ];
        s.run(&format!("{MAKE} out --all-variants")).ok().says(&words);
    }

    #[test]
    fn a_cache_without_fingerprints_is_read_for_a_library_of_its_commit() {
        let s = Sandbox::packs();
        cache(&s, &["default"])
            .execute_batch("UPDATE modules SET zluda_version = '0123abcd'")
            .unwrap();
        let outcome =
            s.run(&format!("{MAKE} out")).fails(&["unpatched ZLUDA", "0123abcd: 10 modules"]);
        assert!(!outcome.stderr.contains("very file"));
        s.write("libcuda.so", "built from 0123abcd");
        s.run(&format!("{MAKE} out")).ok().says(&["no fingerprints", "10 modules"]);
    }

    #[test]
    fn takes_the_last_ptx_entry_that_has_a_row() {
        let s = Sandbox::packs();
        let cache = cache(&s, &["default"]);
        s.write(
            "standin.dll",
            [fatbin("cuda12-two-ptx"), fatbin("cuda12-size"), fatbin("cuda12-size")].concat(),
        );
        s.run(&format!("{MAKE} out")).ok().says(&["3 fatbins", "2 modules"]);
        assert_eq!(s.lines("out", "module 95dc046397b7e15a 936 3582dda290c46c0a 1621").len(), 1);
        let second = "8c7b43509c3488a8e9cb645dbfd64a4d8c0242bfac25ff7b82be31442e054905";
        cache.execute("UPDATE modules SET hash = ? WHERE id = 1", [second]).unwrap();
        s.run(&format!("{MAKE} out")).ok();
        assert_eq!(s.lines("out", "module 95dc046397b7e15a 936 cee5e8260ba3e8a7 1449").len(), 1);
    }

    #[test]
    fn a_damaged_fatbin_is_reported_and_spoils_no_other() {
        let s = Sandbox::packs();
        drop(cache(&s, &["default"]));
        let with = |name: &str, at: usize, bytes: &[u8]| {
            let mut fatbin = fatbin(name);
            fatbin[at..at + bytes.len()].copy_from_slice(bytes);
            fatbin
        };
        for (damaged, words) in [
            (fatbin("module-mix")[..200].to_vec(), "cut off"),
            (fatbin("module-mix")[..10].to_vec(), "cut off"),
            (with("module-mix", 8, &[0xff; 8]), "cut off"),
            (with("module-mix", 16, &[0; 64]), "size of zero"),
            (with("module-mix", 72, &[0xff; 7]), "limit of 128 MiB"),
            (with("cuda13-default", 72, &[0xff; 3]), "does not hold"),
            (b"text \x50\xed\x55\xba more \x50\xed\x55\xba".to_vec(), "1 fatbin with 1 text"),
        ] {
            s.write("standin.dll", [fatbin("module-blur"), damaged].concat());
            s.run(&format!("{MAKE} out")).ok().says(&[words, "1 module,"]);
        }
        s.write("standin.dll", &fatbin("module-mix")[..200]);
        s.run(&format!("{MAKE} out")).fails(&["no whole CUDA fatbin", "cut off"]);
        s.write("standin.dll", fatbin("cuda13-tiny"));
        s.run(&format!("{MAKE} out")).fails(&["none of the DLL's"]);
        s.run("verify-pack out").ok();
    }

    #[test]
    fn a_lost_kernel_is_recorded_and_another_clock_splits_no_pack() {
        let s = Sandbox::packs();
        s.replace_object("default", BLUR, |bytes| *bytes = s.bytes(object("default", MIX)));
        let other_clock =
            "UPDATE modules SET backend_key = replace(backend_key, '2171', '9') WHERE id < 4";
        cache(&s, &["default"]).execute_batch(other_clock).unwrap();
        let lost = format!("blur in {BLUR}");
        s.run(&format!("{MAKE} out")).ok().says(&[&lost, "10 modules", "1 kernel lost"]);
        s.run("verify-pack out").fails(&[&lost]);
    }

    #[test]
    fn a_replaced_pack_is_kept_only_if_the_cache_has_lost_one_of_its_objects() {
        let s = Sandbox::packs();
        let cache = cache(&s, &["default", "max-ilp"]);
        let make = |pack: &str| {
            s.run(&format!("{MAKE} out --switches {}", &s.lines(pack, "switches")[0][9..])).ok()
        };
        for pack in ["default", "max-ilp"] {
            assert!(!make(pack).stderr.contains("kept"));
        }
        cache
            .execute("DELETE FROM modules WHERE binary = ?", [s.bytes(object("max-ilp", BLUR))])
            .unwrap();
        make("default").says(&["is kept as", ".out.old-1"]);
    }

    #[test]
    fn refuses_what_is_no_cache_and_an_output_that_holds_an_input() {
        let s = Sandbox::packs();
        drop(cache(&s, &["default"]));
        Connection::open(s.path("other.db"))
            .unwrap()
            .execute_batch("CREATE TABLE modules (name)")
            .unwrap();
        s.refuses(
            "make-pack standin.dll standin.dll libcuda.so out",
            &["not a ZLUDA cache", "no SQLite"],
        );
        s.refuses(
            "make-pack standin.dll other.db libcuda.so out",
            &["not a ZLUDA cache", "`modules`"],
        );
        s.refuses("make-pack standin.dll none.db libcuda.so out", &["none.db"]);
        s.run(&format!("{MAKE} .")).fails(&["holds the input"]);
    }
}
