//! Where Terraform would look for providers. The store speaks only for the operator's own sources.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use super::{Env, folder::read_within};

/// These move Terraform's search, or the place that it installs to.
const VARIABLES: [&str; 5] =
    ["TF_DATA_DIR", "TF_REATTACH_PROVIDERS", "XDG_CONFIG_HOME", "XDG_DATA_DIRS", "XDG_DATA_HOME"];

#[derive(PartialEq)]
pub(super) struct Sources<'a> {
    variables: [Option<&'a String>; VARIABLES.len()],
    /// Each configuration file from its `provider_installation` block on. A run may have credentials before that.
    installation: BTreeSet<String>,
    has_plugin_folders: [bool; 3],
}

impl<'a> Sources<'a> {
    pub fn of(env: &'a Env, dir: &Path) -> Self {
        let home = PathBuf::from(env.get("HOME").map_or("/", String::as_str));
        let named = ["TF_CLI_CONFIG_FILE", "TERRAFORM_CONFIG"].into_iter().flat_map(|name| env.get(name));
        let files: Vec<_> = match named.into_iter().find(|file| !file.is_empty()) {
            Some(file) => vec![dir.join(file)],
            None => {
                let more =
                    fs::read_dir(home.join(".terraform.d")).into_iter().flatten().flatten().map(|file| file.path());
                let more = more.filter(|file| file.to_string_lossy().trim_end_matches(".json").ends_with(".tfrc"));
                [".terraformrc", ".tofurc"].iter().map(|name| home.join(name)).chain(more).collect()
            }
        };
        let texts = files.iter().flat_map(|file| read_within("/".as_ref(), file));
        let folders = [
            dir.join("terraform.d/plugins"),
            home.join(".terraform.d/plugins"),
            home.join(".local/share/terraform/plugins"),
        ];
        Self {
            variables: VARIABLES.map(|name| env.get(name)),
            installation: texts
                .filter_map(|text| Some(text.split_once("provider_installation")?.1.to_owned()))
                .collect(),
            has_plugin_folders: folders.map(|folder| folder.is_dir()),
        }
    }

    /// Whether providers end up in `.terraform/providers`, and are started from there.
    pub fn are_ordinary(&self) -> bool {
        self.variables[..2] == [None, None] && !self.installation.iter().any(|text| text.contains("dev_overrides"))
    }
}
