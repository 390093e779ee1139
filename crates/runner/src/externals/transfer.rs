//! Carrying a checkout's externals to a machine that cannot reach the forge, as one tar.
//!
//! The git objects of repository `n` are the entry `n.pack`, and each of its LFS objects is `n.<id>`.

use std::{collections::BTreeMap, fs::File, io::Seek, path::PathBuf};

use landfall_core::Sha;

use super::{Externals, Part};
use crate::{
    Bundle, Runner, disk,
    error::{At, Error, Result},
};

impl Part {
    /// What has to travel, and the commit whose history is there already.
    fn objects(&self) -> (Vec<Sha>, Option<&Sha>) {
        if self.path.is_empty() {
            let annotations = self.tags.iter().flat_map(|it| it.annotation.clone());
            (annotations.collect(), Some(&self.commit))
        } else {
            (vec![self.commit.clone()], None)
        }
    }
}

impl Runner {
    /// All that laying `externals` takes beside the revision.
    pub async fn pack_externals(&self, externals: &Externals) -> Result<Bundle, Error> {
        let tmp = self.host.layout.tmp();
        let scratch = tempfile::tempdir_in(&tmp).at(&tmp)?;
        let mut entries = BTreeMap::<String, PathBuf>::new();
        for (n, part) in externals.parts.iter().enumerate() {
            let mirror = self.mirrors.named(&part.mirror);
            let (ids, known) = part.objects();
            if !ids.is_empty() {
                let name = format!("{n}.pack");
                let pack = scratch.path().join(&name);
                mirror
                    .pack_into(&ids, known, File::create(&pack).at(&pack)?)
                    .await?;
                entries.insert(name, pack);
            }
            for file in part.lfs_files(&*mirror.listing(&part.commit).await?) {
                let name = format!("{n}.{}", file.pointer.oid());
                entries.insert(name, mirror.lfs_object(&file.pointer));
            }
        }
        let spool = self.spool()?;
        let write = move || {
            let mut tar = tar::Builder::new(tempfile::tempfile_in(&tmp).at(&tmp)?);
            for (name, path) in entries {
                tar.append_path_with_name(&path, name).at(&path)?;
            }
            drop(scratch);
            tar.into_inner()
                .and_then(|mut file| file.rewind().and_then(|()| Bundle::of_bytes(file, spool)))
                .at(&tmp)
        };
        tokio::task::spawn_blocking(write).await?
    }

    /// Takes in what [`Runner::pack_externals`] made. The revision must be in its mirror already.
    pub async fn unpack_externals(
        &self,
        externals: &Externals,
        packed: Bundle,
    ) -> Result<(), Error> {
        let tmp = self.host.layout.tmp();
        let scratch = tempfile::tempdir_in(&tmp).at(&tmp)?;
        let dir = scratch.path().to_owned();
        tokio::task::spawn_blocking(move || {
            tar::Archive::new(packed.into_bytes()).unpack(&dir).at(&dir)
        })
        .await??;

        for (n, part) in externals.parts.iter().enumerate() {
            let mirror = self.mirrors.named(&part.mirror);
            let dir = scratch.path().to_owned();
            let entry = move |name: &str| dir.join(format!("{n}.{name}"));
            let (ids, _) = part.objects();
            if !ids.is_empty() {
                let pack = disk::open(&entry("pack")).at(entry("pack"))?;
                mirror.unpack_from(&ids, pack).await?;
            }
            let (part, listing) = (part.clone(), mirror.listing(&part.commit).await?);
            let adopt = move || {
                part.lfs_files(&listing).try_for_each(|file| {
                    mirror.adopt_lfs(&file.pointer, &entry(file.pointer.oid()))?;
                    let damaged =
                        || Error(format!("the LFS file {:?} did not arrive whole", file.path));
                    mirror
                        .has_lfs(&file.pointer)
                        .then_some(())
                        .ok_or_else(damaged)
                })
            };
            tokio::task::spawn_blocking(adopt).await??;
        }
        Ok(())
    }
}
