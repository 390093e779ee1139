//! Tells states from the other files that a run has written.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{State, version};
use crate::{
    disk,
    files::{Area, Name},
};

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

/// What has been initialised below one folder.
pub struct Found<'a> {
    root: &'a Path,
    /// For each backend, the default workspace's state if it is a `local` one.
    pub backends: Vec<Option<PathBuf>>,
}

impl<'a> Found<'a> {
    /// Among the paths that were `written` below `root`, or `earlier`.
    pub fn backends(root: &'a Path, written: &[PathBuf], earlier: &[PathBuf]) -> Self {
        let read = |file: &PathBuf| {
            let Record { backend } = serde_json::from_slice(&disk::read(&root.join(file))?).ok()?;
            Some(backend.place(&root.join(file)))
        };
        let files = written.iter().chain(earlier);
        let records = files.filter(|it| disk::name(it) == DEFAULT_NAME);
        Self {
            root,
            backends: records.filter_map(read).collect(),
        }
    }

    /// Each with the place that it lies at. A state counts if `may_be_state` says so, or a backend names its place.
    pub fn states(
        &self,
        area: Area,
        written: &[PathBuf],
        may_be_state: impl Fn(&Path) -> bool,
    ) -> Vec<State> {
        let is_named = |path: &Path| {
            let mut places = self.backends.iter().flatten();
            places.any(|it| it.strip_prefix(self.root) == Ok(path))
        };
        let is_candidate = |path: &&PathBuf| {
            disk::name(path) == DEFAULT_NAME || is_named(path) || may_be_state(path)
        };
        let read = |path: &PathBuf| {
            let content =
                disk::read_text(&self.root.join(path)).filter(|it| version(it).is_some())?;
            let path = Name::new(path.clone())?;
            Some(State {
                area,
                path,
                content,
            })
        };
        written
            .iter()
            .filter(is_candidate)
            .filter_map(read)
            .collect()
    }
}

/// Cheap to ask of any file. `-state` gives a state any name.
pub fn begins_like_a_state(file: &Path) -> bool {
    let mut start = String::new();
    let _ = disk::open(file).and_then(|it| it.take(256).read_to_string(&mut start));
    start.starts_with('{') && start.contains(r#""serial""#)
}

impl Backend {
    fn place(&self, record: &Path) -> Option<PathBuf> {
        let is_data_dir = |dir: &&Path| disk::name(dir).starts_with(".terraform");
        let data_dir = record
            .ancestors()
            .skip(1)
            .find(is_data_dir)
            .or(record.parent())?;
        let named = self.config["path"].as_str().filter(|path| !path.is_empty());
        let file = data_dir.parent()?.join(named.unwrap_or(DEFAULT_NAME));
        (self.kind == "local").then(|| disk::without_dots(&file))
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
