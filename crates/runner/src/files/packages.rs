//! What a layer leaves out: providers, which are large and can be had again by their lock file, and git's objects in
//! downloaded modules, which differ from one download to the next.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use landfall_core::version::Version;

use crate::disk;

/// A package lies at `host/namespace/name/version/platform`.
const PACKAGE_DEPTH: usize = 5;

/// Takes both out of `written`, and returns where the packages lie.
///
/// A link to a package that lies elsewhere than in the provider store stays, since that may be all it takes.
pub fn take_out(written: &mut Vec<PathBuf>, root: &Path, store: &Path) -> Vec<PathBuf> {
    let is_left_out = |path: &&PathBuf| is_package(path) && !is_private(path, root);
    let packages: Vec<_> = written.iter().filter(is_left_out).cloned().collect();
    let is_kept = |package: &&PathBuf| {
        std::fs::read_link(root.join(package)).is_ok_and(|target| !target.starts_with(store))
    };
    let mut whole: HashSet<_> = packages.iter().filter(|it| !is_kept(it)).cloned().collect();
    whole.extend(packages.iter().map(|it| it.with_extension("lock")));
    whole.extend(written.iter().filter(|it| is_history(it, root)).cloned());
    // Terragrunt initialises only where it finds no folder for providers.
    let scaffolding: HashSet<_> = (packages.iter())
        .filter(|package| !is_before_0_14(package))
        .flat_map(|package| package.ancestors().skip(1).take(PACKAGE_DEPTH))
        .filter(|folder| folder.ancestors().any(|it| disk::name(it) == "providers"))
        .collect();
    if !whole.is_empty() {
        written.retain(|path| {
            !scaffolding.contains(path.as_path()) && !path.ancestors().any(|it| whole.contains(it))
        });
    }
    packages
}

/// The folder that holds a package's host: `.terraform/providers`, or a cache.
pub fn shelf(package: &Path) -> Option<&Path> {
    package.ancestors().nth(PACKAGE_DEPTH)
}

/// Those versions have no lock file, and their own layouts in this one folder.
pub fn is_before_0_14(path: &Path) -> bool {
    path.ends_with(".terraform/plugins")
}

/// One in a mirror, such as `terraform.d/plugins`, is no copy of anything, and does not count.
fn is_package(path: &Path) -> bool {
    let is_platform = || ["linux_", "darwin_"].map(|os| disk::name(path).strip_prefix(os));
    let is_platform = is_platform()
        .into_iter()
        .flatten()
        .any(|it| !it.contains('.'));
    let has_version = || {
        disk::name(path.parent().unwrap_or(path))
            .parse::<Version>()
            .is_ok()
    };
    let is_installed_in = |shelf: &Path| {
        disk::name(shelf) == "providers"
            || (disk::name(shelf).contains("cache") && !shelf.ends_with(".terragrunt-cache"))
    };
    is_before_0_14(path)
        || (is_platform && has_version() && shelf(path).is_some_and(is_installed_in))
}

/// One that the run has downloaded from a registry of its own may need credentials that the apply lacks.
fn is_private(package: &Path, root: &Path) -> bool {
    const PUBLIC: [&str; 2] = ["registry.terraform.io", "registry.opentofu.org"];
    const LARGEST: u64 = 128 << 20;
    let host = package
        .ancestors()
        .nth(PACKAGE_DEPTH - 1)
        .map_or("", disk::name);
    let files = || disk::files_under(&root.join(package), |_| false).into_iter();
    !is_before_0_14(package)
        && !PUBLIC.contains(&host)
        && disk::is_real_dir(&root.join(package))
        && files().map(|(_, file)| file.len()).sum::<u64>() <= LARGEST
}

fn is_history(path: &Path, root: &Path) -> bool {
    let holds_downloads = |folder: &Path| match disk::name(folder) {
        ".terragrunt-cache" => true,
        "modules" => root.join(folder).join("modules.json").exists(),
        _ => false,
    };
    // The rest stays, so that git knows the commit there, and does not answer for the repository around it.
    path.parent().is_some_and(|it| it.ends_with(".git/objects"))
        && path.ancestors().any(holds_downloads)
}
