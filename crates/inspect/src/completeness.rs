//! Why a project may read more than its known inputs.

use std::fmt;

use landfall_core::{Project, workflow::Step};
use serde::{Deserialize, Serialize};

use crate::{
    RepoIndex,
    cache::on_deep_stack,
    eval::{Machine, Value},
    input_graph::{InputGraph, Reach},
    inputs::Named,
    repo_index::Root,
    syntax::{Document, Flaw},
    variables::is_automatic,
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnknownInput {
    /// `None` for a workflow of the server's.
    #[serde(flatten)]
    pub place: Option<Place>,
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    pub line: usize,
}

impl UnknownInput {
    pub(crate) const PATH: &str = "a path cannot be worked out";
    pub(crate) const TOO_COSTLY: &str = "its paths take too many steps to work out";

    pub(crate) fn at(file: &str, line: usize, reason: impl Into<String>) -> Self {
        let file = file.to_owned();
        Self {
            place: Some(Place { file, line }),
            reason: reason.into(),
        }
    }

    pub(crate) fn flaw(file: &str, flaw: &Flaw) -> Self {
        Self::at(
            file,
            flaw.line,
            format!("this file was not understood in full: {}", flaw.message),
        )
    }

    pub(crate) fn in_submodule(dir: &str) -> String {
        format!("code in the submodule `{dir}` is not looked into")
    }
}

impl fmt::Display for UnknownInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Place { file, line }) = &self.place {
            write!(f, "{file}:{line}: ")?;
        }
        f.write_str(&self.reason)
    }
}

impl RepoIndex {
    /// [`crate::Facts::unknown_inputs`] alone.
    pub fn unknown_inputs(&self, project: &Project) -> Vec<UnknownInput> {
        let root = self.root(project);
        let graph = self.input_graph(&root, Reach::Modules);
        let followed = on_deep_stack(|| self.follow(&root, &graph, &Machine::new()));
        self.all_unknown(&root, &graph, followed.unknown)
    }

    /// Adds the reasons that need no evaluating.
    pub(crate) fn all_unknown(
        &self,
        root: &Root,
        graph: &InputGraph,
        mut unknown: Vec<UnknownInput>,
    ) -> Vec<UnknownInput> {
        for module in graph.own_modules() {
            unknown.extend(module.unknown.iter().cloned());
        }
        if let Some(unit) = self.units.get(&root.dir) {
            unknown.extend(unit.unknown.iter().cloned());
        }
        let in_workflow = |text: &str, reason: String| UnknownInput {
            place: self
                .listing
                .get()
                .and_then(|listing| listing.place_of(text)),
            reason,
        };
        if let Some(workflow) = &root.project.workflow {
            let stages = [
                &workflow.plan,
                &workflow.apply,
                &workflow.policy_check,
                &workflow.import,
                &workflow.state_rm,
            ];
            for step in stages.into_iter().flatten() {
                match step {
                    Step::Run { script, .. }
                    | Step::EnvFrom { script, .. }
                    | Step::MultiEnv { script, .. } => {
                        // The command itself is not shown: the server's may hold a secret.
                        unknown.push(in_workflow(
                            &script.command,
                            "its workflow runs a script".into(),
                        ));
                    }
                    Step::BuiltIn { .. } | Step::SetEnv { .. } => {}
                }
            }
        }
        let dirs = self.working_dirs(&root.dir);
        let machine = Machine::new();
        let context = self.context(root, &dirs, &machine);
        let automatic = dirs
            .iter()
            .flat_map(|dir| self.tree().names(dir))
            .filter(|name| is_automatic(name));
        let arguments = self.arguments(root);
        let named = arguments.passed.iter().filter_map(|it| it.argument.file());
        for file in automatic.map(Value::text).chain(named) {
            if !Named::is_exact(&file) && self.terragrunt(&root.dir).is_none() {
                let reason =
                    "its workflow names a var file or a backend file that cannot be worked out";
                unknown.push(in_workflow(&format!("={}", file.prefix()), reason.into()));
            }
            if let Some(file) = file.as_str().and_then(|name| context.file(name))
                && let Some(document) = self.files.load::<Document>(&file)
            {
                unknown.extend(
                    document
                        .flaw
                        .iter()
                        .map(|flaw| UnknownInput::flaw(&file, flaw)),
                );
            }
        }
        unknown.sort_unstable();
        unknown.dedup();
        unknown
    }
}
