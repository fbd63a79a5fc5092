//! After cold starts, new drivers and checks that fail only now and then, a tuned pack or kernel set is
//! no slower than its base by the simulated GPU's true times, and has no object that failed a check.

use serde_json::json;

use crate::support::packs::*;
use crate::support::*;

const PACKS: [&str; 3] = ["default", "max-ilp", "wave64"];

/// For each kernel, its milliseconds with each pack's object.
type Times = [[f64; 3]; 3];

fn new_driver(random: &mut Random) -> Times {
    let factors = [0.8, 0.9, 1.0, 1.0, 1.1, 1.25];
    [0; 3].map(|_| {
        let base = 0.5 + random.uniform();
        [1.0, factors[random.below(6)], factors[random.below(6)]].map(|factor| base * factor)
    })
}

/// The place in `PACKS` of each kernel's object in the output.
fn sources(s: &Sandbox, is_set: bool) -> [usize; 3] {
    SET_KERNELS.map(|(name, id)| {
        let own = s.bytes(if is_set { format!("out/{name}.hsaco") } else { object("out", id) });
        PACKS.iter().position(|pack| s.bytes(object(pack, id)) == own).unwrap()
    })
}

/// Returns how many objects of variants the tunings took.
fn tune_in_a_changing_world(seed: u64) -> usize {
    let (s, mut random) = (Sandbox::sets(), Random(seed));
    let is_set = seed % 2 == 1;
    let [base, ilp, wave64] =
        PACKS.map(|name| if is_set { format!("sets/{name}") } else { name.into() });
    let program = s.fake("tools/simulated");
    let (wrong_kernel, wrong_pack) = (random.below(3), 1 + random.below(2));
    let wrong_share = [0.0, 0.4, 1.0][random.below(3)];
    let (mut times, mut taken) = (new_driver(&mut random), 0);
    for _ in 0..4 {
        if random.below(2) == 0 {
            times = new_driver(&mut random);
        }
        let cold_at = (random.below(2) == 0).then(|| s.logged().len() + 1);
        let mut gpu = json!({"seed": seed, "coldAt": cold_at, "objects": {}});
        for (kernel, (name, id)) in SET_KERNELS.iter().enumerate() {
            for (pack, folder) in PACKS.iter().enumerate() {
                let is_wrong = (kernel, pack) == (wrong_kernel, wrong_pack);
                let wrong = if is_wrong { wrong_share } else { 0.0 };
                gpu["objects"][sha256(s.bytes(object(folder, id)))] =
                    json!({"kernel": name, "ms": times[kernel][pack], "wrong": wrong});
            }
        }
        s.write("gpu.json", gpu.to_string());
        let mut tune = s.xtask(&format!("tune-pack {base} --variant {ilp} {wave64} --output out"));
        tune.arg("--run").arg(format!("\"{program}\" run"));
        if random.below(2) == 0 {
            tune.arg("--check").arg(format!("\"{program}\" check"));
        }
        let outcome = tune.args((random.below(4) == 0).then_some("--fresh")).run();
        let story = format!("seed {seed}, {times:?}\n{}\n{}", outcome.stderr, outcome.stdout);
        assert_eq!(outcome.code, Some(0), "{story}");

        let sources = sources(&s, is_set);
        let base: f64 = times.iter().map(|own| own[0]).sum();
        let tuned: f64 = times.iter().zip(sources).map(|(own, pack)| own[pack]).sum();
        assert!(tuned <= base, "{story}");
        let has_failed = s.logged().iter().any(|line| line == "failed");
        assert!(!has_failed || sources[wrong_kernel] != wrong_pack, "{story}");
        taken += sources.iter().filter(|pack| **pack != 0).count();
    }
    taken
}

#[test]
fn a_tuned_pack_is_no_slower_and_has_no_object_that_failed_a_check() {
    let taken: usize = seeds(12).map(tune_in_a_changing_world).sum();
    assert!(taken >= seeds(12).count() * 3, "keeping the base is too easy a way to pass");
}
