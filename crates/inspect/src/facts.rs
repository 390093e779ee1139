//! What the engine needs to know about one project.

use std::collections::BTreeSet;

use landfall_core::{
    Project, RepoDir,
    inputs::{Inputs, Watch},
    version::{LocatedConstraint, VersionRequest},
};
use serde::{Deserialize, Serialize};

use crate::{
    Finding, RepoIndex, Terragrunt,
    cache::{Content, Syntax, sha256},
    input_graph::Reach,
    inputs::covered_files,
    path,
    repo_index::Root,
    syntax::Document,
    terraform::{LOCK_FILE, Locked},
    tree::ContentId,
    version_file,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub version: VersionRequest,
    pub inputs: Inputs,
    /// Why it may read more than `inputs`, a sentence each. Empty when they are complete.
    pub unknown_inputs: Vec<String>,
    /// The local modules that it uses, to any depth.
    pub modules: Vec<RepoDir>,
    pub findings: Vec<Finding>,
    /// It has a `backend` or `cloud` block, or Terragrunt's `remote_state`.
    pub has_backend: bool,
    /// Where its state is kept, workspace included, when that is certain. Equal addresses mean one state.
    pub state_address: Option<String>,
    /// A digest of its parsed inputs, which comments and formatting do not change.
    pub fingerprint: String,
    pub terragrunt: Option<Terragrunt>,
}

impl RepoIndex {
    pub fn facts(&self, project: &Project) -> Facts {
        let root = self.root(project);
        let inputs = self.inputs(&root);
        let terragrunt = self.terragrunt(&root.dir);
        Facts {
            version: self.version(project),
            modules: self.modules(project),
            findings: self.findings(project),
            has_backend: self.backend(&root).is_some()
                || terragrunt.is_some_and(|it| it.state.is_some() || it.generates_backend),
            state_address: self.certain_address(&root),
            fingerprint: self.fingerprint(&root, &inputs),
            terragrunt: terragrunt.map(|settings| settings.run.clone()),
            inputs,
            unknown_inputs: (project.workflow.iter())
                .filter(|workflow| workflow.has_scripts())
                .map(|_| "its workflow runs a script".to_owned())
                .collect(),
        }
    }

    /// [`Facts::version`] alone.
    pub fn version(&self, project: &Project) -> VersionRequest {
        let root = self.root(project);
        let mut required = self
            .terragrunt(&root.dir)
            .map(|settings| settings.required.clone())
            .unwrap_or_default();
        for module in self.input_graph(&root, Reach::Modules).modules() {
            required.extend(
                module
                    .required_versions()
                    .map(|constraint| LocatedConstraint {
                        constraint: constraint.text.clone(),
                        file: constraint.file.to_owned(),
                        line: constraint.line,
                    }),
            );
        }
        // Several modules may link to one file.
        let mut seen = BTreeSet::new();
        required.retain(|it| seen.insert((it.file.clone(), it.line, it.constraint.clone())));
        VersionRequest {
            distribution: root.distribution,
            pinned: project.terraform_version.clone(),
            version_file: root.pin.map(|pin| pin.constraint.clone()),
            required,
        }
    }

    /// [`Facts::state_address`] alone.
    pub fn state_address(&self, project: &Project) -> Option<String> {
        self.certain_address(&self.root(project))
    }

    /// [`Facts::modules`] alone.
    pub fn modules(&self, project: &Project) -> Vec<RepoDir> {
        let root = self.root(project);
        let graph = self.input_graph(&root, Reach::Modules);
        let used = graph.modules().filter(|module| *module.dir != root.dir);
        used.filter_map(|module| path::repo_dir(&module.dir))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    pub(crate) fn inputs(&self, root: &Root) -> Inputs {
        let mut watches = Vec::new();
        self.for_each_watch(
            root,
            &self.input_graph(root, Reach::Dependencies),
            |watch, _| watches.push(watch.clone()),
        );
        if let Some(patterns) = &root.project.when_modified {
            watches.push(Watch::Patterns(
                root.project.id.dir.clone(),
                patterns.as_slice().into(),
            ));
        }
        if root.project.terraform_version.is_none() {
            version_file::watch(&root.dir, root.pin, self.tree(), &mut watches);
        }
        watches.sort_unstable();
        watches.dedup();
        Inputs(watches)
    }

    fn fingerprint(&self, root: &Root, inputs: &Inputs) -> String {
        let files: BTreeSet<_> = inputs
            .0
            .iter()
            .flat_map(|watch| covered_files(watch, self.tree()))
            .collect();
        // Version and lock files count for what they choose. `init` adds hashes to the latter.
        let kept = files.iter().filter(|it| {
            !self.tree().is_leftover(it) && !version_file::NAMES.contains(&path::name(it))
        });
        let (locks, files): (Vec<_>, Vec<_>) = kept.partition(|file| path::name(file) == LOCK_FILE);
        let mut summary =
            format!("{:?}\0", root.pin.map(|pin| &pin.constraint.constraint)).into_bytes();
        for locked in locks
            .into_iter()
            .flat_map(|file| Locked::read(&self.files, file))
        {
            summary.extend(format!("{} {}\0", locked.address, locked.version).bytes());
        }
        for (file, digest) in files.iter().zip(self.files.load_all::<Digest>(&files)) {
            summary.extend(file.bytes().chain([0]));
            match digest
                .and_then(|digest| digest.0)
                .or_else(|| self.tree().id(file))
            {
                Some(digest) => summary.extend(digest),
                // A link to a directory, whose files are listed too.
                None if self.tree().file(file).is_none() => {}
                // What cannot be read is never known to be the same.
                None => summary.extend(format!("{:?}", std::time::SystemTime::now()).bytes()),
            }
        }
        for watch in &inputs.0 {
            if let Watch::Entry(entry) = watch {
                summary.extend(self.tree().pointer(entry));
            }
        }
        hex::encode(sha256(&summary))
    }
}

/// Of a file's syntax tree where it has one, else of its bytes.
struct Digest(Option<ContentId>);

impl Content for Digest {
    fn parse(bytes: Option<&[u8]>, syntax: Syntax) -> Self {
        let document =
            (syntax != Syntax::Other).then(|| <Document as Content>::parse(bytes, syntax));
        let whole = document.filter(|document| document.flaw.is_none() && !document.templated);
        Self(
            whole
                .and_then(|document| serde_json::to_vec(&document.body).ok())
                .as_deref()
                .or(bytes)
                .map(sha256),
        )
    }
}
