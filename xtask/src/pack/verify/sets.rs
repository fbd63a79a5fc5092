//! The findings of kernel sets.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::{Verdict, encoding_fault, is_pack, visible_folders};
use crate::formats::code_object::{self, GpuArch};
use crate::formats::digest::Fnv;
use crate::formats::kernel_list::{self, KernelList, LONGEST_NAME};
use crate::formats::text;
use crate::host::{files, parallel};
use crate::pack::collection::{self, ModuleId};
use crate::pack::dll::Dll;
use crate::pack::kernel_set::{self, ACCURACY, EXTENSION, LARGEST_LIST, LIST, ReleaseName};
use crate::pack::objects::{self, Placement};
use crate::ui;

/// As deep as `kernels/accuracy/gfx1101` lies in an installation.
const DEEPEST: usize = 3;

pub struct Found {
    folder: Utf8PathBuf,
    /// It lies in a folder of sets, in which the runtime looks for its GPU's.
    is_in_release: bool,
}

type Objects = BTreeMap<String, Utf8PathBuf>;

pub fn find(folder: &Utf8Path) -> Result<Vec<Found>> {
    let (mut sets, mut folders) = (Vec::new(), vec![(folder.to_path_buf(), 0)]);
    let mut empty = Vec::new();
    while let Some((folder, depth)) = folders.pop() {
        if is_pack(&folder) {
            continue;
        }
        if depth < DEEPEST {
            let inner = visible_folders(&folder)?.into_iter();
            folders.extend(inner.map(|entry| (entry.path, depth + 1)));
        }
        let is_in_release = depth > 0 && ReleaseName::of(&folder).is_some();
        if kernel_set::is_set(&folder) {
            sets.push(Found { folder, is_in_release });
        } else if is_in_release {
            empty.push(Found { folder, is_in_release });
        }
    }
    empty.retain(|own| sets.iter().any(|set| set.folder.parent() == own.folder.parent()));
    sets.extend(empty);
    sets.sort_by(|a, b| a.folder.cmp(&b.folder));
    Ok(sets)
}

pub fn verify(set: &Found, dlls: &[Dll]) -> Result<Verdict> {
    let (folder, objects) = (&set.folder, kernel_set::objects(&set.folder)?);
    let mut findings = object_faults(folder, &objects)?;
    findings.extend(marker_fault(set));
    let list = match read_list(folder, &mut findings) {
        Ok(Some(list)) => Some(list),
        Ok(None) if set.is_in_release && !files::is_present(&folder.join(ACCURACY)) => {
            findings.push(format!(
                "{folder}: in a folder of sets, the runtime passes over one without {LIST}; write that, or verify the set by itself"
            ));
            None
        }
        Ok(None) => None,
        Err(error) => {
            findings.push(format!("{error:#}"));
            None
        }
    };
    findings.extend(list.iter().flat_map(|list| list_faults(folder, list, &objects)));
    let unserved = unserved(&objects, list.as_ref(), dlls);
    findings.extend(unserved.iter().map(|(name, why)| format!("{folder}: `{name}` {why}")));
    Ok(Verdict {
        pack: folder.clone(),
        modules: objects.len(),
        findings,
        lost: Vec::new(),
        unserved: unserved.into_keys().collect(),
    })
}

fn object_faults(folder: &Utf8Path, objects: &Objects) -> Result<Vec<String>> {
    let targets = Vec::from_iter(objects.values().filter_map(|path| objects::target(path).ok()));
    let arch = code_object::commonest_target(&targets);
    let faults =
        parallel::map_with_progress("Verifying", &Vec::from_iter(objects), |(name, path)| {
            Ok(check_object(name, path, arch.as_ref()).err().map(|error| format!("{error:#}")))
        })?;
    let mut faults: Vec<String> = faults.into_iter().flatten().collect();
    if objects.is_empty() {
        faults.push(format!("{folder}: it holds no NAME{EXTENSION}; build its kernels"));
    }
    if let Some((name, arch)) = ReleaseName::of(folder).zip(arch)
        && !arch.runs_on(&name.arch)
    {
        faults.push(format!("{folder}: its kernels are for {arch}; rename the folder"));
    }
    Ok(faults)
}

fn check_object(name: &str, path: &Utf8Path, arch: Option<&GpuArch>) -> Result<()> {
    let own = objects::target(path)?;
    let (sha256, arch) = (files::sha256(path)?, arch.unwrap_or(&own));
    let object = objects::check(path.into(), sha256, arch, &Placement::Nowhere)?;
    collection::launchable(&ModuleId::Kernel(name.into()), object.kernels()?)
        .with_context(|| format!("`{path}`"))?;
    Ok(())
}

fn marker_fault(set: &Found) -> Option<String> {
    let path = set.folder.join(ACCURACY);
    let is_owed = set.is_in_release && set.folder.parent()?.file_name() == Some("accuracy");
    let is_marked = files::read_start(&path, 2).is_ok_and(|start| start == b"1\n");
    (!is_marked && (is_owed || files::is_present(&path))).then(|| {
        format!("{path}: the runtime takes this for an accuracy set only if that file's first line is `1`, ending in LF")
    })
}

fn read_list(folder: &Utf8Path, findings: &mut Vec<String>) -> Result<Option<KernelList>> {
    let path = folder.join(LIST);
    if !files::is_present(&path) {
        return Ok(None);
    }
    let bytes = files::read_regular(&path, LARGEST_LIST)?;
    findings.extend(encoding_fault(&path, &bytes));
    let list = kernel_list::parse(&text::decode(&bytes)?);
    ensure!(list.malformed.len() <= 100, "{path}: it is no list of `NAME HASH`; write it again");
    Ok(Some(list))
}

fn list_faults(folder: &Utf8Path, list: &KernelList, objects: &Objects) -> Vec<String> {
    let path = folder.join(LIST);
    let malformed = list.malformed.iter().map(|line| {
        format!("{path}:{line}: the runtime passes over this line; write it as `NAME HASH`")
    });
    let mut faults: Vec<String> = malformed.collect();
    for name in objects.keys() {
        if !list.hashes.contains_key(name) {
            faults.push(format!(
                "{path}: `{name}` is not listed, and so is never served; write the list again"
            ));
        } else if name.len() > LONGEST_NAME {
            faults.push(format!(
                "{path}: `{name}` is longer than the runtime's {LONGEST_NAME} bytes, and so is never served"
            ));
        }
    }
    for name in list.hashes.keys().filter(|name| !objects.contains_key(*name)) {
        faults.push(format!(
            "{path}: `{name}` is listed, but there is no {name}{EXTENSION}; build it, or remove its lines"
        ));
    }
    faults
}

/// Each kernel that no DLL has, or that one has with other PTX than is listed, with the reason.
fn unserved(
    objects: &Objects,
    list: Option<&KernelList>,
    dlls: &[Dll],
) -> BTreeMap<String, String> {
    let hashes: Vec<BTreeMap<&str, BTreeSet<Fnv>>> = dlls.iter().map(Dll::ptx_hashes).collect();
    let mut unserved = BTreeMap::new();
    for name in objects.keys().filter(|_| !dlls.is_empty()) {
        let defining =
            dlls.iter().zip(&hashes).filter_map(|(dll, all)| Some((dll, all.get(&**name)?)));
        let is_listed = |own: &BTreeSet<Fnv>| {
            list.is_none_or(|list| list.hashes.get(name).is_some_and(|all| !all.is_disjoint(own)))
        };
        let why = match defining.clone().find(|(_, own)| !is_listed(own)) {
            Some((dll, own)) => format!(
                "would not be served to {}, in which its PTX has the hash {}; see that the kernel fits that PTX, and list it",
                dll.name,
                ui::some_of(own)
            ),
            None if defining.count() == 0 => {
                "would not be served, since no DLL that was given has that kernel; give its DLL too, or remove it".into()
            }
            None => continue,
        };
        unserved.insert(name.clone(), why);
    }
    unserved
}
