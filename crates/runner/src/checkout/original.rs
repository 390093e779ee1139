//! A small file of a tree that a run is going to write. Putting it back from memory spares the tree a new checkout.

use std::{
    fs::{self, Permissions},
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    disk,
    error::{At, Result},
    files::Listing,
};

const LARGEST: u64 = 1 << 20;

pub struct Original {
    path: PathBuf,
    listed: Listing,
    bytes: Vec<u8>,
    permissions: Permissions,
}

impl Original {
    /// `None` unless it is a plain file that is still as in `listing`. Blocks.
    pub fn read(root: &Path, path: PathBuf, listing: &Listing) -> Option<Self> {
        let file = root.join(&path);
        let found = file
            .symlink_metadata()
            .ok()
            .filter(|it| it.is_file() && it.len() <= LARGEST)?;
        let bytes = disk::read(&file)?;
        let listed = Listing::of_one(root, &path);
        listed.agrees_on(listing, &path).then(|| Self {
            path,
            listed,
            bytes,
            permissions: found.permissions(),
        })
    }

    /// Brings `now`, and those of the `stages` that had this very file, up to date. False if it was left alone. Blocks.
    pub fn put_back(
        self,
        root: &Path,
        now: &mut Arc<Listing>,
        stages: &mut [Arc<Listing>],
    ) -> Result<bool> {
        let Self { path, listed, .. } = &self;
        let is_replaced = path.parent().is_some_and(|it| now.has_folder(it))
            && !now.has_folder(path)
            && !now.agrees_on(listed, path);
        if !is_replaced {
            return Ok(false);
        }
        let file = root.join(path);
        disk::remove(&file)
            .and_then(|()| fs::write(&file, &self.bytes))
            .and_then(|()| fs::set_permissions(&file, self.permissions.clone()))
            .at(path)?;
        let fresh = Listing::of_one(root, path).into_baseline(root)?;
        let alike = stages.iter_mut().filter(|it| it.agrees_on(listed, path));
        alike
            .chain([now])
            .for_each(|it| Arc::make_mut(it).take_over(&fresh));
        Ok(true)
    }
}
