//! Mistakes that Terraform reports without saying where they are.

mod constraints;
mod fix;
mod passing;
mod source;
mod stranded;

pub use fix::Edit;
use landfall_core::{Project, version::Distribution};

use crate::{
    Finding, RepoIndex, Severity,
    input_graph::{InputGraph, Reach},
    path,
    repo_index::Root,
    terraform::{LOCK_FILE, Locked, Module},
};

/// One project's modules, as the checks see them.
struct Subject<'a> {
    index: &'a RepoIndex,
    root: &'a Root<'a>,
    /// Those that could be read in full. What the others lack may be in the part that could not.
    modules: Vec<&'a Module>,
    locked: Vec<Locked>,
}

fn finding(
    code: &str,
    severity: Severity,
    (file, line): (&str, usize),
    message: String,
) -> Finding {
    Finding {
        code: code.to_owned(),
        severity,
        file: file.to_owned(),
        line,
        message,
    }
}

impl RepoIndex {
    /// [`crate::Facts::findings`] alone.
    pub fn findings(&self, project: &Project) -> Vec<Finding> {
        let root = self.root(project);
        let graph = self.input_graph(&root, Reach::Modules);
        let subject = Subject::new(self, &root, &graph);
        let files = graph.modules().flat_map(|module| &module.files);
        let flaws = files.filter_map(|file| Some((&file.path, file.config.flaw.as_ref()?)));
        let wrapper_flaws = self
            .terragrunt(&root.dir)
            .into_iter()
            .flat_map(|it| &it.flaws)
            .map(|(file, flaw)| (file, flaw));
        let mut findings: Vec<_> = (flaws.chain(wrapper_flaws))
            .map(|(file, flaw)| {
                let message = format!("This file was not understood in full: {}.", flaw.message);
                finding(
                    "unparsed-file",
                    Severity::Warning,
                    (file, flaw.line),
                    message,
                )
            })
            .collect();
        findings.extend(
            source::missing(&subject)
                .iter()
                .map(source::Missing::finding),
        );
        findings.extend(constraints::check(&subject));
        findings.extend(passing::check(&subject));
        findings.sort_by(|a, b| (&a.file, a.line, &a.message).cmp(&(&b.file, b.line, &b.message)));
        findings.dedup();
        findings
    }
}

impl<'a> Subject<'a> {
    fn new(index: &'a RepoIndex, root: &'a Root<'a>, graph: &'a InputGraph) -> Self {
        let locked = Locked::read(&index.files, &path::child(&root.dir, LOCK_FILE));
        let modules = graph.modules().filter(|module| module.is_sound()).collect();
        Self {
            index,
            root,
            modules,
            locked,
        }
    }

    /// Whether the module shares its directory, when it runs, with files from elsewhere.
    fn is_partial(&self, module: &Module) -> bool {
        let Some(unit) = self.index.units.get(&self.root.dir) else {
            return false;
        };
        let tops = self.index.top_modules(self.root);
        let is_top = tops.iter().any(|top| top.dir == module.dir);
        is_top
            && (tops.len() > 1
                || unit
                    .terragrunt
                    .as_ref()
                    .is_none_or(|settings| settings.adds_unseen_files))
    }

    /// `host/namespace/type` for a provider's `source`, or for a local name that has none.
    fn address(&self, name: &str, source: Option<&str>) -> String {
        let host = match self.root.distribution {
            Distribution::Terraform => "registry.terraform.io",
            Distribution::OpenTofu => "registry.opentofu.org",
        };
        let source = source.unwrap_or(name).to_ascii_lowercase();
        match source.matches('/').count() {
            0 => format!("{host}/hashicorp/{source}"),
            1 => format!("{host}/{source}"),
            _ => source,
        }
    }
}
