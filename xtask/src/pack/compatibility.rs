//! What has to agree between a base and a variant, so that a merge cannot change any result.
//!
//! Besides its switches, a pack's header has *attributes*: the JSON in which ZLUDA notes how it
//! compiled. A switch or an attribute may differ only if it is *allowed* to.
//!
//! A pack's ZLUDA is known by its library's digest. One that does not state that goes by `# zluda`, in
//! which a bare commit does only if neither does. Hidden arguments of kernels may differ. A variant of a
//! set needs the base's PTX hashes only if both have a list, and may list more; and if the base's row of
//! `d4r-rgba8.txt` is true of its object, the variant needs one that is true of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use anyhow::{Result, bail, ensure};

use super::collection::{Collection, Layout, ModuleId};
use super::kernel_set::{ACCURACY, KernelSet, LIST, RGBA8, ReleaseName, main_phase};
use crate::formats::code_object::Kernel;
use crate::formats::digest::FatbinId;
use crate::formats::manifest::{Header, Manifest};
use crate::formats::switches::{self, Switches, split_zluda_version};
use crate::ui;

/// The clock only sets how long `nanosleep` waits. Native FP8 may be asked for where it does nothing,
/// and `fp8native` says whether it is used.
const HARMLESS: [&str; 2] = ["clock_rate", switches::FP8_NATIVE];

/// The switches and attributes that may differ.
pub struct Allowed(BTreeSet<String>);

/// A switch and the attribute that mirrors it, such as `D4R_ZLUDA_WMMA` and `wmma`, are one setting.
fn setting(key: &str) -> String {
    let key = key.trim().to_ascii_uppercase();
    key.strip_prefix(switches::PREFIX).unwrap_or(&key).to_string()
}

impl Allowed {
    /// The scheduler and the wave size keep results bit-exact, so they may always differ.
    pub fn with(keys: &[String]) -> Self {
        let of_variants = switches::VARIANTS.map(|(_, key, _)| key);
        let keys = keys.iter().map(String::as_str).chain(of_variants).chain(HARMLESS);
        Self(keys.map(setting).collect())
    }

    fn differences<V: PartialEq + Display>(
        &self,
        base: &BTreeMap<String, V>,
        variant: &BTreeMap<String, V>,
    ) -> Vec<String> {
        let keys: BTreeSet<&String> = base.keys().chain(variant.keys()).collect();
        let state = |key: &str, value: Option<&V>| {
            value.map_or(format!("no {key}"), |value| format!("{key}={value}"))
        };
        keys.into_iter()
            .filter(|key| base.get(*key) != variant.get(*key) && !self.0.contains(&setting(key)))
            .map(|key| {
                format!(
                    "it was compiled with {} and the base with {}, which can change results\n\
                     if its output is bit-exact, pass --allow {key}",
                    state(key, variant.get(key)),
                    state(key, base.get(key)),
                )
            })
            .collect()
    }

    fn switch_differences(&self, base: &Switches, variant: &Switches) -> Vec<String> {
        self.differences(&base.0, &variant.0)
    }
}

/// Compares all but the modules.
pub fn check_whole(base: &Collection, variant: &Collection, allowed: &Allowed) -> Result<()> {
    let problems = match (&base.layout, &variant.layout) {
        (Layout::Pack(ours), Layout::Pack(theirs)) => {
            header_problems(&ours.header, &theirs.header, allowed)
        }
        (Layout::Set(ours), Layout::Set(theirs)) => set_problems((base, ours), (variant, theirs)),
        _ => vec![format!(
            "it is a {}, and the base is a {}\nmerge each with variants of its own kind",
            variant.kind(),
            base.kind()
        )],
    };
    ensure!(
        problems.is_empty(),
        "variant `{}` cannot be merged into `{}`\n{}",
        variant.folder,
        base.folder,
        problems.join("\n")
    );
    Ok(())
}

fn set_problems(
    (base, ours): (&Collection, &KernelSet),
    (variant, theirs): (&Collection, &KernelSet),
) -> Vec<String> {
    let mut problems = Vec::new();
    if base.arch != variant.arch {
        problems.push(format!("its target is {}, and the base's is {}", variant.arch, base.arch));
    }
    if ours.accuracy != theirs.accuracy {
        problems.push(format!(
            "they differ in {ACCURACY}, and an accuracy set gives other results than a fast one"
        ));
    }
    // Nothing but the folder's name says this.
    if let Some((ours, theirs)) = ReleaseName::of(&base.place).zip(ReleaseName::of(&variant.place))
        && ours.is_fp8 != theirs.is_fp8
    {
        problems.push("only one of them is for native FP8 (its name ends in -fp8)".into());
    }
    if !problems.is_empty() {
        problems.push("build both sets for one target, with the same arithmetic".into());
    }
    problems
}

fn header_problems(ours: &Header, theirs: &Header, allowed: &Allowed) -> Vec<String> {
    let facts = |header: &Header| {
        let unstated = "not stated";
        [
            ("DLL (`# dll sha256`)", header.dll.as_deref().unwrap_or(unstated).to_string()),
            ("target (`arch`)", header.arch.to_string()),
            build_of(header, ours, theirs),
            ("fp8 mode (`fp8native`)", u8::from(header.fp8native).to_string()),
        ]
    };
    let mut problems = Vec::new();
    for ((what, ours), (_, theirs)) in facts(ours).iter().zip(&facts(theirs)) {
        if ours != theirs {
            problems.push(format!("its {what} is {theirs}, and the base's is {ours}"));
        }
    }
    if ours.dll.is_none() && theirs.dll.is_none() {
        problems.push("neither has a `# dll sha256` line to say which DLL it is for".into());
    }
    if !problems.is_empty() {
        problems.push("make both packs from one DLL with one ZLUDA build, for one GPU".into());
    }
    problems.extend(allowed.switch_differences(&ours.switches, &theirs.switches));
    for (key, digest) in &ours.contents {
        if theirs.contents.get(key).is_some_and(|content| content != digest)
            && !allowed.0.contains(&setting(key))
        {
            problems.push(format!(
                "what {key} names had other content for the base, which can change results\n\
                 compile both with the same files, or if its output is bit-exact, pass --allow {key}"
            ));
        }
    }
    let attributes = |header: &Header| header.attributes.clone().into_iter().collect();
    problems
        .extend(allowed.differences::<serde_json::Value>(&attributes(ours), &attributes(theirs)));
    problems
}

/// A build is known by its library. Where a pack does not state that, d4r's fingerprint of the file will
/// do. The commit alone does only for two such packs, of which no more can be known.
fn build_of(header: &Header, base: &Header, variant: &Header) -> (&'static str, String) {
    let build = |header: &Header| Some(split_zluda_version(header.zluda.as_deref()?).0.to_string());
    let has_fingerprint = build(base).is_some_and(|build| build.contains('+'));
    let (what, value) = match (base.library, variant.library) {
        (None, None) => ("ZLUDA build (`# zluda`)", build(header)),
        (None, _) | (_, None) if has_fingerprint => ("ZLUDA build (`# zluda`)", build(header)),
        _ => ("ZLUDA build (`# library sha256`)", header.library.map(|digest| digest.to_string())),
    };
    (what, value.unwrap_or("not stated".into()))
}

/// Compares what is stated of a module that both list.
pub fn check_module(
    base: &Collection,
    variant: &Collection,
    id: &ModuleId,
    allowed: &Allowed,
) -> Result<()> {
    let problem = match (&base.layout, &variant.layout, id) {
        (Layout::Pack(ours), Layout::Pack(theirs), ModuleId::Fatbin(id)) => {
            entry_problem(ours, theirs, *id, allowed)
        }
        // The same bytes are the same kernel, whatever is stated of them.
        (Layout::Set(ours), Layout::Set(theirs), ModuleId::Kernel(name))
            if base.digest(id) != variant.digest(id) =>
        {
            kernel_problem(ours, theirs, name)
        }
        _ => String::new(),
    };
    ensure!(
        problem.is_empty(),
        "module {id} of `{}` cannot be merged into `{}`\n{problem}",
        variant.folder,
        base.folder
    );
    Ok(())
}

/// The result has the base's list, which must be true of the variant's kernel too.
fn kernel_problem(base: &KernelSet, variant: &KernelSet, name: &str) -> String {
    if let Some((ours, theirs)) = base.list.as_ref().zip(variant.list.as_ref()) {
        let is_listed =
            |hash: &&_| theirs.hashes.get(name).is_some_and(|hashes| hashes.contains(*hash));
        let hashes = ours.hashes.get(name).into_iter().flatten();
        let unlisted: Vec<_> = hashes.filter(|hash| !is_listed(hash)).collect();
        if !unlisted.is_empty() {
            return format!(
                "its {LIST} does not list it for the PTX {}, as the base's does\nbuild both for the same DLLs, and write that list again",
                ui::some_of(unlisted)
            );
        }
    }
    if base.stores_rgba8.contains_key(name) && !variant.stores_rgba8.contains_key(name) {
        return format!(
            "the base's object stores RGBA8, and no row of the variant's {RGBA8} says that this one does\nbuild it with the script that writes that row"
        );
    }
    String::new()
}

fn entry_problem(base: &Manifest, variant: &Manifest, id: FatbinId, allowed: &Allowed) -> String {
    let ours = &base.entries[&id];
    let theirs = &variant.entries[&id];
    let remake = "make both packs again from one DLL";
    match (&ours.module, &theirs.module) {
        _ if ours.fatbin != theirs.fatbin => {
            format!(
                "its fatbin has {} bytes, and the base's {}\n{remake}",
                theirs.fatbin.bytes, ours.fatbin.bytes
            )
        }
        (Some(_), None) => format!("it has an `empty` entry in place of the module\n{remake}"),
        (None, Some(_)) => {
            format!("the base has an `empty` entry in place of the module\n{remake}")
        }
        (Some(a), Some(b)) if a.ptx != b.ptx => {
            format!("its PTX (hash and size) is {}, and the base's is {}\n{remake}", b.ptx, a.ptx)
        }
        // If the variant is itself a merge, the module's switches are in its note, not the header.
        _ => match variant.notes.get(&id) {
            Some(note) => allowed.switch_differences(&base.header.switches, note).join("\n"),
            None => String::new(),
        },
    }
}

/// A launch must find the same kernels, and pass them the same arguments.
pub fn check_kernels(id: &ModuleId, base: &[Kernel], variant: &[Kernel]) -> Result<()> {
    fn by_name(kernels: &[Kernel]) -> BTreeMap<&str, &Kernel> {
        kernels.iter().map(|kernel| (&*kernel.name, kernel)).collect()
    }
    let mut ours = by_name(base);
    let mut theirs = by_name(variant);
    if let ModuleId::Kernel(name) = id {
        // Each object decides which other phases it needs.
        let is_compared = |kernel: &&str| {
            kernel == name || main_phase(kernel) == Some(name) && theirs.contains_key(kernel)
        };
        ours.retain(|kernel, _| is_compared(kernel));
        theirs.retain(|kernel, _| ours.contains_key(kernel));
    }
    let mut problems = Vec::new();
    for (name, kernel) in &ours {
        match theirs
            .get(name)
            .map(|other| (kernel.explicit_arguments(), other.explicit_arguments()))
        {
            None => problems.push(format!("it lacks the kernel `{name}`")),
            Some((a, b)) if a != b => problems.push(format!(
                "the arguments of `{name}` are ({}), and the base's are ({})",
                ui::some_of(b),
                ui::some_of(a)
            )),
            Some(_) => {}
        }
    }
    let extra = theirs.keys().filter(|name| !ours.contains_key(*name));
    problems.extend(extra.map(|name| format!("it has a kernel `{name}` that the base lacks")));
    if !problems.is_empty() {
        problems.truncate(10);
        bail!("{}\nkeep the base's module, or compile the variant again", problems.join("\n"));
    }
    Ok(())
}
