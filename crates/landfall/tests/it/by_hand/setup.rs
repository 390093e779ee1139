//! A repository, the server's settings for it, and the commands that deploy it by hand.

use landfall_testbed::Entry;
use serde_json::{Value, json};

#[derive(Default)]
#[must_use]
pub struct Setup {
    pub(super) files: Vec<(String, Entry)>,
    pub(super) draft_files: Vec<(String, Entry)>,
    pub(super) library: Vec<(String, Entry)>,
    pub(super) outside: String,
    pub(super) flags: Vec<(&'static str, &'static str)>,
    pub(super) applies: usize,
    pub(super) by_hand: String,
    rules: Value,
    workflow: Value,
}

impl Setup {
    /// The script may call `plan_and_apply [OPTION...]`, and `deploy DIR`, which runs `init` there first.
    pub fn by_hand(script: &str) -> Self {
        Self {
            by_hand: script.to_owned(),
            applies: 1,
            rules: json!({}),
            ..Self::default()
        }
    }

    pub fn file(mut self, path: &str, entry: impl Into<Entry>) -> Self {
        self.files.push((path.to_owned(), entry.into()));
        self
    }

    pub fn script(self, path: &str, lines: &str) -> Self {
        self.file(path, Entry::Script(format!("#!/bin/sh -e\n{lines}\n")))
    }

    pub fn link(self, path: &str, target: &str) -> Self {
        self.file(path, Entry::Symlink(target.to_owned()))
    }

    /// A root module with a backend.
    pub fn root(self, dir: &str, hcl: impl AsRef<str>) -> Self {
        let backend = format!(
            r#"terraform {{
  backend "local" {{
    path          = "@STATES@/{dir}.tfstate"
    workspace_dir = "@STATES@/{dir}"
  }}
}}
"#
        );
        self.file(&format!("{dir}/main.tf"), backend + hcl.as_ref())
    }

    /// A file that the push deletes.
    pub fn draft_file(mut self, path: &str, entry: impl Into<Entry>) -> Self {
        self.draft_files.push((path.to_owned(), entry.into()));
        self
    }

    /// A file of the private repository `acme/library`, whose `main` gets each edition. The editions are tags too.
    pub fn library(mut self, path: &str, entry: impl Into<Entry>) -> Self {
        self.library.push((path.to_owned(), entry.into()));
        self
    }

    /// Makes `path` a submodule, at the library's commit of each edition.
    pub fn submodule(self, path: &str, url: &str) -> Self {
        let modules = format!("[submodule \"library\"]\npath = {path}\nurl = {url}\n");
        self.file(".gitmodules", modules)
            .file(path, Entry::Submodule(String::new()))
    }

    /// A script that publishes each edition of what lies in no repository.
    pub fn outside(mut self, script: &str) -> Self {
        script.clone_into(&mut self.outside);
        self
    }

    pub fn flag(mut self, name: &'static str, value: &'static str) -> Self {
        self.flags.push((name, value));
        self
    }

    /// A key of the repository's entry in `repos.yaml`.
    pub fn rule(mut self, key: &str, value: Value) -> Self {
        self.rules[key] = value;
        self
    }

    /// A pre-workflow hook for every command, which must succeed.
    pub fn hook(self, script: &str) -> Self {
        self.flag("fail-on-pre-workflow-hook-error", "true")
            .rule("pre_workflow_hooks", json!([{"run": script}]))
    }

    pub fn plan(mut self, steps: Value) -> Self {
        self.workflow["plan"]["steps"] = steps;
        self
    }

    pub fn apply(mut self, steps: Value) -> Self {
        self.workflow["apply"]["steps"] = steps;
        self
    }

    /// How often `atlantis apply` is said. A project is planned only once its dependencies are applied.
    pub fn applies(mut self, count: usize) -> Self {
        self.applies = count;
        self
    }

    /// Adds the repository to a `repos.yaml`.
    pub fn configure(&self, repo: &str, config: &mut Value) {
        let mut rules = self.rules.clone();
        rules["id"] = format!("localhost/{repo}").into();
        rules["allow_custom_workflows"] = true.into();
        rules["allowed_overrides"] = json!(["workflow"]);
        if !self.workflow.is_null() {
            rules["workflow"] = repo.into();
            config["workflows"][repo] = self.workflow.clone();
        }
        let mut repos = config["repos"].as_array().cloned().unwrap_or_default();
        repos.push(rules);
        config["repos"] = repos.into();
    }
}
