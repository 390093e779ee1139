//! The providers that a layer leaves out. Those that a run has downloaded by itself are put aside on this disk, so that
//! its apply need not download them again. Terraform checks them against the plan's lock file like any others.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use crate::{
    checkout::Pool,
    disk,
    error::{At, Result},
    files::{Layer, Roots},
    sandbox::Access,
    session::Session,
};

/// Where a layer's packages belong under `roots`, and where they would have been put aside.
fn places(layer: &Layer, roots: &Roots, shelf: &Path) -> Vec<(PathBuf, PathBuf)> {
    let packages = layer.packages().iter().enumerate();
    let place = |(index, (area, name)): (usize, &(_, crate::Name))| {
        let aside = shelf.join(index.to_string());
        Some((roots.of(*area)?.join(name.path()), aside))
    };
    packages.filter_map(place).collect()
}

/// Moves the packages of a layer that has just been made, and leaves links. `owner`'s earlier ones go.
pub async fn put_aside(session: &Session, pool: &Pool, owner: &str, layer: &Layer) -> Result<()> {
    if layer.packages().is_empty() {
        return Ok(());
    }
    let all = pool.packages();
    fs::create_dir_all(&all).at(&all)?;
    let policy = session.files.clone().with(&all, Access::Write);
    let shelf = all.join(layer.id());
    let latest = all.join(disk::sha256(owner));
    let places = places(layer, layer.origin(), &shelf);
    let put_aside = move || -> io::Result<()> {
        fs::read_link(&latest)
            .iter()
            .try_for_each(|it| disk::remove(it))?;
        disk::remove(&latest)?;
        symlink(&shelf, &latest)?;
        fs::create_dir_all(&shelf)?;
        for (place, aside) in places {
            // A link costs nothing, and says where the package was.
            if let Ok(target) = fs::read_link(&place) {
                symlink(target, aside)?;
            } else if fs::rename(&place, &aside).is_ok() {
                symlink(aside, place)?;
            }
        }
        Ok(())
    };
    policy.within(move || put_aside().at(all)).await
}

/// Links what this disk still has of the layers' packages to where they were.
pub async fn link_as_they_were(session: &Session, pool: &Pool, layers: Vec<Layer>) -> Result<()> {
    let shelf = |layer: &Layer| pool.packages().join(layer.id());
    let places: Vec<_> = (layers.iter())
        .flat_map(|layer| places(layer, &session.roots, &shelf(layer)))
        .collect();
    if places.is_empty() {
        return Ok(());
    }
    let link = move || {
        for (place, aside) in places {
            let target = fs::read_link(&aside).unwrap_or(aside);
            if target.exists() && place.symlink_metadata().is_err() {
                fs::create_dir_all(place.parent().unwrap_or(&place))
                    .and_then(|()| symlink(target, &place))
                    .at(&place)?;
            }
        }
        Ok(())
    };
    session.files.within(link).await
}
