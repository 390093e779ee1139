//! A plan in storage format 1: one tar with a manifest, the plan file, and the files that differ from the commit.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::place::Place;
use crate::{
    Name, Piece, disk,
    error::{At, Result},
};

#[derive(Clone)]
pub struct Archive {
    tar: Piece,
    pub manifest: Manifest,
}

#[derive(Clone, Deserialize)]
pub struct Manifest {
    /// The project's directory, as an absolute path.
    pub dir: PathBuf,
    pub data_dir: PathBuf,
    pub has_plan: bool,
    pub has_providers: bool,
    #[serde(default)]
    pub replaced: Vec<String>,
}

impl Archive {
    /// Blocks.
    pub fn open(tar: &Piece) -> io::Result<Self> {
        let bytes = tar.read()?;
        let mut archive = tar::Archive::new(bytes.as_slice());
        let first = archive.entries()?.next();
        Ok(Self {
            manifest: serde_json::from_reader(first.ok_or(io::ErrorKind::UnexpectedEof)??)?,
            tar: tar.clone(),
        })
    }

    /// `fresh` are the paths that this command's hooks have written, which stay.
    pub fn unpack(&self, place: &Place, fresh: &[PathBuf]) -> Result<()> {
        let bytes = self.tar.read().at(&place.dir)?;
        let mut archive = tar::Archive::new(bytes.as_slice());
        for entry in archive.entries().at(&place.dir)?.skip(1) {
            let mut entry = entry.at(&place.dir)?;
            let name = entry.path().at(&place.dir)?.into_owned();
            let file = name.strip_prefix("files").ok().map(Path::to_owned);
            let path = match file.and_then(Name::new) {
                Some(file) => place.root.join(file.path()),
                None => place.plan_file.clone(),
            };
            let is_fresh = fresh.iter().any(|it| place.root.join(it) == path);
            if !is_fresh || path.starts_with(&self.manifest.data_dir) {
                fs::create_dir_all(path.parent().unwrap_or(&place.root))
                    .and_then(|()| disk::remove(&path))
                    .and_then(|()| entry.unpack(&path))
                    .at(&path)?;
            }
        }
        Ok(())
    }
}
