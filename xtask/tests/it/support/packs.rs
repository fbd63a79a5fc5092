use super::{Sandbox, sample, sha256};

pub const BLUR: &str = "94812e50fbc626d4";
pub const GATHER: &str = "1c5951146802840d";
pub const MIX: &str = "4d38516665027f20";
pub const SCALE: &str = "4ea9f0169d5addfa";
/// The module that wave64 lacks.
pub const TILE_MUL: &str = "ff9e33d0c08826da";
pub const EMPTY: &str = "9d649a163c702578";
pub const VARIANTS: [&str; 4] = ["default", "max-ilp", "max-memory-clause", "wave64"];

/// The kernels of the sets that `Sandbox::sets` makes, and their modules in the packs.
pub const SET_KERNELS: [(&str, &str); 3] = [("blur", BLUR), ("gather", GATHER), ("mix", MIX)];

pub fn manifest(pack: &str) -> String {
    format!("{pack}/microcuda-pack.txt")
}

pub fn object(pack: &str, id: &str) -> String {
    format!("{pack}/modules/{id}.co")
}

impl Sandbox {
    /// With the four sample packs.
    pub fn packs() -> Self {
        let sandbox = Self::new();
        sandbox.copy(sample("packs"), ".");
        sandbox
    }

    /// With those, and a kernel set of each in `sets/`.
    pub fn sets() -> Self {
        let sandbox = Self::packs();
        for variant in VARIANTS {
            let mut list = String::from("# NAME HASH\n");
            for (name, id) in SET_KERNELS {
                sandbox.copy(object(variant, id), &format!("sets/{variant}/{name}.hsaco"));
                let line = sandbox.lines(variant, &format!("module {id}")).remove(0);
                list += &format!("{name} {}\n", line.split(' ').nth(3).unwrap());
            }
            sandbox.write(&format!("sets/{variant}/d4r-kernels.txt"), list);
        }
        sandbox
    }

    pub fn lines(&self, pack: &str, start: &str) -> Vec<String> {
        self.read(&manifest(pack))
            .lines()
            .filter(|line| line.starts_with(start))
            .map(String::from)
            .collect()
    }

    /// Changes an object, and its digest in the manifest.
    pub fn replace_object(&self, pack: &str, id: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.bytes(object(pack, id));
        let old = sha256(&bytes);
        change(&mut bytes);
        self.edit(&manifest(pack), &old, &sha256(&bytes));
        self.write(&object(pack, id), bytes);
    }

    pub fn choose(&self, choices: &[(&str, &str)]) {
        let pairs: Vec<_> =
            choices.iter().map(|(key, folder)| format!("{key:?}: {folder:?}")).collect();
        self.write("choices.json", format!("{{\n{}\n}}\n", pairs.join(",\n")));
    }
}
