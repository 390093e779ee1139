mod choosing;
mod constraints;
mod downloading;
pub mod site;

use std::{env, path::PathBuf};

use landfall_core::version::{Distribution, Release};

/// A real program from `PATH`.
pub fn program(name: &str) -> PathBuf {
    let mut candidates = env::split_paths(&env::var_os("PATH").unwrap())
        .map(|dir| dir.join(name))
        .collect::<Vec<_>>();
    candidates.retain(|path| path.is_file());
    candidates
        .into_iter()
        .next()
        .unwrap_or_else(|| panic!("{name} is not on PATH; scripts/test installs it"))
}

pub fn terraform(version: &str) -> Release {
    Release {
        distribution: Distribution::Terraform,
        version: version.parse().unwrap(),
    }
}
