//! What a pack may lack of its DLL, and what of that the user has *accepted*.
//!
//! ZLUDA leaves out the kernels that it cannot parse, and still succeeds: those are *lost*. A fatbin
//! without an object is *missing*, and so is one that is damaged in the DLL.

use std::collections::BTreeSet;

use super::kernel_index::KernelIndex;
use crate::formats::manifest::{KernelId, LONGEST_NAME, Lost};

/// The names of kernels and of damaged fatbins that a pack may lack.
#[derive(Default)]
pub struct Accepted(pub Vec<String>);

const DAMAGED: &str = "damaged:byte-";

/// A damaged fatbin's line in `missing.txt`. It has no id that a program would ask for.
pub fn damage_at(offset: u64) -> String {
    format!("{DAMAGED}{offset}")
}

pub fn is_damage(line: &str) -> bool {
    line.starts_with(DAMAGED)
}

pub fn remedy_for_damage(line: &str) -> String {
    format!("get a sound DLL, or if no program loads that fatbin, pass --accept-lost {line}")
}

impl Accepted {
    pub fn has_damage(&self, line: &str) -> bool {
        is_damage(line) && self.0.iter().any(|name| name == line)
    }

    /// Marks the kernels that are named, in any spelling.
    pub fn mark(&self, lost: &mut [Lost]) {
        let index = KernelIndex::new(lost.iter().map(|lost| lost.kernel.clone()).collect());
        let as_recorded = self.0.iter().filter_map(|name| name.get(..LONGEST_NAME));
        let names = self.0.iter().map(String::as_str).chain(as_recorded);
        let named: BTreeSet<&KernelId> = names.flat_map(|name| index.find(name)).collect();
        lost.iter_mut().for_each(|lost| lost.accepted |= named.contains(&lost.kernel));
    }
}

/// Names each lost kernel that is not accepted, and says what to do. `None` if there is none.
pub fn complaint<'a>(lost: impl IntoIterator<Item = &'a Lost>) -> Option<String> {
    let open = lost.into_iter().filter(|lost| !lost.accepted);
    let lines: String = open.map(|lost| format!("\n  {}", lost.kernel)).collect();
    (!lines.is_empty()).then(|| {
        format!(
            "ZLUDA left out kernels that it could not translate, and a program fails when it looks one up:{lines}\n\
             use a ZLUDA that knows their instructions, or if your program never uses them, name them in --accept-lost of compile-pack, verify-pack or dist"
        )
    })
}
