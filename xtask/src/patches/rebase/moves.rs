//! Moving the source and its submodules to the new commit, and back.

use anyhow::{Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::formats::digest::Sha256;
use crate::host::git::blobs::{LARGEST_FILE, Names};
use crate::host::git::{self, switch};
use crate::host::{files, paths, stage};
use crate::patches::Places;
use crate::patches::store::Store;
use crate::ui;

/// One repository's move.
#[derive(Serialize, Deserialize)]
pub struct Move {
    /// From the source's top.
    folder: Utf8PathBuf,
    from: String,
    to: String,
    /// What was checked out, and the index as it was.
    branch: Option<String>,
    index: Option<Sha256>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Moves {
    /// The source's own comes first.
    all: Vec<Move>,
    /// The submodules that have moved upstream and cannot follow without a download.
    pub left_behind: Vec<String>,
}

impl Moves {
    /// `ours` are the files that the series has written, which a checkout may overwrite.
    pub fn plan(places: &Places, from: &str, to: &str, ours: &Names) -> Result<Self> {
        let mut moves = Self::default();
        moves.add(places, "".into(), [from, to], ours).map(|()| moves)
    }

    fn add(
        &mut self,
        places: &Places,
        folder: &Utf8Path,
        [from, to]: [&str; 2],
        ours: &Names,
    ) -> Result<()> {
        let repository = places.source.join(folder);
        let branch = switch::branch(&repository);
        self.all.push(Move {
            folder: folder.into(),
            from: from.into(),
            to: to.into(),
            branch,
            index: None,
        });
        let differences = switch::differences(&repository, from, to)?;
        let tracked = Names::from_iter(
            differences.iter().filter_map(|difference| Some(folder.join(difference.old.as_ref()?))),
        );
        let may_go = |name: &Utf8Path| {
            tracked.contains(name) || ours.contains(name) || places.is_built(name)
        };
        for difference in &differences {
            let Some(new) = &difference.new else { continue };
            let (name, path) = (folder.join(new), repository.join(new));
            let Some(wanted) = &difference.submodule_commit else {
                if let Some(yours) =
                    in_the_way(&places.source, &name)?.into_iter().find(|file| !may_go(file))
                {
                    bail!(
                        "commit {to} has a file {name}, and your {yours} is in its way\nmove yours away, and run again"
                    );
                }
                continue;
            };
            let is_used =
                difference.old.is_none() || !files::list(&path).unwrap_or_default().is_empty();
            match git::commit(&path, "HEAD").zip(git::commit(&path, wanted)) {
                Some((from, to)) => self.add(places, &name, [&from, &to], ours)?,
                None if is_used => self.left_behind.push(paths::with_slashes(&name)),
                None => {}
            }
        }
        Ok(())
    }

    /// The submodules that follow.
    pub fn submodules(&self) -> Vec<String> {
        self.all.iter().skip(1).map(|own| paths::with_slashes(&own.folder)).collect()
    }

    pub fn keep_indexes(&mut self, source: &Utf8Path, store: &mut Store) -> Result<()> {
        for own in &mut self.all {
            let index = git::own_path(&source.join(&own.folder), "index")?;
            own.index = Some(store.put(&files::read(&index, LARGEST_FILE)?)?);
        }
        Ok(())
    }

    pub fn make(&self, source: &Utf8Path) -> Result<()> {
        self.all
            .iter()
            .try_for_each(|own| switch::force(&source.join(&own.folder), &own.from, &own.to))
    }

    pub fn undo(&self, source: &Utf8Path, store: &Store) -> Result<()> {
        for Move { folder, from, to, branch, index } in &self.all {
            let repository = source.join(folder);
            // A killed checkout has written files of `to`, though HEAD has not moved.
            let head = git::commit(&repository, "HEAD").filter(|head| head != from);
            switch::force(&repository, head.as_ref().unwrap_or(to), from)?;
            if let Some(branch) = branch
                .as_ref()
                .filter(|branch| git::commit(&repository, branch).as_ref() == Some(from))
            {
                switch::attach(&repository, branch)?;
            }
            if let Some(index) = index {
                stage::write_file(&git::own_path(&repository, "index")?, &store.get(*index)?)?;
            }
        }
        Ok(())
    }

    /// Tells how to get back to what was checked out, which may hold commits of the user's.
    pub fn note_departure(&self) {
        if let Some(Move { from, to, branch, .. }) =
            self.all.first().filter(|own| own.from != own.to)
        {
            let branch = branch.as_ref().map(|name| {
                format!(", where the branch {} stays", name.trim_start_matches("refs/heads/"))
            });
            ui::note(format_args!(
                "moving the source to {to} from {from}{}",
                branch.unwrap_or_default()
            ));
        }
    }
}

/// The files that a checkout would remove to write `name`: itself, those below it, or one above it.
fn in_the_way(source: &Utf8Path, name: &Utf8Path) -> Result<Vec<Utf8PathBuf>> {
    let is_file =
        |name: &&Utf8Path| source.join(name).symlink_metadata().is_ok_and(|found| !found.is_dir());
    let mut found = Vec::from_iter(name.ancestors().find(is_file).map(Utf8Path::to_path_buf));
    if found.is_empty() && source.join(name).is_dir() {
        for entry in files::list(&source.join(name))? {
            found.extend(in_the_way(source, &name.join(entry.name))?);
        }
    }
    Ok(found)
}
