//! The findings of kernel sets.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::{Verdict, encoding_fault, is_pack, object_findings};
use crate::formats::code_object::{self, GpuArch, Modes};
use crate::formats::digest::Fnv;
use crate::formats::kernel_list::{self, KernelList, LONGEST_NAME};
use crate::formats::text;
use crate::host::{files, parallel};
use crate::pack::collection::{self, ModuleId};
use crate::pack::dll::Dll;
use crate::pack::kernel_set::{
    self, ACCURACY, ACCURACY_FOLDER, ENGINE_SUFFIX, EXTENSION, KernelSet, LARGEST_LIST, LIST,
    RGBA8, ReleaseName,
};
use crate::pack::objects::{self, Placement};
use crate::ui;

/// As deep as `kernels/accuracy/gfx1101` lies in an installation.
const DEEPEST: usize = 3;

pub struct SetFolder {
    folder: Utf8PathBuf,
    /// It lies in a folder of sets, in which the runtime looks for its GPU's.
    is_in_release: bool,
    /// It lies in one too, but under a name that the runtime never looks for.
    is_astray: bool,
}

type Objects = BTreeMap<String, Utf8PathBuf>;

/// rocBLAS and hipBLASLt have folders of .hsaco files too, which Tensile has made.
pub fn looks_like_one(folder: &Utf8Path) -> bool {
    let is_tensiles = |objects: Objects| objects.keys().any(|name| name.starts_with("Kernels.so"));
    files::is_present(&folder.join(LIST))
        || kernel_set::objects(folder)
            .is_ok_and(|objects| !objects.is_empty() && !is_tensiles(objects))
}

pub fn find(root: &Utf8Path) -> Result<Vec<SetFolder>> {
    let mut sets = Vec::new();
    let mut folders = vec![(root.to_path_buf(), 0)];
    let mut empty = Vec::new();
    while let Some((folder, depth)) = folders.pop() {
        if is_pack(&folder) {
            continue;
        }
        if depth < DEEPEST && (depth == 0 || folder.is_dir()) {
            let is_ours = |name: &str| !name.starts_with('.') && !name.ends_with(ENGINE_SUFFIX);
            let inner = files::list(&folder)?.into_iter().filter(|entry| is_ours(&entry.name));
            folders.extend(inner.map(|entry| (entry.path, depth + 1)));
        }
        if looks_like_one(&folder) {
            sets.push(folder);
        } else if depth > 0 && ReleaseName::of(&folder).is_some() {
            empty.push(folder);
        }
    }
    empty.retain(|folder| sets.iter().any(|set| set.parent() == folder.parent()));
    sets.extend(empty);
    sets.sort();
    // A name that is only misspelt shows what its folder is meant to be.
    let is_meant = |set: &&Utf8PathBuf| {
        *set != root
            && ReleaseName::of(set.as_str().to_lowercase().replace('_', "-").as_ref()).is_some()
    };
    let releases: BTreeSet<_> =
        sets.iter().filter(is_meant).filter_map(|set| set.parent()).collect();
    let found = sets.iter().map(|set| {
        let is_in_release = set != root && ReleaseName::of(set).is_some();
        let release = set.ancestors().skip(1).filter(|above| releases.contains(above)).last();
        let is_astray = release.is_some_and(|release| {
            let places = [release, &release.join(ACCURACY_FOLDER)];
            !is_in_release || !places.iter().any(|place| set.parent() == Some(place))
        });
        SetFolder { folder: set.clone(), is_in_release, is_astray }
    });
    Ok(found.collect())
}

pub fn verify(set: &SetFolder, dlls: &[Dll]) -> Result<Verdict> {
    let folder = &set.folder;
    if !folder.is_dir() {
        let findings =
            vec![format!("{folder}: it is no folder, or a link to none; mend or remove it")];
        return Ok(Verdict { pack: folder.clone(), findings, ..Verdict::default() });
    }
    let objects = kernel_set::objects(folder)?;
    let mut findings = object_faults(folder, &objects)?;
    if set.is_astray {
        findings.push(format!(
            "{folder}: the runtime looks only for names such as gfx1201, gfx1201-fp8 and {ACCURACY_FOLDER}/gfx1201; rename it, or keep it elsewhere"
        ));
    }
    findings.extend(marker_fault(set).into_iter().chain(accuracy_fault(set, &objects)));
    findings.extend(rgba8_faults(folder).unwrap_or_else(|error| vec![format!("{error:#}")]));
    let list = match read_list(folder, LIST, &mut findings) {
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
    let checked =
        parallel::map_with_progress("Verifying", &Vec::from_iter(objects), |(name, path)| {
            Ok(check_object(name, path, arch.as_ref()))
        })?;
    let mut faults = object_findings(folder, checked);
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

fn check_object(name: &str, path: &Utf8Path, arch: Option<&GpuArch>) -> Result<(String, Modes)> {
    let target = objects::target(path)?;
    let sha256 = files::sha256(path)?;
    let arch = arch.unwrap_or(&target);
    let object = objects::check(path.into(), sha256, arch, &Placement::Nowhere)?;
    let kernels = collection::holding(&ModuleId::Kernel(name.into()), object.kernels()?)
        .with_context(|| format!("`{path}`"))?;
    object.check_loads()?;
    kernel_set::check_prep(name, &kernels, &object.symbols()?)
        .with_context(|| format!("`{path}`"))?;
    object.modes()
}

/// The runtime gives up its RGBA8 path, in silence, for a row that is not true.
fn rgba8_faults(folder: &Utf8Path) -> Result<Vec<String>> {
    let mut faults = Vec::new();
    let Some(rows) = read_list(folder, RGBA8, &mut faults)? else { return Ok(faults) };
    let path = folder.join(RGBA8);
    let true_rows = KernelSet::read(folder)?.stores_rgba8;
    let stale = rows.hashes.keys().filter(|name| !true_rows.contains_key(*name));
    faults.extend(stale.map(|name| format!("{path}: its row for `{name}` does not have the hash of {name}{EXTENSION}; write it again")));
    Ok(faults)
}

/// With a kernel less, an accuracy set would run that one translated.
fn accuracy_fault(set: &SetFolder, objects: &Objects) -> Option<String> {
    let folder = &set.folder;
    let above = set.folder.parent()?;
    let fast = above.with_file_name(folder.file_name()?);
    let mut lacking = kernel_set::objects(&fast).ok()?;
    lacking.retain(|name, _| !objects.contains_key(name));
    (set.is_in_release && above.file_name() == Some(ACCURACY_FOLDER) && !lacking.is_empty()).then(
        || {
            format!(
                "{folder}: it lacks kernels of `{fast}`: {}; build them",
                ui::some_of(lacking.keys())
            )
        },
    )
}

fn marker_fault(set: &SetFolder) -> Option<String> {
    let path = set.folder.join(ACCURACY);
    let is_owed = set.is_in_release && set.folder.parent()?.file_name() == Some(ACCURACY_FOLDER);
    let is_marked = files::read_start(&path, 2).is_ok_and(|start| start == b"1\n");
    (!is_marked && (is_owed || files::is_present(&path))).then(|| {
        format!("{path}: the runtime takes this for an accuracy set only if that file's first line is `1`, ending in LF")
    })
}

fn read_list(
    folder: &Utf8Path,
    name: &str,
    findings: &mut Vec<String>,
) -> Result<Option<KernelList>> {
    let path = folder.join(name);
    if !files::is_present(&path) {
        return Ok(None);
    }
    let bytes = files::read_regular(&path, LARGEST_LIST)?;
    findings.extend(encoding_fault(&path, &bytes));
    let list = kernel_list::parse(&text::decode(&bytes)?);
    ensure!(list.malformed.len() <= 100, "{path}: it is no list of `NAME HASH`; write it again");
    findings.extend(list.malformed.iter().map(|line| {
        format!("{path}:{line}: the runtime passes over this line; write it as `NAME HASH`")
    }));
    Ok(Some(list))
}

fn list_faults(folder: &Utf8Path, list: &KernelList, objects: &Objects) -> Vec<String> {
    let path = folder.join(LIST);
    let mut faults = Vec::new();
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
    for name in objects.keys() {
        let defining =
            dlls.iter().zip(&hashes).filter_map(|(dll, all)| Some((dll, all.get(&**name)?)));
        let is_listed = |in_dll: &BTreeSet<Fnv>| {
            list.is_none_or(|list| {
                list.hashes.get(name).is_some_and(|all| !all.is_disjoint(in_dll))
            })
        };
        let why = match defining.clone().find(|(_, in_dll)| !is_listed(in_dll)) {
            Some((dll, in_dll)) => format!(
                "would not be served to {}, in which its PTX has the hash {}; see that the kernel fits that PTX, and list it",
                dll.name,
                ui::some_of(in_dll)
            ),
            None if defining.count() == 0 && !dlls.is_empty() => {
                "would not be served, since no DLL that was given has that kernel; give its DLL too, or remove it".into()
            }
            None => continue,
        };
        unserved.insert(name.clone(), why);
    }
    unserved
}
