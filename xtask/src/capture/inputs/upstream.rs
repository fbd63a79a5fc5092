//! How the source's repositories differ from upstream. That is their floor and not their HEAD, which has
//! the patches and the user's commits too.

use std::collections::BTreeMap;

use anyhow::Result;
use camino::Utf8PathBuf;

use crate::host::git::repository::{Access, Id, Repository};
use crate::host::paths;
use crate::patches;

#[derive(Default)]
pub struct Upstream {
    /// By the repository's folder. One that has no commit has none.
    pub floors: BTreeMap<Utf8PathBuf, Id>,
    /// By their absolute paths, with git's letters for how they differ.
    pub changes: BTreeMap<Utf8PathBuf, String>,
}

impl Upstream {
    /// A repository comes before those inside it.
    pub fn compare(repositories: &[Utf8PathBuf], base: Option<&str>) -> Result<Self> {
        let mut found = Self::default();
        for folder in repositories.iter().rev() {
            let git = Repository::open(folder, Access::Read)?;
            let mut changes = git.status(&["--ignore-submodules=dirty"])?;
            if let Some(head) = git.find_commit("HEAD")? {
                let floor = patches::floor(&git, &head, base)?;
                count_from_floor(&git, &floor, &head, &mut changes)?;
                // A submodule that is on its stack has not moved.
                for (inner, inner_floor) in &found.floors {
                    let name = paths::with_slashes(&paths::relative(inner, folder));
                    if changes.contains_key(&name)
                        && git.submodule_at(&floor, &name)?.as_ref() == Some(inner_floor)
                    {
                        changes.remove(&name);
                    }
                }
                found.floors.insert(folder.clone(), floor);
            }
            let changes =
                changes.into_iter().map(|(file, how)| (folder.join(file), how.trim().into()));
            found.changes.extend(changes);
        }
        Ok(found)
    }
}

/// Turns the changes since HEAD into those since the floor.
fn count_from_floor(
    git: &Repository,
    floor: &Id,
    head: &Id,
    changes: &mut BTreeMap<String, String>,
) -> Result<()> {
    let mut edited_again = git.differing_files(floor, head)?;
    edited_again.retain(|path| changes.remove(path).is_some());
    for entry in git.differences(floor, &git.snapshot(head, &edited_again)?)? {
        let letter = if entry.is_added {
            "A"
        } else if entry.is_removed {
            "D"
        } else {
            "M"
        };
        changes.insert(entry.path, letter.into());
    }
    Ok(())
}
