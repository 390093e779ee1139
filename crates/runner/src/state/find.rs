//! Tells states from the other files that a run has written.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{State, version};
use crate::{disk, files::Name};

const DEFAULT_NAME: &str = "terraform.tfstate";
const TERRAGRUNT_CACHE: &str = ".terragrunt-cache";

/// What `init` notes in its working folder, under the default name of a state.
#[derive(Deserialize)]
struct Record {
    backend: Backend,
}

#[derive(Deserialize)]
struct Backend {
    #[serde(rename = "type")]
    kind: String,
    config: serde_json::Value,
}

#[derive(Default)]
pub struct Found {
    /// Each with the place that it lies at.
    pub states: Vec<State>,
    /// For each backend that was initialised, whether it keeps its state in the checkout.
    pub backends: Vec<bool>,
}

impl Found {
    /// Among the paths `written` below `root`. A state counts if `may_be_state` says so, or a backend names its place.
    /// The backend may have been initialised `earlier`.
    pub fn among(
        root: &Path,
        written: &[PathBuf],
        earlier: &[PathBuf],
        may_be_state: impl Fn(&Path) -> bool,
    ) -> Self {
        let mut found = Self::default();
        let mut named = HashSet::new();
        for file in written
            .iter()
            .chain(earlier)
            .filter(|it| disk::name(it) == DEFAULT_NAME)
        {
            let json = disk::read(&root.join(file)).unwrap_or_default();
            if let Ok(Record { backend }) = serde_json::from_slice(&json) {
                let place = backend.place(root, file);
                found.backends.push(place.is_some());
                named.extend(place);
            }
        }
        let is_candidate = |path: &&PathBuf| {
            disk::name(path) == DEFAULT_NAME || named.contains(*path) || may_be_state(path)
        };
        let read = |path: &PathBuf| {
            let content = disk::read_text(&root.join(path)).filter(|it| version(it).is_some())?;
            let path = Name::new(path.clone())?;
            Some(State { path, content })
        };
        found.states = written
            .iter()
            .filter(is_candidate)
            .filter_map(read)
            .collect();
        found
    }
}

impl Backend {
    /// The default workspace's state, if it lies below `root`.
    fn place(&self, root: &Path, record: &Path) -> Option<PathBuf> {
        let is_data_dir = |dir: &&Path| disk::name(dir).starts_with(".terraform");
        let data_dir = record
            .ancestors()
            .skip(1)
            .find(is_data_dir)
            .or(record.parent())?;
        let named = self.config["path"].as_str().filter(|path| !path.is_empty());
        let file = root
            .join(data_dir.parent()?)
            .join(named.unwrap_or(DEFAULT_NAME));
        let inside = disk::without_dots(&file)
            .strip_prefix(root)
            .ok()?
            .to_owned();
        (self.kind == "local").then_some(inside)
    }
}

impl State {
    /// Terragrunt works in a copy of a unit's directory, which the next plan makes anew. So a state in there is kept
    /// as one of the directory itself.
    pub(crate) fn out_of_terragrunts_cache(self, root: &Path) -> Self {
        let moved = || {
            let path = self.path.path();
            let cache = path.ancestors().find(|it| it.ends_with(TERRAGRUNT_CACHE))?;
            let is_copy = |dir: &&Path| root.join(dir).join("terragrunt.hcl").exists();
            let mut inside = path.ancestors().skip(1).take_while(|dir| *dir != cache);
            let relative = path.strip_prefix(inside.find(is_copy)?).ok()?;
            Name::new(cache.parent()?.join(relative))
        };
        Self {
            path: moved().unwrap_or_else(|| self.path.clone()),
            ..self
        }
    }

    /// The files that Terraform keeps beside it.
    pub(crate) fn companions(&self) -> [PathBuf; 2] {
        let path = self.path.path();
        let name = disk::name(path);
        [format!("{name}.backup"), format!(".{name}.lock.info")].map(|it| path.with_file_name(it))
    }
}
